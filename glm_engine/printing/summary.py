"""What a summary shows, in parts that become text or HTML."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from glm_engine.printing.cells import Document, Grid, cell, is_brief, printable, table
from glm_engine.printing.coefficients import coefficients, significance

AT_A_GLANCE = 100
"""The most coefficients that a notebook shows without being asked to print."""
_WIDTH = 100
_MOST_LEFT_OUT = 20
_SCORES = {
    "rows": "Rows",
    "mean_deviance": "Mean deviance",
    "ratio": "Actual / expected",
    "gini": "Gini",
    "rmse": "RMSE",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
}
_SMOOTH = re.compile(r"(s|te|ti|t2)\(")
# A user's name stands in quotes, and any backticks in it are its own.
_NAME_OR_CODE = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`([^`]+)`""")


def product_name(summary: Any) -> str:
    """Empty unless the model is a product of others."""
    factors, loading = [part["name"] for part in summary["parts"]], summary["parameters"].get("loading", 1)
    return " × ".join(map(cell, factors + [loading] * (bool(factors) and loading != 1)))


def request_lines(spec: Document, summary: Document | None = None) -> list[str]:
    """What was fitted. A product's family is only the one that it is scored by."""
    family = f"Family: {spec['family']}" + (f", {spec['link']} link" if spec.get("link") else "")
    roles = ("formula", "target", "positive_class", "exposure", "offset", "weights", "trials", "where", "threshold")
    return [
        f"Product of: {product_name(summary)}" if summary and summary.get("parts") else family,
        *(f"{role.replace('_', ' ').capitalize()}: {cell(spec[role])}" for role in roles if spec.get(role) is not None),
    ]


def summary_text(summary: Document, most: int | None = None) -> str:
    """With at most that many coefficients."""
    tables = [f"{table(grid.header, grid.rows, grid.left)}\n{grid.note}".rstrip() for grid in _tables(summary, most)]
    findings = [
        textwrap.fill(
            printable(f"{finding['code']}: {finding['message']}"), _WIDTH, initial_indent="- ", subsequent_indent="  "
        )
        for finding in summary["findings"]
    ]
    verdict = "\n".join(["Findings:", *findings]) if findings else "Findings: none"
    return "\n\n".join([*tables, "\n".join(_statistics(summary)), verdict])


def summary_html(summary: Document, heading: Sequence[str] = ()) -> str:
    """A fragment that takes its look from the notebook. The findings come first, as a long table would hide them."""
    findings = [
        f"<p><strong>{escape(cell(finding['code']))}:</strong> {message_html(printable(finding['message']))}</p>"
        for finding in summary["findings"]
    ]
    parts = [
        _lines_html(heading),
        *findings,
        *map(_grid_html, _tables(summary, AT_A_GLANCE)),
        _lines_html(list(_statistics(summary))),
    ]
    # The two classes keep a notebook from reading the dollar signs in labels as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _lines_html(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""


def message_html(message: str) -> str:
    """Escaped, and with what stands between backticks set as code."""
    parts, end = [], 0
    for found in _NAME_OR_CODE.finditer(message):
        if found[1]:
            parts += [escape(message[end : found.start()]), f"<code>{escape(found[1])}</code>"]
            end = found.end()
    return "".join([*parts, escape(message[end:])])


