"""A matrix without its zeros. In a table it is one column, whose cells are its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

MATRIX = "X"
"""The column that a sparse matrix becomes when it is given alone."""
FEW_COLUMNS = 32
"""Up to this many sparse columns of a data frame are read as ordinary ones, which keeps every export open."""


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i holds `values[starts[i]:starts[i + 1]]`, at `indices` that rise and lie below `width`.

    Compiled loops trust that, so what a user gives goes through `sparse_input`.
    """

    starts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: NDArray[np.float64]
    width: int
    names: Sequence[str] | None = None
    """Of the table's columns from which it was gathered."""
    is_open: bool = False
    """Whether its source, such as a LIBSVM file, states no width. The indices are then as they were written."""
    first_index: int | None = None
    """What such a source calls its first column, if that is known."""

    __array_ufunc__ = None  # So that NumPy's operators never make it dense.

    @staticmethod
    def of(matrix: Any) -> "SparseRows":
        """From a SciPy matrix of our own making."""
        rows = matrix.tocsr()
        rows.sum_duplicates()
        indices = rows.indices.astype(np.int32, copy=False)
        return SparseRows(rows.indptr.astype(np.int64), indices, rows.data, rows.shape[1])

    @staticmethod
    def of_dense(numbers: NDArray[Any]) -> "SparseRows":
        rows, columns = np.nonzero(numbers)
        starts = rows.searchsorted(np.arange(len(numbers) + 1))
        return SparseRows(starts, columns.astype(np.int32), numbers[rows, columns].astype(float), numbers.shape[1])

    @staticmethod
    def empty(width: int) -> "SparseRows":
        return SparseRows.of_dense(np.empty((0, width)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @cached_property
    def csr(self) -> Any:
        """As SciPy's, on the same memory."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return csr_array((self.values, self.indices, starts), self.shape)

    @property
    def entry_rows(self) -> NDArray[np.intp]:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def rows_with(self, entries: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Marks the rows that have any of the marked entries."""
        marks = np.zeros(len(self), bool)
        marks[self.starts.searchsorted(np.flatnonzero(entries), "right") - 1] = True
        return marks

    def only(self, entries: NDArray[np.bool_]) -> "SparseRows":
        starts = np.append(0, np.cumsum(entries))[self.starts]
        return replace(self, starts=starts, indices=self.indices[entries], values=self.values[entries])

    def with_values(self, values: NDArray[np.float64]) -> "SparseRows":
        return replace(self, values=values)

    def __getitem__(self, chosen: Any) -> Any:
        """Some rows, as `[rows]`, or some columns, as `[:, columns]`. A slice of rows copies no entry."""
        if isinstance(chosen, tuple):
            return self._columns(chosen[1])
        if isinstance(chosen, slice) and (rows := range(len(self))[chosen]).step == 1:
            starts = self.starts[rows.start : rows.start + len(rows) + 1]
            own = slice(starts[0], starts[-1])
            return replace(self, starts=starts - starts[0], indices=self.indices[own], values=self.values[own])
        part = SparseRows.of(self.csr[chosen])
        return replace(self, starts=part.starts, indices=part.indices, values=part.values)

    def _columns(self, chosen: Any) -> Any:
        if isinstance(chosen, slice) and (columns := range(self.width)[chosen]) in (range(self.width), range(0)):
            return self if columns else np.empty((len(self), 0))
        return SparseRows.of(self.csr[:, chosen])

    def __matmul__(self, coefficients: NDArray[Any]) -> NDArray[Any]:
        """Each row is summed in the order of its entries, whatever the other rows."""
        return np.asarray(self.csr @ coefficients)

    def __rmatmul__(self, weights: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(weights @ self.csr)

    def __sub__(self, centre: NDArray[Any]) -> "SparseRows":
        """Only the columns whose centre is not 0 are filled."""
        shifted = np.flatnonzero(centre).astype(np.int32)
        starts = np.arange(len(self) + 1) * len(shifted)
        shift = SparseRows(starts, np.tile(shifted, len(self)), np.tile(centre[shifted], len(self)), self.width)
        return SparseRows.of(self.csr - shift.csr)

    def to_dense(self) -> NDArray[np.float64]:
        return np.asarray(self.csr.toarray())


def side_by_side(parts: Sequence[Any]) -> Any:
    """Of matrices with the same rows. The result is sparse if any of them is."""
    if not any(isinstance(part, SparseRows) for part in parts):
        return np.hstack(parts)
    if len(parts) == 1:
        return parts[0]
    from scipy import sparse

    matrices = [part if isinstance(part, SparseRows) else SparseRows.of_dense(part) for part in parts]
    return SparseRows.of(sparse.hstack([matrix.csr for matrix in matrices], "csr"))


def stacked(parts: Sequence[SparseRows]) -> SparseRows:
    """Of matrices with the same columns."""
    if len(parts) == 1:
        return parts[0]
    starts = np.append(0, np.cumsum(np.concatenate([np.diff(part.starts) for part in parts])))
    indices, values = np.concatenate([part.indices for part in parts]), np.concatenate([part.values for part in parts])
    return replace(parts[0], starts=starts, indices=indices, values=values)
