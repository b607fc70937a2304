"""The Newton step under a lasso, from sparse columns. Coordinate descent finds the signs, and conjugate gradients on
them do what it would crawl at."""

import numpy as np

from glm_engine.blocks.sparse import Entries, add_multiple, row_sum
from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel
from glm_engine.linalg.conjugate_gradients import conjugate_gradients
from glm_engine.solvers.lasso import best_coordinate
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.products import HessianProducts

# The coefficients that may leave 0 in one step are at most as many as those that have, or this many.
_LEAST_ENTERING = 500
_ROUNDS, _SWEEPS, _PRODUCTS = 20, 3, 20
_HALVINGS = 6


def sparse_lasso_step(problem: Problem, hessian: HessianProducts, gradient: Array, theta: Array, share: float) -> Array:
    """The δ that minimises gᵀδ + δᵀHδ / 2 + Σ lasso · |θ + δ|, but for about `share` of the gain."""
    chosen = _working_set(gradient, theta, problem.strengths.lasso)
    model, gained, random = _Model(problem, hessian, chosen, gradient, theta), 0.0, np.random.default_rng(0)
    for _ in range(_ROUNDS):
        gains = [model.sweep(random.permutation(len(chosen))) for _ in range(_SWEEPS)]
        gained += sum(gains)
        if gains[-1] <= share * gained / 10:
            break
        gained += model.solve_on_signs(share)
    step = np.zeros(len(theta))
    step[chosen] = model.beta - model.start
    return step


def _working_set(gradient: Array, theta: Array, lasso: Array) -> Array:
    is_in = (theta != 0) | (lasso == 0)
    inside, pressed = np.flatnonzero(is_in), np.flatnonzero(~is_in & (np.abs(gradient) > lasso))
    hardest = np.argsort(-np.abs(gradient[pressed]) / lasso[pressed], kind="stable")
    return np.sort(np.append(inside, pressed[hardest[: max(_LEAST_ENTERING, len(inside))]]))


class _Model:
    """The quadratic model over the chosen entries of θ, with its slope at `beta` kept as one number for each row."""

    def __init__(self, problem: Problem, hessian: HessianProducts, chosen: Array, gradient: Array, theta: Array):
        self.matrix = Entries.of(problem.rows.by_column)
        self.predictors, self.columns = problem.layout.index[0][chosen], hessian.vectors.columns[chosen]
        self.curvature = np.concatenate([part.curvature for part in hessian.parts.parts], axis=2)
        self.gradient, self.start, self.beta = gradient[chosen], theta[chosen], theta[chosen]
        self.lasso, self.ridge = problem.strengths.lasso[chosen], problem.strengths.ridge[chosen]
        self.pushed = np.zeros(self.curvature.shape[1:])
        """W X (beta − start)"""
        self.diagonal = self.ridge.copy()
        _add_diagonal(self.matrix, self.predictors, self.columns, self.curvature, self.diagonal)

    def sweep(self, order: Array) -> float:
        own = self.gradient - self.ridge * self.start, self.ridge, self.lasso, self.diagonal
        return _sweep(self.matrix, self.predictors, self.columns, self.curvature, order, *own, self.pushed, self.beta)

    def solve_on_signs(self, share: float) -> float:
        """Try the step that holds the signs, and its fractions, stopping each coefficient at 0. Returns the gain."""
        active = np.flatnonzero(((self.beta != 0) | (self.lasso == 0)) & (self.diagonal > 0))
        beta, lasso, ridge, diagonal = self.beta[active], self.lasso[active], self.ridge[active], self.diagonal[active]
        places = self.matrix, self.predictors[active], self.columns[active]

        def push(change: Array) -> tuple[Array, Array]:
            moves = np.zeros(self.pushed.shape)
            _add_columns(*places, change, moves)
            return moves, np.einsum("abn,bn->an", self.curvature, moves)

        def times(change: Array) -> Array:
            return _column_sums(*places, push(change)[1]) + ridge * change

        slope = self.gradient[active] + ridge * (beta - self.start[active]) + _column_sums(*places, self.pushed)
        downhill = -slope - lasso * np.sign(beta)
        step = conjugate_gradients(times, lambda residual: residual / diagonal, downhill, share, _PRODUCTS)
        for _ in range(_HALVINGS):
            change = np.where((lasso > 0) & (beta * (beta + step) < 0), -beta, step)
            moves, pushed = push(change)
            rise = slope @ change + (np.vdot(moves, pushed) + ridge @ np.square(change)) / 2
            if (rise := rise + lasso @ (np.abs(beta + change) - np.abs(beta))) < 0:
                self.beta[active] += change
                self.pushed += pushed
                return -float(rise)
            step /= 2
        return 0.0


@kernel
def _sweep(
    matrix: Entries,
    predictors: Array,
    columns: Array,
    curvature: Array,
    order: Array,
    slope_at_zero: Array,
    ridge: Array,
    lasso: Array,
    diagonal: Array,
    pushed: Array,
    beta: Array,
) -> float:
    """Moves each of `beta` to its best, and keeps `pushed` in step. Returns about what that gained."""
    gain = 0.0
    for at in order:
        k, column = predictors[at], columns[at]
        slope = slope_at_zero[at] + ridge[at] * beta[at] + row_sum(matrix, column, pushed[k])
        best = best_coordinate(beta[at], slope, diagonal[at], lasso[at])
        change = best - beta[at]
        if change != 0:
            beta[at] = best
            gain += 0.5 * diagonal[at] * change * change
            for other in range(len(pushed)):
                weight, into = curvature[k, other], pushed[other]
                for entry in range(matrix.starts[column], matrix.starts[column + 1]):
                    into[matrix.indices[entry]] += change * matrix.values[entry] * weight[matrix.indices[entry]]
    return gain


@kernel
def _add_diagonal(matrix: Entries, predictors: Array, columns: Array, curvature: Array, diagonal: Array) -> None:
    for at in range(len(columns)):
        weight, total = curvature[predictors[at], predictors[at]], 0.0
        for entry in range(matrix.starts[columns[at]], matrix.starts[columns[at] + 1]):
            total += matrix.values[entry] * matrix.values[entry] * weight[matrix.indices[entry]]
        diagonal[at] += total


@kernel
def _add_columns(matrix: Entries, predictors: Array, columns: Array, change: Array, moves: Array) -> None:
    for at in range(len(columns)):
        add_multiple(matrix, columns[at], change[at], moves[predictors[at]])


@kernel
def _column_sums(matrix: Entries, predictors: Array, columns: Array, by_row: Array) -> Array:
    sums = np.empty(len(columns))
    for at in range(len(columns)):
        sums[at] = row_sum(matrix, columns[at], by_row[predictors[at]])
    return sums
