"""Rows as a file of any size, written a batch at a time."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glm_engine.data.arrow import is_time, times_as_text
from glm_engine.data.sparse_input import is_sparse_type
from glm_engine.data.text.writing import write_csv
from service.formats import media
from service.formats.readers.contents import gathered
from service.formats.values import plain

_GROUP_ROWS = 2**18
# Making these into objects holds the interpreter's lock for about a millisecond.
_JSON_VALUES = 2**12
_BINARY_WRITERS = {
    media.PARQUET: pq.ParquetWriter,
    media.ARROW_FILE: pa.ipc.new_file,
    media.ARROW_STREAM: pa.ipc.new_stream,
}


def encoded(batches: Iterable[pa.RecordBatch | pa.Table], media_type: str, separator: str = ",") -> Iterator[bytes]:
    """There must be at least one batch, and all have the same columns."""
    tables = (pa.table(list(map(plain, batch.columns)), batch.schema.names) for batch in batches)
    if media_type in _BINARY_WRITERS:
        return _binary(tables, media_type)
    if media_type in (media.CSV, media.TSV):
        return _delimited(tables, "\t" if media_type == media.TSV else separator)
    if media_type == media.JSON_LINES:
        return (b"\n".join(lines) + b"\n" for lines in _objects(tables))
    parts = (b"," * bool(at) + b",".join(lines) for at, lines in enumerate(_objects(tables)))
    return chain([b'{"data":['], parts, [b"]}"])


def as_text(cells: pa.Array) -> pa.Array:
    if is_time(cells.type):
        return times_as_text(cells)
    if is_sparse_type(cells.type):
        rows = (
            zip(row["indices"] or (), row["values"] or (), strict=False) if row else () for row in cells.to_pylist()
        )
        return pa.array([" ".join(f"{index}:{value}" for index, value in row) for row in rows], pa.string())
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())


def _delimited(tables: Iterable[pa.Table], separator: str) -> Iterator[bytes]:
    def writable(cells: pa.Array) -> pa.Array:
        return cells if cells.type in (pa.int64(), pa.float64()) else as_text(cells)

    for at, table in enumerate(tables):
        yield write_csv(pa.table(list(map(writable, table.columns)), table.column_names), separator, header=not at)


def _objects(tables: Iterable[pa.Table]) -> Iterator[list[bytes]]:
    def writable(cells: pa.Array) -> pa.Array:
        """Python's own times end in the year 9999, and at microseconds."""
        return pc.replace_substring(times_as_text(cells), " ", "T") if is_time(cells.type) else cells

    for given in tables:
        table = pa.table(list(map(writable, given.columns)), given.column_names)
        for batch in table.to_batches(_JSON_VALUES // table.num_columns + 1):
            if batch.num_rows:
                yield [orjson.dumps(row, default=str) for row in batch.to_pylist()]


def _binary(tables: Iterator[pa.Table], media_type: str) -> Iterator[bytes]:
    first, sink = next(tables), io.BytesIO()
    with _BINARY_WRITERS[media_type](pa.PythonFile(sink, "w"), first.schema) as writer:
        for run in gathered(chain([first], tables), _GROUP_ROWS):
            writer.write_table(pa.concat_tables(run))
            yield _drained(sink)
    yield _drained(sink)


def _drained(sink: io.BytesIO) -> bytes:
    """pyarrow counts its place in the file itself, so what it has written can be let go."""
    written = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return written
