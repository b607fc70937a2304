"""A file of any size, given back with its predictions beside its rows."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glm_engine import Files, Model
from glm_engine.spec import Progress
from service.formats import FileLimits, ReadOptions, ingest, media
from service.formats.cells import Surveyed
from service.formats.readers import open_file
from service.formats.readers.contents import Decoding, Purpose
from service.formats.readers.file_bytes import FileBytes
from service.formats.writers import encoded
from service.jobs.requests import BulkOptions
from service.jobs.scoring import job
from service.jobs.scoring.predictor import beside
from service.jobs.usage import Usage

_BATCH_VALUES = 2**20


class WholeFile:
    """The file is read twice: as the model understands it, and as it was written. Its own bytes are left alone."""

    def __init__(self, file: Path, reading: ReadOptions, limits: FileLimits, model: Model) -> None:
        self._file, self._reading, self._limits, self._model = file, reading, limits, model
        self._stored, self._scores = file.with_name("rows.parquet"), file.with_name("scores.parquet")
        purpose = Purpose(model.needs.columns, model, every_row=True)
        self.description = ingest(self._copy(), self._stored, reading, limits, purpose)

    def predict(self, request: BulkOptions, progress: Progress) -> Usage:
        job.check(self._model, request.options, request.keep, self.description.columns)
        predictor = job.predictor_for(self._model, request, [], self._stored)
        _, usage = job.write_scores(predictor, Files([self._stored]), self._scores, progress)
        self._stored.unlink()
        return usage

    def write(self, keep: list[str], media_type: str, path: Path) -> None:
        """Whoever sent semicolons and decimal commas opens the result in the same spreadsheet."""
        separator = (self.description.separator or "").strip(" ") or ","
        comma = self.description.decimal == "," and media_type in (media.CSV, media.TSV)
        with pq.ParquetFile(self._scores) as file, path.open("wb") as output, Decoding("a table"):
            scores = file.iter_batches(_BATCH_VALUES // len(file.schema_arrow) + 1, use_threads=False)
            pairs = _in_step(self._as_written(keep), map(_with_commas, scores) if comma else scores)
            output.writelines(encoded((beside(*pair) for pair in pairs), media_type, separator))

    def _as_written(self, keep: list[str]) -> Iterable[pa.RecordBatch]:
        reading = self._reading
        if reading.header is None:  # The first row has already been accepted.
            reading = reading.model_copy(update={"header": True})
        contents = open_file(FileBytes(self._copy(), self._limits), reading, Purpose(every_row=True, as_written=True))
        batches = Surveyed(contents, reading).batches() if reading.types or reading.missing_values else contents.batches
        return (batch.select(keep) for batch in batches) if keep else batches

    def _copy(self) -> Path:
        """For a reader, which may put other bytes in its place."""
        copy = self._file.with_name("copy")
        copy.unlink(missing_ok=True)
        os.link(self._file, copy)
        return copy


def _in_step(
    rows: Iterable[pa.RecordBatch], scores: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """The two, cut into pieces of the same length."""
    ahead = next(scores)
    for batch in rows:
        while batch.num_rows:
            ahead = ahead if ahead.num_rows else next(scores)
            count = min(batch.num_rows, ahead.num_rows)
            yield batch.slice(0, count), ahead.slice(0, count)
            batch, ahead = batch.slice(count), ahead.slice(count)
    if ahead.num_rows or next(scores, None):
        raise RuntimeError("The two readings of the file disagree on its rows.")


def _with_commas(scores: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        pc.replace_substring(column.cast(pa.string()), ".", ",") if pa.types.is_floating(column.type) else column
        for column in scores.columns
    ]
    return pa.record_batch(columns, scores.schema.names)
