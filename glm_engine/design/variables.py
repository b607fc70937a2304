"""The two kinds of variable, with all that training learned about them."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import MISSING, Array, Labels, as_labels, plain_label
from glm_engine.data.table import Table
from glm_engine.data.times import TIME, parse_time
from glm_engine.design.basis import Basis
from glm_engine.design.levels import LevelIndex, level_name
from glm_engine.errors import InputError, quote, suggestion
from glm_engine.formula.expression import Expression
from glm_engine.spec import Level
from glm_engine.stored import Stored

Reader = Callable[[str], Array]
_ONE_TYPE = ({str}, {int}, {float})
FILL_IN = 'Fill it in, or train with `missing` set to "impute" (or to "drop", for training rows).'


class Number(Stored):
    kind: Literal["number"] = "number"
    name: str
    expression: Expression
    basis: Basis | None = None

    @property
    def size(self) -> int:
        return self.basis.width if self.basis else 1

    @cached_property
    def suffixes(self) -> list[str]:
        return [f"[{at + 1}]" for at in range(self.size)] if self.basis else [""]

    def values(self, table: Table, read: Reader) -> Array:
        """One row for each of the variable's columns."""
        x = calculate(self.name, self.expression, table, read)
        return self.basis.evaluate(x) if self.basis else x[None]


class Factor(Stored):
    """A column of labels or, with `breaks`, a number cut into bands. The first level is the reference."""

    kind: Literal["factor"] = "factor"
    name: str
    expression: Expression
    breaks: list[float] | None = None
    levels: list[Level | None] = Field(min_length=1)
    counts: list[int] = Field(description="The training rows at each level.")
    lenient: bool = Field(
        True,
        description="Whether training took labels as format 1 did: long ids rounded to floats, each spelling of a time "
        "a level, and a bare NA or a space after a comma kept. Such a factor goes on matching the same rows.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.counts) == len(self.levels) == len(set(self.levels)):
            raise ValueError("a factor needs distinct levels, and one count for each")
        if self.expression.op != "column" if self.breaks is None else self.breaks != sorted(set(self.breaks)):
            raise ValueError("a factor needs a column, or increasing breaks")
        return self

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.lenient)

    @cached_property
    def _index_of_times(self) -> LevelIndex:
        """A typed time has no spelling of its own, so it matches any."""
        return LevelIndex(self.levels)

    @cached_property
    def bands(self) -> "Bands | None":
        return None if self.breaks is None else Bands(self.breaks)

    @property
    def size(self) -> int:
        return len(self.levels)

    @cached_property
    def suffixes(self) -> list[str]:
        return [f"[{level_name(level)}]" for level in self.levels]

    def codes(self, table: Table, read: Reader, spare: bool) -> Array:
        """With `spare`, an unseen level gets the code after the last."""
        if not self.bands and (cells := table.few(self.expression.column)) and set(map(type, cells)) in _ONE_TYPE:
            known = list(map(self.index.get, cells))
            if None not in known:
                return np.array(known, np.int32)
        if self.bands:
            codes = self.index.codes(self.bands.cut(calculate(self.name, self.expression, table, read)))
        else:
            values = table[self.expression.column]
            typed_times = not isinstance(values, Labels) and values.dtype == TIME
            codes = (self._index_of_times if typed_times else self.index).codes(as_labels(values))
        if len(codes) and (codes[0] if len(codes) == 1 else codes.min()) < 0:
            column = next(self.expression.columns())
            if (codes == MISSING).any() and None not in self.levels and not spare:
                remedy = f'{FILL_IN} If no training row lacked it, predict with `unseen` set to "average".'
                raise table.refuse(column, codes == MISSING, "must have a value", remedy)
            if not spare:
                raise self._unseen(table, column, codes < 0)
            codes[codes < 0] = self.size
        return codes

    def _unseen(self, table: Table, column: str, bad: Array) -> InputError:
        first = table.value(column, int(bad.argmax()))
        levels = (level for level in self.levels if level is not None)
        nearest = "" if self.bands or parse_time(first) else suggestion(first, levels)
        rule = f"must lie in a band of {quote(self.name)}" if self.bands else "must hold a level"
        remedy = f'{nearest} To predict with the average effect, set `unseen` to "average".'
        return table.refuse(column, bad, f"{rule} that was seen in training", remedy.strip())


class Bands:
    """Intervals that are closed on the right, as in R, with both ends open."""

    def __init__(self, breaks: list[float]) -> None:
        self.breaks = np.array(breaks)
        edges = ["-Inf", *map(plain_label, breaks), "Inf"]
        self.names = [f"({edges[at]},{edges[at + 1]}]" for at in range(len(breaks) + 1)]

    def cut(self, x: Array) -> Labels:
        return Labels(self.breaks.searchsorted(x), self.names)


def calculate(name: str, expression: Expression, table: Table, read: Reader) -> Array:
    x: Array = expression.evaluate(read)
    if expression.op != "column" and not all_finite(x):
        columns = list(expression.columns())
        for column in columns:
            require_finite(table, column, read(column))
        raise table.refuse(columns[0], ~np.isfinite(x), f"must give a finite {quote(name)}", "Change the term.")
    return x


def all_finite(values: Array) -> bool:
    return bool(np.count_nonzero(finite := np.isfinite(values)) == finite.size)


def require_finite(table: Table, column: str, values: Array, remedy: str = FILL_IN) -> None:
    if not all_finite(values):
        remedy = remedy if np.isnan(values).any() else "Correct the value."
        raise table.refuse(column, ~np.isfinite(values), "must hold a finite number", remedy)
