"""Learning a smooth's basis from the training rows: where its knots lie, and what centres it."""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import Special
from glm_engine.terms.basis import Basis
from glm_engine.terms.distinct import Distinct
from glm_engine.terms.penalised_splines import (
    Spline,
    Turning,
    cyclic_spline,
    linear_spline,
    natural_spline,
    p_spline,
    thin_plate,
)
from glm_engine.terms.smooth_options import CYCLIC, P_SPLINES, Margin
from glm_engine.terms.surfaces import Tensor, ThinPlate
from glm_engine.terms.term import Learner

# A thin plate basis is drawn from so many knots at most, or twice its size. More change it by far less than its error.
_CURVE_KNOTS, PLATE_KNOTS = 200, 500
# Two numbers whose correlation is this close to ±1 leave a thin plate no second direction.
_COLLINEAR = 1e-10
# As in mgcv, a P-spline's knots reach this share of the range beyond the data.
_P_SPLINE_SLACK = 0.001
# A smooth that is 0 more than so many ranges away is too nearly constant to be told from the intercept.
_FARTHEST_ZERO = 1000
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

    def size_for(self, margin: Margin) -> int:
        """The default size gives way to few distinct values. One that was asked for does not."""
        needed = margin.size or margin.least_size
        if self.count < needed:
            is_enough = self.count >= margin.least_size
            remedy = f"Set `k` to {self.count}." if is_enough else "Use the column as it is, or as a factor."
            raise InputError(f"{quote(self.name)} needs {needed} distinct values, but has {self.count}. {remedy}")
        return margin.size or min(margin.default_size, self.count)

    def means(self, basis: Basis | ThinPlate, power: int = 1) -> Array:
        if self.distinct.is_complete:
            return np.asarray(basis.evaluate(*self.distinct.points) ** power @ self.distinct.counts / self.rows)
        return np.asarray(self.values.sum(partial(_column_sums, basis, power=power)) / self.rows)

    def turning(self, margin: Margin, is_centred: bool) -> Turning:
        def at_zero_point(basis: Basis | ThinPlate) -> Array:
            return basis.evaluate(*np.array(margin.zero_point)[:, None])[:, 0]

        if margin.zero_point:
            distances = np.abs(margin.zero_point - self.distinct.low)
            if (distances > _FARTHEST_ZERO * (self.distinct.high - self.distinct.low)).any():
                raise InputError(f"In {quote(self.name)}, `pc` lies too far from the data. Choose a point among them.")
        centre = at_zero_point if margin.zero_point else self.means if is_centred else None
        # In mgcv, a cubic regression spline's coefficients are its values at the knots already.
        needs_moments = margin.sets_flat_apart and margin.basis != "cr"
        moments = (self.means, partial(self.means, power=2)) if needs_moments else None
        return Turning(centre, moments, margin.shrinkage)


def learn_curve(numbers: Covariates, margin: Margin, is_centred: bool) -> Spline:
    points, size, turning = numbers.points[0], numbers.size_for(margin), numbers.turning(margin, is_centred)
    if margin.knots and margin.basis != "cr":
        if not margin.knots[0] <= points[0] <= points[-1] <= margin.knots[-1]:
            raise InputError(f"{quote(numbers.name)} runs from {points[0]:g} to {points[-1]:g}. Widen `knots` to that.")
        points = np.union1d(points, margin.knots)
    if margin.basis in P_SPLINES:
        is_cyclic = margin.basis in CYCLIC
        slack = 0 if is_cyclic else _P_SPLINE_SLACK * (points[-1] - points[0])
        return p_spline(points[0] - slack, points[-1] + slack, size, margin.orders, is_cyclic, turning)
    count = min(len(points), max(_CURVE_KNOTS, 2 * size)) if margin.basis == "tp" else size
    knots = points if count == len(points) else np.quantile(points, np.linspace(0, 1, count))
    if margin.knots and len(margin.knots) == size:
        knots = np.array(margin.knots)
    if margin.basis == "cc":
        return cyclic_spline(knots, turning)
    return (linear_spline if margin.orders[0] == 1 else natural_spline)(knots, size, turning)


def learn_plate(numbers: Covariates, margin: Margin, is_centred: bool) -> tuple[ThinPlate, Array]:
    """With its penalty's diagonal, as one row."""
    size, points = numbers.size_for(margin), numbers.points
    if not np.ptp(points, axis=1).all() or 1 - abs(np.corrcoef(points)[0, 1]) < _COLLINEAR:
        raise InputError(f"The two numbers of {quote(numbers.name)} lie on one line. Smooth one of them.")
    count = min(numbers.count, max(PLATE_KNOTS, 2 * size))
    chosen = np.linspace(0, numbers.count - 1, count).round().astype(np.intp)
    try:
        basis, roughness = thin_plate(points[:, chosen], size, numbers.turning(margin, is_centred))
    except np.linalg.LinAlgError:
        problem = "measures distances in one unit, but its numbers are on scales too far apart for that"
        raise InputError(f"{quote(numbers.name)} {problem}. Use te().") from None
    return basis, roughness[None]


def learn_tensor(
    special: Special, each: list[Covariates], margins: list[Margin], learner: Learner, is_centred: bool
) -> tuple[Tensor, Array]:
    """With its penalties' diagonals.

    ti() centres its margins, which leaves the main effects out. te() and t2() leave out only the constant.
    """
    is_interaction = special.function == "ti"
    splines = [learn_curve(numbers, margin, is_interaction) for numbers, margin in zip(each, margins, strict=True)]
    basis = Tensor(margins=[spline.basis for spline in splines])
    along_margins = [_along_margin(splines, at) for at in range(len(splines))]
    roughness = np.array(_in_parts(splines) if special.function == "t2" else along_margins)
    if is_interaction or not is_centred:
        return basis, roughness
    means = learner.values(special.numbers).sum(partial(_column_sums, basis)) / learner.rows
    return Tensor(margins=basis.margins, means=means[1:].tolist()), roughness[:, 1:]


def _along_margin(splines: list[Spline], at: int) -> Array:
    """The roughness of each of the tensor's columns in one of its numbers."""
    factors: list[Any] = [np.ones(len(spline.roughness)) for spline in splines]
    factors[at] = splines[at].roughness
    return np.asarray(reduce(np.kron, reversed(factors)))


def _in_parts(splines: list[Spline]) -> list[Array]:
    """t2() has a penalty for each choice of the margins' flat or rough columns, but none where all are flat."""
    choices = product(*((1.0 * (spline.roughness == 0), spline.roughness) for spline in reversed(splines)))
    return [reduce(np.kron, factors) for factors in choices][1:]


def _column_sums(basis: Basis | ThinPlate | Tensor, values: Array, power: int = 1) -> Array:
    parts = np.array_split(values, -(-values.shape[1] * basis.width // _VALUES_AT_ONCE), axis=1)
    return np.asarray(sum((basis.evaluate(*part) ** power).sum(axis=1) for part in parts))
