"""A data set's columns as a client should get them back. An upload's text becomes values only where nothing is lost."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glm_engine import InputError, Needs
from glm_engine.data.columns import LONG
from glm_engine.data.text.conversion import Converter
from service.formats.datasets import opened
from service.formats.readers import parquet

# Without a buffer, pyarrow reads a row group's whole column at once.
_BUFFER_BYTES = 2**20
# With a leading zero, or too long for a float.
_CODE = r"^\s*[+-]?(?:0[0-9]+|[0-9]{16,})\s*$"


def converters(stored: Path, names: list[str]) -> dict[str, Converter | None]:
    """For each column, what turns its text into numbers, booleans or times. None leaves it as it is."""
    found: dict[str, Converter | None] = dict.fromkeys(names)
    with opened(stored, Needs(names, [])) as (file, conversion):
        for name in conversion.converters.keys() - conversion.labels:
            cells = (batch.column(0) for batch in parquet.batches(file, [name]))
            found[name] = _lossless(conversion.converters[name], cells)
    return found


def as_values(batch: pa.RecordBatch, columns: Mapping[str, Converter | None]) -> pa.RecordBatch:
    def values(name: str) -> pa.Array:
        cells, convert = plain(batch.column(name)), columns[name]
        return convert(cells, 0) if convert else cells

    return pa.record_batch(list(map(values, columns)), list(columns))


def rows_of(stored: Path, names: list[str], as_typed: bool) -> Iterator[pa.RecordBatch]:
    columns = dict.fromkeys(names) if as_typed else converters(stored, names)
    with pq.ParquetFile(stored, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        for batch in parquet.batches(file, names):
            yield as_values(batch, columns)


def plain(cells: pa.Array) -> pa.Array:
    """Without a dictionary, which may differ from one batch to the next."""
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _lossless(convert: Converter, batches: Iterable[pa.Array]) -> Converter | None:
    whole = True
    for cells in batches:
        try:
            values = convert(cells, 0)
        except InputError:
            return None
        if pc.match_substring_regex(cells, _CODE).true_count:
            return None
        whole = whole and values.type == pa.float64() and _are_whole(values.drop_null().to_numpy())
    return partial(_as_whole, convert) if whole else convert


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(((numbers == np.rint(numbers)) & (np.abs(numbers) < LONG)).all())


def _as_whole(convert: Converter, cells: pa.Array, first_row: int) -> pa.Array:
    return convert(cells, first_row).cast(pa.int64())
