"""A linear programme that finds θ with every row on its proper side, or shows that there is none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.design.coding import Coding
from glm_engine.errors import FitError

_ROUNDS = 500


def hyperplane(
    rows: TrainingSet, columns: Array, sign: Callable[[Block], Any], gap: float | None, tick: Callable[[], None]
) -> Array | None:
    """θ over all columns, with sign · (θᵀx + offset) of about `gap` or more; with no gap, just above 0.

    The programme holds only the rows that an earlier answer got wrong, so it stays small on large data.
    """
    coding, theta, held = rows.coding, np.zeros(rows.width), []
    most = 5 * np.count_nonzero(columns) + 200

    def room(block: Block) -> Array:
        eta = block.times(coding.expand(theta[None]))[0]
        return np.asarray(sign(block) * (eta if block.offset is None else eta + block.offset) - (gap or 0) / 2)

    def worst(block: Block) -> list[Block]:
        left = room(block)
        wrong = np.flatnonzero(left <= 0)
        # At first all are equally wrong, and rows from all over the block tell more than its first ones.
        wrong = np.random.default_rng(0).permutation(wrong)
        return [block.take(wrong[np.argsort(left[wrong], kind="stable")[:most]])] if len(wrong) else []

    for _ in range(_ROUNDS):
        tick()
        if not (wrong := rows.blocks.sum(worst, lambda left, right: worst(join(left + right)) if left + right else [])):
            return theta
        held += wrong
        if (answer := _solve(join(held), coding, columns, sign, gap)) is None:
            return None
        theta = answer
    raise FitError("The linear programme did not settle: the rows lie too close to a hyperplane for 16 digits.")


def _solve(
    block: Block, coding: Coding, columns: Array, sign: Callable[[Block], Any], gap: float | None
) -> Array | None:
    from scipy.optimize import linprog

    # Medians, because one far-out row would squeeze the others together below the solver's tolerance.
    dense, width = block.design.dense, len(columns)
    centre = np.zeros(dense.shape[1]) if block.design.is_sparse else np.median(dense, axis=0) * columns[0]
    matrix = (block.with_dense(dense - centre).design.sparse(coding.shape.width) @ coding.matrix).tocsc()
    matrix.eliminate_zeros()
    entries = np.split(np.abs(matrix.data), matrix.indptr[1:-1])
    scale = np.array([np.median(column) if len(column) else 1 for column in entries])
    matrix = (matrix / scale).tocsc()[:, columns]
    size = abs(matrix).max(axis=1).toarray().ravel()
    size = np.sqrt(np.where(size > 0, size, 1))
    signs = sign(block) * np.ones(len(size))
    bound = (
        np.ones(len(size)) if gap is None else (1 - signs * (0 if block.offset is None else block.offset) / gap) / size
    )
    result = linprog(np.zeros(matrix.shape[1]), matrix * (-signs / size)[:, None], -bound, bounds=(None, None))
    if result.status == 2:
        return None
    if result.x is None:
        raise FitError(f"The linear programme failed: {result.message}")
    theta = np.zeros(width)
    theta[columns] = result.x * (gap or 1) / scale[columns]
    theta[0] -= centre @ theta[coding.dense_columns]
    return theta
