"""Newton's step for sparse columns, found by iterating on products with the Hessian, which is never formed."""

import math

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.conjugate_gradients import Operator, conjugate_gradients
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.products import HessianProducts, Vectors
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.sparse_lasso import sparse_lasso_step
from glm_engine.solvers.stopping import Stopping

# A step may leave this share of what its quadratic model could gain. Far from the optimum, that model is poor.
_ROUGHEST, _FINEST = 0.03, 1e-4
_MOST_PRODUCTS = 500
# The preconditioner takes this share of the Hessian's diagonal. All of it would spread out the many eigenvalues that
# equal the ridge (Hsia, Chiang and Lin, 2018).
_DIAGONAL_SHARE = 0.01


class HessianFree(Quadratic):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.vectors, self.secants = problem, Vectors(problem), []
        self.hessian, self.diagonal = None, np.zeros(problem.size)
        self.is_fresh, self.is_near, self.may_crawl, self.tightening = True, False, False, 1.0
        self.share = _ROUGHEST

    def renew(self, point: Point) -> None:
        pass

    def add_secant(self, old: Point, new: Point) -> None:
        pass

    def is_too_slow(self, stopping: Stopping, iteration: int) -> bool:
        return False

    def observe(self, stopping: Stopping) -> None:
        self.share = min(max(math.sqrt(abs(stopping.decrement) / (stopping.scale or 1)), _FINEST), self.share)

    def step(self, point: Point) -> Array:
        strengths, vectors = self.problem.strengths, self.vectors
        hessian = HessianProducts(self.problem, vectors, point.theta)
        gradient = point.gradient + strengths.gradient(point.theta)
        if strengths.lasso.any():
            return sparse_lasso_step(self.problem, hessian, gradient, point.theta, self.share)
        ridge = vectors.of(strengths.ridge)

        def times(vector: Array) -> Array:
            product = hessian.times(vector)
            product += ridge * vector
            return product

        precondition = self._preconditioner(hessian, ridge)
        return conjugate_gradients(times, precondition, vectors.of(-gradient), self.share, _MOST_PRODUCTS)[
            vectors.places
        ]

    def _preconditioner(self, hessian: HessianProducts, ridge: Array) -> Operator:
        """A diagonal, for the columns as if they were centred. It gives 0 to the entries that θ lacks."""
        vectors, (linear, squares) = self.vectors, hessian.moments
        is_free = vectors.of(np.ones(self.problem.size))
        means = np.zeros(vectors.size)
        totals = np.maximum(linear[: vectors.linear, None], 1e-300)
        vectors.table(means)[:, 1:] = vectors.table(linear)[:, 1:] * (is_free[: vectors.linear, None] / totals)
        inverse = is_free / np.maximum(ridge + _DIAGONAL_SHARE * np.maximum(squares - means * linear, 0), 1e-300)
        means = vectors.table(means)

        def precondition(residual: Array) -> Array:
            solved = residual.copy()
            table = vectors.table(solved)
            table -= means * table[:, :1]
            solved *= inverse
            table[:, 0] -= np.einsum("kc,kc->k", means, table)
            return solved

        return precondition
