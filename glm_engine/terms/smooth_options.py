"""The named arguments of s(), te() and ti(), checked."""

import math
from typing import Any, NamedTuple

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.specials import Special

_ARGUMENTS = ("k", "bs", "by", "knots", "m")
_BASES, P_SPLINES, _CYCLIC = ("tp", "cr", "cc"), ("ps", "cp"), ("cc", "cp")
_FOR_ARGUMENT = {
    "fx": " For a spline with no penalty, use ns().",
    "sp": " REML chooses every strength; for a spline with no penalty, use ns().",
    "id": " Each smooth has a strength of its own, so leave it out.",
    "pc": " Every smooth is centred, which gives the same predictions if `by` is a term too.",
    "d": " Each number has a margin of its own, so leave it out.",
}
_FOR_BASIS = {
    **dict.fromkeys(("fs", "sz"), " For a curve in each group, use `by`."),
    **dict.fromkeys(("ts", "cs"), " To let a column's effect shrink to nothing, use auto(x)."),
    **dict.fromkeys(("ds", "gp", "sos", "so", "bs", "ad"), " The default is the nearest."),
    "mrf": " For regions, use (1 | region), or a smooth of their coordinates.",
}
_DEFAULT_ORDER, _MOST_ORDER = 2, 4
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
    orders: tuple[int, int] = (_DEFAULT_ORDER, _DEFAULT_ORDER)


def margins_of(special: Special) -> list[Margin]:
    for name, value in special.arguments.items():
        if name not in _ARGUMENTS and (name, value) != ("fx", False):
            hint = _FOR_ARGUMENT.get(name) or suggestion(name, _ARGUMENTS)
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
        if basis not in (allowed := ("tp",) if is_plate else _BASES if is_tensor else _BASES + P_SPLINES):
            hint = _FOR_BASIS.get(basis, "")
            raise _refusal(special, f"`bs` must be {'one of ' * (not is_plate)}{listing(allowed)}.{hint}")
        orders, size = _orders(special, basis), None if size == -1 else size  # That is mgcv's word for the default.
        least = max(orders[0] + 2, orders[1] + 1) if basis in P_SPLINES else 4 if basis == "cc" or is_plate else 3
        if size is not None and size not in range(least, _MOST_COLUMNS + 1):
            raise _refusal(special, f"`k` must be a whole number from {least} to {_MOST_COLUMNS}.")
        own_period = period if basis in _CYCLIC else None
        margins.append(Margin(basis, size and int(size), default_size, least, own_period, orders))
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


def _orders(special: Special, basis: str) -> tuple[int, int]:
    given = special.arguments.get("m", _DEFAULT_ORDER)
    if basis not in P_SPLINES and given != _DEFAULT_ORDER:
        raise _refusal(
            special, 'the penalty is on the second derivative. For another `m`, use s(x, bs="ps", m=c(2, 1)).'
        )
    orders = given if isinstance(given, list) else [given]
    if len(orders) > 2 or orders[0] not in range(_MOST_ORDER + 1) or orders[-1] not in range(1, _MOST_ORDER + 1):
        raise _refusal(
            special, f"`m` must be the degree less 1 and the order of differences, each up to {_MOST_ORDER}."
        )
    return int(orders[0]), int(orders[-1])


def _period(special: Special, bases: list[Any]) -> list[float] | None:
    ends = special.arguments.get("knots")
    if ends is None:
        return None
    is_pair = isinstance(ends, list) and [type(end) for end in ends] == [float, float]
    if not (is_pair and 0 < ends[1] - ends[0] < math.inf and sum(map(bases.count, _CYCLIC)) == 1):
        raise _refusal(special, '`knots` gives the two ends of a cycle, as in s(month, bs="cc", knots=c(0.5, 12.5)).')
    return list(ends)


def _refusal(special: Special, problem: str) -> InputError:
    return InputError(f"In {quote(special.name)}, {problem}")
