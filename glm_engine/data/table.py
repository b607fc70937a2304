"""Named columns of equal length."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from itertools import chain, compress
from typing import Any, Literal

import numpy as np

from glm_engine.data import sparse_input
from glm_engine.data.columns import (
    ALONE,
    LONG,
    MISSING,
    Array,
    ArrowColumn,
    Column,
    Label,
    Labels,
    as_column,
    as_decimals,
    as_labels,
    is_boolean,
    is_missing,
    take,
)
from glm_engine.data.lazy_columns import LazyColumns, MatrixColumns
from glm_engine.data.sparse import FEW_COLUMNS, MATRIX, SparseRows
from glm_engine.data.text.spelling import classify, has_unit, parse_amount
from glm_engine.data.times import TIME, mostly_times, parse_time, to_days
from glm_engine.data.words import SplitTexts
from glm_engine.errors import MAX_FAULTS, BadRows, Fault, InputError, column_error, listing, quote, suggestion

Kind = Literal["number", "boolean", "time", "label", "sparse"]
_FEW_ROWS = 32
_NO_NAMES = frozenset[str]()


class Table:
    """A column is converted when it is first read, so an odd one that nobody uses does no harm."""

    __slots__ = ("_columns", "_matrix", "_origin", "_sources", "_tokens", "names", "rows", "sparse_names")

    def __init__(
        self, sources: Mapping[str, Any], rows: int, origin: int | Array = 0, matrix: "MatrixColumns | None" = None
    ) -> None:
        self.names: Sequence[str] = matrix.names if matrix is not None and sources is matrix else tuple(sources)
        self.rows = rows
        self._sources = sources
        self._columns: dict[str, Column] = {}
        self._origin = origin
        self._matrix = matrix
        self._tokens: dict[str, SplitTexts] = {}
        self.sparse_names: frozenset[str] = _NO_NAMES
        """A data frame's sparse columns, if they are many."""

    @staticmethod
    def of(data: Any) -> "Table":
        """From a dict of columns, a list of row objects, a dense or sparse matrix, or pandas', polars' or Arrow's."""
        if isinstance(data, Table):
            return data
        if isinstance(data, np.ndarray):
            return _from_array(data)
        if isinstance(data, (list, tuple)):
            return _from_records(data) if data and isinstance(data[0], (dict, Mapping)) else _from_lists(data)
        if sparse_input.is_sparse_matrix(data):
            return _from_columns({MATRIX: data})
        if isinstance(data, (dict, Mapping)):
            return _from_columns(data)
        if hasattr(type(data), "column_names"):
            return Table(
                LazyColumns(data.column_names, lambda at: ArrowColumn(data[at], data.field(at))), data.num_rows
            )
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            return _from_pandas(data)
        if hasattr(data, "to_series"):
            return Table(LazyColumns(data.columns, data.to_series), len(data))
        raise InputError("The data must be an object of columns, a list of rows or a table.")

    @staticmethod
    def from_matrix(values: Array, names: Sequence[str] | None = None) -> "Table":
        """Wrap a 2-D array of floats without copying it."""
        matrix = MatrixColumns(values, default_names(values.shape[1]) if names is None else tuple(names))
        return Table(matrix, len(values), matrix=matrix)

    @staticmethod
    def of_xy(features: Any, y: Any) -> "tuple[Table, str | list[str]]":
        """One table and its target: "y", or "y0", "y1", … where each row of `y` is a list."""
        table = Table.of(features)
        if not hasattr(y, "__len__") or isinstance(y, str | Mapping):
            raise InputError("`y` must be a list with one entry for each row of `X`.")
        if len(y) != table.rows:
            raise InputError(f"`X` has {table.rows} rows but `y` has {len(y)}. Give one target for each row.")
        targets = {"y": y}
        if len(getattr(y, "shape", ())) == 2 or (isinstance(y, list) and y and isinstance(y[0], list | tuple)):
            wide = _from_lists(y, "y") if isinstance(y, list) else Table.of(y)
            targets = {f"y{at}" if len(wide.names) > 1 else "y": wide[name] for at, name in enumerate(wide.names)}
        if clash := targets.keys() & set(table.names):
            raise column_error(min(clash), "of `X` has the name that the target takes. Rename it.")
        return table.with_columns(targets), "y" if len(targets) == 1 else list(targets)

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a table to an idle worker."""
        return 8 * self.rows * len(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self._sources

    def __getitem__(self, name: str) -> Column:
        if (column := self._columns.get(name)) is None:
            if name not in self._sources:
                require([name], self.names)
            column = self._columns[name] = as_column(name, self._sources[name])
        return column

    def few(self, name: str) -> Sequence[Any] | None:
        """A short column that is still a Python list, whose cells are cheaper to read than to convert."""
        cells = self._sources.get(name) if self.rows <= _FEW_ROWS else None
        return cells if type(cells) is list else None

    def kind(self, name: str) -> Kind:
        """What a column is, where neither a model nor the request says."""
        if self._matrix is not None and name in self._matrix and name in self._sources:
            return "number"
        column = self[name]
        if isinstance(column, SparseRows):
            return "sparse"
        if is_boolean(column):
            return "boolean"
        if not isinstance(column, Labels):
            return "time" if column.dtype == TIME else "number"
        if column.order is not None or not len(column.levels):
            return "label"
        if not isinstance(column.levels[0], str) or 2 * sum(map(has_unit, column.levels)) > len(column.levels):
            return "number"
        return "time" if mostly_times(column.levels) else "label"

    def numbers(self, name: str) -> Array:
        column = self[name]
        if isinstance(column, Labels):
            numbers: Array = np.array([*_as_numbers(column.levels), np.nan], np.float64)[column.codes]
            if (bad := np.isnan(numbers) & ~is_missing(column)).any():
                remedy = "Send numbers without quotes, and null for a missing one."
                raise self.refuse(name, bad, "must hold numbers, not text", remedy)
            return numbers
        if isinstance(column, SparseRows):
            raise column_error(name, f"is a sparse matrix, where one number is needed for each row. {ALONE}")
        if column.dtype.kind == "M":
            if (bad := ~is_missing(column)).any():
                raise self.refuse(name, bad, "must hold numbers, not times", "Send numbers.")
            return np.full(self.rows, np.nan)
        return column.astype(np.float64, copy=False)

    def decimals(self, name: str) -> Array:
        """Numbers that are to be compared with others, where the last digits of a float32 would matter."""
        column = self[name]
        if not isinstance(column, np.ndarray) or column.dtype.kind != "f":
            return self.numbers(name)
        return as_decimals(column)

    def days(self, name: str) -> Array:
        """Times as days since 1970. A number is refused, since it might as well count seconds."""
        column = self[name]
        if isinstance(column, Labels):
            days = to_days(np.array([*map(parse_time, column.levels), None], TIME))[column.codes]
        else:
            days = to_days(column) if column.dtype == TIME else np.full(self.rows, np.nan)
        if (bad := np.isnan(days) & ~is_missing(column)).any():
            remedy = (
                "Write it in ISO form, such as 2024-01-31T08:30:00, or send null if it is missing. "
                "If the column holds labels, train with it in `categorical` or in C()."
            )
            raise self.refuse(name, bad, "must hold dates or instants", remedy)
        return days

    def sparse(self, name: str) -> SparseRows:
        if not self.rows:  # A column with no cells has no type either.
            return replace(SparseRows.empty(0), is_open=True)
        if not isinstance(column := self[name], SparseRows):
            raise column_error(name, "must be a sparse matrix, as it was in training.")
        return column

    def tokens(self, name: str) -> SplitTexts:
        """A column's texts as words. Training reads them twice, so they are kept."""
        if name not in self._tokens:
            self._tokens[name] = SplitTexts.of(as_labels(self[name]))
        return self._tokens[name]

    def gathered(self, names: Sequence[str]) -> SparseRows:
        """These numeric columns as one sparse matrix."""
        if self._matrix is not None and (view := self._matrix.run(tuple(names))) is not None:
            return replace(SparseRows.of_dense(view), names=names)

        def entries(name: str) -> tuple[Array, Array]:
            source = self._sources.get(name)
            if sparse_input.is_sparse_series(getattr(source, "dtype", None)):
                array = getattr(source, "array", source)
                return array.sp_index.to_int_index().indices, array.sp_values  # type: ignore[union-attr]
            numbers = self.numbers(name)
            return np.flatnonzero(numbers), numbers[numbers != 0]

        return sparse_input.from_columns(names, map(entries, names), self.rows)

    def reader(self, times: Container[str] = (), decimals: Container[str] = ()) -> Callable[[str], Array]:
        """A function that gives any column as numbers: these as `days` and `decimals` do, and others as they are."""

        def read(name: str) -> Array:
            if name in times:
                return self.days(name)
            return self.decimals(name) if name in decimals else self.numbers(name)

        return read

    def matrix(self, names: tuple[str, ...], times: Container[str] = (), decimals: Container[str] = ()) -> Array:
        """These columns side by side as floats, in place where they already lie so."""
        view = None if times or self._matrix is None else self._matrix.run(names)
        if view is not None and (view.dtype == np.float64 or not decimals):
            return view.astype(np.float64, copy=False)
        if self.rows <= _FEW_ROWS and not times:
            cells = [cell for name in names for cell in self.few(name) or (None,)]
            if {int, float}.issuperset(map(type, cells)):
                try:
                    return np.array(cells, np.float64).reshape(len(names), self.rows).T
                except OverflowError:
                    pass  # Named below.
        return np.array(list(map(self.reader(times, decimals), names))).reshape(len(names), self.rows).T

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        kept = {name: self._columns.get(name, self._sources[name]) for name in self.names}
        matrix = None if columns.keys() & kept else self._matrix
        table = Table(kept | dict(columns), self.rows, self._origin, matrix)
        table.sparse_names = self.sparse_names
        return table

    def only(self, names: Iterable[str]) -> "Table":
        """Unlike `select`, it converts none of them."""
        return Table({name: self._sources[name] for name in names}, self.rows, self._origin)

    def select(self, names: Iterable[str]) -> "Table":
        columns = {name: self[name] for name in names}
        return Table(columns, self.rows, self._origin, self._matrix or MatrixColumns.beneath(columns))

    def take(self, rows: slice | Array) -> "Table":
        """A slice or a mask of rows. They keep their numbers, for messages."""
        origin: int | Array
        if isinstance(rows, slice):
            kept = range(self.rows)[rows]
            count = len(kept)
            origin = self._origin + kept.start if isinstance(self._origin, int) else self._origin[rows]
        else:
            origin = self.row_numbers(np.flatnonzero(rows))
            count = len(origin)
        matrix = self._matrix and MatrixColumns(self._matrix.array[rows], self._matrix.names)

        def fetch(at: int) -> Column:
            name = self.names[at]
            return matrix[name] if matrix is not None and name in matrix else take(self[name], rows)

        return Table(LazyColumns(self.names, fetch), count, origin, matrix)

    def starting_at(self, row: int) -> "Table":
        return Table(self._sources, self.rows, row, self._matrix)

    def row_numbers(self, positions: Array) -> Array:
        """Where these rows stood in the user's data."""
        return positions + self._origin if isinstance(self._origin, int) else self._origin[positions]

    def value(self, name: str, position: int) -> Any:
        column = self[name]
        if not isinstance(column, Labels):
            if column.dtype != TIME:
                return as_decimals(column[[position]]).item()
            column, position = as_labels(column[[position]]), 0
        return None if column.codes[position] == MISSING else column.levels[column.codes[position]]

    def refuse(self, name: str, bad: Array, rule: str, remedy: str) -> InputError:
        """The error for the rows marked `bad`, which break a rule of this column."""
        positions = np.flatnonzero(bad)[:MAX_FAULTS]
        rows = self.row_numbers(positions).tolist()
        values = [self.value(name, position) for position in positions]
        held = ["is empty" if value is None or value != value else f"holds {quote(value)}" for value in values]
        return InputError(
            f"Column {quote(name)} {rule}, but row {rows[0]} {held[0]}. {remedy}",
            (Fault(name, row, f"The column {rule}, but the row {text}.") for row, text in zip(rows, held, strict=True)),
            BadRows(self.row_numbers(np.flatnonzero(bad)), name, rule),
        )

    def to_arrow(self) -> Any:
        """The values alone: it does not keep which columns are categoricals."""
        import pyarrow as pa

        def array(column: Column) -> Any:
            if isinstance(column, SparseRows):
                return sparse_input.to_arrow(column)
            if not isinstance(column, Labels):
                return pa.array(column)
            codes = pa.array(column.codes.astype(np.int32), mask=column.codes == MISSING)
            if is_boolean(column):
                return pa.array(list(column.levels)).take(codes)
            return pa.DictionaryArray.from_arrays(codes, _arrow_levels(column.levels))

        return pa.table({name: array(self[name]) for name in self.names})


