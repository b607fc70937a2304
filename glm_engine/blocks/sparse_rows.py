"""Training rows that have sparse columns: in one process's memory, and in blocks of about equal work."""

from itertools import pairwise
from typing import Any

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.profile import Moments
from glm_engine.blocks.sparse import Entries, add_moments
from glm_engine.data.columns import Array, frozen
from glm_engine.data.shards import InMemory, Shards
from glm_engine.machine import thread_count

# With fewer entries than this, a block is done before a second thread would have started on its half.
_THREAD_ENTRIES = 200_000
# A variance below this share of the mean square has lost too many digits to the subtraction.
_CANCELLED = 1e-4


def balanced(blocks: list[Block]) -> InMemory[Block]:
    """Text has far more entries in a row than its table has columns, so the blocks may be too few for the threads."""
    if len(blocks) % thread_count() == 0:
        return InMemory(blocks)
    pieces = ((block, span) for block in blocks for span in even_spans(block.design.dense.starts))
    return InMemory([block.take(span)._replace(first=block.first + span.start) for block, span in pieces])


def even_spans(starts: Array) -> list[slice]:
    """Of a sparse matrix's rows: one for each thread that it can keep busy, with about as many entries in each."""
    count = thread_count() if starts[-1] >= _THREAD_ENTRIES else 1
    inner = starts.searchsorted(np.arange(1, count) * starts[-1] // count).tolist()
    return [slice(*ends) for ends in pairwise(sorted({0, *inner, len(starts) - 1}))] or [slice(0)]


def column_moments(blocks: Shards[Block], weight: float, width: int) -> tuple[Array, Array, Array]:
    """Each column's mean, variance and largest size, zeros included."""

    def add_all(own: Any) -> Array:
        sums = np.zeros((width, 3))
        for block in own:
            add_moments(Entries.of(block.design.dense), frozen(block.weight), sums)
        return sums

    parts = blocks.each(add_all)
    mean, squares = np.add.reduce([part[:, :2].T for part in parts]) / weight
    variance = np.maximum(squares - np.square(mean), 0)
    if (is_level := variance < _CANCELLED * squares).any():
        # Such a column has an entry in nearly every row, so it takes no more room dense.
        exact = blocks.sum(lambda block: Moments.of(block.design.dense[:, is_level].to_dense(), block.weight))
        mean[is_level], variance[is_level] = exact.mean, exact.variance
    return mean, variance, np.maximum.reduce([part[:, 2] for part in parts])
