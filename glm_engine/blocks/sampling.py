"""A small part of large data, on which the rank is settled and the early steps are taken."""

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.data.shards import InMemory, Shards

ROWS = range(4000, 500_000)
_LEAST_PERIOD = 16
_RUN = 8
_THREAD_VALUES = 2**18


def period_for(count: int) -> int:
    """One row in this many is drawn; 0 if the rows are too few for a sample."""
    return max(_LEAST_PERIOD, count // ROWS.stop) if count // _LEAST_PERIOD >= ROWS.start else 0


def drawn_from(block: Block, period: int) -> list[Block]:
    """One short run of rows in every `period`, chosen by row number, so that sharding does not change it."""
    if not period:
        return []
    cycle, count = _RUN * period, len(block.weight)
    rows = np.add.outer(np.arange(-(block.first % cycle), count, cycle), np.arange(_RUN)).ravel()
    rows = rows[(rows >= 0) & (rows < count)]
    return [block.take(rows)] if len(rows) else []


def gathered(drawn: Shards[Block], values: int) -> Shards[Block]:
    """As blocks of the usual size or, where threads would gain nothing on so few values, as one."""
    if isinstance(drawn, InMemory) and values < _THREAD_VALUES:
        return InMemory([join(list(drawn.parts))])
    return drawn.packed(_LEAST_PERIOD, join)
