"""The named arguments of s(), te(), ti() and t2(), checked."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.specials import Special
from glm_engine.terms.smooth_forms import CUBIC, CYCLIC, RADIAL, Form, Unfit, form_of
from glm_engine.terms.surfaces import MOST_NUMBERS

_COMMON = ("k", "bs", "by", "knots", "m", "fx", "id", "pc")
_ARGUMENTS = {
    "s": _COMMON,
    "te": (*_COMMON, "d", "np"),
    "ti": (*_COMMON, "d", "np", "mc"),
    "t2": (*_COMMON, "d", "full"),
}
_FOR_ARGUMENT = {
    "sp": " Every strength is estimated; `smoothing.gamma` makes all stronger, and fx=TRUE takes one away.",
    "d": " It joins numbers into the margins of te(), ti() and t2().",
    "mc": " It says which margins of ti() are centred.",
}
# mgcv's default for `k` in each number of a tensor's margin.
_MARGIN_SIZE = 5
_MOST_COLUMNS = 400
# Each part of t2() has a strength for REML to choose. Four ordinary margins make 81.
_MOST_PARTS = 100


class Margin(NamedTuple):
    """What is asked of one basis. s() has one, and a tensor has one for each number or, with `d`, for several."""

    form: Form
    size: int | None
    default_size: int
    knots: list[float] | None
    """All of them, or the ends."""
    zero_point: list[float] | None
    """Where the smooth is 0, if it is not centred."""
    sets_flat_apart: bool
    """Whether it matters to the fit which part of a function counts as flat."""
    is_centred: bool
    """Before it enters a tensor."""


def margins_of(special: Special) -> list[Margin]:
    try:
        _check_arguments(special)
        margins = _margins(special)
        _check_together(special, margins)
    except Unfit as problem:
        raise InputError(f"In {quote(special.name)}, {problem}") from None
    return margins


def _check_arguments(special: Special) -> None:
    arguments, known = special.arguments, _ARGUMENTS[special.function]
    for name in arguments:
        if name not in known:
            hint = _FOR_ARGUMENT.get(name) or suggestion(name, known)
            raise Unfit(f"there is no argument {quote(name)}.{hint} It takes {listing(known, len(known))}.")
    for name in ("fx", "np", "full"):
        if not isinstance(arguments.get(name, False), bool):
            raise Unfit(f"`{name}` must be one TRUE or FALSE.")
    if isinstance(arguments.get("id"), list | tuple):
        raise Unfit("`id` must be one number or name.")
    if arguments.get("bs") == "fs" and (arguments.get("fx") or "pc" in arguments):
        raise Unfit('bs="fs" draws whole curves toward 0, so it takes no `fx` or `pc`. Use `by` for those.')
    if arguments.get("bs") == "sz" and "pc" in arguments:
        raise Unfit('bs="sz" keeps each level\'s height, so it takes no `pc`. Use `by` for that.')
    if len(special.numbers) > MOST_NUMBERS:
        raise Unfit(f"there may be {MOST_NUMBERS} numbers at most. Smooth some of them apart.")


def _margins(special: Special) -> list[Margin]:
    is_tensor, forms = special.function != "s", _forms(special)
    sizes = _for_each_margin(special, "k", None, len(forms))
    centrings = _for_each_margin(special, "mc", special.function == "ti", len(forms))
    if not all(centring in (True, False) for centring in centrings):
        raise Unfit("`mc` must be TRUE or FALSE for each margin.")
    margins = []
    for form, size, is_centred in zip(forms, sizes, centrings, strict=True):
        default_size = max(_MARGIN_SIZE**form.arity, form.least_size) if is_tensor else form.default_size
        size = None if size == -1 else size  # That is mgcv's word for the default.
        if size is not None and size not in range(form.least_size, _MOST_COLUMNS + 1):
            raise Unfit(f"`k` must be a whole number from {form.least_size} to {_MOST_COLUMNS}.")
        knots = _knots(special, forms, form, int(size or default_size))
        if knots and len(knots) > 2:
            size = size or default_size
        sets_flat_apart = len(forms) > 1 or special.function == "t2" or form.shrinkage > 0 or form.drops_flat
        shape = knots, _zero_point(special), sets_flat_apart, bool(is_centred)
        margins.append(Margin(form, size and int(size), default_size, *shape))
    return margins


def _forms(special: Special) -> list[Form]:
    if special.function == "s":
        bases, arities, orders = _for_each_margin(special, "bs", "tp", 1), [len(special.numbers)], None
    else:
        arities = _arities(special)
        bases = _for_each_margin(special, "bs", "cr", len(arities))
        if "fs" in bases or "sz" in bases or "re" in bases:
            raise Unfit("a margin cannot be a factor. Use `by`, with `id=1` to make the levels equally smooth.")
        # As in mgcv, a margin of several numbers is a thin plate if its basis has only one dimension.
        bases = ["tp" if d > 1 and bs in ("cr", "cs", "ps", "cp") else bs for bs, d in zip(bases, arities, strict=True)]
        orders = _for_each_margin(special, "m", None, len(arities))
    forms = list(map(form_of, bases, arities, orders or [special.arguments.get("m")]))
    if special.arguments.get("m") not in (None, 2) and all(form.basis in CUBIC for form in forms):
        raise Unfit('a cubic regression spline has no `m` but 2. For another, use bs="tp" or "ps".')
    return forms


def _arities(special: Special) -> list[int]:
    count, given = len(special.numbers), special.arguments.get("d")
    arities = [1] * count if given is None else given if isinstance(given, list) else [given]
    if not all(arity in range(1, count + 1) for arity in arities) or sum(arities) != count:
        raise Unfit(f"`d` says how many numbers each margin has, and must sum to {count}.")
    return list(map(int, arities))


def _for_each_margin(special: Special, name: str, default: Any, count: int) -> list[Any]:
    value = special.arguments.get(name, default)
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, count):
        raise Unfit(f"`{name}` must be one value{', or one for each margin' * (count > 1)}.")
    return values * (count // len(values))


def _check_together(special: Special, margins: list[Margin]) -> None:
    most = max(_MOST_COLUMNS, _MARGIN_SIZE ** len(special.numbers))
    if math.prod(margin.size or margin.default_size for margin in margins) > most:
        raise Unfit(f"the product of `k` over the margins may be {most} at most.")
    if special.arguments.get("full") and math.prod(margin.form.flat_columns + 1 for margin in margins) > _MOST_PARTS:
        raise Unfit(f"full=TRUE would make over {_MOST_PARTS} parts. Leave it out, or lower `m`.")
    for margin in margins:
        _check_flat_part(special, margin)


def _check_flat_part(special: Special, margin: Margin) -> None:
    form, is_tensor, written = margin.form, special.function != "s", special.arguments.get("bs")
    if form.drops_flat and (is_tensor or margin.zero_point or written not in (None, "tp")):
        raise Unfit("only a plain thin plate can go without its flat part. Give `m` as one number.")
    # Centring such a tensor would join all its columns in the penalties. In ti() only the margins are centred.
    if form.shrinkage and special.function in ("te", "t2"):
        raise Unfit('only ti() takes "ts" and "cs" margins. To let it shrink to nothing, set `smoothing.select`.')
    if written == "fs" and form.order > 2:
        raise Unfit('bs="fs" takes an `m` of 1 or 2. For a higher one, use `by` with `id=1`.')


def _knots(special: Special, forms: list[Form], form: Form, size: int) -> list[float] | None:
    knots, cycles = special.arguments.get("knots"), sum(own.basis in CYCLIC for own in forms)
    is_tensor = len(forms) > 1
    if knots is None or (is_tensor and form.basis not in CYCLIC and cycles == 1):
        return None
    if form.basis in RADIAL or (is_tensor and cycles != 1):
        raise Unfit('`knots` needs a `bs` such as "cr", or one cycle: s(month, bs="cc", knots=c(0.5, 12.5)).')
    every = size + form.degree + 1
    counts = {"cr": [size], "cc": [2, size], "cp": [2, size + 1], "ps": [2, every], "bs": [2, 4, every]}[form.basis]
    is_list = isinstance(knots, list) and len(knots) in counts and {type(knot) for knot in knots} == {float}
    if not (is_list and all(low < high for low, high in pairwise(knots)) and knots[-1] - knots[0] < math.inf):
        all_of_them = f"as many as `k`, {size}" if counts[-1] == size else f"all {counts[-1]} for this `k`"
        raise Unfit(f"`knots` must be rising numbers: {'the two ends or ' * (2 in counts)}{all_of_them}.")
    if form.basis == "bs" and len(knots) == 4 != every and size < form.degree + 3:
        raise Unfit(f"four `knots` need a `k` of at least {form.degree + 3}.")
    return list(knots)


def _zero_point(special: Special) -> list[float] | None:
    if (given := special.arguments.get("pc")) is None:
        return None
    point = given if isinstance(given, list) else [given]
    if special.function != "s" or [type(part) for part in point] != [float] * len(special.numbers):
        raise Unfit("`pc` is the point at which s() is 0, with one value for each number.")
    return point