def _as_numbers(levels: Sequence[Label]) -> list[float]:
    """Of text, only amounts in the commonest unit are numbers, such as 8.9%. The rest is NaN."""
    units = {level: classify(level).unit for level in levels if isinstance(level, str) and has_unit(level)}
    counts = Counter(units.values())
    usual = max(counts, key=counts.__getitem__, default=None)
    amounts = {level: parse_amount(level) for level, unit in units.items() if unit == usual}
    return [amounts.get(level, np.nan) if isinstance(level, str) else level for level in levels]


def _arrow_levels(levels: Sequence[Label]) -> Any:
    """Arrow's integers end at 64 bits, but its decimals do not."""
    import pyarrow as pa

    if any(isinstance(level, int) and abs(level) >= LONG for level in levels):
        return pa.array([Decimal(str(level)) for level in levels])
    return pa.array(list(levels))


def require(needed: Iterable[str], names: Sequence[str]) -> None:
    present = set(names)
    if absent := [name for name in needed if name not in present]:
        raise InputError(
            f"The data has no column {listing(absent)}.{suggestion(absent[0], names)} "
            f"Its columns are {listing(names)}.",
            (Fault(name, None, "The column is missing.") for name in absent),
        )


@lru_cache(maxsize=16)
def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{at}" for at in range(count))


