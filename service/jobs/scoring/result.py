"""The Parquet file that holds the scores."""

from collections.abc import Container, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from glm_engine import InputError
from glm_engine.data.arrow import is_text
from service.formats.readers.contents import gathered
from service.jobs.scoring.predictor import ERROR, free_name

_GROUP_ROWS = 2**18
_LAST = ("extrapolated", "unseen", "separated", ERROR)


class ResultFile:
    """As in a reply, a column of marks is there only if some row has one.

    So a late batch may bring a new column, and what has been written is then copied once into a wider file.
    """

    def __init__(self, path: Path, kept: Container[str]) -> None:
        self._path = path
        self._places = {free_name(name, kept): place for place, name in enumerate(_LAST, 1)}
        self._separated = free_name("separated", kept)
        self._writer: pq.ParquetWriter | None = None

    def write(self, tables: Iterable[pa.Table]) -> None:
        try:
            for run in gathered(tables, _GROUP_ROWS):
                self._add(run)
        finally:
            if self._writer:
                self._writer.close()

    def _add(self, tables: list[pa.Table]) -> None:
        table = self._joined(tables)
        if self._writer and self._writer.schema == table.schema:
            self._writer.write_table(table)
            return
        narrow = self._path.with_suffix(".narrow")
        if self._writer:
            self._writer.close()
            self._path.rename(narrow)
        self._writer = _writer(self._path, table.schema)
        if narrow.exists():
            with pq.ParquetFile(narrow) as earlier:
                for number in range(earlier.num_row_groups):
                    self._writer.write_table(self._joined([earlier.read_row_group(number)]))
            narrow.unlink()
        self._writer.write_table(table)

    def _joined(self, tables: list[pa.Table]) -> pa.Table:
        """With every column that they or the file have."""
        known = [self._writer.schema.empty_table()] if self._writer else []
        try:
            table = pa.concat_tables(known + tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files disagree on the type of a column in `keep`: {error}.") from None
        if (at := table.schema.get_field_index(self._separated)) >= 0:
            table = table.set_column(at, self._separated, table.column(at).fill_null(False))
        return table.select(sorted(table.column_names, key=lambda name: self._places.get(name, 0)))


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Predictions seldom repeat, so only text gets a dictionary. Ids tend to count up, and shrink as differences."""
    text = [field.name for field in schema if is_text(field.type)]
    deltas = {field.name: "DELTA_BINARY_PACKED" for field in schema if pa.types.is_integer(field.type)}
    return pq.ParquetWriter(path, schema, use_dictionary=text, column_encoding=deltas, write_statistics=False)
