"""Linear constraints C θ ≥ low, and the Newton step that keeps them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.errors import InputError
from glm_engine.linalg.factorization import Factorization

# A constraint holds, and binds, if it is within this share of the terms that it sums.
_ROUNDING = 1e-10
# A monotone curve has hundreds of constraints, of which few matter. So many of the worst join the programme at a time.
_ENTERING = 50
# Each round improves the step, and the next Newton iteration goes on from wherever this one stops.
_SIGN_ROUNDS = 100


class Inequalities(NamedTuple):
    matrix: Any
    """Sparse. Only entries in the Hessian's dense block are constrained."""
    low: Array

    def holding(self, held: Array, theta: Array) -> "Inequalities":
        return Inequalities(self.matrix[:, ~held], self.low - self.matrix @ (theta * held))

    def binding(self, theta: Array, errors: Array) -> Array:
        """Marks those that θ meets exactly. `errors` are rough standard errors, which tell what is small."""
        return np.asarray(self.matrix @ theta - self.low <= 100 * self._rounding(theta, errors))

    def step(self, factorization: Factorization, gradient: Array, theta: Array) -> tuple[Array, Array]:
        """The δ that minimises gᵀδ + δᵀHδ / 2 with θ + δ allowed; and the Lagrange multipliers.

        With R Rᵀ = H⁻¹ and δ the free step plus R z, that is the shortest z that meets the constraints.
        """
        root, errors = factorization.dense_root, np.zeros(len(theta))
        errors[: len(root)] = np.linalg.norm(root, axis=1)
        step = free = -factorization.solve(gradient)
        needed, unit = self.low - self.matrix @ (theta + free), abs(self.matrix) @ errors
        chosen, multipliers = np.zeros(len(self.low), bool), np.zeros(len(self.low))
        while True:
            short = self.low - self.matrix @ (theta + step)
            broken = np.flatnonzero((short > self._rounding(theta + step, errors) / 100) & ~chosen)
            if not len(broken):
                return step, multipliers
            chosen[broken[np.argsort(-short[broken] / unit[broken])[:_ENTERING]]] = True
            if len(self.low) <= len(root):
                # A factor has one for each level, and each tie breaks the next. So all are taken at once.
                chosen |= unit > 0
            shortest, multipliers[chosen] = _least_distance(self.matrix[chosen][:, : len(root)] @ root, needed[chosen])
            step = free + factorization.extended(root @ shortest)

    def lasso_step(self, factorization: Factorization, gradient: Array, theta: Array, lasso: Array) -> Array:
        """With Σ lasso · |θ + δ| added. That is linear while each coefficient keeps to one side of 0.

        So the sides join the constraints, and a coefficient changes sides if it pushes harder than that would cost.
        """
        own, count = np.flatnonzero(lasso), len(self.low)
        sides = np.where(theta != 0, np.sign(theta), np.where(gradient > 0, -1.0, 1.0))
        for _ in range(_SIGN_ROUNDS):
            rows = sparse.vstack([self.matrix, sparse.diags_array(sides, format="csr")[own]], "csr")
            with_sides = Inequalities(rows, np.append(self.low, np.zeros(len(own))))
            step, multipliers = with_sides.step(factorization, gradient + lasso * sides, theta)
            if not (crossing := multipliers[count:] > 2 * lasso[own] * (1 + _ROUNDING)).any():
                break
            sides[own[crossing]] *= -1
        errors = factorization.cholesky.scale
        at_zero = own[with_sides.binding(theta + step, errors)[count:]]
        step[at_zero] = -theta[at_zero]
        return step

    def _rounding(self, theta: Array, errors: Array) -> Array:
        return np.asarray(_ROUNDING * (abs(self.matrix) @ (np.abs(theta) + errors)))


def _least_distance(rows: Array, needed: Array) -> tuple[Array, Array]:
    """The shortest z with rows · z ≥ needed, and its multipliers: Lawson and Hanson's reduction to NNLS."""
    from scipy.optimize import lsq_linear, nnls

    lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    scale = (needed / lengths).max()
    rows, needed = rows / lengths[:, None], needed / lengths / scale
    system = np.vstack([rows.T, needed])
    target = np.eye(len(system))[-1]
    weights, residual = nnls(system, target, maxiter=30 * len(rows))
    # Where a surface lies flat, binding rows depend on each other. nnls can then go astray, and misstates its residual.
    if abs(np.linalg.norm(system @ weights - target) - residual) > _ROUNDING:
        slower = lsq_linear(system, target, (0, np.inf), "bvls", tol=_ROUNDING**2, max_iter=30 * len(rows))
        weights, residual = np.where(slower.active_mask, 0, slower.x), np.linalg.norm(slower.fun)
    if residual < _ROUNDING:
        raise InputError(
            "The `constraints` cannot all hold, because a coefficient that they name is aliased and so stays at 0. "
            "Leave that constraint out."
        )
    # Solving for the binding ones directly meets them to the last digit. The cutoff allows for dependent ones.
    shortest = np.linalg.lstsq(rows[weights > 0], needed[weights > 0], _ROUNDING)[0]
    return scale * shortest, scale * weights / residual**2 / lengths
