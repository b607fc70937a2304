"""A start for a ridge on long sparse rows, by coordinate descent on its dual: one row at a time.

At the optimum θ = Xᵀa / ridge, where a holds the rows' residuals. The rows of a wide sparse matrix hardly overlap, so
each residual can be set almost without regard to the others. Hsieh et al., A dual coordinate descent method (2008).
"""

import math
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.blocks.sparse import Entries, add_multiples, add_row_sums
from glm_engine.data.columns import Array
from glm_engine.data.sparse import SparseRows
from glm_engine.linalg.compiling import kernel
from glm_engine.solvers.line_search import objective
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.products import curved_upward
from glm_engine.solvers.stopping import Control

# Shorter rows cost more to fetch at random than they save.
_LONG_ROW = 50
# What a row's own curvature is beside the ridge's. Outside this range, conjugate gradients do as well.
_LEAST_PULL, _MOST_PULL = 0.2, 8
# Sweeps end once the next would gain less than this share of the objective. One Newton step then confirms the optimum.
_SETTLED = 2e-11
# They also end once two of them gain more than this share of the two before.
_SLOW = 0.25
# An intercept has no ridge. It is tied to its last value, so that it takes about this share of a row's move.
_INTERCEPT_SHARE = 0.1
# A row's η moves at most so far at once, since an expansion of its slope holds no farther.
_FARTHEST = 2.0
# So many of the rows' curvatures stay in the cache.
_CURVATURES_AT_ONCE = 2**18


class _State(NamedTuple):
    slopes: Array
    """Columns × predictors, for columns that are scaled to a ridge of 1."""
    intercepts: Array
    intercept_rate: float
    """What stands in for 1 / ridge."""
    reach: Array
    """How far each row's η moves for a unit of its residual."""
    residuals: Array
    """Rows × predictors."""
    eta: Array
    """The same shape, as each row last left it, without the offset."""


def suits_dual(problem: Problem, point: Point) -> bool:
    """The sweeps begin where every slope is 0, and know of no shape parameter."""
    rows, strengths = problem.rows, problem.strengths
    if strengths.lasso.any() or problem.family.shapes or point.theta[strengths.penalised].any():
        return False
    return rows.width > rows.count and rows.entries >= _LONG_ROW * rows.count and not problem.layout.fixed.any()


def dual_start(problem: Problem, point: Point, control: Control) -> Point:
    """A better point than this one, if the sweeps find any."""
    layout, ridge, table = problem.layout, problem.strengths.ridge, problem.coefficients(point.theta)
    scales = problem.changes(np.where(ridge > 0, ridge, np.inf) ** -0.5).max(axis=0)[1:]
    # Sorted rows would pull θ to and fro, so all the blocks are shuffled as one.
    block = join(problem.rows.blocks.collect(lambda block: _scaled(block, scales)))
    squares, eta = _row_squares(Entries.of(block.design.dense)), np.tile(table[:, 0], (len(block.weight), 1))
    if not _LEAST_PULL < squares.mean() * _mean_curvature(problem, block, eta) < _MOST_PULL:
        return point

    has_intercept = layout.free[:, 0]
    rate = _INTERCEPT_SHARE * squares.mean() * has_intercept.any()
    slopes, intercepts = np.zeros((len(scales), len(table))), table[:, 0].copy()
    state = _State(slopes, intercepts, rate, squares + rate, np.zeros(eta.shape), eta)
    gains, random = list[float](), np.random.default_rng(0)
    while not _is_over(gains, abs(point.loss) + problem.least_scale):
        control.tick()
        runs = _runs(random.permutation(len(eta)), len(table))
        gains.append(sum(_visit(problem, block, rows, state) for rows in runs))
        intercepts += rate * state.residuals.sum(axis=0)
    intercepts -= intercepts[~has_intercept].sum()  # A softmax counts from its first class, which has moved too.
    table = np.column_stack([intercepts, slopes.T * scales])
    start = problem.at(layout.coding.fold(table)[layout.index])
    return start if objective(problem, start) < objective(problem, point) else point


def _scaled(block: Block, scales: Array) -> Block:
    """With all columns but the intercept as sparse ones."""
    design = block.design
    columns = SparseRows.of(design.sparse(1 + len(scales))[:, 1:]) if len(design.codes) else design.dense
    scaled = columns.with_values(columns.values * scales.take(columns.indices))
    return block._replace(design=design._replace(dense=scaled, codes=design.codes[:0], values=design.values[:0]))


def _runs(rows: Array, predictors: int) -> list[Array]:
    return np.array_split(rows, math.ceil(len(rows) * predictors**2 / _CURVATURES_AT_ONCE))


def _expansion(problem: Problem, block: Block, rows: Array, eta: Array) -> tuple[Array, Array]:
    """These rows' weighted slopes and curvatures."""
    with_offset = eta[rows].T + (0 if block.offset is None else block.offset[rows])
    slope, curvature = curved_upward(problem.family, tuple(y[rows] for y in block.y), np.ascontiguousarray(with_offset))
    return slope * block.weight[rows], curvature * block.weight[rows]


def _mean_curvature(problem: Problem, block: Block, eta: Array) -> float:
    rows = _runs(np.arange(len(eta)), eta.shape[1])[0]
    return float(np.diagonal(_expansion(problem, block, rows, eta)[1]).mean())


def _visit(problem: Problem, block: Block, rows: Array, state: _State) -> float:
    farthest = math.inf if problem.family.quadratic else _FARTHEST
    return _sweep(Entries.of(block.design.dense), rows, *_expansion(problem, block, rows, state.eta), farthest, state)


def _is_over(gains: list[float], scale: float) -> bool:
    if len(gains) < 2:
        return False
    if not math.isfinite(gains[-1]) or gains[-1] ** 2 <= _SETTLED * scale * gains[-2]:
        return True
    return len(gains) >= 4 and sum(gains[-2:]) > _SLOW * sum(gains[-4:-2])


@kernel
def _row_squares(matrix: Entries) -> Array:
    squares = np.zeros(matrix.shape[0])
    for row in range(len(squares)):
        for value in matrix.values[matrix.starts[row] : matrix.starts[row + 1]]:
            squares[row] += value * value
    return squares


@kernel
def _sweep(matrix: Entries, rows: Array, slope: Array, curvature: Array, farthest: float, state: _State) -> float:
    """Sets each row's residuals to its slopes, expanded about the η that it last left. Returns about the gain."""
    slopes, intercepts, intercept_rate, reaches, residuals, eta = state
    gain, moved, changes = 0.0, np.empty(len(intercepts)), np.empty(len(intercepts))
    for at, row in enumerate(rows):
        reach = reaches[row]
        for k in range(len(moved)):
            moved[k] = intercepts[k] - eta[row, k]
        add_row_sums(matrix, row, slopes, moved)
        for k in range(len(moved)):
            missing = -slope[k, at] - residuals[row, k]
            for other in range(len(moved)):
                missing -= curvature[k, other, at] * moved[other]
            change = missing / (1 + curvature[k, k, at] * reach)
            changes[k] = change = min(max(change, -farthest / reach), farthest / reach)
            moved[k] += change * reach
            residuals[row, k] += change
            intercepts[k] += change * intercept_rate
            gain += 0.5 * change * change * reach
        for k in range(len(moved)):
            eta[row, k] += moved[k]
        add_multiples(matrix, row, changes, slopes)
    return gain
