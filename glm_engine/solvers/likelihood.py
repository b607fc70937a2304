"""The one pass: a family's loss, gradient and curvature, summed over blocks of rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import add_each
from glm_engine.design.gram import Gram
from glm_engine.design.rows import Block, Rows
from glm_engine.families.base import Curvature, Derivatives, Family, Predictors, SettledBy
from glm_engine.solvers.hessian import Hessian

Watch = Callable[[Block, Predictors, Derivatives], Any]
"""Sees each block's derivatives before they are weighted, may overwrite them, and returns something to sum."""
_LEAD_LEVELS = 128


class Point(NamedTuple):
    theta: Array
    loss: float
    gradient: Array
    hessian: Hessian | None
    watched: Any = 0


@dataclass(frozen=True)
class Likelihood:
    """θ lists the entries of a predictors × columns table that are free, shape parameters first.

    A shape parameter is a predictor with only an intercept.
    """

    rows: Rows
    family: Family
    free: Array
    fixed: Array
    """The table's values where it is not free."""

    @staticmethod
    def of(rows: Rows, family: Family, columns: Array, settled_by: SettledBy = None) -> "Likelihood":
        """`columns` marks those that have a coefficient."""
        free = np.zeros((family.predictors + family.shapes, rows.width), bool)
        free[: family.predictors], free[family.predictors :, 0] = columns, True
        family.restrict(free, settled_by)
        fixed, target = np.zeros(free.shape), rows.profile.target
        fixed[family.predictors :, 0] = family.start(target.mean, target.variance)[family.predictors :]
        return Likelihood(rows, family, free, fixed)

    @cached_property
    def index(self) -> tuple[Array, Array]:
        """The predictor and the column of each entry of θ."""
        predictor, column = np.nonzero(self.free)
        order = np.argsort(predictor < self.family.predictors, kind="stable")
        return predictor[order], column[order]

    @property
    def size(self) -> int:
        return len(self.index[0])

    def table(self, theta: Array) -> Array:
        table = self.fixed.copy()
        table[self.index] = theta
        return table

    def spread_out(self, directions: Array) -> Array:
        """Changes in θ, with any further axis, as changes in the table."""
        table = np.zeros(self.free.shape + directions.shape[1:])
        table[self.index] = directions
        return table

    def on(self, rows: Rows) -> "Likelihood":
        return replace(self, rows=rows)

    def holding_shape(self, theta: Array | None = None) -> "Likelihood":
        free = self.free & (np.arange(len(self.free)) < self.family.predictors)[:, None]
        return replace(self, free=free, fixed=self.fixed if theta is None else np.where(free, 0, self.table(theta)))

    def null(self, intercept: bool, theta: Array | None = None) -> "Likelihood":
        """The model with only the offset and, if asked, the intercept."""
        null = Likelihood.of(self.rows.intercept_only(), self.family, np.array([intercept]))
        if self.family.holds_shape:
            return replace(null.holding_shape(), fixed=self.holding_shape(theta).fixed[:, :1])
        return null

    @cached_property
    def lead(self) -> int:
        runs = self.rows.runs
        return runs[-1] if runs and runs[-1] >= _LEAD_LEVELS and self.family.predictors == 1 else 0

    @cached_property
    def cost(self) -> float:
        """Roughly how many gradient passes it takes to form and factor the Hessian. Terms are in nanoseconds."""
        rows, dense, slots, linear = self.rows.count, self.rows.dense, len(self.rows.runs), self.family.predictors
        gradient = 200_000 + rows * (10 + linear * (10 + 0.6 * dense + 2 * slots))
        pairs = linear * (linear + 1) / 2
        hessian = rows * pairs * (3 + dense + dense * dense / 25 + slots * (dense + slots / 2 + 2))
        rest = max(self.size - self.lead, 0)
        return 1 + (hessian + self.size * rest * (10 + rest / 50)) / gradient

    @property
    def count(self) -> int:
        return self.rows.count

    @property
    def least_scale(self) -> float:
        """A loss that can tend to 0 is still measured against this, where the family fixes its units."""
        profile = self.rows.profile
        return 0.0 if self.family.estimates_dispersion else profile.prior_weight * self.count / profile.rows

    def at(self, theta: Array, curvature: Curvature = None, watch: Watch | None = None) -> Point:
        active = np.flatnonzero(self.free[: self.family.predictors].any(axis=1)).tolist()
        pairs = list(combinations_with_replacement(active, 2)) if curvature else []
        task = partial(_sum_blocks, self.family, self.table(theta), curvature, watch, pairs, self.lead)
        loss, gradient, border, watched, *grams = reduce(add_each, self.rows.blocks.each(task))
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            return Point(theta, np.inf, theta, None)
        hessian = self._assemble(border, dict(zip(pairs, grams, strict=True))) if curvature else None
        return Point(theta, float(loss), gradient[self.index], hessian, watched)

    def total(self, theta: Array, read: Callable[[Block, Predictors], Any]) -> Any:
        family, table = self.family, self.table(theta)
        return self.rows.blocks.sum(lambda block: read(block, predictors(family, table, block)))

    def _assemble(self, border: Array, grams: dict[tuple[int, int], Gram]) -> Hessian:
        predictor, column = self.index
        leading = column >= self.rows.width - self.lead
        size = self.size - np.count_nonzero(leading)
        shapes = predictor[predictor >= self.family.predictors] - self.family.predictors
        tall = np.empty((self.size, size))
        tall[:, : len(shapes)] = border[shapes[:, None], predictor, column].T
        tall[: len(shapes)] = tall[:size, : len(shapes)].T
        lead = np.empty(0)
        for (first, second), gram in grams.items():
            upper, lower = (np.flatnonzero(predictor[:size] == at) for at in (first, second))
            if len(upper):
                here, there = slice(upper[0], upper[-1] + 1), slice(lower[0], lower[-1] + 1)
                tall[here, there] = gram.square(column[upper], column[lower])
                tall[there, here] = tall[here, there].T
            if size < self.size:
                tall[size:, len(shapes) :] = gram.lower.take(column[size:], 0).take(column[upper], 1)
                lead = gram.diagonal[column[size:]]
        return Hessian(tall[:size], tall[size:], lead)


