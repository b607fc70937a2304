"""One column, from whatever holds it, as numbers, booleans, times, or codes with levels."""

import datetime
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from glm_engine.data import sparse_input
from glm_engine.data.sparse import SparseRows
from glm_engine.data.times import TIME, in_utc, spell_times
from glm_engine.errors import Fault, InputError, column_error, quote

Array = NDArray[Any]
Label = str | int | float
MISSING = -1
ALONE = "It can only be a term of its own."
# From here on a float cannot hold every whole number, so ids that differ would merge.
LONG = 2**53
# Whole numbers within this range, or one as wide as they are many, are coded by subtraction.
_NARROW_RANGE = 256
_NONE = type(None)
_MAY_BE_NAN = (float, np.floating, datetime.date, np.datetime64)


class Labels(NamedTuple):
    """Row i holds `levels[codes[i]]`; the code -1 marks a missing value.

    Booleans and long whole numbers are held so too if some are missing, which an array of them cannot show.
    """

    codes: Array
    levels: Sequence[Label]
    order: Sequence[Label] | None = None
    """A categorical's declared order, which is empty if it declares none. None for any other column."""


class ArrowColumn(NamedTuple):
    """A column of an Arrow table, with the field that may mark it."""

    values: Any
    field: Any


Column = Array | Labels
"""A table also carries `SparseRows` as a column. It can be sliced like an array, and is read by `Table.sparse`."""


def as_column(name: str, values: Any) -> Column:
    if isinstance(values, Labels):
        return values
    if isinstance(values, ArrowColumn):
        return _from_field(name, *values)
    if isinstance(values, (list, tuple, range)):
        return _from_objects(name, values)
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values)
    if isinstance(values, SparseRows):
        return cast(Column, values)
    if hasattr(values, "iloc"):
        return _from_pandas(name, values)
    if type(values).__module__.partition(".")[0] == "pandas":  # An index, or the `.values` of text or categories.
        import pandas as pd

        return _from_pandas(name, pd.Series(values))
    if hasattr(values, "to_arrow"):
        column = _from_arrow(name, values.to_arrow())
        # Unlike its Enum, the Categorical of polars lists its labels as it met them.
        return as_labels(column)._replace(order=()) if type(values.dtype).__name__ == "Categorical" else column
    return _from_arrow(name, values)


def as_labels(column: Column) -> Labels:
    """Numbers, booleans and times as labels: 4 and 4.0 are one level, and true is 1."""
    if isinstance(column, Labels):
        return column._replace(levels=list(map(int, column.levels))) if is_boolean(column) else column
    if isinstance(column, SparseRows):
        raise InputError(f"A sparse matrix cannot serve as labels. {ALONE}")
    if column.dtype == TIME:
        times, codes = np.unique(column, return_inverse=True)
        return Labels(np.where(np.isnat(column), MISSING, codes), spell_times(times[~np.isnat(times)]))
    if len(column) > 64 and (dense := _small_integers(column)):
        return dense
    if len(column) == 1:
        values, codes = column, np.zeros(1, np.intp)
    else:
        values, codes = np.unique(column, return_inverse=True)
    levels = as_decimals(values).tolist()
    if values.dtype.kind != "i":
        levels = [plain_label(value) for value in levels if math.isfinite(value)]
    if len(levels) < len(values):
        codes = np.where(np.isfinite(column), codes - np.isneginf(values[0]), MISSING)
    return Labels(codes, levels)


def as_decimals(values: Array) -> Array:
    """Short floats as the decimals that they were written as: 0.6 in float32 would widen to 0.6000000238."""
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    distinct, positions = np.unique(values, return_inverse=True)
    decimals = np.where(distinct == np.rint(distinct), distinct, distinct.astype(str).astype(np.float64))
    return np.asarray(decimals[positions])


def plain_label(value: Label) -> Label:
    return int(value) if not isinstance(value, str) and abs(value) < 2**63 and value == int(value) else value


def is_boolean(column: Column) -> bool:
    if isinstance(column, Labels):
        return len(column.levels) > 0 and isinstance(column.levels[0], bool)
    return isinstance(column, np.ndarray) and column.dtype.kind == "b"


def is_missing(column: Column) -> Any:
    if isinstance(column, SparseRows):
        return column.rows_with(np.isnan(column.values))
    return column.codes == MISSING if isinstance(column, Labels) else column != column


