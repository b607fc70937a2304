"""A rating table as text."""

import textwrap
from collections.abc import Iterator
from typing import Any

from glm_engine.printing.cells import Document, cell, printable, table

_WIDTH = 100
_DIGITS = 4


def rating_text(rating: Document) -> str:
    is_log = rating["link"] == "log"
    tables = (_table(own, "relativity" if is_log else "effect") for own in rating["tables"])
    notes = [textwrap.fill(printable(f"Note: {note}"), _WIDTH) for note in rating["notes"]]
    return "\n\n".join(["\n".join(_heading(rating, is_log)), *tables, *notes])


def _heading(rating: Document, is_log: bool) -> Iterator[str]:
    unit = f" for each unit of {cell(rating['exposure'])}" if rating["exposure"] else ""
    scale = "" if is_log or not rating["link"] else f" on the scale of the {rating['link']} link"
    ends = [cell(rating[end], _DIGITS) for end in ("base_lower", "base_upper") if rating[end] is not None]
    yield f"Base: {cell(rating['base'])}{unit}{scale}" + (f" (95% interval {' to '.join(ends)})" if ends else "")
    if rating["offset"]:
        yield f"Offset: {cell(rating['offset'])}"
    if rating["thresholds"]:
        yield f"Thresholds: {cell(rating['thresholds'])}"
    if cost := rating["banding"]:
        yield (
            f"With at most {cost['bands']} bands, predictions typically move by {_error(cost['rms_error'], is_log)}, "
            f"and {cost['variance_lost']:.1%} of their variance is lost."
        )
    elif rating["error"]:
        yield f"Within the training range, it is off the model by at most {_error(rating['error'], is_log)}."
    else:
        yield "The table is exact."


def _error(error: float, is_log: bool) -> str:
    return f"{cell(100.0 * error, 2 if error < 0.995 else 3)}%" if is_log else cell(error, 2)


def _table(own: Document, measure: str) -> str:
    def line(row: Document) -> list[Any]:
        levels = ["(missing)" if level is None else level for level in row["levels"]]
        exposure = "NA" if row["exposure"] is None else f"{row['exposure']:,.0f}"
        return [*levels, *(_value(row[name], measure) for name in (measure, "lower", "upper")), exposure]

    rows = list(map(line, own["rows"]))
    if own["otherwise"] is not None:
        rows.append(["(any other)", *[""] * (len(own["columns"]) - 1), _value(own["otherwise"], measure), "", "", ""])
    lines = [table([*own["columns"], measure.capitalize(), "2.5 %", "97.5 %", "Exposure"], rows, len(own["columns"]))]
    if any(axis["read"] == "line" for axis in own["axes"]):
        scale = " in the logarithm" if measure == "relativity" else ""
        error = f"within {_error(own['error'], measure == 'relativity')}" if own["error"] else "exact"
        lines.append(f"Read between rows on a straight line{scale} ({error}).")
    elif own["rms_error"]:
        typical, worst = (_error(own[name], measure == "relativity") for name in ("rms_error", "error"))
        lines.append(f"The bands are typically off by {typical}, and at most by {worst}.")
    return "\n".join(lines)


def _value(value: float | None, measure: str) -> str:
    return f"{value:.3f}" if measure == "relativity" and value and 0.01 <= value < 1000 else cell(value, _DIGITS)
