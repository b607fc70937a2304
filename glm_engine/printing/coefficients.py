"""The table of coefficients, as R prints it."""

import heapq
from typing import Any

from glm_engine.printing.cells import Document, Grid, cell

RATIO_NAMES = {"relativity": "Relativity", "odds_ratio": "Odds ratio"}
_INFINITE = "infinite"
_MOST_SPARSE = 40  # A screenful.
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Significance: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1"


def infinite_estimates(summary: Any) -> list[bool]:
    """Marks the coefficients that separation drove off. Their values say only where the solver stopped.

    They are the ones that lack a standard error for no other reason. Where all lack one, the finding's columns tell.
    """
    entries = summary["coefficients"]
    found = next((finding for finding in summary["findings"] if finding["code"] == "separation"), None)
    if found is None:
        return [False] * len(entries)
    has_errors = any(entry["std_error"] is not None for entry in entries)

    def is_infinite(entry: Any) -> bool:
        if entry["estimate"] is None or entry["std_error"] is not None or dict(entry).get("constraint"):
            return False
        return has_errors or any(name in entry["name"] for name in ("(intercept)", *found["columns"]))

    return list(map(is_infinite, entries))


def significance(p_value: float | None) -> tuple[str, str]:
    if p_value is None:
        return "NA", "   "
    stars = next((stars for level, stars in _STARS if p_value < level), "")
    return "<2e-16" if p_value < 2e-16 else cell(p_value, 3), stars.ljust(3)


def _is_sparse(summary: Document) -> bool:
    has_words = any(entry["name"].startswith("words(") for entry in summary["coefficients"])
    return has_words or any(finding["code"] == "largest_listed" for finding in summary["findings"])


def _largest(entries: list[Document], most: int) -> list[int]:
    """Their positions, in order. A tested estimate is measured in its standard errors."""
    key = "statistic" if any(entry["statistic"] for entry in entries) else "estimate"
    return sorted(heapq.nlargest(most, range(len(entries)), key=lambda at: abs(entries[at][key] or 0)))


def coefficients(summary: Document, most: int | None, is_profiled: bool) -> Grid | None:
    if not (entries := summary["coefficients"]):
        return None
    infinite, notes = infinite_estimates(summary), []
    most = _MOST_SPARSE if _is_sparse(summary) else most
    if most and len(entries) > most:
        notes.append(f"These are the {most} strongest of {len(entries):,} coefficients in the summary.")
        shown = _largest(entries, most)
        entries, infinite = [entries[at] for at in shown], [infinite[at] for at in shown]

    def values(key: str) -> list[Any]:
        return [entry.get(key) for entry in entries]

    def has(key: str) -> bool:
        return any(value is not None for value in values(key))

    def finite(key: str, otherwise: str) -> list[Any]:
        return [otherwise if is_off else value for value, is_off in zip(values(key), infinite, strict=True)]

    columns: dict[str, Any] = {"Class": values("class")} if has("class") else {}
    columns["Coefficient"] = values("name")
    left = len(columns)
    columns["Estimate"] = finite("estimate", _INFINITE)
    if has("p_value"):
        test = summary.get("test") or "z"
        columns["Std. Error"] = values("std_error")
        columns[f"{test} value"] = [cell(value, 4) for value in values("statistic")]
        columns[f"Pr(>|{test}|)"], columns["   "] = zip(*map(significance, values("p_value")), strict=True)
        notes.append(_LEGEND)
    elif has("std_error"):  # A ridge has intervals, but no tests.
        columns |= {"Std. Error": values("std_error"), "2.5 %": values("lower"), "97.5 %": values("upper")}
    if is_profiled and has("p_value"):
        columns |= {"Profile 2.5 %": values("lower"), "97.5 %": values("upper")}
    if summary.get("ratio") == "relativity" and has("ratio"):
        columns["Relativity"] = ["" if value is None else cell(value, 4) for value in finite("ratio", "")]
    if has("constraint"):
        columns["Held by"] = [kind or "" for kind in values("constraint")]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)), left, "\n".join(notes))
