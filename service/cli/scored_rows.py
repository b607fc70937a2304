"""A file's rows beside their predictions."""

import pyarrow as pa
import pyarrow.compute as pc

from glm_engine.data.arrow import is_time, times_as_text
from glm_engine.data.text.writing import write_csv
from service.formats import FileLimits, ReadOptions, media
from service.formats.cells import Surveyed
from service.formats.readers import open_file
from service.formats.readers.contents import Purpose
from service.formats.readers.file_bytes import FileBytes
from service.formats.replies import write_table

REPLY_TYPE = media.ARROW_STREAM
_TYPED_FILES = {".parquet": media.PARQUET, ".arrow": media.ARROW_FILE, ".feather": media.ARROW_FILE}


def scored_rows(content: bytes, reading: dict[str, str], reply: bytes, ending: str) -> bytes:
    """The file is read as the server read it, so the two agree on what is a row."""
    options = ReadOptions.parse({"header": True} | reading)  # The server has already accepted the first row.
    contents = open_file(FileBytes(content, FileLimits()), options, Purpose(every_row=True, as_written=True))
    surveyed = Surveyed(contents, options)
    table = pa.Table.from_batches(surveyed.batches())
    surveyed.describe()
    predictions = pa.ipc.open_stream(reply).read_all()
    if ending in _TYPED_FILES:
        return write_table(_joined(table, predictions).unify_dictionaries(), _TYPED_FILES[ending])

    # Whoever sent semicolons and decimal commas opens the result in the same spreadsheet.
    separator = "\t" if ending == ".tsv" else (contents.description.separator or "").strip(" ") or ","
    if contents.description.decimal == ",":
        predictions = pa.table([_with_comma(column) for column in predictions.columns], predictions.column_names)
    table = pa.table([_writable(column) for column in table.columns], table.column_names)
    return write_csv(_joined(table, predictions), separator)


def _joined(rows: pa.Table, predictions: pa.Table) -> pa.Table:
    names = rows.column_names
    for name in predictions.column_names:
        while name in names:
            name = f"predicted_{name}"
        names.append(name)
    return pa.table([*rows.columns, *predictions.columns], names)


def _with_comma(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(column.cast(pa.string()), ".", ",") if pa.types.is_floating(column.type) else column


def _writable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_time(column.type):
        return times_as_text(column)
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
