"""The Hessian at one θ, known only by its products with vectors. It costs a number for each row, or a small square."""

from collections.abc import Iterable
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks import sparse
from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory
from glm_engine.families.base import Family, Predictors, Response
from glm_engine.solvers.problem import Problem, predictors


class Curved(NamedTuple):
    block: Block
    curvature: Array
    """Predictors × predictors × rows, with the rows' weights."""


def curved_upward(family: Family, y: Response, eta: Predictors) -> tuple[Array, Array]:
    """The rows' slopes, and curvatures that are never negative."""
    found = family.derive(y, eta, "observed" if len(eta) == 1 else "expected")
    if len(eta) == 1 and found.diagonal.min() < 0:
        # Far from the optimum the observed curvature need not be positive. The expected one always is.
        found = family.derive(y, eta, "expected")
    assert found.curvature is not None
    return found.slope, found.curvature


class Vectors:
    """The order of a vector's entries: column by column of the blocks, each with all its linear predictors, and then
    the shape parameters. A row's entry thus meets one run of memory."""

    def __init__(self, problem: Problem) -> None:
        layout, family = problem.layout, problem.family
        self.linear, self.width = family.predictors, layout.coding.shape.width
        self.first_shape = self.linear * self.width
        self.size = self.first_shape + family.shapes
        in_blocks = np.zeros(layout.coding.width, np.intp)
        in_blocks[layout.coding.expand(np.arange(layout.coding.width)[None])[0]] = np.arange(self.width)
        predictor, column = layout.index
        self.columns = in_blocks[column]
        """Of the blocks, for each entry of θ."""
        first = np.where(predictor < self.linear, self.columns * self.linear, self.first_shape - self.linear)
        self.places = first + predictor
        """Of θ's entries."""

    def of(self, theta: Array) -> Array:
        vector = np.zeros(self.size)
        vector[self.places] = theta
        return vector

    def table(self, vector: Array) -> Array:
        """A view, as linear predictors × columns."""
        return vector[: self.first_shape].reshape(self.width, self.linear).T


class HessianProducts:
    def __init__(self, problem: Problem, vectors: Vectors, theta: Array) -> None:
        family, coefficients = problem.family, problem.coefficients(theta)

        def curved(block: Block) -> Curved:
            _, curvature = curved_upward(family, block.y, predictors(family, coefficients, block))
            return Curved(block, curvature * block.weight)

        self.vectors, self.parts = vectors, InMemory(problem.rows.blocks.collect(curved))

    def raise_to(self, share: float) -> None:
        """Give each row at least this share of the mean curvature."""
        weight = sum(block.weight.sum() for block, _ in self.parts.parts)
        floor = share / weight * sum(np.einsum("kkn->k", curvature) for _, curvature in self.parts.parts)
        for block, curvature in self.parts.parts:
            own = np.einsum("kkn->kn", curvature)
            np.maximum(own, np.outer(floor, block.weight), out=own)

    def times(self, vector: Array, ridge: Array) -> Array:
        """(H + diag(ridge)) vector"""
        first = self.parts.parts[0]

        def of_group(parts: Any) -> Array:
            return self._add_times(parts, vector, ridge * vector if parts[0] is first else np.zeros(len(vector)))

        return reduce(iadd, self.parts.each(of_group))

    def _add_times(self, parts: Iterable[Curved], vector: Array, total: Array) -> Array:
        vectors = self.vectors
        shapes = vector[vectors.first_shape :, None]
        for block, curvature in parts:
            if len(curvature) == 1 and not len(block.design.codes):
                sparse.add_curved(sparse.Entries.of(block.design.dense), curvature[0, 0], vector, total)
                continue
            moves = np.vstack([block.times(vectors.table(vector)), shapes * np.ones(len(block.weight))])
            pushed = np.einsum("abn,bn->an", curvature, moves)
            block.add_transposed(pushed[: vectors.linear], vectors.table(total))
            total[vectors.first_shape :] += pushed[vectors.linear :].sum(axis=1)
        return total

    def moments(self) -> Array:
        """Each entry's curvature against its own predictor's intercept, and against itself."""
        return reduce(iadd, self.parts.each(self._moments))

    def _moments(self, parts: Iterable[Curved]) -> Array:
        vectors, sums = self.vectors, np.zeros((2, self.vectors.size))
        for block, curvature in parts:
            own = np.diagonal(curvature).T
            for columns, total in zip((block, block.squared()), sums, strict=True):
                columns.add_transposed(own[: vectors.linear], vectors.table(total))
            sums[1, vectors.first_shape :] += own[vectors.linear :].sum(axis=1)
        return sums