def _from_columns(data: Mapping[Any, Any]) -> Table:
    columns, rows = {}, None
    for key, values in data.items():
        name = str(key)
        if type(values) is not list and sparse_input.is_sparse_matrix(values):
            values = sparse_input.sparse_rows(name, values)
        if type(values) is not list and (isinstance(values, str | Mapping) or not hasattr(values, "__len__")):
            raise column_error(name, "must be a list of values. Send one row as a list that holds one object.")
        length = len(values.codes if isinstance(values, Labels) else values)
        if rows is not None and length != rows:
            raise column_error(name, f"has {length} values, but the columns before it have {rows}. Make them equal.")
        columns[name], rows = values, length
    return Table(columns, rows or 0)


def _from_pandas(frame: Any) -> Table:
    labels = frame.columns.tolist()
    table = Table(LazyColumns(map(str, labels), lambda at: frame[labels[at]]), len(frame))
    if len(labels) > FEW_COLUMNS:
        table.sparse_names = frozenset(compress(table.names, map(sparse_input.is_sparse_series, frame.dtypes)))
    return table


def _from_records(records: Sequence[Any]) -> Table:
    if len(records) == 1:
        return Table({str(name): [value] for name, value in records[0].items()}, 1)
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        odd = [row for row, record in enumerate(records) if not isinstance(record, Mapping)]
        raise _ragged(odd, "is not an object like the first row")
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    if len(keys) * len(records) > 10**6 + 50 * sum(map(len, records)):
        raise InputError(f"The rows have {len(keys)} different keys, and share few. Give every row the same keys.")
    return Table(LazyColumns(map(str, keys), lambda at: [record.get(keys[at]) for record in records]), len(records))


def _from_lists(lists: Sequence[Any], field: str = "X") -> Table:
    if odd := [row for row, values in enumerate(lists) if not isinstance(values, list | tuple | np.ndarray)]:
        raise _ragged(odd, f"of `{field}` is not a list of values")
    width = len(lists[0]) if lists else 0
    if odd := [row for row, values in enumerate(lists) if len(values) != width]:
        raise _ragged(odd, f"of `{field}` does not have {width} values like the first row")
    return Table(dict(zip(default_names(width), zip(*lists, strict=True), strict=True)), len(lists))


def _from_array(values: Array) -> Table:
    if values.ndim != 2:
        raise InputError(f"`X` must have two dimensions, rows and columns, not {values.ndim}.")
    if values.dtype.kind == "f" and (type(values) is np.ndarray or not np.ma.is_masked(values)):
        return Table.from_matrix(np.asarray(values))
    return Table(LazyColumns(default_names(values.shape[1]), values.T.__getitem__), len(values))


def _ragged(rows: list[int], problem: str) -> InputError:
    return InputError(
        f"Row {rows[0]} {problem}. Give every row the same shape.",
        (Fault(None, row, f"The row {problem}.") for row in rows),
    )
