"""A factored Hessian: it solves, and gives its log-determinant and parts of its inverse."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from glm_engine.data.columns import Array
from glm_engine.linalg.cholesky import Cholesky, threads_for
from glm_engine.linalg.cross import Cross
from glm_engine.linalg.levels import Blocks, LevelBlock

# Constraints that differ by less than this, in standard errors, are one constraint.
_SAME_CONSTRAINT = 1e-7


class Elimination(NamedTuple):
    """Of the levels L from [[D, Cᵀ], [C, L]]."""

    levels: LevelBlock
    solved: Cross
    """L⁻¹ C"""
    schur: Array
    """D − Cᵀ L⁻¹ C"""

    @staticmethod
    def of(dense: Array, cross: Cross, levels: LevelBlock) -> "Elimination":
        solved = levels.solve_cross(cross)
        schur = cross.inner(solved)
        return Elimination(levels, solved, np.subtract(dense, schur, out=schur))


@dataclass(frozen=True)
class Factorization:
    """H⁻¹ is R Rᵀ for R = `root()`, plus the inverse of the levels' own block."""

    cholesky: Cholesky
    """Of the dense block, after any elimination."""
    elimination: Elimination | None = None
    held: Array | None = None
    """Rows c over the dense block. Solutions and the inverse are those among the vectors x with c x = 0."""

    @property
    def dense_size(self) -> int:
        return len(self.cholesky.scale)

    @property
    def blocks(self) -> Blocks | None:
        """The levels' own block, if its inverse is known."""
        levels = self.elimination and self.elimination.levels
        return levels if isinstance(levels, Blocks) else None

    def holding(self, rows: Array) -> "Factorization":
        return replace(self, held=rows[:, : self.dense_size]) if len(rows) else self

    def solve(self, targets: Array) -> Array:
        if self.elimination is None:
            return self._solve_dense(targets)
        levels, solved, _ = self.elimination
        head, tail = np.split(targets, [self.dense_size])
        head = self._solve_dense(head - solved.transposed(tail))
        return np.concatenate([head, levels.solve(tail) - solved @ head])

    def log_determinant(self) -> float:
        return self.cholesky.log_determinant() + (self.elimination.levels.log_determinant() if self.elimination else 0)

    @cached_property
    def dense_root(self) -> Array:
        """The rows of `root()` that belong to the dense block."""
        if self.held is None:
            return self.cholesky.root()
        root, forbidden = self._forbidden
        return np.asarray(root - (root @ forbidden) @ forbidden.T)

    def root(self) -> Array:
        return self.extended(self.dense_root)

    def extended(self, head: Array) -> Array:
        """Changes in the dense block's coefficients, followed by those with which the levels answer them."""
        return np.concatenate([head, -(self.elimination.solved @ head)]) if self.elimination else head

    @cached_property
    def dense_inverse(self) -> Array:
        """The dense block of H⁻¹."""
        with threads_for(self.dense_size):
            return np.asarray(self.dense_root @ self.dense_root.T) if self.held is not None else self.cholesky.inverse()

    def inverse_at(self, first: Array, second: Array) -> Array:
        """Entries of H⁻¹. Each pair lies in the dense block, or within one level."""
        if self.elimination is None and "dense_inverse" not in vars(self) and np.array_equal(first, second):
            return np.asarray(np.einsum("ij,ij->i", self.dense_root, self.dense_root)[first])
        entries, inside = np.empty(len(first)), first < self.dense_size
        entries[inside] = self.dense_inverse[first[inside], second[inside]]
        if not inside.all():
            assert self.elimination is not None
            assert self.blocks is not None
            i, j = first[~inside] - self.dense_size, second[~inside] - self.dense_size
            level, place = self.blocks.places
            own = self.blocks.inverse[level[i], place[i], place[j]]
            entries[~inside] = own + self.elimination.solved.bilinear(self.dense_inverse, i, j)
        return entries

    def freedom_lost(self) -> Array:
        """How the degrees of freedom that `held` takes away fall on the dense block's coefficients."""
        if self.held is None:
            return np.zeros(self.dense_size)
        root, forbidden = self._forbidden
        inverse_root = self.cholesky.lower / self.cholesky.scale[:, None]
        return np.asarray(np.einsum("ij,ij->i", root @ forbidden, inverse_root @ forbidden))

    @cached_property
    def _forbidden(self) -> tuple[Array, Array]:
        """The root without constraints, and a basis for the mixes of its columns that would break them."""
        assert self.held is not None
        root = self.cholesky.root()
        rows = self.held @ root
        return root, orth((rows / np.linalg.norm(rows, axis=1, keepdims=True)).T, _SAME_CONSTRAINT)

    def _solve_dense(self, targets: Array) -> Array:
        if self.held is None:
            return self.cholesky.solve(targets)
        return np.asarray(self.dense_root @ (self.dense_root.T @ targets))
