"""The Newton step under a lasso: coordinate descent finds the signs, and a solve on them finishes the job."""

import numpy as np

from glm_engine.blocks.compiling import kernel
from glm_engine.data.columns import Array
from glm_engine.solvers.cholesky import Cholesky

_ROUNDS = 200
_POWERS = np.linspace(1, 0, 12)[:, None]


def lasso_step(hessian: Array, gradient: Array, theta: Array, lasso: Array) -> Array:
    """The δ that minimises gᵀδ + δᵀHδ / 2 + Σ lasso · |θ + δ|."""
    beta, slope = theta.copy(), gradient.copy()
    gained = 0.0
    for _ in range(_ROUNDS):
        total, last = sweep(hessian, slope, beta, lasso, 4 + int(np.count_nonzero(beta)) // 20)
        gained += total
        if last <= 1e-12 * gained or last <= 1e-28 * (hessian.diagonal() @ np.square(beta)):
            break
        gained += _solve_on_signs(hessian, slope, beta, lasso)
    return beta - theta


@kernel
def sweep(hessian: Array, slope: Array, beta: Array, lasso: Array, sweeps: int) -> tuple[float, float]:
    """Moves `beta`, and keeps `slope` in step. Returns about what all sweeps gained, and what the last did."""
    total = gain = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for at in range(len(beta)):
            curvature = hessian[at, at]
            pull = curvature * beta[at] - slope[at]
            best = np.sign(pull) * max(abs(pull) - lasso[at], 0.0) / curvature if curvature > 0 else 0.0
            change = best - beta[at]
            if change != 0:
                beta[at] = best
                gain += 0.5 * curvature * change * change
                for other in range(len(beta)):
                    slope[other] += change * hessian[at, other]
        total += gain
        if gain <= 1e-13 * total:
            break
    return total, gain


def _solve_on_signs(hessian: Array, slope: Array, beta: Array, lasso: Array) -> float:
    """Descent crawls along correlated columns, so jump: try the exact step and its fractions, stopping each at 0."""
    active = np.flatnonzero((beta != 0) | (lasso == 0))
    rows, start, weights = hessian[active], beta[active], lasso[active]
    inner = rows[:, active]
    if (factor := Cholesky.of(inner, jitters=(1e-9, 1e-6))) is None:
        return 0.0
    step = -factor.solve(slope[active] + weights * np.sign(start))
    crossing = np.where((weights > 0) & (start * step < 0), -start / step, np.inf)
    first = min(crossing.min(initial=1.0), 1.0)
    lengths = max(first, 1e-300) ** _POWERS[: len(_POWERS) if first < 1 else 1]
    changes = np.where(lengths >= crossing, -start, lengths * step)
    values = changes @ slope[active] + 0.5 * ((changes @ inner) * changes).sum(axis=1)
    values += (np.abs(start + changes) - np.abs(start)) @ weights
    if not values.min() < 0:
        return 0.0
    beta[active] += changes[values.argmin()]
    slope += changes[values.argmin()] @ rows
    return -float(values.min())
