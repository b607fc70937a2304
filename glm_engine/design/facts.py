"""What an expression may ask about the rows. Each answer takes a pass, and is kept."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label, Labels, as_labels
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.quantiles import quantiles
from glm_engine.design.tally import LevelTally, by_instant, joined_order
from glm_engine.errors import InputError, column_error, quote
from glm_engine.formula.expression import Expression
from glm_engine.terms.calculation import evaluate
from glm_engine.terms.levels import sort_levels

Kind = Literal["number", "boolean", "category", "text", "time"]
"""A category is a categorical of numbers, which are labels but may serve in arithmetic."""
# A block in which a column is empty calls it a number, so where blocks disagree the later of these holds.
_KINDS: tuple[Kind, ...] = ("number", "boolean", "category", "text", "time")
MOST_LEVELS = 100_000
"""Of a factor that is worked out. Each takes a band, which every export writes."""
_MOST_PASSES = 300


class Remark(NamedTuple):
    """Becomes a finding."""

    code: str
    message: str
    column: str


class Levels(NamedTuple):
    names: list[Label]
    is_categorical: bool
    is_ordered: bool


class MeanAndSpread(NamedTuple):
    rows: int
    mean: float
    squares: float
    """About the mean."""
    low: float
    high: float

    @staticmethod
    def of(x: Array) -> "MeanAndSpread":
        mean = x.mean() if len(x) else 0.0
        return MeanAndSpread(len(x), mean, np.square(x - mean).sum(), x.min(initial=np.inf), x.max(initial=-np.inf))

    def joined(self, other: "MeanAndSpread") -> "MeanAndSpread":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        share = other.rows / max(rows, 1)
        squares = self.squares + other.squares + gap * gap * self.rows * share
        return MeanAndSpread(
            rows, self.mean + gap * share, squares, min(self.low, other.low), max(self.high, other.high)
        )


class Facts:
    def __init__(self, tables: Shards[Table], columns: Sequence[str]) -> None:
        """Only these columns will be asked about."""
        self._tables, self._columns, self._passes = tables, list(columns), 0
        self._kept = tables
        self.remarks: list[Remark] = []
        self._levels: dict[str, Levels] = {}
        self._moments: dict[str, MeanAndSpread] = {}

    def learn_from(self, kept: Shards[Table]) -> None:
        """From now on, numbers are learned from these rows. Types and levels are still those of all."""
        self._kept, self._moments = kept, {}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        names = self._columns
        ranks = np.max(self._tables.collect(lambda table: [_KINDS.index(_kind(table, own)) for own in names]), axis=0)
        return {name: _KINDS[rank] for name, rank in zip(names, ranks.tolist(), strict=True)}

    def levels(self, name: str) -> Levels:
        """Those that are declared or occur, in order."""

        def count(table: Table) -> tuple[LevelTally, Sequence[Label] | None]:
            labels = as_labels(table[name])
            return LevelTally(labels), labels.order

        def add(
            total: tuple[LevelTally, Sequence[Label] | None], part: tuple[LevelTally, Sequence[Label] | None]
        ) -> tuple[LevelTally, Sequence[Label] | None]:
            if len(tally := total[0] + part[0]) > MOST_LEVELS:
                raise too_many
            return tally, joined_order(total[1], part[1]) if total[1] and part[1] else total[1] or part[1]

        too_many = column_error(name, f"has more than {MOST_LEVELS} levels, too many to recode in a calculation.")
        if name not in self._levels:
            self._count_pass()
            tally, order = self._tables.sum(count, add)
            if len(tally) > MOST_LEVELS:
                raise too_many
            counts = tally.counted() if order is not None else by_instant(tally.counted())
            names = sort_levels({*(order or ()), *(level for level in counts if level is not None)}, order or ())
            self._levels[name] = Levels(names, order is not None, bool(order))
        return self._levels[name]

    def moments(self, expression: Expression) -> MeanAndSpread:
        if (key := expression.model_dump_json()) not in self._moments:
            self._moments[key] = self._values(expression).sum(MeanAndSpread.of, MeanAndSpread.joined)
        if not self._moments[key].rows:
            raise column_error(next(expression.columns()), "has no values to learn from. Leave it out.")
        return self._moments[key]

    def quantiles(self, expression: Expression, levels: Array) -> Array:
        return quantiles(self._values(expression), self.moments(expression).rows, levels)

    def distinct(self, expression: Expression, of_all_rows: bool = False) -> list[float]:
        column = quote(next(expression.columns()))

        def few(values: Array) -> Array:
            if len(values) > MOST_LEVELS:
                raise InputError(f"A factor made from {column} has over {MOST_LEVELS} levels. Use cut() or round().")
            return values

        values = self._values(expression, of_all_rows)
        found = values.sum(lambda x: few(np.unique(x[np.isfinite(x)])), lambda one, two: few(np.union1d(one, two)))
        return list(found.tolist())

    def _values(self, expression: Expression, of_all_rows: bool = False) -> Shards[Array]:
        """Without those that are missing."""
        self._count_pass()
        tables = self._tables if of_all_rows else self._kept
        return tables.map(lambda table: (x := evaluate(expression, table))[~np.isnan(x)])

    def _count_pass(self) -> None:
        self._passes += 1
        if self._passes > _MOST_PASSES:
            raise InputError(f"The request learns more than {_MOST_PASSES} values from the rows. Use fewer.")


def _kind(table: Table, name: str) -> Kind:
    kind, column = table.kind(name), table[name]
    if kind != "label":
        return kind if kind in _KINDS else "number"
    assert isinstance(column, Labels)
    return "number" if not len(column.levels) else "text" if isinstance(column.levels[0], str) else "category"
