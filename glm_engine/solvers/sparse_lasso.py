"""The Newton step under a lasso, from sparse columns.

Coordinate descent finds the signs, and conjugate gradients on them do what it would crawl at.
"""

from typing import NamedTuple

import numpy as np

from glm_engine.blocks.sparse import Entries, add_multiple, row_sum
from glm_engine.blocks.sparse_rows import even_spans
from glm_engine.data.columns import Array
from glm_engine.data.shards import on_threads
from glm_engine.linalg.compiling import kernel
from glm_engine.linalg.conjugate_gradients import conjugate_gradients
from glm_engine.solvers.lasso import best_coordinate
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.products import HessianProducts

# The coefficients that may leave 0 in one step are at most as many as those that have, or this many.
_LEAST_ENTERING = 2000
# A step takes at most so many rounds, each of some sweeps and then a few solves. Each round allows more products.
_ROUNDS, _SWEEPS, _TRIES, _PRODUCTS = 8, 3, 3, 10
# A column of which the intercepts leave less than this share is constant but for rounding.
_CONSTANT = 1e-13
# Sweeps end once the last gains less than their mean, times this and the root of the share that may be left.
_SLOWED = 3


def sparse_lasso_step(problem: Problem, hessian: HessianProducts, gradient: Array, theta: Array, share: float) -> Array:
    """The δ that minimises gᵀδ + δᵀHδ / 2 + Σ lasso · |θ + δ|, but for about `share` of the gain."""
    is_intercept = problem.layout.columns == 0
    chosen = _working_set(gradient, theta, problem.strengths.lasso, is_intercept)
    model = _Model(problem, hessian, chosen, np.flatnonzero(is_intercept), gradient, theta)
    gained, random = 0.0, np.random.default_rng(0)
    for sweeps in range(1, _ROUNDS * _SWEEPS + 1):
        gained += (gain := model.sweep(random.permutation(len(chosen))))
        if gain <= _SLOWED * share**0.5 * gained / sweeps:
            break
        if sweeps % _SWEEPS == 0:
            gained += model.solve_on_signs(share, _PRODUCTS * sweeps // _SWEEPS)
    step = np.zeros(len(theta))
    step[chosen], step[is_intercept] = model.beta - theta[chosen], model.intercept_step
    return step


def _working_set(gradient: Array, theta: Array, lasso: Array, is_intercept: Array) -> Array:
    is_in = (theta != 0) | (lasso == 0)
    inside, pressed = np.flatnonzero(is_in & ~is_intercept), np.flatnonzero(~is_in & (np.abs(gradient) > lasso))
    hardest = np.argsort(-np.abs(gradient[pressed]) / lasso[pressed], kind="stable")
    return np.sort(np.append(inside, pressed[hardest[: max(_LEAST_ENTERING, len(inside))]]))


class _Places(NamedTuple):
    """Of some entries of θ."""

    predictors: Array
    columns: Array

    def take(self, chosen: Array | slice) -> "_Places":
        return _Places(self.predictors[chosen], self.columns[chosen])


class _Model:
    """The quadratic model over the chosen entries of θ.

    The intercepts and shapes are eliminated, which does for descent what centring the columns would.
    """

    def __init__(
        self, problem: Problem, hessian: HessianProducts, chosen: Array, fixed: Array, gradient: Array, theta: Array
    ) -> None:
        predictors, strengths = problem.layout.index[0], problem.strengths
        self.matrix = Entries.of(problem.rows.by_column)
        self.places = _Places(predictors[chosen], hessian.vectors.columns[chosen])
        self.curvature = np.concatenate([part.curvature for part in hessian.parts.parts], axis=2)
        self.beta, self.lasso, self.ridge = theta[chosen], strengths.lasso[chosen], strengths.ridge[chosen]
        self.base = gradient[chosen] - self.ridge * self.beta
        """The slope, but for the ridge and for what `beta` has moved."""
        self.pushed = np.zeros(self.curvature.shape[1:])
        """W X times that move."""

        own = predictors[fixed]
        self.intercept_slope = gradient[fixed]
        self.intercept_inverse = np.linalg.pinv(self.curvature.sum(axis=2)[np.ix_(own, own)], hermitian=True)
        squares, self.across = _moments(self.matrix, self.places, self.curvature, own)
        self.means = self.across @ self.intercept_inverse
        left = squares - np.einsum("jm,jm->j", self.means, self.across)
        self.diagonal = self.ridge + np.where(left > _CONSTANT * squares, left, 0)

    @property
    def intercept_step(self) -> Array:
        return np.asarray(-self.intercept_inverse @ self.intercept_slope)

    def sweep(self, order: Array) -> float:
        terms = self.base, self.ridge, self.lasso, self.diagonal, self.means, self.across
        return _sweep(
            self.matrix, self.places, self.curvature, order, terms, self.intercept_slope, self.pushed, self.beta
        )

    def solve_on_signs(self, share: float, products: int) -> float:
        """Take the step that holds the signs, and return its gain.

        A coefficient that it would take across 0 stops there, and the others are then solved for again.
        """
        active = np.flatnonzero(((self.beta != 0) | (self.lasso == 0)) & (self.diagonal > 0))
        beta, lasso, ridge, diagonal = self.beta[active], self.lasso[active], self.ridge[active], self.diagonal[active]
        matrix, places, means, across = self.matrix, self.places.take(active), self.means[active], self.across[active]
        lengths = matrix.starts[places.columns + 1] - matrix.starts[places.columns]
        spans, shape = even_spans(np.append(0, lengths.cumsum(dtype=np.int64))), self.pushed.shape

        def push(change: Array) -> Array:
            moves = sum(on_threads(lambda own: _times(matrix, places.take(own), change[own], shape), spans))
            return np.asarray(np.einsum("abn,bn->an", self.curvature, moves))

        def transposed(by_row: Array) -> Array:
            return np.concatenate(on_threads(lambda own: _transposed(matrix, places.take(own), by_row), spans))

        def times(change: Array) -> Array:
            return np.asarray(transposed(push(change)) + ridge * change - means @ (change @ across))

        signs, is_bounded = np.sign(beta), lasso > 0
        first = (
            self.base[active] + ridge * beta + transposed(self.pushed) - means @ self.intercept_slope + lasso * signs
        )
        slope, inverse, change, best, gain = first, 1 / diagonal, np.zeros(len(beta)), None, 0.0
        for _ in range(_TRIES):
            change = change + conjugate_gradients(times, inverse.__mul__, -slope, share, products).solution
            crossed = is_bounded & (signs * (beta + change) < 0)
            change[crossed], inverse[crossed] = -beta[crossed], 0
            slope = first + times(change)
            if (fall := -float((first + slope) @ change) / 2) > gain:
                best, gain = change, fall
            if not crossed.any():
                break
        if best is not None:
            self.beta[active] += best
            self.pushed += push(best)
            self.intercept_slope += best @ across
        return gain


@kernel
def _sweep(
    matrix: Entries,
    places: _Places,
    curvature: Array,
    order: Array,
    terms: tuple[Array, ...],
    intercept_slope: Array,
    pushed: Array,
    beta: Array,
) -> float:
    """Moves each of `beta` to its best, and keeps the two slopes before it in step. Returns about what that gained."""
    base, ridge, lasso, diagonal, means, across = terms
    starts, indices, values, _ = matrix
    gain = 0.0
    for at in order:
        k, column = places.predictors[at], places.columns[at]
        slope = base[at] + ridge[at] * beta[at] + row_sum(matrix, column, pushed[k])
        for other in range(len(intercept_slope)):
            slope -= means[at, other] * intercept_slope[other]
        best = best_coordinate(beta[at], slope, diagonal[at], lasso[at])
        change = best - beta[at]
        if change != 0:
            beta[at] = best
            gain += 0.5 * diagonal[at] * change * change
            for other in range(len(intercept_slope)):
                intercept_slope[other] += change * across[at, other]
            for other in range(len(pushed)):
                weight, into = curvature[k, other], pushed[other]
                for entry in range(starts[column], starts[column + 1]):
                    into[indices[entry]] += change * values[entry] * weight[indices[entry]]
    return gain


@kernel
def _moments(matrix: Entries, places: _Places, curvature: Array, intercepts: Array) -> tuple[Array, Array]:
    """Each entry's curvature against itself, and against the intercept of each of these predictors."""
    starts, indices, values, _ = matrix
    squares, across = np.empty(len(places.columns)), np.empty((len(places.columns), len(intercepts)))
    for at in range(len(squares)):
        k, column = places.predictors[at], places.columns[at]
        weight, total = curvature[k, k], 0.0
        for entry in range(starts[column], starts[column + 1]):
            total += values[entry] * values[entry] * weight[indices[entry]]
        squares[at] = total
        for other in range(len(intercepts)):
            across[at, other] = row_sum(matrix, column, curvature[k, intercepts[other]])
    return squares, across


@kernel
def _times(matrix: Entries, places: _Places, change: Array, shape: tuple[int, ...]) -> Array:
    moves = np.zeros(shape)
    for at in range(len(change)):
        add_multiple(matrix, places.columns[at], change[at], moves[places.predictors[at]])
    return moves


@kernel
def _transposed(matrix: Entries, places: _Places, by_row: Array) -> Array:
    sums = np.empty(len(places.columns))
    for at in range(len(sums)):
        sums[at] = row_sum(matrix, places.columns[at], by_row[places.predictors[at]])
    return sums
