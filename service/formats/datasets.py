"""An uploaded file, kept as one Parquet file.

Text cells are kept as typed, because only a later request says whether 07 is a number or a label. What the upload
showed about each column is kept in the file's metadata.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from glm_engine import Files, InputError, Model, Needs, Table
from service.formats.conversion import Conversion, is_date
from service.formats.options import ColumnType, Description, FileLimits, ReadOptions
from service.formats.readers import open_rows, parquet
from service.formats.readers.rows import Decoding, gathered
from service.formats.readers.source import Source
from service.formats.survey import Reading, Survey

_READINGS_KEY = b"glm-service.readings"
_READINGS = TypeAdapter(dict[str, Reading])
_GROUP_ROWS = 2**18


def ingest(uploaded: Path, stored: Path, options: ReadOptions, limits: FileLimits) -> Description:
    """Read the file at `uploaded`, which this uses up, and keep it at `stored`."""
    rows = open_rows(Source(uploaded, limits), options)
    description, survey = rows.description, Survey(rows, options)
    readings = {}
    try:
        if description.format == "parquet" and not options.types and not _has_readings(uploaded):
            uploaded.replace(stored)
        else:
            schema = survey.schema.remove_metadata()
            with Decoding("a table"), _Writer(stored, schema) as writer:
                description.rows = writer.write_all(survey.batches())
                readings = survey.readings()
                writer.add_key_value_metadata({_READINGS_KEY: _READINGS.dump_json(readings)})
        description.columns = _names(rows.schema)
        if not (description.rows and description.columns):
            raise InputError("The file has no rows of data. It needs column names, and at least one row.")
    except BaseException:
        stored.unlink(missing_ok=True)
        raise
    types = {field.name: _type(field.type) for field in rows.schema} | {
        name: how.type for name, how in readings.items()
    }
    description.types = {name: types[name] for name in description.columns}
    return description


def column_names(stored: Path) -> list[str]:
    return _names(pq.read_schema(stored))


def load(stored: Path, needs: Needs, rows: int | None = None, model: Model | None = None) -> Table:
    """The needed columns in memory: all rows, or the first `rows`."""
    with _opened(stored, needs, model) as (file, conversion):
        if not conversion.converters and rows is None:
            table = file.read(conversion.names)
            table.validate(full=True)
        else:
            table = pa.Table.from_batches(_converted(file, conversion, rows))
        return conversion.table(table, file.metadata.num_rows if rows is None else min(rows, file.metadata.num_rows))


def stream(stored: Path, needs: Needs, scratch: Path, model: Model | None = None) -> Files:
    """What `load` gives, as a file for the engine to stream. The caller deletes `scratch` afterwards."""
    with _opened(stored, needs, model) as (file, conversion):
        if not conversion.converters:
            return Files([stored])
        batches = _converted(file, conversion, None)
        first = next(batches)
        with _Writer(scratch, first.schema, dictionary=conversion.labels) as writer:
            writer.write_all(chain([first], batches))
    return Files([scratch])


@contextmanager
def _opened(stored: Path, needs: Needs, model: Model | None) -> Iterator[tuple[pq.ParquetFile, Conversion]]:
    with pa.OSFile(str(stored)) as native, parquet.DECODING:
        file = parquet.open_file(native)
        readings = _READINGS.validate_json((file.metadata.metadata or {}).get(_READINGS_KEY, b"{}"))

        def distinct(name: str) -> list[str]:
            parts = (batch.column(0).dictionary.to_pylist() for batch in parquet.batches(file, [name]))
            return list(set(chain.from_iterable(parts)))

        conversion = Conversion(file.schema_arrow, readings, needs, model, distinct)
        yield parquet.open_file(native, plain=readings.keys() - conversion.labels), conversion


def _converted(file: pq.ParquetFile, conversion: Conversion, rows: int | None) -> Iterator[pa.RecordBatch]:
    done = 0
    for batch in parquet.batches(file, conversion.names):
        yield conversion(batch if rows is None else batch.slice(0, rows - done), done)
        done += batch.num_rows
        if rows is not None and done >= rows:
            return


def _has_readings(path: Path) -> bool:
    return _READINGS_KEY in (pq.read_metadata(path).metadata or {})


def _names(schema: pa.Schema) -> list[str]:
    """Without the row numbers that pandas saves beside the data."""
    return [name for name in schema.names if not name.startswith("__index_level_")]


def _type(kind: pa.DataType) -> ColumnType:
    types = pa.types
    if types.is_boolean(kind):
        return "boolean"
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        return "number"
    text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return "label" if text or types.is_dictionary(kind) or is_date(kind) else "other"


class _Writer(pq.ParquetWriter):  # type: ignore[misc]
    def __init__(self, path: Path, schema: pa.Schema, dictionary: bool | list[str] = True) -> None:
        super().__init__(
            path, schema, use_dictionary=dictionary, write_statistics=False, dictionary_pagesize_limit=2**17
        )

    def write_all(self, batches: Iterable[pa.RecordBatch]) -> int:
        """Write one row group while the next is read, and count the rows."""
        rows = 0
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as thread:
            for group in map(pa.Table.from_batches, gathered(batches, _GROUP_ROWS)):
                if writing:
                    writing.result()
                writing = thread.submit(self.write_table, group, _GROUP_ROWS * 2)
                rows += group.num_rows
            if writing:
                writing.result()
        return rows
