"""A symmetric matrix: dense, or with a last block for the levels of large factors that is never made dense."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.linalg.cholesky import Cholesky, dependent_columns, redundant_columns
from glm_engine.linalg.cross import Cross
from glm_engine.linalg.crossed import Crossed
from glm_engine.linalg.factorization import Elimination, Factorization
from glm_engine.linalg.levels import LevelBlock


@dataclass(frozen=True)
class Hessian:
    dense: Array
    _last_subset: list[Any] = field(default_factory=list, init=False, repr=False)

    @property
    def size(self) -> int:
        return len(self.dense)

    def diagonal(self) -> Array:
        return self.dense.diagonal()

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self.dense @ vectors)

    def scaled(self, factor: float) -> "Hessian":
        return Hessian(self.dense * factor)

    def plus(self, diagonal: Array, coupling: Any = None) -> "Hessian":
        """With a penalty added. `coupling` is its sparse part off the diagonal."""
        if coupling is None and not diagonal.any():
            return self
        return self._plus(diagonal, coupling)

    def _plus(self, diagonal: Array, coupling: Any) -> "Hessian":
        dense = self.dense.copy() if coupling is None else self.dense + coupling
        dense.flat[:: len(dense) + 1] += diagonal
        return Hessian(dense)

    def subset(self, kept: Array) -> "Hessian":
        """The rows and columns that are marked. The last such part is kept, and with it its factorization."""
        if kept.all():
            return self
        if not (self._last_subset and np.array_equal(self._last_subset[0], kept)):
            self._last_subset[:] = kept.copy(), self._subset(kept)
        part: Hessian = self._last_subset[1]
        return part

    def _subset(self, kept: Array) -> "Hessian":
        return Hessian(self.dense.compress(kept, 0).compress(kept, 1))

    @cached_property
    def border(self) -> Any:
        """All the entries outside the dense block, as a sparse matrix of full size."""
        return sparse.csr_array((self.size, self.size))

    def upper(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the entries on and above the diagonal that are not 0."""
        top, border = np.triu(self.dense), sparse.triu(self.border, format="coo")
        rows, columns = np.nonzero(top)
        return np.append(rows, border.row), np.append(columns, border.col), np.append(top[rows, columns], border.data)

    @property
    def redundancy(self) -> tuple[int, Array]:
        """As that of `Crossed`, whose levels are left singular."""
        return 0, np.zeros(self.size)

    @cached_property
    def elimination(self) -> Elimination | None:
        return None

    @property
    def schur(self) -> Array:
        """What is left of the dense block once the levels are eliminated."""
        return self.elimination.schur if self.elimination else self.dense

    @cached_property
    def factorization(self) -> Factorization | None:
        """None unless the matrix is positive definite, to rounding."""
        if self.elimination and not self.elimination.levels.positive:
            return None
        cholesky = Cholesky.of(self.schur, self.dense.diagonal())
        return Factorization(cholesky, self.elimination) if cholesky else None

    def forced(self) -> Factorization:
        """Also where the matrix is singular, as it is when weights have underflowed."""
        return self.factorization or self._forced

    @cached_property
    def _forced(self) -> Factorization:
        return Factorization(Cholesky.forced(self.schur, self.dense.diagonal()), self.elimination)

    def dependent(self, order: Array, share: Array) -> Array:
        """Marks each column of which the levels, and the columns before it in `order`, leave at most its share."""
        marked = np.zeros(len(self.dense), bool)
        floor = share * self.dense.diagonal()[order]
        marked[order] = dependent_columns(self.schur.take(order, 0).take(order, 1), floor)
        return self._with_dependent_levels(marked)

    def redundant(self) -> Array:
        """Marks columns without which the rest have full rank, in whatever order shows that best."""
        return self._with_dependent_levels(redundant_columns(self.schur, self.dense.diagonal()))

    def _with_dependent_levels(self, marked: Array) -> Array:
        return np.append(marked, self.elimination.levels.dependent) if self.elimination else marked

    def null_vectors(self, dependent: Array, mixes: Array) -> Array:
        """Vectors that the matrix sends to 0. Each column of `mixes` gives one's entries at the dependent columns."""
        vectors = np.zeros((self.size, mixes.shape[1]))
        vectors[dependent] = mixes
        if (pushed := (self @ vectors)[~dependent]).any():
            vectors[~dependent] = -self.subset(~dependent).forced().solve(pushed)
        return vectors


@dataclass(frozen=True)
class BorderedHessian(Hessian):
    """[[dense, crossᵀ], [cross, levels]]"""

    cross: Cross
    levels: LevelBlock

    @property
    def size(self) -> int:
        return len(self.dense) + self.levels.size

    def diagonal(self) -> Array:
        return np.append(self.dense.diagonal(), self.levels.diagonal())

    def __matmul__(self, vectors: Array) -> Array:
        head, tail = np.split(vectors, [len(self.dense)])
        return np.concatenate([self.dense @ head + self.cross.transposed(tail), self.cross @ head + self.levels @ tail])

    def scaled(self, factor: float) -> Hessian:
        return BorderedHessian(self.dense * factor, self.cross.scaled(factor), self.levels.scaled(factor))

    def _plus(self, diagonal: Array, coupling: Any) -> Hessian:
        head, tail = slice(len(self.dense)), slice(len(self.dense), None)
        dense = super()._plus(diagonal[head], None if coupling is None else coupling[head, head]).dense
        levels = self.levels.plus(diagonal[tail], None if coupling is None else coupling[tail, tail])
        return BorderedHessian(dense, self.cross, levels)

    def _subset(self, kept: Array) -> Hessian:
        head, tail = np.split(kept, [len(self.dense)])
        if not tail.any():
            return super()._subset(head)
        return BorderedHessian(super()._subset(head).dense, self.cross.subset(tail, head), self.levels.subset(tail))

    @cached_property
    def border(self) -> Any:
        cross = self.cross.to_sparse()
        return sparse.block_array([[None, cross.T], [cross, self.levels.to_sparse()]], format="csr")

    @cached_property
    def redundancy(self) -> tuple[int, Array]:
        if not isinstance(self.levels, Crossed):
            return super().redundancy
        count, vector = self.levels.redundancy()
        return count, np.pad(vector, (len(self.dense), 0))

    @cached_property
    def elimination(self) -> Elimination:
        return Elimination.of(self.dense, self.cross, self.levels)
