"""What mgcv's `bs` and `m` say together: the kind of basis, and of its penalty."""

import math
from typing import Any, NamedTuple

from glm_engine.errors import listing
from glm_engine.terms.kernels import MOST_POWER, Kernel, Shape
from glm_engine.terms.surfaces import MOST_ORDER

CUBIC, B_SPLINES, CYCLIC, RADIAL = ("cr", "cc"), ("ps", "cp", "bs"), ("cc", "cp"), ("tp", "ds", "gp")
# These bases are others under a further penalty or constraint.
BUILT_ON = {"ts": "tp", "cs": "cr", "fs": "tp", "sz": "tp"}
_OF_CURVES, _OF_SURFACES = ("tp", *CUBIC, *B_SPLINES, "ds", "gp", *BUILT_ON), (*RADIAL, "ts", "sz")
_FOR_BASIS = {
    **dict.fromkeys(("sos", "so", "sf", "sw", "ad"), " The default is the nearest."),
    "mrf": " For regions, use (1 | region), or a smooth of their coordinates.",
}
# mgcv gives the two flat directions of "cs" 0.1 and 0.01, and rounding decides which is which. This lies between.
_SHRINKAGE = {"ts": 0.1, "cs": 0.03}
# mgcv's defaults for `k`. A radial basis has so many rough columns for one, two and more numbers.
_CURVE_SIZE, _PLATE_COLUMNS, _OTHER_RADIAL_COLUMNS = 10, (8, 27, 100), (10, 30, 100)
_MOST_DEGREE = 5
# In the order of mgcv's numbers for them.
_CORRELATIONS: tuple[Shape, ...] = ("spherical", "exponential", "matern3", "matern5", "matern7")


class Unfit(Exception):
    """What is wrong with a smooth's arguments. The message follows the smooth's name."""


class Form(NamedTuple):
    basis: str
    arity: int
    order: int = 2
    """Of the derivative or the differences that are penalised. Polynomials of a lower degree are flat."""
    degree: int = 3
    """Of B-splines."""
    kernel: Kernel = Kernel()
    has_range: bool = False
    """Whether the kernel's was given. If not, it is the longest distance between knots."""
    drops_flat: bool = False
    shrinkage: float = 0.0

    @property
    def flat_columns(self) -> int:
        return 1 if self.basis in CYCLIC else math.comb(self.order - 1 + self.arity, self.arity)

    @property
    def least_size(self) -> int:
        if self.basis in B_SPLINES:
            return max(self.degree, self.order) + 1
        return 4 if self.basis == "cc" else max(self.flat_columns + 1 + self.drops_flat, 3)

    @property
    def default_size(self) -> int:
        if self.basis not in RADIAL:
            return _CURVE_SIZE
        rough = (_PLATE_COLUMNS if self.basis == "tp" else _OTHER_RADIAL_COLUMNS)[min(self.arity, 3) - 1]
        # mgcv counts the straight columns of a Gaussian process even if it has none.
        return rough + (self.arity + 1 if self.basis == "gp" else self.flat_columns)


def form_of(written: Any, arity: int, m: Any) -> Form:
    """Of a basis for so many numbers. None, in `m` or for it, asks for the default."""
    allowed = _OF_CURVES if arity == 1 else _OF_SURFACES
    if written not in allowed:
        raise Unfit(f"`bs` must be one of {listing(allowed, len(allowed))}.{_FOR_BASIS.get(str(written), '')}")
    form = Form(BUILT_ON.get(written, written), arity, shrinkage=_SHRINKAGE.get(written, 0.0))
    if form.basis in CUBIC:
        return form
    given = m if isinstance(m, list) else [m]
    most = 3 if form.basis == "gp" else 2
    if len(given) > most or not all(part is None or isinstance(part, float) for part in given):
        raise Unfit(f"`m` must be one number, or up to {most} in c(). A basis has one penalty.")
    read = {"tp": _thin_plate, "ds": _duchon, "gp": _gaussian_process, "bs": _b_spline}.get(form.basis, _p_spline)
    return read(form, given)


def _filled(given: list[Any], *defaults: float) -> list[Any]:
    padded = given + [None] * (len(defaults) - len(given))
    return [default if part is None else part for part, default in zip(padded, defaults, strict=True)]


def _thin_plate(form: Form, given: list[Any]) -> Form:
    order, keeps_flat = _filled(given, 0, 1)
    if order not in range(MOST_ORDER + 1):
        raise Unfit(f"`m` is the order of the penalised derivative, up to {MOST_ORDER}.")
    if 2 * order <= form.arity:  # There is no such spline, and mgcv takes the least order that makes a smooth one.
        order = (form.arity + 3) // 2
    return form._replace(order=int(order), kernel=Kernel(power=2 * order - form.arity), drops_flat=not keeps_flat)


def _duchon(form: Form, given: list[Any]) -> Form:
    order, shift = _filled(given, 2, 0)
    if given[1:] in ([], [None]):  # The least that makes a continuous function.
        shift = max((form.arity + 1) / 2 - order, 0)
    power = 2 * (order + shift) - form.arity
    if order not in range(1, MOST_ORDER + 1) or power not in range(1, MOST_POWER + 1) or 2 * abs(shift) >= form.arity:
        half = f"{form.arity / 2:g}"
        raise Unfit(
            f"`m` must be c(m, s): an order from 1 to {MOST_ORDER}, and a multiple of 0.5 strictly between -{half} and "
            f"{half}. Their sum must be above {half}, by {MOST_POWER / 2:g} at most."
        )
    return form._replace(order=int(order), kernel=Kernel(power=power))


def _gaussian_process(form: Form, given: list[Any]) -> Form:
    kind, reach, power = _filled(given, 3, 0, 1)
    if abs(kind) not in range(1, len(_CORRELATIONS) + 1) or not 0 < power <= 2:
        raise Unfit("`m` must be a kind of correlation from 1 to 5 or its negative, a range, and a power up to 2.")
    if form.arity > 3:
        raise Unfit('bs="gp" takes up to three numbers. Use bs="ds".')
    kernel = Kernel(shape=_CORRELATIONS[int(abs(kind)) - 1], power=power, range=reach if reach > 0 else 1)
    return form._replace(order=2 if kind > 0 else 1, kernel=kernel, has_range=reach > 0)


def _p_spline(form: Form, given: list[Any]) -> Form:
    lower, order = _filled(given * 2 if len(given) == 1 else given, 2, 2)
    if lower not in range(_MOST_DEGREE) or order not in range(1, MOST_ORDER + 1):
        raise Unfit(f"`m` must be the degree less 1 and the order of differences, each up to {MOST_ORDER}.")
    return form._replace(degree=int(lower) + 1, order=int(order))


def _b_spline(form: Form, given: list[Any]) -> Form:
    degree, order = [*given, None][:2]
    if degree is None:
        degree = 3 if order is None else order + 1
    if order is None:
        order = degree - 1
    if degree not in range(1, _MOST_DEGREE + 1) or order not in range(1, int(degree) + 1):
        raise Unfit(f"`m` must be the degree, up to {_MOST_DEGREE}, and the penalised derivative, from 1 to that.")
    return form._replace(degree=int(degree), order=int(order))
