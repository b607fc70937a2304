"""Columns that are worked out from others: a target, weights, an offset or a condition such as `where`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import MISSING, Array, Column, Labels, as_labels
from glm_engine.data.table import Table
from glm_engine.errors import InputError, quote
from glm_engine.formula.expression import Expression, column
from glm_engine.spec import Level
from glm_engine.stored import Stored
from glm_engine.terms.calculation import FILL_OR_DROP, evaluate, require_values


class CalculatedColumn(Stored):
    """Numbers or, with `levels`, labels. The expression then gives each row's position among them."""

    name: str
    expression: Expression
    levels: list[Level] | None = None
    is_ordered: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if next(self.expression.columns(), None) is None or len(set(self.levels or ())) < len(self.levels or ()):
            raise ValueError("a calculated column needs a column, and distinct levels")
        return self

    def numbers(self, table: Table) -> Array:
        """NaN where a row has no value."""
        if self.levels is not None:
            raise InputError(f"{quote(self.name)} gives labels, where numbers or a condition are needed.")
        return evaluate(self.expression, table)

    def holds(self, table: Table) -> Array:
        """Marks the rows of which it is true. As in R and SQL, it is not where a missing value leaves it open."""
        values = self.numbers(table)
        if ((values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise InputError(f"{quote(self.name)} must be a condition, but gives numbers. Compare it, as in x > 0.")
        return np.asarray(values == 1)

    def labels(self, table: Table) -> Labels:
        if self.expression.op in ("cell", "time"):
            return as_labels(table[self.expression.column])
        return as_labels(self._column(evaluate(self.expression, table)))

    def checked(self, table: Table) -> Column:
        """Refuses a row that has no value."""
        for name in self.expression.numeric_columns():
            if not isinstance(cells := table[name], Labels) and (is_infinite := np.isinf(cells)).any():
                raise table.refuse(name, is_infinite, "must hold a finite number", "Correct the value.")
        values = evaluate(self.expression, table)
        require_values(self.name, self.expression, table, values, FILL_OR_DROP)
        return self._column(values)

    def _column(self, values: Array) -> Column:
        if self.levels is None:
            return values
        is_known = (values >= 0) & (values < len(self.levels))
        return Labels(
            np.where(is_known, values, MISSING).astype(np.int32), self.levels, self.levels if self.is_ordered else ()
        )


class Calculations(Stored):
    """A model's calculated columns. Once they are added to a table, they are read by name like any other."""

    columns: list[CalculatedColumn] = Field([])
    where: CalculatedColumn | None = None
    optional: list[str] = Field([], description="The columns in which a missing value need not cost a row.")
    tolerant: list[Expression] = Field(
        [], description="What uses those. A row for which it has no value is incomplete."
    )

    @cached_property
    def by_name(self) -> dict[str, CalculatedColumn]:
        return {own.name: own for own in (self.where, *self.columns) if own}

    def expression(self, name: str) -> Expression:
        return self.by_name[name].expression if name in self.by_name else column(name)

    def sources(self, names: Iterable[str | None]) -> list[str]:
        """The table's own columns behind these."""
        expressions = (self.expression(name) for name in names if name is not None)
        return list(dict.fromkeys(source for expression in expressions for source in expression.columns()))

    @cached_property
    def label_columns(self) -> list[str]:
        expressions = [own.expression for own in self.by_name.values()]
        numbers = {name for expression in expressions for name in expression.numeric_columns()}
        return [name for expression in expressions for name in expression.label_columns() if name not in numbers]

    def unchecked(self, table: Table, name: str) -> Array:
        """The numbers of any column, with NaN for those that are missing."""
        return self.by_name[name].numbers(table) if name in self.by_name and name not in table else table.numbers(name)

    def added(self, table: Table, names: Iterable[str | None]) -> Table:
        """With those of these columns that are calculated, unless it has them already."""
        if not self.columns:
            return table
        lacking = [own for name in names if (own := self.by_name.get(name or "")) and own.name not in table]
        return table.with_columns({own.name: own.checked(table) for own in lacking}) if lacking else table


NO_CALCULATIONS = Calculations()
