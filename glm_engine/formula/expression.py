"""A calculation on columns, as a tree of known operations."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.formula.functions import FUNCTIONS, computed, work_of
from glm_engine.spec import Level
from glm_engine.stored import Stored

CELLS = ("cell", "decimal", "time")
"""A column with its missing values left in: as it is, as the decimals that were written, or as days since 1970."""
_NUMERIC = ("column", *CELLS)
_ARITIES = dict.fromkeys(("number", "lookup", *_NUMERIC), 0) | {"steps": 1}
_ARITIES |= {name: len(function.names) for name, function in FUNCTIONS.items()}


class Recoding(Stored):
    """A number for each label of a column, or for each band of a number. None is a missing value."""

    labels: list[Level] = Field([])
    breaks: list[float] = Field([])
    right: bool = Field(True, description="Whether a band holds its upper break, and not its lower.")
    values: list[float | None] = Field(description="For each band; or for each label, and then for any other.")
    missing: float | None = Field(None, description="For a missing value.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        keys = set(self.labels) if self.labels else set(self.breaks)
        if not len(self.values) - 1 == len(keys) == len(self.labels) + len(self.breaks):
            raise ValueError("a recoding needs distinct labels or breaks, and one more value than it has of those")
        if self.breaks != sorted(self.breaks):
            raise ValueError("a recoding's breaks must increase")
        return self

    def of_numbers(self, x: Any) -> Any:
        band = np.searchsorted(self.breaks, x, "left" if self.right else "right")
        return np.array([*self.values, self.missing], float)[np.where(np.isnan(x), -1, band)]


class Expression(Stored):
    """A leaf is a "number", a "column" as the model fills it, one of `CELLS`, or the "lookup" of a column's labels.

    "steps" recodes its operand by bands. Any other operation is one of `FUNCTIONS`.
    """

    op: str
    column: str = ""
    number: float = 0.0
    operands: tuple["Expression", ...] = ()
    recoding: Recoding | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self, Pending):
            return self
        if len(self.operands) != _ARITIES.get(self.op):
            raise ValueError(f"{self.op[:20]!r} is no operation on {len(self.operands)} operands")
        if (self.recoding is None) == (self.op in ("lookup", "steps")):
            raise ValueError("a lookup and steps need a recoding, and nothing else takes one")
        if self.recoding and (self.recoding.breaks if self.op == "lookup" else self.recoding.labels):
            raise ValueError("a lookup recodes labels, and steps recode bands")
        return self

    def walk(self) -> Iterator["Expression"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def columns(self) -> Iterator[str]:
        return (part.column for part in self.walk() if part.op in ("lookup", *_NUMERIC))

    def numeric_columns(self) -> Iterator[str]:
        return (part.column for part in self.walk() if part.op in _NUMERIC)

    def label_columns(self) -> Iterator[str]:
        return (part.column for part in self.walk() if part.op == "lookup")

    @property
    def height(self) -> int:
        return 1 + max((operand.height for operand in self.operands), default=0)

    @property
    def work(self) -> int:
        """About how many passes over the rows it makes."""
        return sum(work_of(part.op) if part.op in FUNCTIONS else bool(part.recoding) for part in self.walk())

    @property
    def is_logical(self) -> bool:
        if self.op == "ifelse":
            return all(branch.is_logical for branch in self.operands[1:])
        return self.op in FUNCTIONS and FUNCTIONS[self.op].is_logical

    @property
    def is_gap_test(self) -> bool:
        """Whether it is `is.na` of a column of numbers."""
        return self.op == "is.na" and self.operands[0].op in CELLS

    def jumps_in(self, column: str) -> bool:
        """Whether the column passes through a comparison, a rounding or another step."""
        if self.is_gap_test:  # A value that changes is still not missing.
            return False
        if self.recoding or (self.op in FUNCTIONS and FUNCTIONS[self.op].jumps):
            return column in self.columns()
        is_tested = self.op == "ifelse" and not self.operands[0].is_gap_test and column in self.operands[0].columns()
        return is_tested or any(operand.jumps_in(column) for operand in self.operands)

    def evaluate(self, read: Callable[[str], Array], cells: Callable[["Expression"], Array] | None = None) -> Any:
        """`read` gives a column of numbers. `cells` gives a lookup and the leaves of `CELLS`, if `read` cannot."""
        if self.op == "number":
            return np.float64(self.number)
        if self.op in ("lookup", *_NUMERIC):
            return cells(self) if cells and self.op != "column" else read(self.column)
        operands = [operand.evaluate(read, cells) for operand in self.operands]
        return self.recoding.of_numbers(*operands) if self.recoding else computed(self.op, operands)


class Pending(Expression):
    """An operation whose meaning depends on the rows, such as `mean` or a comparison with text. It is never stored."""

    text: str = ""
    """A text constant, or the token with which a call begins."""


def column(name: str) -> Expression:
    return Expression(op="column", column=name)


def constant(value: float) -> Expression:
    if np.isfinite(value):
        return Expression(op="number", number=value)
    return call("NA") if np.isnan(value) else call("Inf") if value > 0 else call("-", 0, call("Inf"))


def call(op: str, *operands: Expression | float) -> Expression:
    return Expression(op=op, operands=tuple(x if isinstance(x, Expression) else constant(x) for x in operands))
