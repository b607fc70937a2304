"""Scores, comparisons and drift as text for a terminal."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from glm_engine.printing.cells import Document, cell, table
from glm_engine.printing.comparison import band_name, verdicts
from service.cli.printing import document_text

_WIDTH = 100
_TOTALS = ("actual", "expected", "ratio", "lower", "upper")


def scores_text(scores: Document) -> str:
    single = {name: value for name, value in scores.items() if name not in ("by", "findings")}
    tables = [_groups(own, scores.get("classes")) for own in scores.get("by", ())]
    findings = [_paragraph(f"{finding['code']}: {finding['message']}") for finding in scores["findings"]]
    return "\n\n".join([document_text(single), *tables, *findings])


def _groups(by: Document, classes: Sequence[Any] | None) -> str:
    """A total for each class or share gets a line for each."""
    is_several, rows = isinstance(by["groups"][0]["actual"], list), []
    for group in by["groups"]:
        levels = ["(missing)" if level is None else level for level in group["levels"]]
        sizes, totals = [group["rows"], group["weight"]], [group[name] for name in _TOTALS]
        if is_several:
            labels = classes or range(len(totals[0]))
            rows += [[*levels, label, *sizes, *own] for label, *own in zip(labels, *totals, strict=True)]
        else:
            rows.append([*levels, *sizes, *totals])
    names = [*by["columns"], *["class"] * is_several]
    return table([*names, "rows", "weight", *_TOTALS], rows, len(names))


def comparison_text(found: Document, names: Sequence[str]) -> str:
    first, second = found["scores"]
    shown = [name for name, value in first.items() if isinstance(value, float) and name not in ("lower", "upper")]
    parts = [table([f"{found['rows']:,} rows", *names], ([name, first[name], second.get(name)] for name in shown))]
    parts.append("\n".join(map(_paragraph, verdicts(found, names))))
    rates = ("actual", "first", "second")
    if "double_lift" in found:
        rows = ([own["decile"], own["rows"], *map(own.get, rates)] for own in found["double_lift"])
        heading = f"Double lift: rates by {names[1]} / {names[0]}, from the lowest"
        parts.append(f"{heading}\n{table(['decile', 'rows', 'actual', *names], rows)}")
        bands = (own for own in found["dislocation"] if own["rows"])
        rows = ([band_name(own), own["rows"], _percent(own["share"]), *map(own.get, rates)] for own in bands)
        heading = "Dislocation: totals by the change in each row's prediction"
        parts.append(f"{heading}\n{table(['change', 'rows', 'share', 'actual', *names], rows)}")
    return "\n\n".join(filter(None, parts))


def drift_text(found: Document) -> str:
    def row(name: str, own: Document) -> list[Any]:
        means = [_mean(own.get(field), own.get("is_time", False)) for field in ("mean", "training_mean")]
        shares = [_percent(own.get(field)) for field in ("missing", "training_missing", "outside", "unseen")]
        return [name, "DRIFTED" if own["drifted"] else "", f"{own['psi']:.3f}", *means, *shares]

    rows = [row(column["name"], column) for column in found["columns"]]
    rows += [row("(prediction)", found["prediction"])] if found["prediction"] else []
    header = ["Column", "", "PSI", "Mean", "In training", "Missing", "In training", "Out of range", "New level"]
    lines = [
        f"New levels of {own['name']}: {cell(own['new_levels'])}" for own in found["columns"] if own.get("new_levels")
    ]
    if outcome := found["outcome"]:
        actual, expected, ratio, lower, upper = (cell(outcome[name], 4) for name in _TOTALS)
        lines.append(
            f"Actual {actual} against expected {expected}: a ratio of {ratio}, with a 95% interval from {lower} to "
            f"{upper}.{' DRIFTED' * outcome['drifted']}"
        )
    lines.append(f"{'There is' if found['drifted'] else 'No'} drift in these {found['rows']:,} rows.")
    return "\n".join([table(header, rows, 2), "", *lines, *map(_paragraph, found["notes"])])


def _mean(value: float | None, is_time: bool) -> float | str:
    if value is None:
        return ""
    with suppress(OverflowError):  # Python's dates end with the year 9999.
        return str(date(1970, 1, 1) + timedelta(value)) if is_time else value
    return value


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ")