def take(column: Column, rows: slice | Array) -> Column:
    if not isinstance(column, Labels):
        return column[rows]
    codes = column.codes[rows]
    if len(column.levels) <= len(codes):
        return Labels(codes, column.levels, column.order)
    # A part must not carry the levels of the whole, or work on parts grows with their number.
    used, codes = np.unique(np.append(codes, MISSING), return_inverse=True)
    return Labels(codes[:-1] - 1, [column.levels[code] for code in used[1:].tolist()], column.order)


def frozen(array: Array) -> Array:
    """numba compiles again for a read-only array, so users' arrays are always passed as one."""
    view = array.view()
    view.flags.writeable = False
    return view


def _small_integers(column: Array) -> Labels | None:
    """Code whole numbers of a narrow range without sorting them."""
    low, high = column.min().item(), column.max().item()
    if not (high - low < max(_NARROW_RANGE, len(column)) and abs(low) < 2**31):
        return None
    whole = column.astype(np.int64, copy=False)
    if column.dtype.kind == "f" and not np.array_equal(whole, column):
        return None
    return Labels(whole - int(low) if low else whole, range(int(low), int(high) + 1))


def _from_objects(name: str, values: Sequence[Any]) -> Column:
    types = set(map(type, values))
    if types == {float} or types == {bool}:
        return np.array(values)
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    if types == {str} or types == {str, _NONE}:
        return _coded(values, str)
    kinds = set(map(_kind, types)) - {None}
    if len(kinds) > 1 or "time" in kinds:  # pandas marks whatever is missing as NaN or NaT.
        values = [None if isinstance(value, _MAY_BE_NAN) and value != value else value for value in values]
        types = set(map(type, values))
        kinds = set(map(_kind, types)) - {None}
    if len(kinds) > 1 or "other" in kinds:
        raise _mixed(name, values)
    if kinds == {"text"}:
        return _coded(values, str)
    if kinds == {"boolean"}:
        return _coded(values, bool)
    if kinds == {"time"}:
        return np.array([in_utc(value) if isinstance(value, datetime.date) else value for value in values], TIME)
    if kinds == {"duration"}:
        return _from_numpy(name, np.array(values, "timedelta64[us]"))
    return _numbers(name, values, types)


def _coded(values: Sequence[Any], as_level: Any) -> Labels:
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    index = {None: MISSING} | {value: code for code, value in enumerate(distinct)}
    return Labels(np.fromiter(map(index.__getitem__, values), np.int32, len(values)), list(map(as_level, distinct)))


def _numbers(name: str, values: Sequence[Any], types: set[type]) -> Column:
    try:
        floats = np.array(values, np.float32 if types - {_NONE} == {np.float32} else np.float64)
    except OverflowError:
        raise column_error(name, "holds a number that is too large. Rescale it.") from None
    if types <= {float, _NONE} or not (np.abs(floats) >= LONG).any() or np.isinf(floats).any():
        return floats
    exact = [
        None if math.isnan(rounded) else int(value) if rounded.is_integer() else rounded
        for value, rounded in zip(values, floats.tolist(), strict=True)
    ]
    return _coded(exact, plain_label)


def _kind(kind: type) -> str | None:
    if kind is _NONE:
        return None
    if issubclass(kind, bool | np.bool_):
        return "boolean"
    # A time of day and pandas' interval, as `cut` makes it, are labels.
    if issubclass(kind, str | datetime.time) or kind.__name__ == "Interval":
        return "text"
    if issubclass(kind, datetime.date | np.datetime64):
        return "time"
    if issubclass(kind, datetime.timedelta):
        return "duration"
    return "number" if issubclass(kind, Real | Decimal) else "other"


def _mixed(name: str, values: Sequence[Any]) -> InputError:
    kinds = [_kind(type(value)) for value in values]
    usual = max(("number", "text", "boolean", "time", "duration"), key=kinds.count)
    odd = [row for row, kind in enumerate(kinds) if kind not in (usual, None)]
    return InputError(
        f"Column {quote(name)} must hold only numbers, only text, only booleans or only times, "
        f"but row {odd[0]} holds {quote(values[odd[0]])}. Give every value the same type.",
        (Fault(name, row, f"{quote(values[row])} is not of the column's type, {usual}") for row in odd),
    )


