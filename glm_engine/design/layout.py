"""Every position in θ.

The coefficients form a table of predictors × the model's columns, in which a shape parameter is a predictor that has
only an intercept. θ lists the entries that are free: the shape parameters, each predictor's ordinary coefficients, the
large factors' partners, and last the largest factor's, level by level.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.coding import REPLACED, Coding

ABSENT = -1


class Run(NamedTuple):
    """One predictor's ordinary coefficients."""

    predictor: int
    span: slice
    fold: Callable[[Array], Array]
    """From rows for the blocks' small columns to rows for these."""


@dataclass(frozen=True)
class Layout:
    coding: Coding
    predictors: int
    """How many of the table's rows are linear predictors."""
    free: Array
    fixed: Array
    """The table's values where it is not free."""

    @cached_property
    def index(self) -> tuple[Array, Array]:
        """The predictor and the column of each entry of θ."""
        predictor, column = np.nonzero(self._ordinary)
        shapes_first = np.argsort(predictor < self.predictors, kind="stable")
        parts = [(predictor[shapes_first], column[shapes_first])]
        if large := self.coding.large:
            partners = large.columns[: large.partner_width][self.free_partners]
            level, of_predictor, slot = np.nonzero(self.free_lead)
            parts += [(0 * partners, partners), (self.active[of_predictor], self._lead_columns[level, slot])]
        predictors, columns = zip(*parts, strict=True)
        return np.concatenate(predictors), np.concatenate(columns)

    @property
    def columns(self) -> Array:
        return self.index[1]

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def shapes(self) -> int:
        """How many shape parameters are free."""
        return int(np.count_nonzero(self.free[self.predictors :]))

    @cached_property
    def active(self) -> Array:
        """The linear predictors that have any free coefficient."""
        return np.flatnonzero(self.free[: self.predictors].any(axis=1))

    @cached_property
    def runs(self) -> list[Run]:
        runs, start = [], self.shapes
        for predictor in self.active.tolist():
            columns = np.flatnonzero(self._ordinary[predictor])
            runs.append(Run(predictor, slice(start, start + len(columns)), self.coding.folder(columns)))
            start += len(columns)
        return runs

    @cached_property
    def ordinary(self) -> int:
        """How many entries come before the large factors'."""
        return int(np.count_nonzero(self._ordinary))

    @property
    def factored(self) -> int:
        """How many lie in the Hessian's dense block."""
        large = self.coding.large
        return self.ordinary + (int(np.count_nonzero(self.free_partners)) if large and not large.iterative else 0)

    @cached_property
    def free_partners(self) -> Array:
        """Marks their coded columns."""
        assert self.coding.large is not None
        columns = self.coding.large.columns[: self.coding.large.partner_width]
        return np.asarray(self.free[0, columns] & (columns != REPLACED))

    @cached_property
    def free_lead(self) -> Array:
        """Levels × active predictors × slots."""
        return np.asarray(self.free[self.active][:, self._lead_columns].swapaxes(0, 1))

    @cached_property
    def positions(self) -> Array:
        """The table of each coefficient's position in θ, or ABSENT."""
        positions = np.full(self.free.shape, ABSENT)
        positions[self.index] = np.arange(self.size)
        return positions

    def table(self, theta: Array) -> Array:
        table = self.fixed.copy()
        table[self.index] = theta
        return table

    def scattered(self, changes: Array) -> Array:
        """Changes in θ, with any further axis, as changes in the table."""
        table = np.zeros(self.free.shape + changes.shape[1:])
        table[self.index] = changes
        return table

    def holding(self, held: Array, theta: Array) -> "Layout":
        """With the marked entries fixed at their values in θ. The others keep their order."""
        free = self.free.copy()
        free[self.index] = ~held
        return replace(self, free=free, fixed=np.where(free, 0, self.table(theta)))

    @cached_property
    def _ordinary(self) -> Array:
        if not (large := self.coding.large):
            return self.free
        free = self.free.copy()
        free[:, large.columns[large.columns != REPLACED]] = False
        return free

    @cached_property
    def _lead_columns(self) -> Array:
        large = self.coding.large
        assert large is not None
        return large.columns[large.partner_width :].reshape(len(large.lead), large.levels).T
