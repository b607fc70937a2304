"""Gradient ascent at a given rate, a row at a time or in batches."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.data.sparse import SparseRows
from glm_engine.errors import FitError
from glm_engine.families.base import Family
from glm_engine.solvers.gradient import in_order, walk_block
from glm_engine.solvers.problem import Problem, predictors
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Solver

TEXTBOOK_EPOCHS = 100
# A noisy rule may end above its first loss, but not this many times as high.
_DIVERGED = 100
# Each try at a window copies θ. So sparse rows are walked this many at a time, with only the columns that they have.
_SPARSE_ROWS = 256


def textbook(problem: Problem, theta: Array, solver: Solver, control: Control) -> Array:
    """θ := θ + α · (the gradient of a row's log-likelihood, or its mean over all rows), exactly as written."""
    rate, family = solver.learning_rate or 0.0, problem.family
    point = first = problem.at(theta)
    if first.loss == np.inf:
        raise FitError(
            f"The textbook rule starts at θ = 0, which gives no valid mean under the {family.link.name} link. "
            "Leave `solver.learning_rate` out."
        )
    for epoch in range(solver.epochs or solver.max_iter or TEXTBOOK_EPOCHS):
        if solver.method == "gd":
            theta = theta - rate * point.gradient / problem.rows.profile.prior_weight
        else:
            seed = (solver.seed, epoch) if solver.shuffle else None
            task = partial(
                _sparse_epoch if problem.rows.is_sparse else _epoch,
                family,
                problem.coefficients(theta),
                problem.changes(np.full(problem.size, rate)),
                seed,
            )
            theta = problem.layout.coding.fold(problem.rows.blocks.in_turn(task))[problem.layout.index]
        point = problem.at(theta)
        if point.loss == np.inf:
            break
        control.record(point.loss)
    if point.loss == np.inf or (
        family.has_likelihood and point.loss > _DIVERGED * (abs(first.loss) + problem.least_scale)
    ):
        raise FitError(
            f"The fit diverged at `solver.learning_rate` {rate:g}: the loss went from {first.loss:.4g} to "
            f"{f'{point.loss:.4g}' if point.loss < np.inf else 'overflow'}. "
            "Lower the rate, or leave it out to have the steps chosen."
        )
    return theta


def _sparse_epoch(
    family: Family, table: Array, rates: Array, seed: tuple[int, int] | None, blocks: Iterable[Block]
) -> Array:
    table = table.copy()
    for block in in_order(blocks, seed):
        for start in range(0, len(block.weight), _SPARSE_ROWS):
            part = block.take(slice(start, start + _SPARSE_ROWS))
            rows = part.design.dense
            used, indices = np.unique(rows.indices, return_inverse=True)
            part = part.with_dense(SparseRows(rows.starts, indices.astype(np.int32), rows.values, len(used)))
            columns = np.concatenate([[0], 1 + used, np.arange(1 + rows.width, table.shape[1])])
            table[:, columns] = _epoch(family, table.take(columns, 1), rates.take(columns, 1), None, [part])
    return table


def _epoch(family: Family, table: Array, rates: Array, seed: tuple[int, int] | None, blocks: Iterable[Block]) -> Array:
    """The family's formulas work on arrays, but each row's η depends on the rows before it.

    So a window of rows is walked with each slope expanded about a guess at that row's η, and the η met on the way are
    the next guess. This is Newton's method on the walk itself: once the guesses hold, the walk is the literal one.
    """
    window = 64
    for block in in_order(blocks, seed):
        start = 0
        while start < len(block.weight) and np.isfinite(table).all():
            part = block.take(slice(start, start + window))
            met = np.array(np.broadcast_arrays(*predictors(family, table, part)))
            for _ in range(6):
                guess, found = met, family.derive(part.y, met, "observed")
                moved, met = walk_block(family, part, table, rates, guess, found, len(part.weight))
                wrong = ~(np.abs(met - guess) <= 1e-8 * (1 + np.abs(guess))).all(axis=0)
                if not wrong[1:].any():
                    break
            done = 1 + int(wrong[1:].argmax()) if wrong[1:].any() else len(wrong)
            table = moved if done == len(wrong) else walk_block(family, part, table, rates, guess, found, done)[0]
            start, window = start + done, min(2 * done + 8, 4096)
    return table
