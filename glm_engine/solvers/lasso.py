"""The Newton step under a lasso: coordinate descent finds the signs, and a solve on them finishes the job."""

import math

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import inlined, kernel
from glm_engine.linalg.cross import parts_of
from glm_engine.linalg.hessian import Hessian

_ROUNDS = 200
# A step takes a few rounds. After so many, sweeps are only bringing back the coefficients that each solve stops at 0.
# Solves then follow one another until one stops none.
_USUAL_ROUNDS = 10
# The step is found once a sweep gains this share of what all have, or only the rounding of θᵀHθ.
_SETTLED, _ROUNDING = 1e-12, 1e-28
# The nonzero coefficients may be collinear, as all the levels of a factor are. Their diagonal is raised by this share.
_JITTER = 1e-9
# The lengths to try: powers of that at which the first coefficient reaches 0.
_POWERS = np.linspace(1, 0, 12)[:, None]


def lasso_step(hessian: Hessian, gradient: Array, theta: Array, lasso: Array) -> Array:
    """The δ that minimises gᵀδ + δᵀHδ / 2 + Σ lasso · |θ + δ|."""
    beta, slope, gained = theta.copy(), gradient.copy(), 0.0
    diagonal = np.array(hessian.diagonal())
    parts = np.ascontiguousarray(hessian.dense), *parts_of(hessian.border), diagonal
    for done in range(_ROUNDS):
        # A solve costs about as much as one sweep for every 20 coefficients in its dense block.
        total, last = sweep(*parts, slope, beta, lasso, 4 + int(np.count_nonzero(beta[: len(hessian.dense)])) // 20)
        gained += total
        if last <= _SETTLED * gained or last <= _ROUNDING * (diagonal @ np.square(beta)):
            break
        while True:
            kept = np.count_nonzero(beta)
            gained += _solve_on_signs(hessian, slope, beta, lasso)
            if done < _USUAL_ROUNDS or np.count_nonzero(beta) >= kept:
                break
    return beta - theta


@inlined
def best_coordinate(beta: float, slope: float, curvature: float, lasso: float) -> float:
    if not curvature > 0:  # No row has it, as can happen to a level in a fold. Only its own penalty may move it.
        return 0.0 if lasso else beta
    pull = curvature * beta - slope
    return math.copysign(abs(pull) - lasso, pull) / curvature if abs(pull) > lasso else 0.0


@kernel
def sweep(
    dense: Array,
    starts: Array,
    columns: Array,
    border: Array,
    diagonal: Array,
    slope: Array,
    beta: Array,
    lasso: Array,
    sweeps: int,
) -> tuple[float, float]:
    """Moves `beta`, and keeps `slope` in step. Returns about what all sweeps gained, and what the last did."""
    total = gain = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for at in range(len(beta)):
            curvature = diagonal[at]
            best = best_coordinate(beta[at], slope[at], curvature, lasso[at])
            change = best - beta[at]
            if change != 0:
                beta[at] = best
                gain += 0.5 * curvature * change * change
                for other in range(len(dense) * (at < len(dense))):
                    slope[other] += change * dense[at, other]
                for entry in range(starts[at], starts[at + 1]):
                    slope[columns[entry]] += change * border[entry]
        total += gain
        if gain <= _SETTLED / 10 * total:
            break
    return total, gain


def _solve_on_signs(hessian: Hessian, slope: Array, beta: Array, lasso: Array) -> float:
    """Descent crawls along correlated columns, so jump: try the exact step and its fractions, stopping each at 0."""
    active = (beta != 0) | (lasso == 0)
    inner, start, weights = hessian.subset(active), beta[active], lasso[active]
    if (factorization := inner.plus(_JITTER * inner.diagonal()).factorization) is None:
        return 0.0
    step = -factorization.solve(slope[active] + weights * np.sign(start))
    crossing = np.where((weights > 0) & (start * step < 0), -start / step, np.inf)
    first = min(crossing.min(initial=1.0), 1.0)
    lengths = max(first, 1e-300) ** _POWERS[: len(_POWERS) if first < 1 else 1]
    changes = np.where(lengths >= crossing, -start, lengths * step)
    values = changes @ slope[active] + 0.5 * ((inner @ changes.T).T * changes).sum(axis=1)
    values += (np.abs(start + changes) - np.abs(start)) @ weights
    if not values.min() < 0:
        return 0.0
    change = np.zeros(len(beta))
    change[active] = changes[values.argmin()]
    beta += change
    slope += hessian @ change
    return -float(values.min())
