"""The block of a Hessian that belongs to the levels of the largest factor.

No row has two levels of one factor, so that block is diagonal, or has one small square for each level.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.linalg.cross import Cross

# Of a column within one level, the share that the columns before it may leave and still be rounding.
_ROUNDING = 1e-13


class LevelBlock(Protocol):
    """`Blocks`, or `Crossed` for several factors."""

    @property
    def size(self) -> int: ...
    @property
    def dependent(self) -> Array:
        """Marks the entries that are empty, or that others determine. A solution leaves them at 0."""

    @property
    def positive(self) -> bool: ...
    def diagonal(self) -> Array: ...
    def __matmul__(self, vectors: Array) -> Array: ...
    def scaled(self, factor: float) -> "LevelBlock": ...
    def plus(self, diagonal: Array, coupling: Any) -> "LevelBlock": ...
    def subset(self, kept: Array) -> "LevelBlock": ...
    def to_sparse(self) -> Any: ...
    def solve(self, targets: Array) -> Array: ...
    def solve_cross(self, cross: Cross) -> Cross: ...
    def log_determinant(self) -> float:
        """Up to a constant that no smoothing parameter changes."""


@dataclass(frozen=True)
class Blocks:
    squares: Array
    """Levels × q × q, where a level has q coefficients: one for each class, and for each slope."""
    free: Array
    """Levels × q: which of those exist. The others' entries are ignored."""

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.free))

    def diagonal(self) -> Array:
        return np.asarray(np.einsum("lqq->lq", self.squares)[self.free])

    def __matmul__(self, vectors: Array) -> Array:
        return self._times(self.squares, vectors)

    def scaled(self, factor: float) -> "Blocks":
        return Blocks(self.squares * factor, self.free)

    def plus(self, diagonal: Array, coupling: Any) -> "Blocks":
        squares = self.squares.copy()
        np.einsum("lqq->lq", squares)[self.free] += diagonal
        if coupling is not None:
            entries, (level, place) = coupling.tocoo(), self.places
            squares[level[entries.row], place[entries.row], place[entries.col]] += entries.data
        return Blocks(squares, self.free)

    def plus_outer(self, rows: Array, sign: float = 1) -> "Blocks":
        """With the part of ± rows rowsᵀ that lies within levels."""
        padded = np.zeros((*self.free.shape, rows.shape[1]))
        padded[self.free] = rows
        return Blocks(self.squares + sign * np.einsum("lap,lbp->lab", padded, padded), self.free)

    def squares_of(self, matrix: Any) -> Array:
        """Of a sparse matrix of the same form."""
        empty = Blocks(np.zeros(self.squares.shape), self.free)
        return empty.plus(np.zeros(self.size), matrix).squares

    @property
    def masked(self) -> Array:
        """The squares, with 0 at the entries that do not exist."""
        return np.where(self._both_free, self.squares, 0)

    def subset(self, kept: Array) -> "Blocks":
        free = self.free.copy()
        free[self.free] = kept
        return Blocks(self.squares, free)

    def to_sparse(self) -> Any:
        return self._sparse(self.squares)

    @cached_property
    def places(self) -> tuple[Array, ...]:
        """Each entry's level, and its place in that level's square."""
        return np.nonzero(self.free)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The two entries of each pair that shares a level."""
        position = np.cumsum(self.free).reshape(self.free.shape) - 1
        level, first, second = np.nonzero(self._both_free)
        return position[level, first], position[level, second]

    @property
    def inverse(self) -> Array:
        """Levels × q × q"""
        return self._sweep[0]

    @cached_property
    def dependent(self) -> Array:
        return np.asarray(self._sweep[1][self.free] <= _ROUNDING * self.diagonal())

    @property
    def positive(self) -> bool:
        return bool((self._sweep[1][self.free] >= -_ROUNDING * np.abs(self.diagonal())).all())

    def solve(self, targets: Array) -> Array:
        return self._times(self.inverse, targets)

    def solve_cross(self, cross: Cross) -> Cross:
        tail = self._sparse(self.inverse) @ cross.sparse if cross.sparse.shape[1] else cross.sparse
        return Cross(self.solve(cross.dense), tail)

    def log_determinant(self) -> float:
        return float(np.log(self._sweep[1][self.free][~self.dependent]).sum())

    @cached_property
    def _both_free(self) -> Array:
        return self.free[:, :, None] & self.free[:, None, :]

    @cached_property
    def _sweep(self) -> tuple[Array, Array]:
        """The squares' inverses and pivots, by Gauss-Jordan elimination on all levels at once."""
        swept = self.masked
        floor, pivots = _ROUNDING * np.einsum("lqq->lq", swept), np.empty(self.free.shape)
        for at in range(self.free.shape[1]):
            column = swept[:, :, at].copy()
            pivots[:, at] = pivot = column[:, at]
            reciprocal = np.divide(1, pivot, out=np.zeros(len(pivot)), where=pivot > np.maximum(floor[:, at], 1e-300))
            scaled = column * reciprocal[:, None]
            swept -= column[:, :, None] * scaled[:, None, :]
            swept[:, :, at] = swept[:, at, :] = scaled
            swept[:, at, at] = -reciprocal
        return -swept, pivots

    def _times(self, squares: Array, vectors: Array) -> Array:
        if squares.shape[1] == 1:
            return np.asarray((vectors.T * squares[self.free[:, 0], 0, 0]).T)
        return np.asarray(self._sparse(squares) @ vectors)

    def _sparse(self, squares: Array) -> Any:
        rows, columns = self.pairs
        starts = np.append(0, np.cumsum(np.bincount(rows, minlength=self.size)))
        return sparse.csr_array((squares[self._both_free], columns, starts), (self.size, self.size))
