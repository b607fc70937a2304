"""The block of a Hessian that joins the levels of large factors to the other coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel


@dataclass(frozen=True)
class Cross:
    """Levels × other coefficients. The last columns are those of further large factors, which meet few levels each."""

    dense: Array
    sparse: Any

    @staticmethod
    def of(dense: Array) -> "Cross":
        return Cross(dense, sparse.csr_array((len(dense), 0)))

    def __matmul__(self, vectors: Array) -> Array:
        head, tail = np.split(vectors, [self.dense.shape[1]])
        product: Array = self.dense @ head
        if len(tail):
            product += self.sparse @ tail
        return product

    def transposed(self, vectors: Array) -> Array:
        """The transpose times these."""
        head: Array = self.dense.T @ vectors
        return np.concatenate([head, self.sparse.T @ vectors]) if self.sparse.shape[1] else head

    def scaled(self, factor: float) -> "Cross":
        return Cross(self.dense * factor, self.sparse * factor)

    def subset(self, rows: Array, columns: Array) -> "Cross":
        head, tail = np.split(columns, [self.dense.shape[1]])
        part = self if rows.all() else Cross(self.dense[rows], self.sparse[rows])
        return Cross(part.dense.compress(head, 1), part.sparse if tail.all() else part.sparse[:, tail])

    def to_sparse(self) -> Any:
        return sparse.hstack([sparse.csr_array(self.dense), self.sparse], "csr")

    def inner(self, other: "Cross") -> Array:
        """selfᵀ other, which must be symmetric."""
        split, size = self.dense.shape[1], self.dense.shape[1] + self.sparse.shape[1]
        product = np.zeros((size, size))
        product[:, :split] = self.transposed(other.dense)
        if split < size:
            product[:split, split:] = product[split:, :split].T
            _add_inner(*parts_of(self.sparse), *parts_of(other.sparse), split, product)
        return product

    def bilinear(self, matrix: Array, first: Array, second: Array) -> Array:
        """xᵢ M xⱼᵀ for each pair of rows i and j, where M is symmetric."""
        split = self.dense.shape[1]
        reached = self @ matrix[:, :split]
        total: Array = np.einsum("ij,ij->i", reached[first], self.dense[second])
        if self.sparse.shape[1]:
            total += np.einsum("ij,ij->i", (self.sparse @ matrix[split:, :split])[second], self.dense[first])
            _add_bilinear(*parts_of(self.sparse), split, np.ascontiguousarray(matrix), first, second, total)
        return total


def parts_of(matrix: Any) -> tuple[Array, Array, Array]:
    """A CSR matrix as the kernels take it. Unsigned columns spare them the check for a negative index."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False).view(np.uint32), matrix.data


@kernel
def _add_inner(
    starts: Array, columns: Array, values: Array, others: Array, places: Array, entries: Array, split: int, total: Array
) -> None:
    for row in range(len(starts) - 1):
        own_places, own_entries = places[others[row] : others[row + 1]], entries[others[row] : others[row + 1]]
        for at in range(starts[row], starts[row + 1]):
            into, value = total[split + columns[at], split:], values[at]
            for other in range(len(own_places)):
                into[own_places[other]] += value * own_entries[other]


@kernel
def _add_bilinear(
    starts: Array, columns: Array, values: Array, split: int, matrix: Array, first: Array, second: Array, total: Array
) -> None:
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        own_columns, own_values = columns[starts[j] : starts[j + 1]], values[starts[j] : starts[j + 1]]
        for at in range(starts[i], starts[i + 1]):
            row, inner = matrix[split + columns[at], split:], 0.0
            for other in range(len(own_columns)):
                inner += row[own_columns[other]] * own_values[other]
            total[pair] += values[at] * inner
