"""An expression on a table: its values, their slope in a column, and the refusal of rows that have none."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Labels, as_labels, is_missing
from glm_engine.data.table import Table
from glm_engine.errors import quote
from glm_engine.formula.expression import CELLS, Expression, call
from glm_engine.formula.functions import FUNCTIONS, by_definition, computed
from glm_engine.terms.levels import LevelIndex

Reader = Callable[[str], Array]
"""Gives a column of numbers as the model fills it."""
FILL_IN = 'Fill it in, or train with `missing` set to "impute" (or to "drop", for training rows).'
FILL_OR_DROP = 'Fill it in or, for training rows, set `missing` to "drop".'


@np.errstate(all="ignore")
def evaluate(expression: Expression, table: Table, read: Reader | None = None) -> Array:
    """NaN where a row has no value."""
    found: Array = expression.evaluate(read or table.numbers, partial(_cells, table))
    return found if np.ndim(found) else np.full(table.rows, found)


def calculate(name: str, expression: Expression, table: Table, read: Reader) -> Array:
    """The same, for a term, which every row must give a finite value."""
    if expression.op == "column":
        return read(expression.column)
    x = evaluate(expression, table, read)
    require_values(name, expression, table, x, FILL_IN)
    return x


def require_values(name: str, expression: Expression, table: Table, x: Array, if_missing: str) -> None:
    if all_finite(x):
        return
    bad, columns = ~np.isfinite(x), list(expression.columns())
    for column in columns:
        if (gaps := bad & is_missing(table[column])).any():
            # "impute" gives a label no stand-in to calculate with.
            remedy = FILL_OR_DROP if isinstance(cells := table[column], Labels) and cells.levels else if_missing
            raise table.refuse(column, gaps, f"must have a value, for {quote(name)}", remedy)
    remedy = "Change the calculation or, in training, leave such rows out with `where`."
    raise table.refuse(columns[0], bad, f"must give a finite {quote(name)}", remedy)


def is_missing_of(column: str, is_time: bool = False) -> Expression:
    """`is.na` of a numeric column. It sees the gap even if the model fills it."""
    return call("is.na", Expression(op="time" if is_time else "cell", column=column))


def all_finite(values: Array) -> bool:
    return bool(np.count_nonzero(finite := np.isfinite(values)) == finite.size)


def require_finite(table: Table, column: str, values: Array, remedy: str = FILL_IN) -> None:
    if not all_finite(values):
        remedy = remedy if np.isnan(values).any() else "Correct the value."
        raise table.refuse(column, ~np.isfinite(values), "must hold a finite number", remedy)


def _cells(table: Table, leaf: Expression) -> Array:
    if (recoding := leaf.recoding) is None:
        return {"cell": table.numbers, "decimal": table.decimals, "time": table.days}[leaf.op](leaf.column)
    # The codes of an unseen label and of a missing one are −2 and −1.
    codes = LevelIndex(recoding.labels).codes(as_labels(table[leaf.column]))
    return np.array([*recoding.values, recoding.missing], float).take(codes)


class _Dual(NamedTuple):
    value: Any
    slope: Any


@np.errstate(all="ignore")
def slope(expression: Expression, column: str, table: Table, read: Reader | None = None) -> Array:
    """The derivative in a numeric column, by the chain rule. That of a step is 0."""

    def dual(part: Expression) -> _Dual:
        if part.op in FUNCTIONS:
            return _chained(part.op, list(map(dual, part.operands)))
        return _Dual(evaluate(part, table, read), float(part.op in ("column", *CELLS) and part.column == column))

    return np.asarray(dual(expression).slope + np.zeros(table.rows))


def _chained(name: str, operands: Sequence[_Dual]) -> _Dual:
    rule, values = FUNCTIONS[name].slopes, [operand.value for operand in operands]
    if rule is None:
        return by_definition(name, operands, _chained, lambda number: _Dual(np.float64(number), 0.0))
    pairs = zip(rule(*values), (operand.slope for operand in operands), strict=True)
    # A branch that is not taken, or a part that does not move, may well be NaN.
    return _Dual(computed(name, values), sum(np.where((by == 0) | (own == 0), 0.0, by * own) for by, own in pairs))
