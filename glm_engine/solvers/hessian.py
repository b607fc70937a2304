"""A symmetric matrix whose last block may be sparse, and how to solve with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from glm_engine.data.columns import Array
from glm_engine.solvers.cholesky import Cholesky, threads_for

Inverse = Callable[[Array], Array]
# Conjugate gradients stop at this share of the squared residual, which leaves θ right to about ten digits.
_SOLVED = 1e-20
_REDUCED = 1e-2
# A sparse product beats BLAS where at most this share of the entries are not 0.
_SPARSE_SHARE = 1 / 12


class Hessian(NamedTuple):
    """[[rest, crossᵀ], [cross, diag(lead) + among + amongᵀ]]"""

    rest: Array
    cross: Array
    lead: Array
    among: Any = None
    """Sparse and below the diagonal, where the last block holds several factors."""

    @staticmethod
    def dense(matrix: Array) -> "Hessian":
        return Hessian(matrix, np.empty((0, len(matrix))), np.empty(0))

    def diagonal(self) -> Array:
        return np.concatenate([self.rest.diagonal(), self.lead])

    def scaled(self, factor: float) -> "Hessian":
        return Hessian._make(None if part is None else part * factor for part in self)

    def full(self) -> Array:
        if not len(self.lead):
            return self.rest
        matrix, (rows, columns, entries) = np.zeros((len(self.rest) + len(self.lead),) * 2), self.upper()
        matrix[rows, columns] = matrix[columns, rows] = entries
        return matrix

    def upper(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the entries on and above the diagonal, leaving out most that are 0."""
        size, levels = len(self.rest), len(self.rest) + np.arange(len(self.lead))
        top = np.triu(np.hstack([self.rest, self.cross.T]))
        rows, columns = np.nonzero(top)
        parts = [(rows, columns, top[rows, columns]), (levels, levels, self.lead)]
        if self.among is not None:
            among = self.among.tocoo()
            parts.append((size + among.col, size + among.row, among.data))
        rows, columns, entries = map(np.concatenate, zip(*parts, strict=True))
        return rows, columns, entries

    def solver(self, ridge: Array, solved: float = _SOLVED) -> Inverse | None:
        """Solves (H + diag(ridge)) x = b, or None if that is seen not to be positive."""
        size = len(self.rest)
        rest, lead = self.rest.copy(), self.lead + ridge[size:]
        rest.flat[:: size + 1] += ridge[:size]
        if not (lead > 0).all():
            return None
        if len(lead) and self.among is None:
            return self._without_lead(rest, lead)
        if (factor := Cholesky.of(rest)) is None:
            return None
        return _Iteration(factor, self.cross, lead, self.among, solved).solve if len(lead) else factor.solve

    def _without_lead(self, rest: Array, lead: Array) -> Inverse | None:
        """The diagonal block is eliminated, and what is left is factored."""
        size, diagonal = len(rest), rest.diagonal().copy()
        with threads_for(size):
            rest -= _weighted_square(self.cross, lead**-0.5)
        if (factor := Cholesky.of(rest, diagonal)) is None:
            return None

        def solve(target: Array) -> Array:
            head = factor.solve(target[:size] - (target[size:] / lead) @ self.cross)
            return np.concatenate([head, (target[size:] - self.cross @ head) / lead])

        return solve


class _Iteration:
    """The dense block is eliminated, and the large factors are solved for by conjugate gradients.

    The directions in which these would crawl, such as a factor's mean against the intercept, go with the dense block.
    """

    def __init__(self, factor: Cholesky, cross: Array, lead: Array, among: Any, solved: float) -> None:
        self.root = factor.root()
        # The slight rise of the diagonal is the same as Cholesky's, for a matrix that is singular through rounding.
        self.cross, self.lead, self.below, self.above = self.root.T @ cross.T, lead * (1 + 1e-13), among, among.T
        self.solved, self.enough = solved, 0.0

    def solve(self, target: Array) -> Array:
        head = target[: len(self.root)] @ self.root
        residual = target[len(self.root) :] - head @ self.cross
        found, direction = np.zeros(len(residual)), residual / self.lead
        size = residual @ direction
        # Later targets are what the first solution left over, and need no more digits than it has.
        self.enough = self.enough or self.solved * size
        enough = min(self.enough, _REDUCED * size)
        for step in range(5 * len(residual)):
            if not size > enough:
                break
            pushed = self.lead * direction + self.below @ direction + self.above @ direction
            pushed -= (self.cross @ direction) @ self.cross
            if not (curvature := direction @ pushed) > 0:
                found = found if step else direction
                break
            found += size / curvature * direction
            residual -= size / curvature * pushed
            scaled, before = residual / self.lead, size
            size = residual @ scaled
            direction = scaled + size / before * direction
        return np.concatenate([self.root @ (head - self.cross @ found), found])


def _weighted_square(cross: Array, root: Array) -> Any:
    """Two large factors meet in few of their cells, and a sparse product then does far less work."""
    if len(at := np.flatnonzero(cross.ravel() != 0)) > _SPARSE_SHARE * cross.size:
        scaled = cross * root[:, None]
        return scaled.T @ scaled
    rows, columns = np.divmod(at, cross.shape[1])
    scaled = csr_array(
        (cross.take(at) * root[rows], columns, rows.searchsorted(np.arange(len(cross) + 1))), cross.shape
    )
    return (scaled.T.tocsr() @ scaled).toarray()
