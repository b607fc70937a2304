"""The named arguments of s(), te(), ti() and t2(), checked."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.specials import Special

_ARGUMENTS = ("k", "bs", "by", "knots", "m", "fx", "id", "pc")
_BASES, P_SPLINES, CYCLIC = ("tp", "cr", "cc"), ("ps", "cp"), ("cc", "cp")
# These bases are others under a further penalty.
_BUILT_ON = {"ts": "tp", "cs": "cr", "fs": "tp"}
# mgcv gives the two flat directions of "cs" 0.1 and 0.01, and rounding decides which is which. This lies between.
_SHRINKAGE = {"ts": 0.1, "cs": 0.03}
_FOR_ARGUMENT = {
    "sp": " Every strength is estimated; `smoothing.gamma` makes all stronger, and fx=TRUE takes one away.",
    "d": " Each number has a margin of its own, so leave it out.",
    "mc": " Every margin is centred; to keep the main effects, use te().",
}
_FOR_BASIS = {
    "sz": ' For each group\'s difference from s(x), use s(x, g, bs="fs").',
    **dict.fromkeys(("ts", "cs"), " To let it shrink to nothing, set `smoothing.select`."),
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
    knots: list[float] | None
    """All of them, or the two ends."""
    orders: tuple[int, int]
    shrinkage: float
    zero_point: list[float] | None
    """Where the smooth is 0, if it is not centred."""
    sets_flat_apart: bool
    """Whether it matters to the fit which part of a function counts as flat."""


def margins_of(special: Special) -> list[Margin]:
    _check_arguments(special)
    count, is_tensor = len(special.numbers), special.function != "s"
    if count > (4 if is_tensor else 2):
        raise _refusal(special, "s() smooths one or two numbers, and te() and ti() up to four. Use te(), or fewer.")
    is_plate = not is_tensor and count == 2
    default_size = _MARGIN_SIZE if is_tensor else _PLATE_SIZE if is_plate else _CURVE_SIZE
    allowed = _BASES if is_tensor else ("tp", "ts") if is_plate else (*_BASES, *P_SPLINES, *_BUILT_ON)
    bases = _for_each_margin(special, "bs", "cr" if is_tensor else "tp")

    margins = []
    for written, size in zip(bases, _for_each_margin(special, "k", None), strict=True):
        if written not in allowed:
            problem = f"`bs` must be one of {listing(allowed, len(allowed))}."
            raise _refusal(special, problem + _FOR_BASIS.get(written, ""))
        basis = _BUILT_ON.get(written, written)
        orders, size = _orders(special, basis), None if size == -1 else size  # That is mgcv's word for the default.
        least = max(orders[0] + 2, orders[1] + 1) if basis in P_SPLINES else 4 if basis == "cc" or is_plate else 3
        if size is not None and size not in range(least, _MOST_COLUMNS + 1):
            raise _refusal(special, f"`k` must be a whole number from {least} to {_MOST_COLUMNS}.")
        knots, shrinkage = _knots(special, bases, basis, size or default_size), _SHRINKAGE.get(written, 0.0)
        if knots and len(knots) > 2:
            size = size or default_size
        sets_flat_apart = shrinkage > 0 or special.function == "t2"
        shape = orders, shrinkage, _zero_point(special), sets_flat_apart
        margins.append(Margin(basis, size and int(size), default_size, least, knots, *shape))
    most = max(_MOST_COLUMNS, default_size ** len(margins))
    if math.prod(margin.size or default_size for margin in margins) > most:
        raise _refusal(special, f"the product of `k` over the numbers may be {most} at most.")
    return margins


def _check_arguments(special: Special) -> None:
    arguments = special.arguments
    for name in arguments:
        if name not in _ARGUMENTS:
            hint = _FOR_ARGUMENT.get(name) or suggestion(name, _ARGUMENTS)
            takes = listing(_ARGUMENTS, len(_ARGUMENTS))
            raise _refusal(special, f"there is no argument {quote(name)}.{hint} It takes {takes}.")
    if not isinstance(arguments.get("fx", False), bool):
        raise _refusal(special, "`fx` must be one TRUE or FALSE.")
    if isinstance(arguments.get("id"), list):
        raise _refusal(special, "`id` must be one number or name.")
    if arguments.get("bs") == "fs" and (arguments.get("fx") or "pc" in arguments):
        raise _refusal(special, 'bs="fs" draws whole curves toward 0, so it takes no `fx` or `pc`. Use `by` for those.')


def _for_each_margin(special: Special, name: str, default: Any) -> list[Any]:
    value, count = special.arguments.get(name, default), 1 if special.function == "s" else len(special.numbers)
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, count):
        raise _refusal(special, f"`{name}` must be one value{', or one for each number' * (count > 1)}.")
    return values * (count // len(values))


def _orders(special: Special, basis: str) -> tuple[int, int]:
    given = special.arguments.get("m", _DEFAULT_ORDER)
    is_thin_curve = basis == "tp" and len(special.numbers) == 1
    if basis not in P_SPLINES and given != _DEFAULT_ORDER and not (is_thin_curve and given == 1):
        raise _refusal(special, '`m` is 2, or 1 for a thin plate curve. For another, use s(x, bs="ps", m=c(2, 3)).')
    orders = given if isinstance(given, list) else [given]
    if len(orders) > 2 or orders[0] not in range(_MOST_ORDER + 1) or orders[-1] not in range(1, _MOST_ORDER + 1):
        raise _refusal(
            special, f"`m` must be the degree less 1 and the order of differences, each up to {_MOST_ORDER}."
        )
    return int(orders[0]), int(orders[-1])


def _knots(special: Special, bases: list[Any], basis: str, size: int) -> list[float] | None:
    knots = special.arguments.get("knots")
    is_tensor = len(bases) > 1
    if knots is None or (is_tensor and basis != "cc" and bases.count("cc") == 1):
        return None
    if basis == "tp" or (is_tensor and bases.count("cc") != 1):
        raise _refusal(
            special, '`knots` needs a `bs` such as "cr", or one cycle: s(month, bs="cc", knots=c(0.5, 12.5)).'
        )
    counts = {"cr": [size], "cc": [2, size]}.get(basis, [2])
    is_list = isinstance(knots, list) and len(knots) in counts and {type(knot) for knot in knots} == {float}
    if not (is_list and all(low < high for low, high in pairwise(knots)) and knots[-1] - knots[0] < math.inf):
        wanted = " or ".join("the two ends" if count == 2 else f"as many as `k`, {size:g}" for count in counts)
        raise _refusal(special, f"`knots` must be rising numbers: {wanted}.")
    return list(knots)


def _zero_point(special: Special) -> list[float] | None:
    if (given := special.arguments.get("pc")) is None:
        return None
    point = given if isinstance(given, list) else [given]
    if special.function != "s" or [type(part) for part in point] != [float] * len(special.numbers):
        raise _refusal(special, "`pc` is the point at which s() is 0, with one value for each number.")
    return point


def _refusal(special: Special, problem: str) -> InputError:
    return InputError(f"In {quote(special.name)}, {problem}")
