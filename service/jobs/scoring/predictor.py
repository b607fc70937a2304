"""One batch of rows in, and its kept columns and predictions out."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glm_engine import InputError, Model, Prediction, PredictOptions, Table, quote
from glm_engine.data.text.conversion import Conversion, Converter
from glm_engine.errors import BadRows
from glm_engine.model.sparse_parts import NamedContributions
from service.formats.replies import prediction_table
from service.formats.values import as_values
from service.formats.writers import as_text
from service.jobs.usage import Usage

ERROR = "error"
_MOST_QUOTED = 60


class Predicted(NamedTuple):
    table: pa.Table
    usage: Usage
    """Of the rows that have a prediction."""


@dataclass(frozen=True)
class BatchPredictor:
    model: Model
    options: PredictOptions
    null_on_error: bool = False
    conversion: Conversion | None = None
    """Of an upload's text into what the model reads."""
    keep: Mapping[str, Converter | None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.model.needs.columns, *self.keep]))

    def score(self, batch: pa.RecordBatch, first_row: int) -> Predicted:
        """A refusal names every row that breaks one rule, so there is at most one more try for each rule."""
        good, reasons = np.arange(batch.num_rows), pa.nulls(batch.num_rows, pa.string())
        while True:
            try:
                table, prediction = self._predict(batch if len(good) == batch.num_rows else batch.take(good))
                break
            except InputError as error:
                if error.bad_rows and not self.null_on_error:
                    self._predict(batch, first_row)  # The same refusal, with the rows' numbers in the whole.
                if not (error.bad_rows and self.null_on_error):
                    raise
                bad = good[error.bad_rows.rows]
                reasons = pc.coalesce(reasons, _spread(_reasons(batch.take(bad), error.bad_rows), bad, batch.num_rows))
                good = np.delete(good, error.bad_rows.rows)
        predictions = _spread(self._as_table(prediction), good, batch.num_rows)
        if self.null_on_error:
            predictions = predictions.append_column(ERROR, reasons)
        scores = beside(as_values(batch, self.keep), predictions)
        return Predicted(scores, Usage.of(self.model, table, self.options, prediction))

    def _as_table(self, prediction: Prediction) -> pa.RecordBatch:
        """Every batch must have the same columns, so the words that count most are named in one of text."""
        if not isinstance(named := prediction.contributions, NamedContributions):
            return prediction_table(prediction, self.options)
        table = prediction_table(replace(prediction, contributions=named.by_term), self.options)
        for term, part in named.parts.items():
            table = table.append_column(f"leading[{term}]", pa.array(part.leading(), pa.string()))
        return table

    def _predict(self, batch: pa.RecordBatch, first_row: int = 0) -> tuple[Table, Prediction]:
        table = Table.of(self.conversion(batch, first_row) if self.conversion else batch).starting_at(first_row)
        return table, self.model.predict(table, self.options)


def beside(rows: pa.RecordBatch | pa.Table, predictions: pa.RecordBatch | pa.Table) -> pa.Table:
    names = rows.schema.names
    for name in predictions.schema.names:
        names.append(free_name(name, names))
    return pa.table([*rows.columns, *predictions.columns], names)


def free_name(name: str, taken: Container[str]) -> str:
    return free_name(f"predicted_{name}", taken) if name in taken else name


def _spread(values: pa.Array | pa.RecordBatch, positions: np.ndarray, rows: int) -> pa.Array | pa.RecordBatch:
    """The values at these positions among so many rows, and null in the others."""
    if len(positions) == rows:
        return values
    source = np.full(rows, -1)
    source[positions] = np.arange(len(positions))
    return values.take(pa.array(source, mask=source < 0))


def _reasons(rows: pa.RecordBatch, bad: BadRows) -> pa.Array:
    subject = "The row" if bad.column is None else f"Column {quote(bad.column)}"
    if bad.column not in rows.schema.names:
        return pa.repeat(f"{subject} {bad.rule}.", rows.num_rows)
    cells = pc.utf8_slice_codeunits(as_text(rows.column(bad.column)), 0, _MOST_QUOTED)
    start = f"{subject} {bad.rule}, but the row"
    return pc.binary_join_element_wise(f"{start} holds '", cells, "'.", "").fill_null(f"{start} is empty.")
