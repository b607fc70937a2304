"""A user's sparse matrix, checked: SciPy's, the JSON object, a struct column of Arrow, or pandas' sparse columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glm_engine.data.sparse import SparseRows
from glm_engine.errors import MAX_FAULTS, BadRows, Fault, InputError, column_error, listing, quote

_FIELDS = ("shape", "indptr", "indices", "values")
_NUMBER = (int, float, np.integer, np.floating)
MOST_COLUMNS = 2**31 - 1
"""An index is a signed number of 32 bits."""


def is_sparse_matrix(data: Any) -> bool:
    """SciPy's, or the JSON object. One that lacks a field is still taken for it, so that the refusal can say so."""
    if isinstance(data, SparseRows) or hasattr(type(data), "tocsr"):
        return True
    if not isinstance(data, dict) or ("indptr" not in data and "indices" not in data):
        return False
    return sum(field in data for field in _FIELDS) >= len(_FIELDS) - 1


def sparse_rows(name: str, data: Any) -> SparseRows:
    if isinstance(data, SparseRows):
        return data
    return _from_scipy(name, data) if hasattr(data, "tocsr") else _from_object(name, data)


def _from_object(name: str, data: Mapping[str, Any]) -> SparseRows:
    if data.keys() != set(_FIELDS):
        raise column_error(name, f"is a sparse matrix, so its fields must be {listing(_FIELDS)}, not {listing(data)}.")
    shape, starts, indices = (_whole_numbers(name, field, data[field]) for field in _FIELDS[:3])
    if len(shape) != 2 or shape.min() < 0:
        raise column_error(name, "needs a `shape` of two counts: its rows and its columns.")
    if len(starts) != shape[0] + 1:
        raise column_error(name, f"has {shape[0]} rows, so `indptr` needs {shape[0] + 1} entries, not {len(starts)}.")
    return checked(name, starts, indices, _numbers(name, "values", data["values"]), int(shape[1]))


def _numbers(name: str, field: str, values: Any) -> NDArray[Any]:
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiub":
        return values
    if isinstance(values, list | tuple) and all(issubclass(kind, _NUMBER) for kind in set(map(type, values))):
        try:
            return np.array(values, np.float64)
        except OverflowError:
            pass
    raise column_error(name, f"needs a flat list of numbers in `{field}`.")


def _whole_numbers(name: str, field: str, values: Any) -> NDArray[np.int64]:
    numbers = _numbers(name, field, values)
    if (bad := ~((numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**53))).any():
        raise column_error(name, f"needs whole numbers in `{field}`, but entry {bad.argmax()} is {numbers[bad][0]:g}.")
    return numbers.astype(np.int64)


def _from_scipy(name: str, matrix: Any) -> SparseRows:
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "fiub":
        raise column_error(name, "must be a matrix of real numbers, with two dimensions.")
    if matrix.format != "csr":
        try:  # SciPy's conversions trust the indices, and its constructors check only some.
            matrix = matrix.copy()
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            matrix = matrix.tocoo(copy=True).tocsr()
        except ValueError as error:
            raise column_error(name, f"is a malformed sparse matrix: {error}.") from None
    if len(matrix.indptr) != matrix.shape[0] + 1:
        raise column_error(name, "is a malformed sparse matrix: `indptr` does not fit its rows.")
    used = slice(max(matrix.indptr[-1], 0))  # SciPy allows spare room at the end.
    return checked(name, matrix.indptr, matrix.indices[used], matrix.data[used], matrix.shape[1], sums_repeats=True)


def checked(
    name: str,
    starts: NDArray[Any],
    indices: NDArray[Any],
    values: NDArray[Any],
    width: int,
    sums_repeats: bool = False,
    first_row: int = 0,
) -> SparseRows:
    """A row's entries may come in any order. SciPy sums those in one place; anywhere else they are a mistake."""
    if width > MOST_COLUMNS:
        raise column_error(name, f"has {width} columns, but a sparse matrix can have only {MOST_COLUMNS}.")
    if len(indices) != len(values):
        raise column_error(name, f"has {len(indices)} `indices` but {len(values)} `values`. Give one for each.")
    if (falls := starts[1:] < starts[:-1]).any():
        raise refuse_rows(name, np.flatnonzero(falls), "ends before it starts", "`indptr` must never fall.")
    if starts[0] != 0 or starts[-1] != len(indices):
        raise column_error(name, f"needs an `indptr` that runs from 0 to its number of entries, {len(indices)}.")
    starts = starts.astype(np.int64)
    if len(indices) and not 0 <= indices.min() <= indices.max() < width:
        bad = np.flatnonzero((indices < 0) | (indices >= width))
        remedy = f"The first is {int(indices[bad[0]])}, and there are {width} columns, which count from 0."
        raise refuse_rows(name, first_row + _rows_of(starts, bad), "has an index out of range", remedy)
    rows = SparseRows(starts, np.ascontiguousarray(indices, np.int32), np.ascontiguousarray(values, np.float64), width)
    if not len(_out_of_order(rows)):
        return rows
    matrix = rows.csr.copy()
    if sums_repeats:
        return SparseRows.of(matrix)
    matrix.sort_indices()
    rows = replace(rows, indices=matrix.indices.astype(np.int32, copy=False), values=matrix.data)
    if len(repeats := _out_of_order(rows)):
        remedy = f"The first is {rows.indices[repeats[0]]}. Give each place one value."
        raise refuse_rows(name, first_row + _rows_of(starts, repeats), "has an index twice", remedy)
    return rows


