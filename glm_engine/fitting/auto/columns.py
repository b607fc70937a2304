"""From the columns that `auto()` was given to the features of the search, on the rows that it uses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards
from glm_engine.data.table import Table
from glm_engine.design.census import is_named_like_id
from glm_engine.design.encoder import Encoder
from glm_engine.design.encoding import Encoding, Variables
from glm_engine.fitting.auto.features import FactorFeature, NumberFeature, SearchFeature
from glm_engine.formula.expression import Expression
from glm_engine.formula.specials import Special
from glm_engine.model.search import LeftOut
from glm_engine.terms.auto import Auto
from glm_engine.terms.calculation import is_missing_of
from glm_engine.terms.distinct import scrambled
from glm_engine.terms.variables import Group, Number

# The search holds its rows in memory. Of more rows, or more values, it takes a sample.
MOST_ROWS, _MOST_VALUES = 2**20, 2**25
# The parts of a time that are tried, if it spans two of their cycles, in days.
_CYCLES = {"yday": 365, "weekday": 7, "hour": 1}
# A row that shares more than this share of its values with one of the next few may be about the same person or policy.
_ALIKE, _LAGS = 0.6, 4
# It must also share more than all but this share of so many chance pairs do, and this share of all rows must be such.
_BY_CHANCE, _PAIRS, _CLUSTERED = 0.05, 2000, 0.25
# A column is an id if this share of its values is distinct.
_ID_SHARE = 0.9


class Columns(NamedTuple):
    features: list[SearchFeature]
    left_out: list[LeftOut]
    repeats: list[Array]
    """For the next row, the one after and so on: marks the rows that it mostly repeats, as one person's rows do."""


def search_rows(tables: Shards[Table], rows: int, columns: int) -> InMemory[Table]:
    """A sample is drawn by row number, so that sharding does not change it."""
    share = min(MOST_ROWS, _MOST_VALUES // columns) / rows
    if share >= 1 and isinstance(tables, InMemory):
        return tables

    def drawn(table: Table) -> Table:
        hashes = scrambled(table.row_numbers(np.arange(table.rows)).astype(np.uint64))
        return table.take(hashes * 2.0**-64 <= share).select(table.names)

    return InMemory([table for table in tables.collect(drawn) if table.rows])


def read_columns(tables: InMemory[Table], encoder: Encoder, asked: Special, is_whole: bool) -> Columns:
    """`is_whole` says that the tables hold all the training rows."""
    encoding = encoder.encoding
    monotone = {name for name, asked in (encoder.spec.constraints or {}).items() if asked.monotone}
    owned = (encoding.variables[term.variables[0]] for term in encoding.terms if isinstance(term, Auto))
    given = [variable for variable in owned if isinstance(variable, Number | Group)]
    tables.collect(encoder.check)
    values = _values(tables, encoding, given)
    kept, derived, names = [], list[Number](), {variable.name for variable in given}
    left_out = [LeftOut(name=call.name, reason="It has no values.") for call in asked.numbers if call.name not in names]
    for variable, x in zip(given, values, strict=True):
        # A constraint needs a term to hold, whatever the column is worth.
        is_held = variable.is_coded and not monotone.isdisjoint(variable.columns)
        if (reason := _why_useless(variable, x, variable.name in asked.arguments["swept"])) and not is_held:
            left_out.append(LeftOut(name=variable.name, reason=reason))
        else:
            kept.append((variable, x))
        if isinstance(variable, Number) and variable.expression.op == "column":
            derived += _derived(variable, np.ptp(x) * (variable.name not in monotone), encoding)
    repeats = _repeats([x for _, x in kept])
    kept += [(own, x) for own, x in zip(derived, _values(tables, encoding, derived), strict=True) if np.ptp(x)]

    def feature(pair: tuple[Number | Group, Array]) -> SearchFeature:
        variable, x = pair
        is_monotone = not monotone.isdisjoint(variable.columns)
        if isinstance(variable, Group):
            return FactorFeature(variable, x, is_monotone)
        return NumberFeature(variable, x, is_whole, is_monotone)

    is_long = len(tables.parts) > 1 and kept
    return Columns(InMemory(kept).collect(feature) if is_long else list(map(feature, kept)), left_out, repeats)


def _values(tables: InMemory[Table], encoding: Encoding, variables: list[Number] | list[Number | Group]) -> list[Array]:
    own = encoding.replaced(variables=variables, terms=[])

    def read(table: Table) -> list[Array]:
        encoded = Variables(own, table, own.numbers(table))
        return [encoded[at].ravel() for at in range(len(variables))]

    return [np.concatenate(parts) for parts in zip(*tables.collect(read), strict=True)]


def _repeats(columns: list[Array]) -> list[Array]:
    """None unless neighbours are alike far more often than rows that are paired by chance."""

    def shared(first: Array | slice, second: Array | slice) -> Array:
        return np.asarray(sum(x[first] == x[second] for x in columns))

    if not columns or len(columns[0]) <= _LAGS:
        return []
    pairs = (scrambled(np.arange(2 * _PAIRS, dtype=np.uint64)) % np.uint64(len(columns[0]))).astype(np.intp)
    usual = max(np.quantile(shared(pairs[::2], pairs[1::2]), 1 - _BY_CHANCE), _ALIKE * len(columns))
    repeats = [shared(slice(lag, None), slice(-lag)) > usual for lag in range(1, _LAGS + 1)]
    return repeats if repeats[0].mean() > _CLUSTERED else []


def _why_useless(variable: Number | Group, x: Array, is_swept: bool) -> str | None:
    if x.min() == x.max():
        return "It has one value only."
    if isinstance(variable, Group):
        is_id = len(variable.counts) >= _ID_SHARE * sum(variable.counts)
    else:
        is_id = bool(is_swept and is_named_like_id(variable.name) and not (x % 1).any())
        is_id = is_id and len(np.unique(x)) >= _ID_SHARE * len(x)
    return "It looks like an id: nearly every row has its own value." if is_id else None


def _derived(number: Number, span: float, encoding: Encoding) -> Iterator[Number]:
    """Whether it is missing and, of a time, its cycles."""
    column, is_time = number.expression.column, number.expression.column in encoding.times
    if column in encoding.fills:
        yield Number(name=f"is.na({column})", expression=is_missing_of(column, is_time))
    for part, days in _CYCLES.items():
        if is_time and span >= 2 * days:
            yield Number(name=f"{part}({column})", expression=Expression(op=part, operands=(number.expression,)))
