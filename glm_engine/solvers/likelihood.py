"""The one pass: a family's loss, gradient and curvature, summed over blocks of rows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement, takewhile
from operator import add
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.gram import Gram
from glm_engine.blocks.merging import Merging
from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.data.shards import add_each
from glm_engine.families.base import Curvature, Derivatives, Family, Predictors, SettledBy
from glm_engine.solvers.hessian import Hessian

Watch = Callable[[Block, Predictors, Derivatives], Any]
"""Sees each block's derivatives before they are weighted, may overwrite them, and returns something to sum."""
# From this many levels on, a factor's block of the Hessian is cheaper to eliminate than to factor.
_LARGE_LEVELS = 500
# Solving among several large factors goes through the other columns at each step, so it pays only if those are few.
_FEW_OTHERS = 500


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

    def only(self, chosen: Array) -> "Likelihood":
        """With the other entries of θ held at 0, and without the dense columns that then go unused."""
        free: Array = self.spread_out(chosen) > 0
        rows, columns = self.rows.keeping(np.flatnonzero(free[:, 1 : 1 + self.rows.dense].any(axis=0)))
        return Likelihood(rows, self.family, free[:, columns], self.fixed[:, columns])

    def holding_shape(self, theta: Array | None = None) -> "Likelihood":
        free = self.free & (np.arange(len(self.free)) < self.family.predictors)[:, None]
        return replace(self, free=free, fixed=self.fixed if theta is None else np.where(free, 0, self.table(theta)))

    def null(self, intercept: bool, theta: Array | None = None) -> "Likelihood":
        """The model with only the offset and, if asked, the intercept."""
        null = Likelihood.of(self.rows.intercept_only(self.family), self.family, np.array([intercept]))
        if self.family.holds_shape:
            return replace(null.holding_shape(), fixed=self.holding_shape(theta).fixed[:, :1])
        return null

    @cached_property
    def large(self) -> tuple[int, ...]:
        """The sizes of the last factors, if their block of the Hessian is worth keeping sparse."""
        runs = self.rows.runs if self.family.predictors == 1 else []
        large = tuple(takewhile(lambda size: size >= _LARGE_LEVELS, runs[::-1]))[::-1]
        return large if self.rows.width - sum(large) < _FEW_OTHERS else large[-1:]

    @cached_property
    def cost(self) -> float:
        """Roughly how many gradient passes it takes to form and factor the Hessian. Terms are in nanoseconds."""
        rows, dense, slots, linear = self.rows.count, self.rows.dense, len(self.rows.runs), self.family.predictors
        slots = len(self.rows.merging.starts) if self.rows.merging and not self.large else slots
        gradient = 200_000 + rows * (10 + linear * (10 + 0.6 * dense + 2 * slots))
        pairs = linear * (linear + 1) / 2
        hessian = rows * pairs * (3 + dense + dense * dense / 25 + slots * (dense + slots / 2 + 2))
        rest = max(self.size - sum(self.large), 0)
        iterating = 150 * rows * math.comb(len(self.large), 2)
        return 1 + (hessian + iterating + self.size * rest * (10 + rest / 50)) / gradient

    @property
    def count(self) -> int:
        return self.rows.count

    @property
    def quadratic(self) -> bool:
        return self.family.quadratic

    @property
    def least_scale(self) -> float:
        """A loss that can tend to 0 is still measured against this, where the family fixes its units."""
        profile = self.rows.profile
        return 0.0 if self.family.estimates_dispersion else profile.prior_weight * self.count / profile.rows

    def at(self, theta: Array, curvature: Curvature = None, watch: Watch | None = None, summed: bool = True) -> Point:
        """Unless `summed`, the rows' curvature is only shown to `watch`."""
        family, table, merging = self.family, self.table(theta), None if self.large else self.rows.merging
        pairs = self._pairs if curvature and summed else []
        table = np.ascontiguousarray(merging.widen(table.T).T) if merging else table
        task = _Pass(family, table, merging, curvature, watch, pairs, self.large)
        loss, sums, watched, gram = reduce(add_each, self.rows.blocks.each(task))
        if not (math.isfinite(loss) and np.isfinite(sums[0]).all()):
            return Point(theta, np.inf, theta, None)
        if merging:
            sums = np.array([merging.fold(part.T).T for part in sums])
        hessian = self._assemble(sums[1:], gram, merging) if curvature and summed else None
        return Point(theta, float(loss), sums[0][self.index], hessian, watched)

    def loss(self, theta: Array) -> float:
        """Without the gradient. Infinite outside the domain."""
        family = self.family
        loss = self.total(theta, lambda block, eta: block.weight @ family.derive(block.y, eta).loss)
        return float(loss) if math.isfinite(loss) else math.inf

    def total(self, theta: Array, read: Callable[[Block, Predictors], Any]) -> Any:
        family, table = self.family, self.table(theta)
        return self.rows.blocks.sum(lambda block: read(block, predictors(family, table, block)))

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        active = np.flatnonzero(self.free[: self.family.predictors].any(axis=1)).tolist()
        return list(combinations_with_replacement(active, 2))

    @cached_property
    def _edges(self) -> list[int]:
        """Where in θ each linear predictor's entries begin, and last those of the large factors."""
        (predictor, column), linear = self.index, self.family.predictors
        shapes = np.count_nonzero(predictor >= linear)
        size = np.count_nonzero(column < self.rows.width - sum(self.large))
        return [int(shapes + at) for at in np.searchsorted(predictor[shapes:size], np.arange(linear + 1))]

    def _assemble(self, border: Array, gram: Gram, merging: Merging | None) -> Hessian:
        (predictor, column), edges = self.index, self._edges
        shapes, size = edges[0], edges[-1]
        tall, lead, among = np.empty((self.size, size)), np.empty(0), None
        if shapes:
            tall[:, :shapes] = border[predictor[:shapes, None] - self.family.predictors, predictor, column].T
            tall[:shapes] = tall[:size, :shapes].T
        for at, (first, second) in enumerate(self._pairs):
            here, there = slice(*edges[first : first + 2]), slice(*edges[second : second + 2])
            tall[here, there] = gram.square(at, merging, column[here], column[there])
            if first != second:
                tall[there, here] = tall[here, there].T
        if size < self.size:
            for start in range(size, self.size, 512):  # In strips, which stay in the cache.
                strip = gram.lower[0].take(column[start : start + 512], 0)
                tall[start : start + 512, shapes:] = strip.take(column[shapes:size], 1)
            lead, levels = gram.diagonal[0, column[size:]], column[size:] - gram.lower.shape[2]
            among = reduce(add, gram.among) if gram.among else None
            if among is not None and len(levels) < among.shape[0]:
                among = among[levels][:, levels]
        return Hessian(tall[:size], tall[size:], lead, among)


