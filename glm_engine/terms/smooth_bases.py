"""Learning a smooth's basis from the training rows: where its knots lie, and what centres it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.errors import InputError, quote
from glm_engine.terms.basis import Basis
from glm_engine.terms.distinct import Distinct
from glm_engine.terms.knots import MOST_KNOTS, Knots, knots_along, knots_among
from glm_engine.terms.penalised_splines import b_spline, cyclic_spline, natural_spline, radial_spline
from glm_engine.terms.smooth_forms import B_SPLINES
from glm_engine.terms.smooth_options import Margin
from glm_engine.terms.surfaces import Radial, Tensor, monomials, polynomials
from glm_engine.terms.turning import Spline, Turning

# If some mix of polynomials has so small a share of their squares at the points, one follows from the others.
_COLLINEAR = 1e-10
# As in mgcv, the knots of B-splines reach this share of the range beyond the data.
_B_SPLINE_SLACK = 0.001
# A smooth that is 0 more than so many ranges away is too nearly constant to be told from the intercept.
_FARTHEST_ZERO = 1000
# The highest power of a distance that is this long, or as short as its inverse, can still be squared.
_WIDEST = 1e20
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Covariates:
    """The numbers of one smooth or margin, in the training rows."""

    values: Shards[Array]
    rows: int
    name: str
    distinct: Distinct
    points: Array
    """Numbers × their distinct values, in order."""

    @staticmethod
    def of(values: Shards[Array], rows: int, name: str) -> "Covariates":
        distinct = Distinct.of(values)
        if not np.isfinite(np.square(distinct.high - distinct.low)).all():
            raise InputError(f"The numbers of {quote(name)} have too wide a range. Rescale them.")
        return Covariates(values, rows, name, distinct, distinct.sorted())

    @property
    def count(self) -> int:
        return int(self.points.shape[1])

    @property
    def middle(self) -> Array:
        """The numbers' means, which are a sample's if the distinct values are."""
        return np.asarray(self.distinct.points @ (self.distinct.counts / self.distinct.counts.sum()))

    def size_for(self, margin: Margin) -> int:
        """The default size gives way to few distinct values. One that was asked for does not."""
        needed = margin.size or margin.form.least_size
        if self.count < needed:
            is_enough = self.count >= margin.form.least_size
            remedy = f"Set `k` to {self.count}." if is_enough else "Use the column as it is, or as a factor."
            raise InputError(f"{quote(self.name)} needs {needed} distinct values, but has {self.count}. {remedy}")
        return margin.size or min(margin.default_size, self.count)

    def means(self, basis: Basis | Radial, power: int = 1) -> Array:
        if self.distinct.is_complete:
            return np.asarray(basis.evaluate(*self.distinct.points) ** power @ self.distinct.counts / self.rows)
        return np.asarray(self.values.sum(partial(column_sums, basis, power=power)) / self.rows)

    def turning(self, margin: Margin, is_centred: bool) -> Turning:
        def at_zero_point(basis: Basis | Radial) -> Array:
            return basis.evaluate(*np.array(margin.zero_point)[:, None])[:, 0]

        if margin.zero_point:
            distances = np.abs(margin.zero_point - self.distinct.low)
            if (distances > _FARTHEST_ZERO * (self.distinct.high - self.distinct.low)).any():
                raise InputError(f"In {quote(self.name)}, `pc` lies too far from the data. Choose a point among them.")
        centre = at_zero_point if margin.zero_point else self.means if is_centred or margin.form.drops_flat else None
        # In mgcv, a cubic regression spline's coefficients are its values at the knots already.
        squares = partial(self.means, power=2) if margin.sets_flat_apart and margin.form.basis != "cr" else None
        return Turning(centre, squares, margin.form.shrinkage, margin.form.drops_flat)

    def require_within(self, low: float, high: float) -> None:
        least, greatest = self.points[0, [0, -1]]
        if not low <= least <= greatest <= high:
            raise InputError(f"{quote(self.name)} runs from {least:g} to {greatest:g}. Widen `knots` to that.")


def learn_basis(numbers: Covariates, margin: Margin, is_centred: bool) -> Spline:
    form, size, turning = margin.form, numbers.size_for(margin), numbers.turning(margin, is_centred)
    if form.arity > 1 or form.basis in ("ds", "gp"):
        return _learn_radial(numbers, margin, size, turning)
    if form.basis in B_SPLINES:
        return b_spline(_b_spline_knots(numbers, margin, size), size, form, turning)
    if form.basis == "tp":
        knots = knots_along(numbers.points[0], max(MOST_KNOTS[1], 3 * size))
        return natural_spline(knots, numbers.middle[0], size, form.order, turning)
    places = _cubic_knots(numbers, margin, size)
    if form.basis == "cc":
        return cyclic_spline(places, turning)
    return natural_spline(Knots(places[None], np.ones(size)), numbers.middle[0], size, form.order, turning)


def _cubic_knots(numbers: Covariates, margin: Margin, size: int) -> Array:
    points, given = numbers.points[0], margin.knots or []
    if given and margin.form.basis == "cc":
        numbers.require_within(given[0], given[-1])
    if len(given) == size:
        return np.array(given)
    points = np.union1d(points, given)
    return points if len(points) == size else np.quantile(points, np.linspace(0, 1, size))


def _b_spline_knots(numbers: Covariates, margin: Margin, size: int) -> Array:
    """With those beyond both ends."""
    given, degree = np.array(margin.knots or numbers.points[0, [0, -1]]), margin.form.degree
    if len(given) == size + degree + 1:
        numbers.require_within(given[degree], given[-1 - degree])
        return given
    low, high = given[[0, -1]]
    numbers.require_within(low, high)
    if margin.form.basis == "cp":
        cycle = given if len(given) > 2 else np.linspace(low, high, size + 1)
        return np.concatenate([cycle[-1 - degree : -1] - (high - low), cycle, cycle[1 : degree + 1] + (high - low)])
    if len(given) == 4:  # The knots lie between the inner two, and one long interval reaches each of the outer.
        knots = np.concatenate([[low], np.linspace(given[1], given[2], size - degree - 1), [high]])
    else:
        slack = _B_SPLINE_SLACK * (high - low)
        knots = np.linspace(low - slack, high + slack, size - degree + 1)
    beyond = np.arange(1, degree + 1) * np.diff(knots).mean()
    return np.concatenate([knots[0] - beyond[::-1], knots, knots[-1] + beyond])


def _learn_radial(numbers: Covariates, margin: Margin, size: int, turning: Turning) -> Spline:
    span = np.ptp(numbers.points, axis=1).max()
    if not all(1 / _WIDEST < length < _WIDEST for length in (span, margin.form.kernel.range)):
        raise InputError(f"The distances in {quote(numbers.name)} are too long or too short. Rescale its numbers.")
    knots = knots_among(numbers.points, max(MOST_KNOTS[margin.form.arity], 2 * size))
    _require_spread(numbers.points, margin.form.order, numbers.name)
    try:
        return radial_spline(knots, numbers.middle, size, margin.form, turning)
    except np.linalg.LinAlgError:
        problem = "measures distances in one unit, but its numbers are on scales too far apart for that. Use te()"
        if margin.form.basis == "gp" or margin.form.arity == 1:
            problem = f"has fewer than {size} directions that rounding leaves. Lower `k`, or make `m` rougher"
        raise InputError(f"{quote(numbers.name)} {problem}.") from None


def _require_spread(points: Array, order: int, name: str) -> None:
    """The points must tell the polynomials apart, or nothing would determine those."""
    spans = np.ptp(points, axis=1, keepdims=True)
    places = (points - points.mean(axis=1, keepdims=True)) / np.where(spans > 0, spans, 1)
    for tried in range(2, order + 1):
        flat = polynomials(places, monomials(len(points), tried))
        if np.linalg.cond(flat) ** 2 < 1 / _COLLINEAR:
            continue
        if tried > 2:
            raise InputError(f"The numbers of {quote(name)} take too few values for its polynomials. Use te().")
        raise InputError(f"The numbers of {quote(name)} lie on one line or plane. Smooth fewer of them.")


def column_sums(basis: Basis | Radial | Tensor, values: Array, power: int = 1) -> Array:
    parts = np.array_split(values, -(-values.shape[1] * basis.width // _VALUES_AT_ONCE), axis=1)
    return np.asarray(sum((basis.evaluate(*part) ** power).sum(axis=1) for part in parts))
