"""A run of encoded rows that fits in the cache. Its columns are those of a `Coding`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks import coded, sparse
from glm_engine.data.columns import Array
from glm_engine.data.sparse import SparseRows, stacked
from glm_engine.design.matrix import Design
from glm_engine.families.base import Response


class Block(NamedTuple):
    design: Design
    y: Response
    weight: Array
    offset: Array | None
    clusters: Array | None
    """Groupings × rows, as `Groupings.codes` gives them."""
    first: int
    """The number of its first row in the user's data."""

    def take(self, rows: slice | Array) -> "Block":
        """A slice of rows, or those at some positions."""

        def taken(part: Any) -> Any:
            return None if part is None else part[..., rows] if isinstance(rows, slice) else part.take(rows, -1)

        weight, offset, clusters = map(taken, (self.weight, self.offset, self.clusters))
        return Block(self.design.take(rows), tuple(map(taken, self.y)), weight, offset, clusters, self.first)

    def where(self, kept: Array) -> Iterator["Block"]:
        if len(rows := np.flatnonzero(kept)):
            part = self.take(rows)
            # Equal weights need no copy of their own.
            yield part._replace(weight=self.weight[: len(rows)]) if (self.weight == self.weight[0]).all() else part

    def with_dense(self, dense: Array | SparseRows) -> "Block":
        return self._replace(design=self.design._replace(dense=dense))

    def squared(self) -> "Block":
        dense, codes, values = self.design
        squares = dense.with_values(np.square(dense.values)) if self.design.is_sparse else dense * dense
        return self._replace(design=Design(squares, codes, values * values))

    def times(self, theta: Array) -> Array:
        """θ Xᵀ for θ of shape k × columns: `Design.times`, by the kernel."""
        dense, codes, values = self.design
        first_coded = 1 + dense.shape[1]
        slopes = theta[:, 1:first_coded]
        eta: Array = sparse.times(dense, slopes) if type(dense) is SparseRows else slopes @ dense.T
        eta += theta[:, :1]
        if len(codes):
            for coefficients, row in zip(theta, eta, strict=True):
                coded.gather(codes, values, np.ascontiguousarray(coefficients[first_coded:]), row)
        return eta

    def add_transposed(self, residuals: Array, total: Array) -> None:
        """total += r X, for r of shape k × rows."""
        dense, codes, values = self.design
        first_coded = 1 + dense.shape[1]
        total[:, 0] += residuals.sum(axis=1)
        if type(dense) is SparseRows:
            sparse.add_transposed(dense, residuals, total[:, 1:first_coded])
        else:
            # `dot` lets other threads run, but would first copy a slice of a data frame.
            total[:, 1:first_coded] += np.dot(residuals, dense) if dense.flags.forc else residuals @ dense
        if len(codes):
            for residual, row in zip(residuals, total, strict=True):
                coded.scatter(codes, values, np.ascontiguousarray(residual), row[first_coded:])


def cell_sums(design: Design, weight: Array, size: int) -> Array:
    """For each of the `size` coded columns, the weight of the rows that have it."""
    sums = np.zeros(size)
    if size:
        coded.scatter(design.codes, design.values[:0], np.array(weight), sums)
    return sums


def join(blocks: list[Block]) -> Block:
    def joined(parts: Any, axis: int = -1) -> Any:
        return None if parts[0] is None else np.concatenate(parts, axis)

    if len(blocks) == 1:
        return blocks[0]
    designs, ys, weights, offsets, _, firsts = zip(*blocks, strict=True)
    dense, codes, values = zip(*designs, strict=True)
    design = Design(stacked(dense) if designs[0].is_sparse else joined(dense, 0), joined(codes), joined(values))
    return Block(design, tuple(map(joined, zip(*ys, strict=True))), joined(weights), joined(offsets), None, firsts[0])
