"""Factorisations of a dense symmetric matrix."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from glm_engine.data.columns import Array
from glm_engine.data.shards import blas_threads
from glm_engine.errors import FitError
from glm_engine.machine import thread_count

# Added to the unit diagonal, in turn, until a matrix that is singular only through rounding can be factored.
_JITTERS = (0.0, 1e-13, 1e-10, 1e-7)
# A smaller matrix is factored before further threads have woken.
_THREADED_SIZE = 800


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
            with threads_for(len(scaled)):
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
            raise FitError("The curvature overflowed. Rescale the target and the weights.")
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
        with threads_for(len(self.scale)):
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
        with threads_for(len(left)):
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


def threads_for(size: int) -> AbstractContextManager[None]:
    return blas_threads(thread_count()) if size > _THREADED_SIZE else nullcontext()
