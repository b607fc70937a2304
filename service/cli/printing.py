"""The server's documents as text for a terminal."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Document = dict[str, Any]
_WIDTH = 100
_SMOOTH = re.compile(r"(s|te|ti)\(")
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Significance: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1"


def printable(text: str, keep: str = "") -> str:
    """Labels come from users' files, and must not reach the terminal as control codes."""
    return "".join(letter if letter.isprintable() or letter in keep else ascii(letter)[1:-1] for letter in text)


def cell(value: Any, digits: int = 6) -> str:
    if isinstance(value, list):
        return ", ".join(cell(item, digits) for item in value)
    if isinstance(value, float):
        return f"{value:.{digits}g}" if abs(value) < 10**digits or abs(value) > 1e15 else f"{value:.0f}"
    return "NA" if value is None else printable(str(value))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(widths[at]) if at < left else text.rjust(widths[at]) for at, text in enumerate(row)
        ).rstrip()
        for row in cells
    )


def reference(model: Document) -> str:
    """The shortest way to refer to this very model."""
    return f"{model['name']}@{model['version']}" if model.get("name") and model.get("version") else str(model["id"])


def progress(model: Document) -> str:
    return "  ".join([model["status"], *(f"{name} {cell(value)}" for name, value in (model["progress"] or {}).items())])


def model_text(model: Document) -> str:
    spec = model["spec"]
    title = f"Model {reference(model)}" + (f" ({model['id']})" if reference(model) != model["id"] else "")
    lines = [title, f"Family: {spec['family']}" + (f", {spec['link']} link" if spec.get("link") else "")]
    lines += [
        f"{role.replace('_', ' ').capitalize()}: {cell(spec[role])}"
        for role in ("formula", "target", "positive_class", "exposure", "offset", "weights", "trials")
        if spec.get(role) is not None
    ]
    if model["status"] != "ready":
        return "\n".join([*lines, f"Status: {progress(model)}", model["error"] or ""]).rstrip()
    summary = model["summary"]
    tables = [show(summary) for show in (_coefficients, _smooths, _random_effects, _constraints)]
    parts = ["\n".join(lines), *tables, "\n".join(_statistics(summary)), _findings(summary)]
    if promotion := model.get("promotion"):
        parts.append(promotion["reason"])
    return "\n\n".join(filter(None, parts))


def _coefficients(summary: Document) -> str:
    if not (entries := summary["coefficients"]):
        return ""
    keys = ["class", "name"] if any(entry.get("class") is not None for entry in entries) else ["name"]
    header = ["Class", "Coefficient", "Estimate"][-len(keys) - 1 :]
    rows = [["" if entry[key] is None else entry[key] for key in keys] + [entry["estimate"]] for entry in entries]
    tested = any(entry.get("p_value") is not None for entry in entries)
    if tested:
        test = summary.get("test") or "z"
        header += ["Std. Error", f"{test} value", f"Pr(>|{test}|)", "   "]
        for row, entry in zip(rows, entries, strict=True):
            row += [entry["std_error"], cell(entry["statistic"], 4), *_significance(entry["p_value"])]
    elif any(entry.get("std_error") is not None for entry in entries):  # A ridge has intervals, but no tests.
        header += ["Std. Error", "2.5 %", "97.5 %"]
        for row, entry in zip(rows, entries, strict=True):
            row += [entry["std_error"], entry["lower"], entry["upper"]]
    if any(entry.get("constraint") for entry in entries):
        header.append("Held by")
        for row, entry in zip(rows, entries, strict=True):
            row.append(entry["constraint"] or "")
    return table(header, rows, len(keys)) + (f"\n{_LEGEND}" if tested else "")


def _smooths(summary: Document) -> str:
    smooths = [term for term in summary.get("terms", ()) if _SMOOTH.match(term["name"]) and "edf" in term]
    if not smooths:
        return ""
    rows = [
        [term["name"], *(cell(term[name], 4) for name in ("edf", "df", "statistic")), *_significance(term["p_value"])]
        for term in smooths
    ]
    return table(["Smooth", "edf", "Ref.df", "F" if smooths[0]["test"] == "F" else "Chi.sq", "p-value", "   "], rows)


