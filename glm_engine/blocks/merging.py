"""Several small factors, treated as one factor of their combinations for the length of a pass.

The work on a row grows with the square of its slots. Five factors merged into two cost a fifth as much, and the sums
over combinations are folded back onto the levels afterwards.
"""

import math
from typing import NamedTuple

import numpy as np

from glm_engine.blocks import coded
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.matrix import Design, code_type

# The sums over a merged factor stay in the cache up to this many combinations.
_CELLS = 256
# Each pass folds its sums back onto the levels. That pays with enough rows for each cell, and for each pair of cells.
_ROWS_PER_CELL = 100
_ROWS_PER_PAIR = 0.25


class Merging(NamedTuple):
    """It counts coded columns only, so it stays true when dense ones are added or left out."""

    strides: Array
    """Merged slots × slots. A merged code is its slot's start plus the codes times these."""
    starts: Array
    members: Array
    """Pairs of a merged design's coded column and one of the design's own that it holds, as two rows."""

    @property
    def size(self) -> int:
        """How many coded columns the merged design has."""
        return int(self.members[0].max()) + 1

    def merge(self, design: Design) -> Design:
        merged = np.empty((len(self.starts), len(design.dense)), self.starts.dtype)
        coded.merge_codes(design.codes, self.strides, self.starts, merged)
        return design._replace(codes=merged)

    def widen(self, values: Array) -> Array:
        """From one row for each column to one for each merged column."""
        return _added(values, self.members[1], self.members[0])

    def fold(self, sums: Array) -> Array:
        """From one row for each merged column to one for each column."""
        return _added(sums, self.members[0], self.members[1])


def _added(source: Array, taken: Array, given: Array) -> Array:
    """The rows of coded columns come last. Those before them pass through."""
    first = len(source) - (taken.max() + 1)
    target = np.zeros((first + given.max() + 1, source.shape[1]))
    target[:first] = source[:first]
    coded.add_rows(np.ascontiguousarray(source[first:]), taken, target[first:], given)
    return target


def merging_for(encoding: Encoding, rows: int) -> Merging | None:
    """None where it would save less than it costs."""
    terms = encoding.coded_terms
    plain = [placed for placed in terms if not placed.numbers]
    # A term needs no slot if another holds all its factors, as a:b holds a.
    hosts = {placed.start: next(h for h in plain[::-1] if set(placed.factors) <= set(h.factors)) for placed in plain}
    groups: list[list[Placed]] = []
    for placed in (placed for placed in plain[::-1] if hosts[placed.start] is placed):
        roomy = (group for group in groups if placed.cells * math.prod(other.cells for other in group) <= _CELLS)
        if (group := next(roomy, None)) is None:
            groups.append(group := [])
        group.append(placed)
    sizes = [math.prod(placed.cells for placed in group) for group in groups]
    if len(groups) == len(plain) or rows < _ROWS_PER_CELL * sum(sizes) or rows < _ROWS_PER_PAIR * sum(sizes) ** 2:
        return None

    first, valued = 1 + encoding.dense_width, sum(placed.width for placed in terms if placed.numbers)
    start = plain[0].start - first
    strides = np.eye(valued + len(groups), valued + len(plain), dtype=np.int32) * (
        np.arange(valued + len(plain)) < valued
    )
    starts, pairs = np.zeros(len(strides), np.int32), [np.tile(np.arange(start), (2, 1))]
    for slot, (group, size) in enumerate(zip(groups, sizes, strict=True), valued):
        cells, stride, starts[slot] = np.arange(size), 1, start
        for host in group:
            strides[slot, valued + plain.index(host)] = stride
            starts[slot] -= stride * (host.start - first)
            for placed in (placed for placed in plain if hosts[placed.start] is host):
                within = _columns_within(encoding, placed, host) - first
                pairs.append(np.array([start + cells, within[cells // stride % host.cells]]))
            stride *= host.cells
        start += size
    # A start below 0 wraps around, and the sum of the codes wraps it back.
    return Merging(strides.astype(code_type(start)), starts.astype(code_type(start)), np.hstack(pairs))


def _columns_within(encoding: Encoding, placed: Placed, host: Placed) -> Array:
    """The term's design column at each of the host's cells."""
    levels = np.unravel_index(np.arange(host.cells), [encoding.size_of(at) for at in host.factors], order="F")
    return np.asarray(encoding.grid(placed)[tuple(levels[host.factors.index(at)] for at in placed.factors)])