def predictors(family: Family, table: Array, block: Block, offset: bool = True) -> Predictors:
    eta = block.times(table[: family.predictors])
    if offset and block.offset is not None:
        eta += block.offset
    return [*eta, *table[family.predictors :, :1]] if family.shapes else eta


def _sum_blocks(
    family: Family,
    table: Array,
    curvature: Curvature,
    watch: Watch | None,
    pairs: list[tuple[int, int]],
    lead: int,
    blocks: Iterable[Block],
) -> tuple[Any, ...]:
    linear = family.predictors
    loss, watched, gradient = 0.0, 0, np.zeros(table.shape)
    border = np.zeros((family.shapes if curvature else 0, *table.shape))
    grams = [Gram(table.shape[1], lead) for _ in pairs]

    def add_transposed(block: Block, values: Array, total: Array) -> None:
        block.add_transposed(values[:linear] * block.weight, total[:linear])
        if family.shapes:
            total[linear:, 0] += values[linear:] @ block.weight

    for block in blocks:
        eta = predictors(family, table, block)
        found = family.derive(block.y, eta, curvature)
        if watch:
            watched = watched + watch(block, eta, found)
        loss += found.loss @ block.weight
        add_transposed(block, found.slope, gradient)
        if found.curvature is not None:
            for values, total in zip(found.curvature[linear:], border, strict=True):
                add_transposed(block, values, total)
            for pair, gram in zip(pairs, grams, strict=True):
                gram.add(block.design, found.curvature[pair] * block.weight)
    return loss, gradient, border, watched, *grams