def _random_effects(summary: Document) -> str:
    if not (entries := summary.get("random_effects")):
        return ""
    columns = {"Random effect": [entry["group"] for entry in entries], "Term": [entry["term"] for entry in entries]}
    if entries[0]["class"] is not None:
        columns["Class"] = [entry["class"] for entry in entries]
    names = len(columns)
    columns["Std. Dev."] = [entry["std_dev"] for entry in entries]
    if any(entry["correlations"] for entry in entries):
        columns["Correlations"] = [
            ", ".join(f"{name} {cell(value, 3)}" for name, value in entry["correlations"].items()) for entry in entries
        ]
    return table(list(columns), zip(*columns.values(), strict=True), names)


def _constraints(summary: Document) -> str:
    if not (entries := summary.get("constraints")):
        return ""
    return f"Constraints that bind: {cell([entry['name'] for entry in entries if entry['binds']]) or 'none'}"


def _significance(p_value: float | None) -> tuple[str, str]:
    if p_value is None:
        return "NA", "   "
    stars = next((stars for level, stars in _STARS if p_value < level), "")
    return "<2e-16" if p_value < 2e-16 else cell(p_value, 3), stars.ljust(3)


def _statistics(summary: Document) -> Iterator[str]:
    def line(**labels: str) -> str:
        return ", ".join(
            f"{text}: {cell(summary[name])}" for name, text in labels.items() if summary.get(name) is not None
        )

    lines = [
        line(null_deviance="Null deviance"),
        line(deviance="Residual deviance"),
        line(dispersion="Dispersion", log_likelihood="Log-likelihood", aic="AIC", bic="BIC"),
        ", ".join(f"{name}: {cell(value)}" for name, value in summary["parameters"].items() if _is_brief(value)),
        line(classes="Classes"),
        line(df_test="Degrees of freedom of the tests") if summary.get("df_test") != summary.get("df_residual") else "",
        line(update_error="Estimated gap to a refit, in standard errors"),
        line(rows="Rows", iterations="Iterations") + ("" if summary["converged"] else " (not converged)"),
    ]
    if lines[1] and summary.get("df_residual") is not None:
        lines[1] += f" on {cell(summary['df_residual'])} degrees of freedom"
    return filter(None, lines)


def _is_brief(value: Any) -> bool:
    return not any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [value]))


def _findings(summary: Document) -> str:
    findings = [
        textwrap.fill(f"{finding['code']}: {finding['message']}", _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for finding in summary["findings"]
    ]
    return "\n".join(["Findings:", *findings]) if findings else "Findings: none"


def models_text(listing: Document) -> str:
    def row(model: Document) -> list[Any]:
        name = (reference(model) if model["version"] else model["name"] or "") + " (pinned)" * model["pinned"]
        return [model["id"], name, model["status"], model["spec"]["family"], model["created_at"][:19].replace("T", " ")]

    models = listing["models"]
    return (
        table(["Id", "Name", "Status", "Family", "Created (UTC)"], map(row, models), 5) if models else "No models yet."
    )


def families_text(listing: Document) -> str:
    rows = [[family["name"], family["target"], family["links"] or ""] for family in listing["families"]]
    return table(["Family", "Target", "Links"], rows, 3)


def document_text(document: Document) -> str:
    """Single values a line each, and then any tables."""
    if "weights" in document:
        document = document | {"weights": document["weights"] or "(none)"}
    values = [(name, value) for name, value in document.items() if _is_brief(value) and value not in (None, [])]
    width = max((len(name) for name, _ in values), default=0)
    parts = ["\n".join(f"{name:<{width}}  {cell(value)}" for name, value in values)]
    for name, value in document.items():
        if not _is_brief(value):
            parts.append(f"{name}\n{textwrap.indent(_nested(value, document.get('classes')), '  ')}")
    return "\n\n".join(filter(None, parts))


def _nested(value: Any, classes: list[Any] | None) -> str:
    if isinstance(value, dict):
        return document_text(value)
    if isinstance(value[0], dict):
        return table(list(value[0]), (list(entry.values()) for entry in value), 0)
    names = classes or range(len(value))
    return table(
        ["actual \\ predicted", *map(cell, names)], ([name, *row] for name, row in zip(names, value, strict=True))
    )
