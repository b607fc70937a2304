"""The named arguments of s(), te() and ti(), checked."""

import math
from typing import Any, NamedTuple

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.specials import Special

_ARGUMENTS = ("k", "bs", "by", "knots")
_BASES = ("tp", "cr", "cc")
# mgcv's defaults for `k`: of a curve, of a thin plate, and of each margin of a tensor.
_CURVE_SIZE, _PLATE_SIZE, _MARGIN_SIZE = 10, 30, 5
_MOST_COLUMNS = 400


class Margin(NamedTuple):
    """What is asked of one basis. s() has one, and a tensor has one for each number."""

    basis: str
    size: int | None
    default_size: int
    least_size: int
    period: list[float] | None


def margins_of(special: Special) -> list[Margin]:
    for name in special.arguments:
        if name not in _ARGUMENTS:
            hint = " For a spline with no penalty, use ns()." if name == "fx" else suggestion(name, _ARGUMENTS)
            raise _refusal(special, f"there is no argument {quote(name)}.{hint} It takes {listing(_ARGUMENTS)}.")
    count, is_tensor = len(special.numbers), special.function != "s"
    if count > (4 if is_tensor else 2):
        raise _refusal(special, "s() smooths one or two numbers, and te() and ti() up to four. Use te(), or fewer.")
    is_plate = not is_tensor and count == 2
    default_size = _MARGIN_SIZE if is_tensor else _PLATE_SIZE if is_plate else _CURVE_SIZE
    bases = _for_each_margin(special, "bs", "cr" if is_tensor else "tp")
    sizes, period = _for_each_margin(special, "k", None), _period(special, bases)

    margins = []
    for basis, size in zip(bases, sizes, strict=True):
        if basis not in (allowed := ("tp",) if is_plate else _BASES):
            hint = " For a curve in each group, use `by`." if basis == "fs" else ""
            raise _refusal(special, f"`bs` must be {'one of ' * (not is_plate)}{listing(allowed)}.{hint}")
        least = 4 if basis == "cc" or is_plate else 3
        if size is not None and size not in range(least, _MOST_COLUMNS + 1):
            raise _refusal(special, f"`k` must be a whole number from {least} to {_MOST_COLUMNS}.")
        margins.append(Margin(basis, size and int(size), default_size, least, period if basis == "cc" else None))
    most = max(_MOST_COLUMNS, default_size ** len(margins))
    if math.prod(margin.size or default_size for margin in margins) > most:
        raise _refusal(special, f"the product of `k` over the numbers may be {most} at most.")
    return margins


def _for_each_margin(special: Special, name: str, default: Any) -> list[Any]:
    value, count = special.arguments.get(name, default), 1 if special.function == "s" else len(special.numbers)
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, count):
        raise _refusal(special, f"`{name}` must be one value{', or one for each number' * (count > 1)}.")
    return values * (count // len(values))


def _period(special: Special, bases: list[Any]) -> list[float] | None:
    ends = special.arguments.get("knots")
    if ends is None:
        return None
    is_pair = isinstance(ends, list) and [type(end) for end in ends] == [float, float]
    if not (is_pair and 0 < ends[1] - ends[0] < math.inf and bases.count("cc") == 1):
        raise _refusal(special, '`knots` gives the two ends of a cycle, as in s(month, bs="cc", knots=c(0.5, 12.5)).')
    return list(ends)


def _refusal(special: Special, problem: str) -> InputError:
    return InputError(f"In {quote(special.name)}, {problem}")
