"""What a prediction returns, and how those of blocks and of batched requests are joined and split."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, starmap
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.model.frames import Captions, prediction_frame
from glm_engine.model.sparse_parts import NamedContributions

Marks = list[dict[str, Any]]
"""For each `column` that has any, the marked `rows` in order."""

# The fields that do not hold one entry for each row.
_NOT_BY_ROW = ("classes", "target", "extrapolated", "unseen", "separated")


@dataclass
class Prediction:
    mean: Array
    classes: list[Label] | None = None
    label: Any = None
    top_classes: Any = None
    top_probabilities: Array | None = None
    signed_distance: Array | None = None
    eta: Array | None = None
    variance: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    prediction_lower: Array | None = None
    prediction_upper: Array | None = None
    quantiles: Any = None
    contributions: dict[str, Array] | None = None
    extrapolated: Marks | None = None
    unseen: Marks | None = None
    separated: list[int] | None = None
    target: str | None = None
    """What `mean` is the mean of, if that is a calculation such as log(y)."""
    captions: Captions | None = field(default=None, repr=False, compare=False)

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if value is not None and name != "captions"}

    def to_frame(self) -> Any:
        """A pandas table with the columns of a CSV reply, and the index of the rows if they had one."""
        return prediction_frame(self.fields(), self.captions or Captions())

    def split(self, ends: Sequence[int]) -> list["Prediction"]:
        """The parts between these positions, the first of which is 0. Each numbers its rows from 0 again."""
        spans = list(starmap(slice, pairwise(ends)))
        parts = [Prediction(self.mean[rows], self.classes, target=self.target) for rows in spans]
        for name in self.fields().keys() - {"mean", *_NOT_BY_ROW}:
            whole = getattr(self, name)
            for part, rows in zip(parts, spans, strict=True):
                setattr(part, name, {key: whole[key][rows] for key in whole} if type(whole) is dict else whole[rows])
        for name in ("extrapolated", "unseen"):
            for mark in getattr(self, name) or ():
                for at, own in _by_part(mark["rows"], ends):
                    setattr(parts[at], name, [*(getattr(parts[at], name) or ()), mark | {"rows": own}])
        for at, own in _by_part(self.separated or [], ends):
            parts[at].separated = own
        return parts

    @staticmethod
    def joined(parts: Sequence["Prediction"]) -> "Prediction":
        """From the predictions of a table's blocks."""
        if len(parts) == 1:
            return parts[0]
        by_row = parts[0].fields().keys() - _NOT_BY_ROW
        return Prediction(
            **{name: _joined([getattr(part, name) for part in parts]) for name in by_row},
            classes=parts[0].classes,
            target=parts[0].target,
            extrapolated=_joined_marks([part.extrapolated for part in parts]),
            unseen=_joined_marks([part.unseen for part in parts]),
            separated=[row for part in parts for row in part.separated or ()] or None,
        )


def _joined(values: list[Any]) -> Any:
    if isinstance(values[0], NamedContributions):
        return NamedContributions.joined(values)
    if isinstance(values[0], dict):
        return {name: _joined([value[name] for value in values]) for name in values[0]}
    return np.concatenate(values) if isinstance(values[0], np.ndarray) else list(chain(*values))


def _joined_marks(parts: list[Marks | None]) -> Marks | None:
    rows: dict[str, list[int]] = {}
    for mark in chain(*filter(None, parts)):
        rows.setdefault(mark["column"], []).extend(mark["rows"])
    return [{"column": column, "rows": rows[column]} for column in rows] or None


def _by_part(rows: list[int], ends: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Each part that has any of these sorted rows, and their numbers within it."""
    first = 0
    while first < len(rows):
        at = bisect_right(ends, rows[first]) - 1
        start, stop = ends[at], bisect_left(rows, ends[at + 1])
        yield at, [row - start for row in rows[first:stop]]
        first = stop
