"""A symmetric matrix whose last block may be diagonal, and its factorisations."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from glm_engine.data.columns import Array
from glm_engine.data.shards import blas_threads, thread_count
from glm_engine.errors import FitError

# Added to the unit diagonal, in turn, until a matrix that is singular only through rounding can be factored.
_JITTERS = (0.0, 1e-13, 1e-10, 1e-7)


class Hessian(NamedTuple):
    """[[rest, crossᵀ], [cross, diag(lead)]]"""

    rest: Array
    cross: Array
    lead: Array

    @staticmethod
    def dense(matrix: Array) -> "Hessian":
        return Hessian(matrix, np.empty((0, len(matrix))), np.empty(0))

    def diagonal(self) -> Array:
        return np.concatenate([self.rest.diagonal(), self.lead])

    def scaled(self, factor: float) -> "Hessian":
        return Hessian(*(part * factor for part in self))

    def full(self) -> Array:
        if not len(self.lead):
            return self.rest
        return np.block([[self.rest, self.cross.T], [self.cross, np.diag(self.lead)]])

    def solver(self, ridge: Array) -> Callable[[Array], Array] | None:
        """Solves (H + diag(ridge)) x = b, or None if that is not positive. The diagonal block is eliminated first."""
        size = len(self.rest)
        rest, lead = self.rest + np.diag(ridge[:size]), self.lead + ridge[size:]
        diagonal = rest.diagonal().copy()
        if not (lead > 0).all():
            return None
        with _threads_for(len(ridge)):
            if len(lead):
                rest -= _weighted_square(self.cross, lead**-0.5)
            if (factor := Cholesky.of(rest, diagonal)) is None:
                return None

        def solve(target: Array) -> Array:
            if not len(lead):
                return factor.solve(target)
            head = factor.solve(target[:size] - (target[size:] / lead) @ self.cross)
            return np.concatenate([head, (target[size:] - self.cross @ head) / lead])

        return solve


class Cholesky(NamedTuple):
    """S H S = L Lᵀ, where the scaling S frees the factor from the columns' units."""

    lower: Array
    scale: Array

    @staticmethod
    def of(matrix: Array, diagonal: Array | None = None, jitters: tuple[float, ...] = _JITTERS) -> "Cholesky | None":
        diagonal = matrix.diagonal() if diagonal is None else diagonal
        if not ((diagonal > 0) & (diagonal < np.inf)).all():
            return None
        scale = diagonal**-0.5
        for jitter in jitters:
            scaled = matrix * scale
            scaled *= scale[:, None]
            scaled.flat[:: len(scaled) + 1] += jitter
            with _threads_for(len(scaled)):
                lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
            if not failed and np.isfinite(lower.diagonal()).all():
                return Cholesky(lower, scale)
        return None

    @staticmethod
    def forced(matrix: Array) -> "Cholesky":
        """Also where a column has no curvature at all, because its weights have underflowed."""
        floor = np.where(matrix.diagonal() > 1e-280, 0, 1e-280)
        factor = Cholesky.of(matrix + np.diag(floor) if floor.any() else matrix, jitters=(*_JITTERS, 1e-4, 0.1))
        if factor is None:
            raise FitError("The curvature overflowed. Rescale the target, or choose another `link`.")
        return factor

    def solve(self, target: Array) -> Array:
        if not len(target):
            return target
        scale = self.scale if target.ndim == 1 else self.scale[:, None]
        return np.asarray(scale * lapack.dpotrs(self.lower, scale * target, lower=True)[0])

    def root(self) -> Array:
        """R, with R Rᵀ = H⁻¹."""
        if not len(self.scale):
            return self.lower
        with _threads_for(len(self.scale)):
            inverse = lapack.dtrtri(self.lower, lower=True)[0].T
        inverse *= self.scale[:, None]
        return np.asarray(inverse)

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal() / self.scale).sum())


def dependent_columns(gram: Array, floor: Array) -> Array:
    """Marks, in order, each column whose squared distance from the unmarked ones before it is at most `floor`."""
    marked = gram.diagonal() <= floor
    left = np.flatnonzero(~marked)
    rest = gram[np.ix_(left, left)]
    factor = Cholesky.of(rest, jitters=(0.0,))
    if factor and (np.square(factor.lower.diagonal() / factor.scale) > floor[left]).all():
        return marked
    for start in range(0, len(left), 128):
        panel = rest[start:, start : start + 128]
        for at in range(panel.shape[1]):
            column = panel[at:, at] - panel[at:, :at] @ panel[at, :at]
            marked[left[start + at]] = dependent = not column[0] > floor[left[start + at]]
            panel[at:, at] = 0 if dependent else column / np.sqrt(column[0])
        with _threads_for(len(left)):
            rest[start + 128 :, start + 128 :] -= panel[128:] @ panel[128:].T
    return marked


def redundant_columns(gram: Array) -> Array:
    """Marks columns without which the rest have full rank. Pivoting finds a dependence that a fixed order can hide."""
    scale = np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5
    _, pivots, rank, _ = lapack.dpstrf(gram * scale * scale[:, None], tol=max(1e-12, 1e-15 * len(gram)))
    return np.isin(np.arange(len(gram)), pivots[rank:] - 1)


def relations(gram: Array, dependent: Array) -> tuple[Array, Cholesky]:
    """For each marked column, the combination that is left after regressing it on the others; and their factor."""
    marked, kept = np.flatnonzero(dependent), np.flatnonzero(~dependent)
    factor = Cholesky.forced(gram.take(kept, 0).take(kept, 1))
    directions = np.zeros((len(gram), len(marked)))
    directions[marked, np.arange(len(marked))] = 1
    if len(marked):
        directions[kept] = -factor.solve(gram[np.ix_(kept, marked)])
    return directions, factor


def _weighted_square(cross: Array, root: Array) -> Any:
    """Two large factors meet in few of their cells, and a sparse product then does far less work."""
    if len(at := np.flatnonzero(cross.ravel() != 0)) > cross.size / 12:
        scaled = cross * root[:, None]
        return scaled.T @ scaled
    rows, columns = np.divmod(at, cross.shape[1])
    scaled = csr_array(
        (cross.take(at) * root[rows], columns, rows.searchsorted(np.arange(len(cross) + 1))), cross.shape
    )
    return (scaled.T.tocsr() @ scaled).toarray()


def _threads_for(size: int) -> AbstractContextManager[None]:
    return blas_threads(thread_count()) if size > 800 else nullcontext()
