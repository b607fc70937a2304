"""Predictions as a table: CSV, Arrow or Parquet."""

import pyarrow as pa

from glm_engine import Prediction, PredictOptions
from glm_engine.data.text.writing import write_csv
from glm_engine.model.frames import prediction_columns
from service.formats import media


def write_prediction(prediction: Prediction, options: PredictOptions, media_type: str) -> bytes:
    return write_table(prediction_table(prediction, options), media_type)


def prediction_table(prediction: Prediction, options: PredictOptions) -> pa.RecordBatch:
    names, columns = zip(*prediction_columns(prediction.fields(), options.quantiles), strict=True)
    types = [pa.string() if name in ("extrapolated", "unseen") else None for name in names]
    return pa.RecordBatch.from_arrays(list(map(pa.array, columns, types)), names)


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