def predictors(family: Family, table: Array, block: Block, offset: bool = True) -> Predictors:
    eta = block.times(table[: family.predictors])
    if offset and block.offset is not None:
        eta += block.offset
    return [*eta, *table[family.predictors :, :1]] if family.shapes else eta


@dataclass(frozen=True)
class _Pass:
    """All that travels to where the blocks are."""

    family: Family
    table: Array
    merging: Merging | None
    curvature: Curvature
    watch: Watch | None
    pairs: list[tuple[int, int]]
    large: tuple[int, ...]

    def __call__(self, blocks: Iterable[Block]) -> tuple[float, Array, Any, Gram]:
        """The sums are the gradient and then, for each shape parameter, its row of the Hessian."""
        family, table, linear = self.family, self.table, self.family.predictors
        sums = np.zeros((1 + family.shapes * bool(self.curvature), *table.shape))
        loss, watched, gram = 0.0, 0, Gram(len(self.pairs), table.shape[1], self.large)
        for given in blocks:
            block = given._replace(design=self.merging.merge(given.design)) if self.merging else given
            eta = predictors(family, table, block)
            found = family.derive(block.y, eta, self.curvature)
            if self.watch:
                watched = watched + self.watch(given, eta, found)
            loss += found.loss @ block.weight
            if not math.isfinite(loss):
                break
            for at, total in enumerate(sums):
                values = found.curvature[linear + at - 1] if at and found.curvature is not None else found.slope
                block.add_transposed(values[:linear] * block.weight, total[:linear])
                if family.shapes:
                    total[linear:, 0] += values[linear:] @ block.weight
            if found.curvature is not None and self.pairs:
                weights = np.empty((len(self.pairs), len(block.weight)))
                for pair, row in zip(self.pairs, weights, strict=True):
                    np.multiply(found.curvature[pair], block.weight, out=row)
                gram.add(block.design, weights)
        return loss, sums, watched, gram
