"""One column, from whatever holds it, as numbers or as codes with levels."""

import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glm_engine.errors import Fault, InputError, column_error, quote

Array = NDArray[Any]
Label = str | int | float
MISSING = -1
_NONE = type(None)


class Labels(NamedTuple):
    """Row i holds `levels[codes[i]]`; the code -1 marks a missing value."""

    codes: Array
    levels: Sequence[Label]


Column = Array | Labels


def as_column(name: str, values: Any) -> Column:
    if isinstance(values, Labels):
        return values
    if isinstance(values, (list, tuple, range)):
        return _from_objects(name, values)
    if isinstance(values, np.ndarray):
        return _from_numpy(name, values)
    if hasattr(values, "iloc"):
        return _from_pandas(name, values)
    return _from_arrow(name, values.to_arrow() if hasattr(values, "to_arrow") else values)


def as_labels(column: Column) -> Labels:
    """Numbers as labels: 4 and 4.0 are one level."""
    if isinstance(column, Labels):
        return column
    if len(column) > 64 and (dense := _small_integers(column)):
        return dense
    if len(column) == 1:
        values, codes = column, np.zeros(1, np.intp)
    else:
        values, codes = np.unique(column, return_inverse=True)
    levels = values.tolist()
    if values.dtype.kind != "i":
        levels = [plain_label(value) for value in levels if math.isfinite(value)]
    if len(levels) < len(values):
        codes = np.where(np.isfinite(column), codes - np.isneginf(values[0]), MISSING)
    return Labels(codes, levels)


def plain_label(value: Label) -> Label:
    return int(value) if not isinstance(value, str) and abs(value) < 2**63 and value == int(value) else value


def is_missing(column: Column) -> Any:
    return column.codes == MISSING if isinstance(column, Labels) else column != column


def take(column: Column, rows: slice | Array) -> Column:
    if not isinstance(column, Labels):
        return column[rows]
    codes = column.codes[rows]
    if len(column.levels) <= len(codes):
        return Labels(codes, column.levels)
    # A part must not carry the levels of the whole, or work on parts grows with their number.
    used, codes = np.unique(np.append(codes, MISSING), return_inverse=True)
    return Labels(codes[:-1] - 1, [column.levels[code] for code in used[1:].tolist()])


def frozen(array: Array) -> Array:
    """numba compiles again for a read-only array, so users' arrays are always passed as one."""
    view = array.view()
    view.flags.writeable = False
    return view


def _small_integers(column: Array) -> Labels | None:
    """Code whole numbers of a narrow range without sorting them."""
    low, high = column.min().item(), column.max().item()
    if not (high - low < 256 and abs(low) < 2**31):
        return None
    whole = column.astype(np.int64, copy=False)
    if column.dtype.kind == "f" and not np.array_equal(whole, column):
        return None
    return Labels(whole - int(low) if low else whole, range(int(low), int(high) + 1))


def _from_objects(name: str, values: Sequence[Any]) -> Column:
    types = set(map(type, values))
    if types == {float}:
        return np.array(values)
    if types == {int}:
        return _numbers(name, values, exact=True)
    if not types <= {str, _NONE}:
        kinds = {_kind(kind) for kind in types} - {None}
        if kinds == {"text", "number"}:  # pandas marks missing text as NaN
            values = [None if value != value else value for value in values]
            kinds = {_kind(type(value)) for value in values} - {None}
        if len(kinds) > 1 or "other" in kinds:
            raise _mixed(name, values)
        if kinds != {"text"}:
            return _numbers(name, values, exact=False)
    if types <= {_NONE}:
        return np.full(len(values), np.nan)
    levels = [str(level) for level in dict.fromkeys(values) if level is not None]
    index: dict[str | None, int] = {None: MISSING} | {level: code for code, level in enumerate(levels)}
    return Labels(np.fromiter(map(index.__getitem__, values), np.int32, len(values)), levels)


def _numbers(name: str, values: Sequence[Any], exact: bool) -> Array:
    try:
        return np.array(values, np.int64 if exact else np.float64)
    except OverflowError:
        if exact:
            return _numbers(name, values, exact=False)
        raise column_error(name, "holds a number that is too large. Rescale it.") from None


def _kind(kind: type) -> str | None:
    if kind is _NONE:
        return None
    if issubclass(kind, bool | np.bool_):
        return "boolean"
    if issubclass(kind, str):
        return "text"
    return "number" if issubclass(kind, Real | Decimal) else "other"


def _mixed(name: str, values: Sequence[Any]) -> InputError:
    kinds = [_kind(type(value)) for value in values]
    usual = max(("number", "text", "boolean"), key=kinds.count)
    odd = [row for row, kind in enumerate(kinds) if kind not in (usual, None)]
    return InputError(
        f"Column {quote(name)} must hold only numbers, only text or only booleans, "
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
        import pyarrow as pa

        return _from_arrow(name, pa.array(values))
    raise _unusable(name, values.dtype)


def _from_pandas(name: str, series: Any) -> Column:
    if isinstance(dtype := series.dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(name, series.values)
    if dtype.name == "category":
        return _from_dictionary(series.array.codes, _from_objects(name, dtype.categories.tolist()))
    if dtype.name == "object":
        return _from_objects(name, series.where(series.notna(), None).tolist())
    import pyarrow as pa

    return _from_arrow(name, pa.array(series))


def _from_arrow(name: str, values: Any) -> Column:
    import pyarrow as pa

    if not isinstance(values, pa.Array | pa.ChunkedArray):
        raise column_error(name, "must be a list of values.")
    kind, types = values.type, pa.types
    if types.is_floating(kind) or types.is_integer(kind):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    if types.is_boolean(kind) or types.is_null(kind):
        return _from_arrow(name, values.cast(pa.float64()))
    if types.is_date(kind) or types.is_timestamp(kind):
        return _from_arrow(name, values.cast(pa.string()))
    if types.is_decimal(kind):
        return _numbers(name, values.to_pylist(), exact=False)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        values = (values.cast(pa.large_string()) if types.is_string_view(kind) else values).dictionary_encode()
    elif not types.is_dictionary(kind):
        raise _unusable(name, kind)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    codes = values.indices.cast(pa.int32()).fill_null(MISSING) if values.null_count else values.indices
    return _from_dictionary(codes.to_numpy(), _from_objects(name, values.dictionary.to_pylist()))


def _from_dictionary(codes: Array, dictionary: Column) -> Labels:
    entries = as_labels(dictionary)
    codes = codes.astype(np.int32) if codes.dtype.kind == "u" else codes
    if np.array_equal(entries.codes, np.arange(len(entries.codes))):
        return Labels(codes, entries.levels)
    return Labels(np.append(entries.codes, MISSING)[codes], entries.levels)


def _unusable(name: str, kind: object) -> InputError:
    return column_error(
        name, f"has the type {quote(str(kind))}. Turn it into numbers or text, or leave it out with `features`."
    )
