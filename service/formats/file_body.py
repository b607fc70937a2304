"""A file that is the body of a prediction, an evaluation or an update."""

import numpy as np
import pyarrow as pa

from glm_engine import InputError, Model, Needs, Table
from service.formats.conversion import Conversion
from service.formats.options import FileLimits, ReadOptions
from service.formats.readers import open_rows
from service.formats.readers.rows import Decoding
from service.formats.readers.source import Source
from service.formats.survey import Survey


def read(body: bytes, options: ReadOptions, limits: FileLimits, needs: Needs, model: Model | None = None) -> Table:
    rows = open_rows(Source(body, limits), options)
    survey = Survey(rows, options) if rows.untyped or options.types else None
    batches = list(survey.batches() if survey else rows.batches)
    if not batches:
        raise InputError("The file has no rows of data. It needs column names, and at least one row.")
    if survey is None and len(batches) == 1 and (matrix := _as_matrix(batches[0], rows.names, needs)):
        return matrix

    def distinct(name: str) -> list[str]:
        return list(pa.chunked_array([batch.column(name) for batch in batches]).unique().drop_null().to_pylist())

    conversion = Conversion(batches[0].schema, survey.readings() if survey else {}, needs, model, distinct)
    converted, done = [], 0
    with Decoding("a table"):
        for batch in batches:
            converted.append(conversion(batch, done))
            done += batch.num_rows
    return conversion.table(pa.Table.from_batches(converted), done)


def _as_matrix(batch: pa.RecordBatch, names: list[str], needs: Needs) -> Table | None:
    """Numbers alone reach NumPy in one call, and not column by column."""
    wanted = needs.columns
    if needs.labels or not wanted:
        return None
    try:
        tensor = (batch if wanted == names else batch.select(wanted)).to_tensor(null_to_nan=True, row_major=False)
    except (KeyError, pa.ArrowException):
        return None
    return Table.from_matrix(tensor.to_numpy().astype(np.float64, copy=False), wanted)
