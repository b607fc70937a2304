"""The coefficients with their intervals."""

import numpy as np

from glm_engine.report.drawable import Drawable
from glm_engine.report.plots.axes import log_ticks, snug
from glm_engine.report.plots.canvas import MODEL, MUTED, Chart, Key, canvas, chart
from glm_engine.report.tables import coefficient_rows
from glm_engine.report.text import ratio_name

_MOST = 60
_ONE_PANEL = 12


def forest_charts(model: Drawable) -> list[Chart]:
    """Two panels on one scale, if the coefficients are many. Those that ran off to infinity have no place on it."""
    rows = [row.entry for row in coefficient_rows(model) if not (row.is_infinite or row.is_base)]
    rows = [row for row in rows if row.name != "(intercept)" and row.estimate is not None]
    if any(row.ratio is not None for row in rows):  # A spline's coefficients are no ratios, and its curve is drawn.
        rows = [row for row in rows if row.ratio is not None]
    count, tested = len(rows), [row for row in rows if row.lower is not None and row.upper is not None]
    rows = tested or [row for row in rows if row.estimate]
    sizes = np.abs([(row.statistic if tested and model.summary.test else row.estimate) or 0 for row in rows])
    rows = [rows[at] for at in np.sort(np.argsort(-sizes, kind="stable")[:_MOST])]
    if not any(row.estimate or row.upper for row in rows):
        return []
    values = np.array([[row.estimate, row.lower, row.upper] for row in rows], float)
    names = snug([row.name for row in rows], 2.3 if rows[0].class_ is None else 1.6)
    if rows[0].class_ is not None:
        names = list(map(" · ".join, zip(names, snug([row.class_ for row in rows], 0.8), strict=True)))
    low, high = min(np.nanmin(values), 0), max(np.nanmax(values), 0)
    ratio = ratio_name(model) if max(-low, high) < 25 and rows[0].ratio is not None else None
    has_tests = bool(tested and model.summary.test)
    keys = [Key("Significant at 5%", MODEL, "dot"), Key("Not significant", MUTED, "dot")] if has_tests else []
    notes = [
        "Whiskers are 95% intervals. " * bool(tested) + "A number's coefficient is for one unit of it.",
        f"Of {count:,} estimates, these are the {len(rows)} {'most significant' if has_tests else 'largest'}."
        * (len(rows) < count),
    ]
    charts, height = [], len(rows) if len(rows) <= _ONE_PANEL else -(-len(rows) // 2)
    for first in range(0, len(rows), height):
        estimate, lower, upper = values[first : first + height].T
        axes, y = (
            canvas(f"{ratio} (log scale)" if ratio else "Estimate", height=0.75 + 0.2 * height),
            np.arange(len(estimate)),
        )
        unclear = (lower <= 0) & (upper >= 0) & has_tests
        for colour, own in ((MODEL, ~unclear), (MUTED, unclear)):
            axes.hlines(y[own], lower[own], upper[own], color=colour, linewidth=1.2)
            axes.plot(estimate[own], y[own], "o", color=colour)
        axes.axvline(0, color=MUTED, linewidth=0.7)
        axes.set(xlim=(low - (high - low) / 20, high + (high - low) / 20), ylim=(height - 0.4, -0.6))
        axes.set_yticks(y, names[first : first + height], size=8.5)
        if ratio:
            log_ticks(axes.xaxis, np.e)
        charts.append(chart(axes, "Forest plot" + ", continued" * bool(first), "" if first else " ".join(notes), keys))
    return charts