def _out_of_order(rows: SparseRows) -> NDArray[np.intp]:
    """The entries whose index is not above the one before it in their row."""
    marks = np.zeros(len(rows.indices) + 1, bool)
    np.less_equal(rows.indices[1:], rows.indices[:-1], out=marks[1:-1])
    marks[rows.starts] = False
    return np.flatnonzero(marks)


def _rows_of(starts: NDArray[np.int64], entries: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.unique(starts.searchsorted(entries, "right") - 1)


def refuse_rows(name: str, rows: NDArray[Any], problem: str, remedy: str) -> InputError:
    faults = [Fault(name, row, f"The row {problem}.") for row in rows[:MAX_FAULTS].tolist()]
    return InputError(f"Row {rows[0]} of {quote(name)} {problem}. {remedy}", faults, BadRows(rows, None, problem))


def is_sparse_type(kind: Any) -> bool:
    """Whether an Arrow type is the struct of `to_arrow`. Spark's vectors have the same fields."""
    import pyarrow as pa

    if not pa.types.is_struct(kind):
        return False
    fields = {field.name: field.type for field in kind}
    lists = [fields.get("indices"), fields.get("values")]
    if not all(isinstance(own, pa.ListType | pa.LargeListType) for own in lists):
        return False
    whole = [fields["indices"].value_type, fields.get("size", pa.int8()), fields.get("first_index", pa.int8())]
    return all(map(pa.types.is_integer, whole)) and pa.types.is_floating(fields["values"].value_type)


def to_arrow(rows: SparseRows) -> Any:
    import pyarrow as pa

    def repeated(value: int | None) -> Any:
        return pa.repeat(pa.scalar(value, pa.int32()), len(rows))

    indices, values = (pa.LargeListArray.from_arrays(rows.starts, part) for part in (rows.indices, rows.values))
    fields = [indices, values, repeated(None if rows.is_open else rows.width), repeated(rows.first_index)]
    return pa.StructArray.from_arrays(fields, ["indices", "values", "size", "first_index"])


def from_arrow(name: str, cells: Any) -> SparseRows:
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    fields = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
    lengths = [pc.list_value_length(fields[part]).fill_null(-1).to_numpy() for part in ("indices", "values")]
    if (bad := (lengths[0] != lengths[1]) | (lengths[0] < 0)).any():
        raise refuse_rows(name, np.flatnonzero(bad), "lacks one index for each value", "Write it as a sparse vector.")

    def stated(field: str) -> int | None:
        found = pc.unique(fields[field]).to_pylist() if field in fields else []
        if len(found) > 1 or (field == "first_index" and found and found[0] not in (None, 0, 1)):
            raise column_error(name, f"needs the same valid `{field}` in every row, but has {listing(found)}.")
        return found[0] if found else None

    indices = fields["indices"].flatten().cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
    values, size = fields["values"].flatten().to_numpy(zero_copy_only=False), stated("size")
    width = int(indices.max(initial=-1)) + 1 if size is None else size
    rows = checked(name, np.append(0, np.cumsum(lengths[0])), indices, values, max(width, 0))
    return replace(rows, is_open=size is None, first_index=stated("first_index"))


def is_sparse_series(kind: Any) -> bool:
    """Whether a pandas type holds numbers and leaves out the zeros."""
    return bool(hasattr(kind, "fill_value") and kind.subtype.kind in "fiub" and kind.fill_value in (0,))


def from_columns(names: Sequence[str], columns: Iterable[tuple[NDArray[Any], NDArray[Any]]], rows: int) -> SparseRows:
    """From the rows and the values of each column's entries."""
    from scipy.sparse import csc_array

    places, values = zip(*columns, strict=True)
    starts = np.append(0, np.cumsum(list(map(len, places))))
    matrix = csc_array((np.concatenate(values, dtype=np.float64), np.concatenate(places), starts), (rows, len(names)))
    return replace(SparseRows.of(matrix), names=names)
