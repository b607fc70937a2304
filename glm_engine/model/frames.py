"""Summaries and predictions as named columns, for a data frame or a file."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.printing.coefficients import infinite_estimates

_TABLES = ("coefficients", "terms", "random_effects")


class Captions(NamedTuple):
    """What a prediction's rows and quantiles were called in its request."""

    rows: Any = None
    quantiles: Sequence[float] = ()


def summary_frame(summary: dict[str, Any], part: str) -> Any:
    import pandas as pd

    if part not in _TABLES:
        raise InputError(f"A summary has no table {quote(part)}. It has {', '.join(map(quote, _TABLES))}.")
    rows = summary[part]
    if part == "coefficients":
        rows = [row | {"infinite": mark} for row, mark in zip(rows, infinite_estimates(summary), strict=True)]
    elif part == "random_effects":
        names = ("group", "term", "class")
        rows = [{name: own[name] for name in names} | level for own in rows for level in own["levels"]]
    frame = pd.DataFrame(rows)
    for name in frame.columns[frame.isna().all()]:
        frame = frame.drop(columns=name) if name in ("class", "constraint") else frame.astype({name: float})
    return frame


def prediction_frame(fields: dict[str, Any], captions: Captions) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(prediction_columns(fields, captions.quantiles)), captions.rows)


def prediction_columns(fields: dict[str, Any], quantiles: Sequence[float]) -> Iterator[tuple[str, Any]]:
    """`fields` are a prediction's, and `quantiles` the levels that it was asked for."""
    fields = dict(fields)
    fields.pop("target", None)
    classes, separated = fields.pop("classes", None), fields.pop("separated", None)
    marks = {name: fields.pop(name) for name in ("extrapolated", "unseen") if name in fields}
    for name, values in fields.items():
        if name == "label":
            yield name, values
        elif name in ("top_classes", "top_probabilities"):
            for rank, column in enumerate(np.transpose(values), 1):
                yield f"{name}[{rank}]", column
        elif name == "contributions":
            for term, part in values.items():
                yield from _spread(f"contribution[{term}]", part, classes)
        elif name == "quantiles":
            for at, level in enumerate(quantiles):
                yield from _spread(f"quantile[{level}]", np.asarray(values)[:, at], classes)
        else:
            yield from _spread(name, values, classes)
    for name, entries in marks.items():
        yield name, _marked_columns(entries, len(fields["mean"]))
    if separated:
        yield "separated", np.isin(np.arange(len(fields["mean"])), separated)


def _spread(name: str, values: Any, classes: Sequence[Any] | None) -> Iterator[tuple[str, Array]]:
    """A value for each class or share becomes a column for each."""
    values = np.asarray(values)
    if values.ndim == 1:
        yield name, values
        return
    keys = classes if classes and len(classes) == values.shape[1] else range(values.shape[1])
    for at, key in enumerate(keys):
        yield f"{name}[{key}]", values[:, at]


def _marked_columns(entries: list[dict[str, Any]], rows: int) -> list[str | None]:
    """For each row, the columns in which it is marked."""
    names: list[str | None] = [None] * rows
    for entry in entries:
        for row in entry["rows"]:
            names[row] = f"{names[row]} {entry['column']}" if names[row] else entry["column"]
    return names