def _from_numpy(name: str, values: Array) -> Column:
    if values.ndim != 1:
        raise column_error(name, "must be a flat list of values.")
    if values.dtype.kind in "fiub" and not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "fiubOUT":
        return _from_objects(name, values.tolist())
    if values.dtype.kind == "M":
        return values.astype(TIME, copy=False)
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "D"))
    raise _unusable(name, values.dtype)


def _from_pandas(name: str, series: Any) -> Column:
    if isinstance(dtype := series.dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(name, series.values)
    if dtype.name == "category":
        return _categorical(series.array.codes, _from_pandas(name, dtype.categories.to_series()), dtype.ordered)
    if hasattr(dtype, "fill_value"):
        return _from_pandas(name, series.sparse.to_dense())
    if dtype.name.startswith("period"):
        return _from_pandas(name, series.dt.start_time)
    if dtype.name == "object" or dtype.name.startswith("interval"):
        return _from_objects(name, series.astype(object).where(series.notna(), None).tolist())
    import pyarrow as pa

    return _from_arrow(name, pa.array(series))


def _from_field(name: str, values: Any, field: Any) -> Column:
    from glm_engine.data import arrow

    column, mark = _from_arrow(name, values), arrow.mark_of(field)
    if mark is None:
        return column
    if mark == arrow.TEXT:
        return column._replace(order=None) if isinstance(column, Labels) else column
    return as_labels(column)._replace(order=arrow.marked_order(mark))


def _from_arrow(name: str, values: Any) -> Column:
    import pyarrow as pa

    from glm_engine.data import arrow

    if not isinstance(values, pa.Array | pa.ChunkedArray):
        raise column_error(name, "must be a list of values.")
    kind, types = values.type, pa.types
    if types.is_floating(kind) or types.is_integer(kind):
        numbers = np.asarray(values.to_numpy(zero_copy_only=False))
        if types.is_integer(kind) and values.null_count and (np.abs(numbers) >= LONG).any():
            return _from_dictionary(name, values.dictionary_encode())._replace(order=None)
        return numbers
    if types.is_boolean(kind) and values.null_count:
        return Labels(values.cast(pa.int8()).fill_null(MISSING).to_numpy(), (False, True))
    if types.is_boolean(kind) or arrow.is_time(kind) or types.is_duration(kind):
        return _from_numpy(name, values.to_numpy(zero_copy_only=False))
    if types.is_null(kind):
        return np.full(len(values), np.nan)
    if types.is_decimal(kind):
        return _from_objects(name, values.to_pylist())
    if types.is_time(kind):
        return _from_arrow(name, arrow.times_as_text(values))
    if arrow.is_text(kind):
        values = values.cast(pa.large_string()) if types.is_string_view(kind) else values
        return _from_dictionary(name, values.dictionary_encode())._replace(order=None)
    if types.is_dictionary(kind):
        return _from_dictionary(name, values)
    if sparse_input.is_sparse_type(kind):
        return cast(Column, sparse_input.from_arrow(name, values))
    raise _unusable(name, kind)


def _from_dictionary(name: str, values: Any) -> Labels:
    import pyarrow as pa

    from glm_engine.data.arrow import dictionary_entries

    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    codes = values.indices.cast(pa.int32()).fill_null(MISSING) if values.null_count else values.indices
    categories = as_column(name, dictionary_entries(values.dictionary))
    return _categorical(codes.to_numpy(), categories, values.type.ordered)


def _categorical(codes: Array, categories: Column, ordered: bool) -> Labels:
    entries = as_labels(categories)
    if isinstance(entries.levels, range) and len(entries.levels) > len(entries.codes):
        used, places = np.unique(entries.codes, return_inverse=True)  # The numbers between are no categories.
        entries = Labels(places, (used + entries.levels.start).tolist())
    codes = codes.astype(np.int32) if codes.dtype.kind == "u" else codes
    order = entries.levels
    if not np.array_equal(entries.codes, np.arange(len(order))):
        codes = np.append(entries.codes, MISSING)[codes]
        order = [entries.levels[code] for code in dict.fromkeys(entries.codes.tolist()) if code != MISSING]
    # Where nobody has chosen an order, libraries sort.
    chosen = ordered or (not isinstance(order, range) and any(map(operator.gt, order, order[1:])))
    return Labels(codes, entries.levels, order if chosen else ())


def _unusable(name: str, kind: object) -> InputError:
    return column_error(
        name, f"has the type {quote(str(kind))}. Make it numbers or text, or leave it out of `features` or `formula`."
    )
