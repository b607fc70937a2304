"""What is minimised, and the one pass that sums a family's loss, gradient and curvature over blocks of rows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from glm_engine.blocks.assembly import assemble, predictor_pairs
from glm_engine.blocks.block import Block
from glm_engine.blocks.gram import Gram
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.data.shards import add_each
from glm_engine.design.coding import BlockShape
from glm_engine.design.layout import Layout
from glm_engine.families.base import Derivatives, Family, Information, Predictors, SettledBy
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.inequalities import Inequalities
from glm_engine.solvers.strengths import Strengths

Watch = Callable[[Block, Predictors, Derivatives], Any]
"""Sees each block's derivatives before they are weighted, may overwrite them, and returns something to sum."""


class Point(NamedTuple):
    """The loss and its derivatives at θ, without the strengths. Outside the family's domain the loss is infinite."""

    theta: Array
    loss: float
    gradient: Array
    hessian: Hessian | None
    watched: Any = 0


@dataclass(frozen=True)
class Problem:
    rows: TrainingSet
    family: Family
    layout: Layout
    strengths: Strengths
    inequalities: Inequalities | None = None

    @classmethod
    def of(cls, rows: TrainingSet, family: Family, columns: Array, settled_by: SettledBy = None) -> Self:
        """With no penalty. `columns` marks those that have a coefficient."""
        return cls.laid_out(rows, family, *cls.table_of(rows, family, columns, settled_by))

    @staticmethod
    def table_of(
        rows: TrainingSet, family: Family, columns: Array, settled_by: SettledBy = None
    ) -> tuple[Array, Array]:
        """Which entries are free, and the values of the others."""
        free = np.zeros((family.predictors + family.shapes, rows.width), bool)
        free[: family.predictors], free[family.predictors :, 0] = columns, True
        family.restrict(free, settled_by)
        fixed, target = np.zeros(free.shape), rows.profile.target
        fixed[family.predictors :, 0] = family.start(target.mean, target.variance)[family.predictors :]
        return free, fixed

    @classmethod
    def laid_out(cls, rows: TrainingSet, family: Family, free: Array, fixed: Array) -> Self:
        layout = Layout(rows.coding, family.predictors, free, fixed)
        return cls(rows, family, layout, Strengths.none(layout.size))

    @property
    def size(self) -> int:
        return self.layout.size

    def on(self, rows: TrainingSet) -> Self:
        """The same for other rows of the same coding."""
        assert rows.coding is self.layout.coding
        return replace(self, rows=rows)

    def penalised(self, strengths: Strengths) -> Self:
        return replace(self, strengths=strengths)

    def holding(self, held: Array, theta: Array) -> Self:
        """With the marked entries fixed where θ has them. Dense columns that then count for nothing are left out."""
        layout = self.layout.holding(held, theta)
        rows = self.rows.keeping((layout.free | (layout.fixed != 0)).any(axis=0))
        inequalities = self.inequalities and self.inequalities.holding(held, theta)
        layout, strengths = replace(layout, coding=rows.coding), self.strengths.subset(~held)
        return replace(self, rows=rows, layout=layout, strengths=strengths, inequalities=inequalities)

    def null(self, intercept: bool, theta: Array | None = None) -> "Problem":
        """The model with only the offset and, if asked, the intercept. Shapes that the family holds are θ's."""
        null = Problem.of(self.rows.intercept_only(self.family), self.family, np.array([intercept]))
        if not self.family.holds_shape:
            return null
        table = self.layout.fixed if theta is None else self.layout.table(theta)
        is_shape = np.arange(len(table))[:, None] >= self.family.predictors
        return Problem.laid_out(null.rows, self.family, null.layout.free & ~is_shape, table[:, :1] * is_shape)

    @cached_property
    def hessian_cost(self) -> float:
        """Roughly how many gradient passes it takes to form and factor the Hessian. Terms are in nanoseconds."""
        rows, coding, linear = self.rows.count, self.layout.coding, self.family.predictors
        dense, slots = coding.shape.dense, len(coding.slot_sizes)
        gradient = 200_000 + rows * (10 + linear * (10 + 0.6 * dense + 2 * slots))
        pairs = linear * (linear + 1) / 2
        gram = rows * pairs * (3 + dense + dense * dense / 25 + slots * (dense + slots / 2 + 2))
        factored, sparse_pairs = (
            self.layout.factored,
            math.comb(1 + len(coding.large.partners), 2) if coding.large else 0,
        )
        factoring = factored * (10 * self.size + self.layout.ordinary * self.size / 50 + factored * factored / 100)
        return 1 + (gram + 150 * rows * sparse_pairs + factoring) / gradient

    @property
    def least_scale(self) -> float:
        """A loss that can tend to 0 is still measured against this, where the family fixes its units."""
        profile = self.rows.profile
        return 0.0 if self.family.estimates_dispersion else profile.prior_weight * self.rows.count / profile.rows

    def at(self, theta: Array, information: Information = None) -> Point:
        """What a descent sees. A subclass may add to the likelihood."""
        return self.likelihood(theta, information)

    def likelihood(
        self, theta: Array, information: Information = None, watch: Watch | None = None, summed: bool = True
    ) -> Point:
        """Unless `summed`, the rows' curvature is only shown to `watch`."""
        layout, coding, active = self.layout, self.layout.coding, self.layout.active.tolist()
        with_hessian = bool(information) and summed
        pairs = [(active[one], active[two]) for one, two in predictor_pairs(layout)] if with_hessian else None
        task = _Pass(self.family, self.coefficients(theta), information, watch, pairs, coding.shape, self._by_column)
        loss, sums, watched, gram = reduce(add_each, self.rows.blocks.each(task))
        if not (math.isfinite(loss) and np.isfinite(sums[0]).all()):
            return Point(theta, np.inf, theta, None)
        gradient, *by_shape = (coding.fold(part)[layout.index] for part in sums)
        hessian = None
        if with_hessian:
            free_shapes = layout.index[0][: layout.shapes] - self.family.predictors
            hessian = assemble(gram, layout, np.reshape(by_shape, (len(by_shape), self.size))[free_shapes].T)
        return Point(theta, float(loss), gradient, hessian, watched)

    def loss(self, theta: Array) -> float:
        """Without the gradient."""
        family = self.family
        loss = self.total(theta, lambda block, eta: block.weight @ family.derive(block.y, eta).loss)
        return float(loss) if math.isfinite(loss) else math.inf

    def total(self, theta: Array, read: Callable[[Block, Predictors], Any]) -> Any:
        family, coefficients = self.family, self.coefficients(theta)
        return self.rows.blocks.sum(lambda block: read(block, predictors(family, coefficients, block)))

    def coefficients(self, theta: Array) -> Array:
        """Predictors × the blocks' columns."""
        table = self.layout.coding.expand(self.layout.table(theta))
        return np.asfortranarray(table) if self._by_column else table

    @property
    def _by_column(self) -> bool:
        """A sparse entry meets its column's coefficients for all predictors, so those lie together."""
        return self.rows.is_sparse and self.family.predictors > 1

    def changes(self, step: Array) -> Array:
        """The same for a change in θ."""
        return self.layout.coding.expand(self.layout.scattered(step))


