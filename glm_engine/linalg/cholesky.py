"""Factorisations of a dense symmetric matrix."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from glm_engine.data.columns import Array
from glm_engine.data.shards import blas_threads
from glm_engine.errors import FitError
from glm_engine.linalg.compiling import kernel
from glm_engine.machine import thread_count

# Added to the unit diagonal, in turn, until a matrix that is singular only through rounding can be factored.
_JITTERS = (0.0, 1e-13, 1e-10, 1e-7)
# A curvature below this has underflowed.
_VANISHED = 1e-280
# From this many rows on, LAPACK gains from more threads.
_THREAD_SIZE = 800
_PANEL = 128


@dataclass(frozen=True)
class Cholesky:
    """S H S = L Lᵀ, where the scaling S frees the factor from the columns' units."""

    lower: Array
    scale: Array
    jitter: float
    """What had to be added to the scaled diagonal."""

    @staticmethod
    def of(matrix: Array, diagonal: Array | None = None, jitters: tuple[float, ...] = _JITTERS) -> "Cholesky | None":
        """`diagonal` sets the scaling, where the matrix is what an elimination left of one with that diagonal."""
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
                return Cholesky(lower, scale, jitter)
        return None

    @staticmethod
    def forced(matrix: Array, diagonal: Array | None = None) -> "Cholesky":
        """Also where a column has no curvature at all, because its weights have underflowed."""
        diagonal = matrix.diagonal() if diagonal is None else diagonal
        floor = np.where(diagonal > _VANISHED, 0, _VANISHED)
        floored = matrix + np.diag(floor) if floor.any() else matrix
        factor = Cholesky.of(floored, diagonal + floor, jitters=(*_JITTERS, 1e-4, 0.1))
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
        return np.asarray(self._inverse_lower.T * self.scale[:, None])

    def inverse(self) -> Array:
        if not len(self.scale):
            return self.lower
        with threads_for(len(self.scale)):
            inverse = lapack.dlauum(self._inverse_lower, lower=True)[0].T
        _mirror(inverse, self.scale)
        return np.asarray(inverse)

    @cached_property
    def _inverse_lower(self) -> Array:
        if not len(self.scale):
            return self.lower
        with threads_for(len(self.scale)):
            return np.asarray(lapack.dtrtri(self.lower, lower=True)[0])

    @property
    def least_pivot(self) -> float:
        """The least share of a column's length that the columns before it leave."""
        return float(self.lower.diagonal().min(initial=1))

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
    for start in range(0, len(left), _PANEL):
        panel = rest[start:, start : start + _PANEL]
        for at in range(panel.shape[1]):
            column = panel[at:, at] - panel[at:, :at] @ panel[at, :at]
            marked[left[start + at]] = dependent = not column[0] > floor[left[start + at]]
            panel[at:, at] = 0 if dependent else column / np.sqrt(column[0])
        with threads_for(len(left)):
            rest[start + _PANEL :, start + _PANEL :] -= panel[_PANEL:] @ panel[_PANEL:].T
    return marked


def redundant_columns(gram: Array, diagonal: Array) -> Array:
    """Marks columns without which the rest have full rank. Pivoting finds a dependence that a fixed order can hide."""
    scale, rounding = np.where(diagonal > 0, diagonal, np.inf) ** -0.5, max(1e-12, 1e-15 * len(gram))
    scaled = gram * scale * scale[:, None]
    if scaled.diagonal().max(initial=0) <= rounding:  # LAPACK takes its first pivot unchecked.
        return np.ones(len(gram), bool)
    _, pivots, rank, _ = lapack.dpstrf(scaled, tol=rounding)
    return np.isin(np.arange(len(gram)), pivots[rank:] - 1)


def threads_for(size: int) -> AbstractContextManager[None]:
    return blas_threads(thread_count()) if size > _THREAD_SIZE else nullcontext()


@kernel
def _mirror(matrix: Array, scale: Array) -> None:
    """Scale the upper triangle on both sides, and copy it to the lower one."""
    for row in range(len(matrix)):
        for column in range(row, len(matrix)):
            matrix[column, row] = matrix[row, column] = matrix[row, column] * scale[row] * scale[column]
