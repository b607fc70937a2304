"""Bases of several numbers."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise, product
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.stored import Stored
from glm_engine.terms.basis import Basis
from glm_engine.terms.kernels import Kernel

MOST_NUMBERS, MOST_ORDER = 4, 4
# So many distances between rows and knots fit in a core's cache.
_DISTANCES_AT_ONCE = 2**16


class Radial(Stored):
    """Column j is the sum of weights[i][j] times: each monomial of the numbers, then the kernel around each knot."""

    kind: Literal["thin_plate"] = "thin_plate"
    origin: list[float] = Field(min_length=1, max_length=MOST_NUMBERS, description="It is taken off the numbers first.")
    knots: list[list[float]]
    weights: list[list[float]]
    order: int = Field(2, ge=1, le=MOST_ORDER, description="The monomials are those of a lower degree.")
    kernel: Kernel = Kernel()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.knots) != self.arity:
            raise ValueError("a radial basis needs knots in each of its numbers")
        knots, weights = self._arrays
        if weights.shape[1] != len(self.monomials) + knots.shape[1] or not weights.size or not knots.size:
            raise ValueError("a radial basis needs weights for each knot")
        return self

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.knots), np.array(self.weights, ndmin=2).T.copy()

    @cached_property
    def monomials(self) -> list[list[int]]:
        return monomials(self.arity, self.order)

    @property
    def arity(self) -> int:
        return len(self.origin)

    @property
    def width(self) -> int:
        return len(self.weights[0])

    @property
    def work(self) -> int:
        return self.width * len(self.weights)

    def mixed(self, mix: Array) -> "Radial":
        """With these combinations of its columns."""
        return self.replaced(weights=(self._arrays[1].T @ mix).tolist())

    def evaluate(self, *numbers: Array) -> Array:
        knots, weights = self._arrays
        # Places repeat, as postcodes do, so each is worked out once.
        distinct, position = _distinct(np.array(numbers))
        places = distinct - np.array(self.origin)[:, None]
        values = np.empty((places.shape[1], self.width))
        step, flat = max(_DISTANCES_AT_ONCE // len(self.weights), 1), len(self.monomials)
        for start in range(0, len(values), step):
            part = places[:, start : start + step]
            terms = np.empty((part.shape[1], len(self.weights)))
            terms[:, :flat] = polynomials(part, self.monomials)
            terms[:, flat:] = self.kernel.at(squared_distances(part, knots))
            # Not by BLAS, whose last digit depends on how many rows it is given.
            np.einsum("ik,jk->ij", terms, weights, out=values[start : start + step])
        return np.asarray(values.T.take(position, 1))


class Tensor(Stored):
    """Every product of one column from each margin, the first margin running fastest."""

    kind: Literal["tensor"] = "tensor"
    margins: list[Basis | Radial] = Field(min_length=2, max_length=MOST_NUMBERS)
    means: list[float] | None = Field(None, description="If given, the first product is left out and these taken off.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.means is not None and len(self.means) != self.width:
            raise ValueError("a tensor needs one mean for each column")
        if self.arity > MOST_NUMBERS:
            raise ValueError(f"a tensor has {MOST_NUMBERS} numbers at most")
        return self

    @cached_property
    def _arities(self) -> list[int]:
        return [margin.arity if isinstance(margin, Radial) else 1 for margin in self.margins]

    @property
    def arity(self) -> int:
        return sum(self._arities)

    @property
    def width(self) -> int:
        return math.prod(margin.width for margin in self.margins) - (self.means is not None)

    @property
    def work(self) -> int:
        """The multiplications that a row takes."""
        return self.width + sum(margin.work for margin in self.margins)

    def by_margin(self, numbers: Sequence[Any]) -> list[tuple[Basis | Radial, Any]]:
        """Each margin, with its share of these things, of which there is one for each number."""
        return list(zip(self.margins, in_runs(numbers, self._arities), strict=True))

    def evaluate(self, *numbers: Array) -> Array:
        """One row for each column of the basis."""
        products = reduce(row_tensor, (margin.evaluate(*own) for margin, own in self.by_margin(numbers)))
        return products if self.means is None else products[1:] - np.array(self.means)[:, None]


def in_runs(things: Sequence[Any], lengths: Sequence[int]) -> list[Sequence[Any]]:
    return [things[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def monomials(arity: int, order: int) -> list[list[int]]:
    """Those of a degree below `order`, each as the numbers that it multiplies. The first one's power runs fastest."""
    powers = (own[::-1] for own in product(range(order), repeat=arity) if sum(own) < order)
    return [[at for at, power in enumerate(own) for _ in range(power)] for own in powers]


def polynomials(places: Array, factors: list[list[int]]) -> Array:
    """Places × monomials"""
    return np.column_stack([places[own].prod(axis=0) for own in factors])


def squared_distances(places: Array, knots: Array) -> Array:
    """Places × knots"""
    squares = (np.square(own[:, None] - along) for own, along in zip(places, knots, strict=True))
    return np.asarray(reduce(np.add, squares))


def _distinct(places: Array) -> tuple[Array, Array]:
    """The distinct columns, and where each column is among them."""
    order = np.lexsort(places)
    is_new = np.diff(places[:, order], prepend=np.nan).any(axis=0)
    position = np.empty_like(order)
    position[order] = is_new.cumsum() - 1
    return places[:, order[is_new]], position


def row_tensor(faster: Array, slower: Array) -> Array:
    """For each row, every product of two sets of columns. Rows run along the last axis."""
    return (slower[:, None] * faster).reshape(len(slower) * len(faster), faster.shape[1])