def _grid_html(grid: Grid) -> str:
    def row(tag: str, values: Iterator[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {"left" if at < grid.left else "right"}">{escape(text)}</{tag}>'
            for at, text in enumerate(values)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row("td", map(cell, values)) for values in grid.rows)
    note = _lines_html(grid.note.splitlines())
    return f"<table><thead>{row('th', map(cell, grid.header))}</thead><tbody>{body}</tbody></table>{note}"


def _tables(summary: Document, most: int | None) -> list[Grid]:
    is_profiled = summary.get("tests") == "likelihood"
    tables = [coefficients(summary, most, is_profiled), _likelihood_tests(summary) if is_profiled else None]
    tables += [make(summary) for make in (_smooths, _random_effects, _chosen, _holdout)]
    return list(filter(None, tables))


def _chosen(summary: Document) -> Grid | None:
    if not (search := summary.get("auto")):
        return None
    rows = [
        [term["name"], term["shape"], *(cell(term[name], 3) for name in ("edf", "importance", "evidence"))]
        for term in search["terms"]
    ]
    left_out = [printable(f"Left out: {own['name']}. {own['reason']}") for own in search["left_out"][:_MOST_LEFT_OUT]]
    if more := search["left_out"][_MOST_LEFT_OUT:]:
        left_out.append(f"Left out: {len(more):,} more.")
    return Grid(["Chosen by auto", "Shape", "edf", "Importance", "Evidence"], rows, 2, "\n".join(left_out))


def held_out(scores: Document) -> dict[str, float]:
    """The scores that say most, by their titles."""
    return {title: scores[name] for name, title in _SCORES.items() if isinstance(scores.get(name), int | float)}


def _holdout(summary: Document) -> Grid | None:
    scores = summary.get("holdout")
    return Grid(["Held out", ""], list(held_out(scores).items())) if scores else None


def _likelihood_tests(summary: Document) -> Grid | None:
    if not (terms := [term for term in summary["terms"] if not _SMOOTH.match(term["name"])]):
        return None
    rows = [[term["name"], term["df"], cell(term["statistic"], 5), *significance(term["p_value"])] for term in terms]
    return Grid(["Term left out", "Df", "F" if terms[0]["test"] == "F" else "LRT", "p-value", "   "], rows)


def _smooths(summary: Document) -> Grid | None:
    smooths = [term for term in summary.get("terms", ()) if _SMOOTH.match(term["name"]) and "edf" in term]
    if not smooths:
        return None
    rows = [
        [term["name"], *(cell(term[name], 4) for name in ("edf", "df", "statistic")), *significance(term["p_value"])]
        for term in smooths
    ]
    return Grid(["Smooth", "edf", "Ref.df", "F" if smooths[0]["test"] == "F" else "Chi.sq", "p-value", "   "], rows)


def _random_effects(summary: Document) -> Grid | None:
    if not (entries := summary.get("random_effects")):
        return None
    columns = {"Random effect": [entry["group"] for entry in entries], "Term": [entry["term"] for entry in entries]}
    if entries[0]["class"] is not None:
        columns["Class"] = [entry["class"] for entry in entries]
    names = len(columns)
    columns["Std. Dev."] = [entry["std_dev"] for entry in entries]
    if any(entry["correlations"] for entry in entries):
        columns["Correlations"] = [
            ", ".join(f"{name} {cell(value, 3)}" for name, value in entry["correlations"].items()) for entry in entries
        ]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)), names)


def _statistics(summary: Document) -> Iterator[str]:
    def line(**labels: str) -> str:
        return ", ".join(
            f"{text}: {cell(summary[name])}" for name, text in labels.items() if summary.get(name) is not None
        )

    residual = line(deviance="Residual deviance")
    if residual and summary.get("df_residual") is not None:
        residual += f" on {cell(summary['df_residual'])} degrees of freedom"
    fit = line(rows="Rows") if summary.get("parts") else line(rows="Rows", iterations="Iterations")
    lines = [
        _constraints(summary),
        line(null_deviance="Null deviance"),
        residual,
        line(r_squared="R-squared", adjusted_r_squared="Adjusted R-squared")
        or line(deviance_explained="Deviance explained"),
        line(dispersion="Dispersion", log_likelihood="Log-likelihood", aic="AIC", bic="BIC"),
        ", ".join(f"{cell(name)}: {cell(value)}" for name, value in summary["parameters"].items() if is_brief(value)),
        line(classes="Classes"),
        line(df_test="Degrees of freedom of the tests") if summary.get("df_test") != summary.get("df_residual") else "",
        line(update_error="Estimated gap to a refit, in standard errors"),
        fit + ("" if summary["converged"] else " (not converged)"),
    ]
    return filter(None, lines)


def _constraints(summary: Document) -> str:
    if not (entries := summary.get("constraints")):
        return ""
    return f"Constraints that bind: {cell([entry['name'] for entry in entries if entry['binds']]) or 'none'}"
