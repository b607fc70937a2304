"""Predictions as a table: CSV, Arrow or Parquet."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from glm_engine import Prediction, PredictOptions
from glm_engine.data.text import spelling
from service.formats import media

# A spreadsheet runs a cell that starts like this, even within quotes.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = rf"(?i)^\s*(?:{spelling.number('.')}|{spelling.number(',')})$"


def write_prediction(prediction: Prediction, options: PredictOptions, media_type: str) -> bytes:
    return write_table(prediction_table(prediction, options), media_type)


def prediction_table(prediction: Prediction, options: PredictOptions) -> pa.RecordBatch:
    names, columns = zip(*_columns(prediction, options), strict=True)
    return pa.RecordBatch.from_arrays([pa.array(column) for column in columns], names)


def write_table(table: pa.Table | pa.RecordBatch, media_type: str) -> bytes:
    if media_type == media.CSV:
        return write_csv(table)
    sink = pa.BufferOutputStream()
    if media_type == media.PARQUET:
        from pyarrow.parquet import ParquetWriter as Writer
    else:
        Writer = pa.ipc.new_file if media_type == media.ARROW_FILE else pa.ipc.new_stream
    with Writer(sink, table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def write_csv(table: pa.Table | pa.RecordBatch, separator: str = ",", header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import pyarrow.compute as pc
    from pyarrow import csv

    def inert(cells: pa.Array) -> pa.Array:
        formula = pc.match_substring_regex(cells, _FORMULA)
        if not pc.any(formula).as_py():
            return cells
        formula = pc.and_not(formula, pc.match_substring_regex(cells, _SIGNED_NUMBER))
        return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)

    def quoting(*columns: pa.Array) -> str:
        special = f'[\\{separator};\t"\r\n]' if separator != "\t" else '[;\t"\r\n]'
        return "needed" if any(pc.any(pc.match_substring_regex(c, special)).as_py() for c in columns) else "none"

    names = inert(pa.array(table.schema.names, pa.string()))
    columns = [inert(cells) if cells.type == pa.string() else cells for cells in table.columns]
    text = [cells for cells in columns if cells.type == pa.string()]
    options = csv.WriteOptions(header, delimiter=separator, quoting_style=quoting(*text), quoting_header=quoting(names))
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns, names.to_pylist()), sink, options)
    return bytes(sink.getvalue())


def _columns(prediction: Prediction, options: PredictOptions) -> Iterator[tuple[str, Any]]:
    fields = prediction.fields()
    classes, separated = fields.pop("classes", None), fields.pop("separated", None)
    marks = {name: fields.pop(name) for name in ("extrapolated", "unseen") if name in fields}
    for name, values in fields.items():
        if name == "label":
            yield name, values
        elif name == "contributions":
            for term, part in values.items():
                yield from _spread(f"contribution[{term}]", part, classes)
        elif name == "quantiles":
            for at, level in enumerate(options.quantiles):
                yield from _spread(f"quantile[{level}]", np.asarray(values)[:, at], classes)
        else:
            yield from _spread(name, values, classes)
    for name, entries in marks.items():
        yield name, _marked_columns(entries, len(fields["mean"]))
    if separated:
        yield "separated", np.isin(np.arange(len(fields["mean"])), separated)


def _spread(name: str, values: Any, classes: Sequence[Any] | None) -> Iterator[tuple[str, Any]]:
    """A value for each class or share becomes a column for each."""
    values = np.asarray(values)
    if values.ndim == 1:
        yield name, values
        return
    keys = classes if classes and len(classes) == values.shape[1] else range(values.shape[1])
    for at, key in enumerate(keys):
        yield f"{name}[{key}]", values[:, at]


def _marked_columns(entries: list[dict[str, Any]], rows: int) -> pa.Array:
    """For each row, the columns in which it is marked."""
    names: list[str | None] = [None] * rows
    for entry in entries:
        for row in entry["rows"]:
            names[row] = f"{names[row]} {entry['column']}" if names[row] else entry["column"]
    return pa.array(names, pa.string())
