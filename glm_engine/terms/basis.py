"""Polynomials and splines, as R defines them. All are kept in one form: a polynomial for each interval."""

import math
from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.families.special import polynomial
from glm_engine.stored import Stored


class Basis(Stored):
    """With i breaks at or below x, column j is Σₖ coefficients[i][k][j] · ((x − origins[i]) / scale)ᵏ."""

    breaks: list[float]
    origins: list[float]
    scale: float = Field(gt=0)
    coefficients: list[list[list[float]]]
    cyclic: bool = Field(False, description="Whether it repeats after `scale`, from the first origin on.")

    @staticmethod
    def of(breaks: Array, origins: Array, scale: float, pieces: Array, cyclic: bool = False) -> "Basis":
        lists = {"breaks": breaks.tolist(), "origins": origins.tolist(), "coefficients": pieces.tolist()}
        return Basis(**lists, scale=scale, cyclic=cyclic)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        breaks, origins, coefficients = self._arrays
        pieces = coefficients.shape[2] if coefficients.ndim == 3 and coefficients.size else -1
        if not len(breaks) + 1 == len(origins) == pieces or (np.diff(breaks) < 0).any():
            raise ValueError("the pieces of a basis do not fit together")
        return self

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        by_power = np.array(self.coefficients, ndmin=3).transpose(1, 2, 0)
        return np.array(self.breaks), np.array(self.origins), np.ascontiguousarray(by_power)

    @property
    def width(self) -> int:
        return len(self.coefficients[0][0])

    @property
    def work(self) -> int:
        """The multiplications that a row takes."""
        return self.width * len(self.coefficients[0])

    @property
    def middle(self) -> float:
        """Of a cycle."""
        return self.origins[0] + self.scale / 2

    def mixed(self, mix: Array) -> "Basis":
        """With these combinations of its columns."""
        breaks, origins, by_power = self._arrays
        return Basis.of(breaks, origins, self.scale, by_power.transpose(2, 0, 1) @ mix, self.cyclic)

    def evaluate(self, x: Array) -> Array:
        """One row for each column of the basis."""
        if self.cyclic:
            x = x - self.scale * np.rint((x - self.middle) / self.scale)
        if len(x) == 1:  # Python's own arithmetic is then quicker, and rounds in the same way.
            at = bisect(self.breaks, lone := x.item())
            local = (lone - self.origins[at]) / self.scale
            return np.array([polynomial(terms, local) for terms in zip(*self.coefficients[at], strict=True)])[:, None]
        breaks, origins, coefficients = self._arrays
        piece = breaks.searchsorted(x, "right")
        return np.asarray(polynomial(coefficients.take(piece, 2), (x - origins.take(piece)) / self.scale))


def raw_polynomial(degree: int) -> Basis:
    return Basis(breaks=[], origins=[0], scale=1, coefficients=[np.eye(degree + 1)[:, 1:].tolist()])


def orthogonal_polynomial(triangle: Array, origin: float, scale: float) -> Basis:
    """`triangle` is the R of a QR factorisation of the powers of (x − origin) / scale."""
    coefficients = np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
    return Basis(breaks=[], origins=[origin], scale=scale, coefficients=[coefficients[:, 1:].tolist()])


def spline(knots: Sequence[float], low: float, high: float, degree: int, natural: bool) -> Basis:
    """Past the boundary a B-spline continues its last polynomial, and a natural spline goes on straight."""
    from scipy.interpolate import BSpline

    scale = high - low
    inner = (np.array(knots) - low) / scale
    every = np.concatenate([np.zeros(degree + 1), inner, np.ones(degree + 1)])
    splines = BSpline(every, np.eye(len(every) - degree - 1)[:, 1:], degree)
    starts = np.unique([low, *knots])
    starts = starts[starts < high]
    pieces = np.stack([splines((starts - low) / scale, k) / math.factorial(k) for k in range(degree + 1)], axis=1)
    if natural:
        last = (high - starts[-1]) / scale
        slopes = [np.polynomial.polynomial.polyder(pieces[-1], k) for k in range(3)]
        value, slope, bend = (np.polynomial.polynomial.polyval(last, derivative) for derivative in slopes)
        ends = np.zeros((2, *pieces.shape[1:]))
        ends[0, :2], ends[1, :2] = pieces[0, :2], (value, slope)
        # Only the last three splines bend at the end. Rounding in the others would pick another basis than R's.
        bend[: -3 - list(knots).count(high)] = 0
        straight_at_ends = np.linalg.qr(np.stack([2 * pieces[0, 2], bend], axis=1), "complete").Q[:, 2:]
        pieces = np.concatenate([ends[:1], pieces, ends[1:]]) @ straight_at_ends
        starts = np.concatenate([[low], starts, [high]])
    return Basis.of(starts[1:], starts, scale, pieces)
