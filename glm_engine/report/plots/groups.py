"""The levels of a random effect or an absorbed factor, from the lowest effect to the highest."""

import numpy as np

from glm_engine.report import effects
from glm_engine.report.drawable import Drawable
from glm_engine.report.names import label
from glm_engine.report.plots.axes import LEVEL_INCHES, log_ticks, snug
from glm_engine.report.plots.canvas import MODEL, MUTED, Chart, canvas, chart, estimates
from glm_engine.report.scales import Array
from glm_engine.report.text import effect_name

_MOST_NAMED = 30
_MOST_POINTS = 100


def group_chart(model: Drawable, levels: effects.LevelEffects) -> Chart | None:
    if not levels.estimate.any():
        return None
    chosen, count = _ranked(levels.estimate), len(levels.estimate)
    estimate, reach = levels.estimate[chosen], levels.reach[chosen]
    quantity, ratio = effect_name(model, np.abs(estimate) + np.nan_to_num(reach))
    axes, group = canvas(y=quantity), label(levels.group, 60)
    axes.axhline(0, color=MUTED, linewidth=0.7)
    if count <= _MOST_NAMED:
        x = np.arange(count, dtype=float)
        axes.set_xticks(x, snug([levels.labels[at] for at in chosen], LEVEL_INCHES))
    else:
        x = np.linspace(0, 100, len(chosen))
        axes.set_xlabel("Percentile of the levels")
    estimates(axes, x, estimate, reach, MODEL, points=True, small=count > _MOST_NAMED)
    if ratio:
        log_ticks(axes.yaxis, np.e)
    if levels.term is None:
        title, note = f"Absorbed factor {group}", "Relative to the mean of its levels, weighted by their rows."
    elif levels.term == "(intercept)":
        title, note = f"Random effect of {group}", "Relative to a group that training did not see."
    else:
        title = f"Random slope of {label(levels.term, 60)} by {group}"
        note = "For one unit of it, relative to a group that training did not see."
    title += "" if levels.class_ is None else f", for {label(levels.class_, 40)}"
    note += f" {len(chosen)} of its {count:,} levels are drawn, at even steps in rank." * (len(chosen) < count)
    return chart(axes, title, note)


def _ranked(estimate: Array) -> Array:
    """The levels to draw, lowest first. The two extremes are always among them."""
    ranks = np.linspace(0, len(estimate) - 1, min(len(estimate), _MOST_POINTS)).round().astype(np.intp)
    return np.argsort(estimate, kind="stable")[ranks]