def predictors(family: Family, coefficients: Array, block: Block, offset: bool = True) -> Predictors:
    eta = block.times(coefficients[: family.predictors])
    if offset and block.offset is not None:
        eta += block.offset
    return [*eta, *coefficients[family.predictors :, :1]] if family.shapes else eta


@dataclass(frozen=True)
class _Pass:
    """All that travels to where the blocks are."""

    family: Family
    coefficients: Array
    information: Information
    watch: Watch | None
    pairs: list[tuple[int, int]] | None
    """Of linear predictors, if the Hessian is wanted."""
    shape: BlockShape
    by_column: bool
    """Whether the tables lie in memory column by column."""

    def __call__(self, blocks: Iterable[Block]) -> tuple[float, Array, Any, Any]:
        """The sums are the gradient and then, for each shape parameter, its row of the Hessian."""
        family, linear = self.family, self.family.predictors
        sums = np.zeros((1 + family.shapes * (self.pairs is not None), *self.coefficients.shape))
        if self.by_column:
            sums = sums.reshape(len(sums), *self.coefficients.T.shape).swapaxes(1, 2)
        loss, watched, gram = 0.0, 0, None if self.pairs is None else Gram(len(self.pairs), self.shape)
        for block in blocks:
            eta = predictors(family, self.coefficients, block)
            found = family.derive(block.y, eta, self.information)
            if self.watch:
                watched = watched + self.watch(block, eta, found)
            loss += found.loss @ block.weight
            if not math.isfinite(loss):
                break
            for at, total in enumerate(sums):
                values = found.curvature[linear + at - 1] if at and found.curvature is not None else found.slope
                block.add_transposed(values[:linear] * block.weight, total[:linear])
                if family.shapes:
                    total[linear:, 0] += values[linear:] @ block.weight
            if gram and self.pairs and found.curvature is not None:
                weights = np.empty((len(self.pairs), len(block.weight)))
                for pair, row in zip(self.pairs, weights, strict=True):
                    np.multiply(found.curvature[pair], block.weight, out=row)
                gram.add(block.design, weights)
        return loss, sums, watched, gram.settle() if gram else 0
