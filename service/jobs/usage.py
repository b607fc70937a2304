"""What some predictions amount to, for the metrics and for a scoring job's result."""

import math
import operator
from typing import Any, NamedTuple

from glm_engine import Model, Prediction, PredictOptions, Table


class Usage(NamedTuple):
    rows: int = 0
    unseen: int = 0
    extrapolated: int = 0
    summed: int = 0
    """The rows in `total`: none, where a row has a mean for each of several classes."""
    total: float = 0.0

    @staticmethod
    def of(model: Model, table: Table, options: PredictOptions, prediction: Prediction) -> "Usage":
        mean, rows = prediction.mean, table.rows
        unseen = _marked(prediction.unseen) if prediction.unseen else set()
        if options.unseen == "average":
            unseen |= _averaged(model, table)
        extrapolated = len(_marked(prediction.extrapolated)) if prediction.extrapolated else 0
        if mean.ndim == 1 and math.isfinite(total := (mean if rows == 1 else mean.sum()).item()):
            return Usage(rows, len(unseen), extrapolated, rows, total)
        return Usage(rows, len(unseen), extrapolated)

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, self, other))

    @property
    def mean(self) -> float | None:
        return self.total / self.summed if self.summed else None


def _marked(marks: list[dict[str, Any]]) -> set[int]:
    return set().union(*(mark["rows"] for mark in marks))


def _averaged(model: Model, table: Table) -> set[int]:
    """The rows with a level that got its factor's average effect. A reply does not mark those."""
    encoding, rows = model.file.encoding, set[int]()
    for factor in encoding.factors.values():
        codes = factor.encode(table, encoding.reader(table), spare=True)
        rows.update((codes == factor.size).nonzero()[0].tolist())
    return rows
