"""Bases of several numbers."""

import math
from functools import cached_property, reduce
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.stored import Stored
from glm_engine.terms.basis import Basis

# So many distances between rows and knots fit in a core's cache.
_DISTANCES_AT_ONCE = 2**16


class Tensor(Stored):
    """Every product of one column from each margin, the first margin running fastest."""

    kind: Literal["tensor"] = "tensor"
    margins: list[Basis] = Field(min_length=2, max_length=4)
    means: list[float] | None = Field(None, description="If given, the first product is left out and these taken off.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.means is not None and len(self.means) != self.width:
            raise ValueError("a tensor needs one mean for each column")
        return self

    @property
    def arity(self) -> int:
        return len(self.margins)

    @property
    def width(self) -> int:
        return math.prod(margin.width for margin in self.margins) - (self.means is not None)

    @property
    def work(self) -> int:
        """The multiplications that a row takes."""
        return self.width + sum(margin.work for margin in self.margins)

    def evaluate(self, *numbers: Array) -> Array:
        """One row for each column of the basis."""
        products = reduce(row_tensor, (margin.evaluate(x) for margin, x in zip(self.margins, numbers, strict=True)))
        return products if self.means is None else products[1:] - np.array(self.means)[:, None]


class ThinPlate(Stored):
    """Column j is the sum of weights[i][j] times: 1, the two numbers, and r² log r² for the distance r to each knot."""

    kind: Literal["thin_plate"] = "thin_plate"
    origin: list[float] = Field(min_length=2, max_length=2, description="It is taken off the numbers first.")
    knots: list[list[float]] = Field(min_length=2, max_length=2)
    weights: list[list[float]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        knots, weights = self._arrays
        if weights.shape[1] != 3 + knots.shape[1] or not weights.size:
            raise ValueError("a thin plate needs weights for each knot")
        return self

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.knots), np.array(self.weights, ndmin=2).T.copy()

    @property
    def arity(self) -> int:
        return 2

    @property
    def width(self) -> int:
        return len(self.weights[0])

    @property
    def work(self) -> int:
        return self.width * len(self.weights)

    def evaluate(self, *numbers: Array) -> Array:
        knots, weights = self._arrays
        # Places repeat, as postcodes do, so each is worked out once.
        distinct, position = np.unique(numbers[0] + 1j * numbers[1], return_inverse=True)
        places = np.array([distinct.real, distinct.imag]) - np.array(self.origin)[:, None]
        values = np.empty((len(distinct), self.width))
        step = max(_DISTANCES_AT_ONCE // len(self.weights), 1)
        for start in range(0, len(distinct), step):
            part = places[:, start : start + step]
            terms = np.empty((part.shape[1], len(self.weights)))
            terms[:, 0], terms[:, 1:3], terms[:, 3:] = 1, part.T, thin_plate_kernel(part, knots)
            # Not by BLAS, whose last digit depends on how many rows it is given.
            np.einsum("ik,jk->ij", terms, weights, out=values[start : start + step])
        return np.asarray(values.T.take(position, 1))


def thin_plate_kernel(places: Array, knots: Array) -> Array:
    squares = np.square(places[0, :, None] - knots[0]) + np.square(places[1, :, None] - knots[1])
    return np.asarray(squares * np.log(np.maximum(squares, 1e-300)))


def row_tensor(faster: Array, slower: Array) -> Array:
    """For each row, every product of two sets of columns. Rows run along the last axis."""
    return (slower[:, None] * faster).reshape(len(slower) * len(faster), faster.shape[1])
