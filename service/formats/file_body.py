"""A file that is the body of a prediction, an evaluation or an update."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from glm_engine import InputError, Model, Needs, Table
from glm_engine.data.text.totals import refuse_totals
from service.formats.cells import Surveyed, conversion_for
from service.formats.options import FileLimits, ReadOptions
from service.formats.readers import arrow, open_file
from service.formats.readers.contents import NO_ROWS, Contents, Decoding, Purpose
from service.formats.readers.file_bytes import FileBytes


def read(body: bytes, options: ReadOptions, limits: FileLimits, needs: Needs, model: Model | None = None) -> Table:
    """Rows to predict. An empty one keeps its place."""
    if not (needs.labels or options.model_fields_set) and (floats := arrow.float_matrix(body)):
        limits.check_shape(*floats[0].shape)
        limits.check_bytes(floats[0].nbytes)
        return Table.from_matrix(*floats)
    contents = open_file(FileBytes(body, limits), options, Purpose(needs.columns, model, every_row=True))
    return _table(contents, options, needs, model, labelled=False)


def read_labelled(
    body: bytes,
    options: ReadOptions,
    limits: FileLimits,
    model: Model,
    wanted: Callable[[Sequence[str]], Needs] | None = None,
) -> tuple[Table, int]:
    """Rows with their targets, and the number of empty ones that were skipped.

    `wanted` picks from the file's columns, in place of those that training read.
    """
    needs = model.training_needs
    contents = open_file(FileBytes(body, limits), options, Purpose(needs.columns, model))
    needs = wanted(contents.names) if wanted else needs
    return _table(contents, options, needs, model, labelled=True), contents.description.empty_rows


def _table(contents: Contents, options: ReadOptions, needs: Needs, model: Model | None, labelled: bool) -> Table:
    surveyed = Surveyed(contents, options) if contents.untyped or options.types or options.missing_values else None
    with Decoding("a table"):
        batches = list(surveyed.batches() if surveyed else contents.batches)
    if not batches:
        raise InputError(NO_ROWS)
    if not surveyed and len(batches) == 1 and (matrix := _as_matrix(batches[0], contents.names, needs, model)):
        return matrix

    def distinct(name: str) -> list[str]:
        return list(pa.chunked_array([batch.column(name) for batch in batches]).unique().drop_null().to_pylist())

    formats = surveyed.survey.formats(needs.columns) if surveyed else {}
    conversion = conversion_for(batches[0].schema, formats, needs, model, distinct)
    converted, done = [], 0
    with Decoding("a table"):
        for batch in batches:
            converted.append(conversion(batch, done))
            done += batch.num_rows
    table = conversion.table(pa.Table.from_batches(converted), done)
    if labelled and contents.untyped and options.footer_rows is None:
        refuse_totals(batches[0], batches[-1], formats, table.numbers)
    return table


def _as_matrix(batch: pa.RecordBatch, names: list[str], needs: Needs, model: Model | None) -> Table | None:
    """Numbers alone reach NumPy in one call, and not column by column. That call may widen a float32."""
    wanted = needs.columns
    if needs.labels or not wanted or (model and model.file.encoding.decimals):
        return None
    try:
        tensor = (batch if wanted == names else batch.select(wanted)).to_tensor(null_to_nan=True, row_major=False)
    except (KeyError, pa.ArrowException):
        return None
    return Table.from_matrix(tensor.to_numpy(), wanted)
