"""An uploaded file, kept as one Parquet file.

Text cells are kept as typed, because only a later request says whether 07 is a number or a label. What the upload
showed about each column is kept in the file's metadata.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from glm_engine import Files, InputError, Model, Needs, Table
from glm_engine.data import arrow
from glm_engine.data.text.conversion import Conversion
from glm_engine.data.text.survey import CellFormat, Survey
from glm_engine.data.text.totals import refuse_totals
from service.formats.cells import Surveyed, conversion_for
from service.formats.options import ColumnType, Description, FileLimits, ReadOptions
from service.formats.readers import open_file, parquet
from service.formats.readers.contents import NO_ROWS, Decoding, Purpose, gathered
from service.formats.readers.file_bytes import FileBytes

FORMAT_VERSION = 2
_SURVEY_KEY = b"glm-service.survey"
# Version 1 kept a verdict on the whole file in place of the survey.
_FORMATS_KEY, _FORMATS = b"glm-service.readings", TypeAdapter(dict[str, CellFormat])
_GROUP_ROWS = 2**18
_SAMPLE_ROWS = 1000
_ANY_PURPOSE = Purpose()


def ingest(
    uploaded: Path, stored: Path, options: ReadOptions, limits: FileLimits, purpose: Purpose = _ANY_PURPOSE
) -> Description:
    """Read the file at `uploaded`, which this uses up, and keep it at `stored`."""
    contents = open_file(FileBytes(uploaded, limits), options, purpose)
    description, surveyed = contents.description, Surveyed(contents, options)
    description.format_version = FORMAT_VERSION
    # Without the row numbers that pandas saves beside the data.
    description.columns = [name for name in contents.names if not name.startswith("__index_level_")]
    try:
        if not description.columns:
            raise InputError(NO_ROWS)
        if description.format == "parquet" and not (options.types or options.missing_values or _is_ours(uploaded)):
            uploaded.replace(stored)
        else:
            _write(surveyed, stored, may_have_totals=options.footer_rows is None and not purpose.every_row)
        if not description.rows:
            raise InputError(NO_ROWS)
        types = description.types | _own_types(stored, set(description.columns) - description.types.keys())
    except BaseException:
        stored.unlink(missing_ok=True)
        raise
    description.types = {name: types[name] for name in description.columns}
    return description


def _write(surveyed: Surveyed, stored: Path, may_have_totals: bool) -> None:
    contents, batches = surveyed.contents, map(arrow.for_parquet, surveyed.batches())
    with Decoding("a table"):
        if (first := next(batches, None)) is None:
            raise InputError(NO_ROWS)
        with _Writer(stored, first.schema) as writer:
            contents.description.rows, last = writer.write_all(chain([first], batches))
            writer.add_key_value_metadata({_SURVEY_KEY: surveyed.survey.model_dump_json()})
    formats = surveyed.describe()
    contents.description.types = {name: cells.type for name, cells in formats.items()}
    if contents.untyped and may_have_totals:
        refuse_totals(first, last, formats, lambda name: load(stored, Needs([name], [])).numbers(name))


def load(stored: Path, needs: Needs, model: Model | None = None, version: int = FORMAT_VERSION) -> Table:
    """The needed columns in memory."""
    with opened(stored, needs, model, version) as (file, conversion):
        if conversion.converters:
            table = pa.Table.from_batches(_converted(file, conversion))
        else:
            table = conversion(file.read(conversion.names), 0)
            table.validate(full=True)
        return conversion.table(table, file.metadata.num_rows)


def stream(
    stored: Path, needs: Needs, scratch: Path, model: Model | None = None, version: int = FORMAT_VERSION
) -> Files:
    """What `load` gives, as a file for the engine to stream. The caller deletes `scratch` afterwards."""
    with opened(stored, needs, model, version) as (file, conversion):
        if not conversion.converters and version == FORMAT_VERSION:
            return Files([stored])
        batches = _converted(file, conversion)
        first = next(batches)
        coded = [field.name for field in first.schema if pa.types.is_dictionary(field.type)]
        with _Writer(scratch, first.schema, dictionary=coded) as writer:
            writer.write_all(chain([first], batches))
    return Files([scratch])


@contextmanager
def opened(
    stored: Path, needs: Needs, model: Model | None = None, version: int = FORMAT_VERSION
) -> Iterator[tuple[pq.ParquetFile, Conversion]]:
    """The file, and what makes values of its needed columns."""
    with pa.OSFile(str(stored)) as native, parquet.DECODING:
        file = parquet.open_parquet(native)
        metadata, schema = file.metadata.metadata or {}, arrow.parquet_schema(file)
        if _SURVEY_KEY in metadata:
            formats = Survey.model_validate_json(metadata[_SURVEY_KEY]).formats(needs.columns)
        else:
            formats = _FORMATS.validate_json(metadata.get(_FORMATS_KEY, b"{}"))
        if version == 1 and model is None:
            schema = pa.schema(map(_as_in_version_1, schema))

        def distinct(name: str) -> list[str]:
            parts = (batch.column(0).dictionary.to_pylist() for batch in parquet.batches(file, [name]))
            return list(set(chain.from_iterable(parts)))

        conversion = conversion_for(schema, formats, needs, model, distinct)
        yield parquet.open_parquet(native, plain=formats.keys() - conversion.labels), conversion


def _as_in_version_1(field: pa.Field) -> pa.Field:
    is_label = pa.types.is_dictionary(field.type) or arrow.is_time(field.type)
    return field.with_metadata(arrow.LABELS if is_label else {})


def _converted(file: pq.ParquetFile, conversion: Conversion) -> Iterator[pa.RecordBatch]:
    done = 0
    for batch in parquet.batches(file, conversion.names):
        yield conversion(batch, done)
        done += batch.num_rows


def _is_ours(path: Path) -> bool:
    return not {_SURVEY_KEY, _FORMATS_KEY}.isdisjoint(pq.read_metadata(path).metadata or {})


def _own_types(stored: Path, names: set[str]) -> dict[str, ColumnType]:
    """What the engine makes of the first rows of the columns that the file itself types."""
    if not names:
        return {}
    with pa.OSFile(str(stored)) as native, parquet.DECODING:
        file = parquet.open_parquet(native)
        batch = next(file.iter_batches(_SAMPLE_ROWS, columns=list(names), use_threads=False))
        batch.validate(full=True)
        sample = Table.of(arrow.with_schema(batch, arrow.parquet_schema(file))).take(slice(_SAMPLE_ROWS))
    types: dict[str, ColumnType] = dict.fromkeys(names, "other")
    for name in names:
        with suppress(InputError):
            types[name] = sample.kind(name)
    return types


class _Writer(pq.ParquetWriter):  # type: ignore[misc]
    def __init__(self, path: Path, schema: pa.Schema, dictionary: bool | list[str] = True) -> None:
        super().__init__(
            path, schema, use_dictionary=dictionary, write_statistics=False, dictionary_pagesize_limit=2**17
        )

    def write_all(self, batches: Iterable[pa.RecordBatch]) -> tuple[int, pa.RecordBatch]:
        """Write one row group while the next is read. Gives the number of rows, and the last batch."""
        rows = 0
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as thread:
            for run in gathered(batches, _GROUP_ROWS):
                if writing:
                    writing.result()
                group = pa.Table.from_batches(run, self.schema)
                writing = thread.submit(self.write_table, group, _GROUP_ROWS * 2)
                rows += group.num_rows
            if writing:
                writing.result()
        return rows, run[-1]
