"""Newton's step for sparse columns, found by iterating on products with the Hessian, which is never formed."""

import math

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel
from glm_engine.linalg.conjugate_gradients import Operator, conjugate_gradients
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.products import HessianProducts, Vectors
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.sparse_lasso import sparse_lasso_step
from glm_engine.solvers.stopping import TOLERANCE, Control, Stopping

# A step may leave this share of what its quadratic model could gain. Far from the optimum, that model is poor.
_ROUGHEST, _FINEST = 0.03, 1e-4
_MOST_PRODUCTS = 500
# The preconditioner takes this share of the Hessian's diagonal. All of it would spread out the many eigenvalues that
# equal the ridge. It is made anew after a step of so many products, beside which it costs little.
_DIAGONAL_SHARE, _RENEWED_AFTER = 0.03, 20
# From this many entries on, digits take seconds. By default a fit then ends within about this share of its objective.
_MANY_ENTRIES, _OBJECTIVE_SHARE = 10**6, 1e-9


class HessianFree(Quadratic):
    def __init__(self, problem: Problem, control: Control) -> None:
        self.problem, self.vectors, self.secants = problem, Vectors(problem), []
        self.hessian, self.diagonal = None, np.zeros(problem.size)
        self.is_fresh, self.is_near, self.may_crawl, self.tightening = True, False, False, 1.0
        if control.tolerance == TOLERANCE and problem.rows.entries >= _MANY_ENTRIES:
            self.tightening = math.sqrt(2 * _OBJECTIVE_SHARE / Stopping.unit_for(problem, control)) / TOLERANCE
        self.share, self.distance = _ROUGHEST, 0.0
        """The root of the share of the objective that the last step expected to gain."""
        self.precondition: Operator | None = None

    def renew(self, point: Point) -> None:
        pass

    def add_secant(self, old: Point, new: Point) -> None:
        pass

    def is_too_slow(self, stopping: Stopping, iteration: int) -> bool:
        return False

    def observe(self, stopping: Stopping) -> None:
        self.distance = math.sqrt(min(abs(stopping.decrement) / (stopping.scale or 1), 1))
        self.share = min(max(self.distance, _FINEST), self.share)

    def step(self, point: Point) -> Array:
        problem, strengths, vectors = self.problem, self.problem.strengths, self.vectors
        hessian = HessianProducts(problem, vectors, point.theta)
        gradient = point.gradient + strengths.gradient(point.theta)
        if strengths.lasso.any():
            # Well-fitted rows have next to no curvature, so a lasso would drop at once the rare columns that fit them.
            hessian.raise_to(self.distance)
            return sparse_lasso_step(problem, hessian, gradient, point.theta, self.share)
        ridge = vectors.of(strengths.ridge)
        precondition = self.precondition or self._preconditioner(hessian, ridge)
        solution, products = conjugate_gradients(
            lambda vector: hessian.times(vector, ridge), precondition, vectors.of(-gradient), self.share, _MOST_PRODUCTS
        )
        self.precondition = precondition if products < _RENEWED_AFTER else None
        return np.asarray(solution[vectors.places])

    def _preconditioner(self, hessian: HessianProducts, ridge: Array) -> Operator:
        """A diagonal, for the columns as if they were centred. It gives 0 to the entries that θ lacks."""
        vectors, (linear, squares) = self.vectors, hessian.moments()
        is_free, means = vectors.of(np.ones(self.problem.size)), np.zeros(vectors.size)
        totals = np.maximum(linear[: vectors.linear, None], 1e-300)
        vectors.table(means)[:, 1:] = vectors.table(linear)[:, 1:] * (is_free[: vectors.linear, None] / totals)
        inverse = is_free / np.maximum(ridge + _DIAGONAL_SHARE * np.maximum(squares - means * linear, 0), 1e-300)
        return lambda residual: _centred_solve(inverse, means, vectors.linear, residual)


@kernel
def _centred_solve(inverse: Array, means: Array, linear: int, residual: Array) -> Array:
    """The first `linear` entries are the intercepts, and each later one belongs to the next of them in turn."""
    solved = np.empty(len(residual))
    if linear == 1:
        taken = 0.0
        for at in range(len(solved)):
            solved[at] = inverse[at] * (residual[at] - means[at] * residual[0])
            taken += means[at] * solved[at]
        solved[0] -= taken
        return solved
    k = 0
    for at in range(len(solved)):
        solved[at] = inverse[at] * (residual[at] - means[at] * residual[k])
        solved[k] -= means[at] * solved[at]
        k = k + 1 if k + 1 < linear else 0
    return solved
