"""The rows along one feature: their share of the exposure, and actual against expected."""

import numpy as np
from matplotlib.axes import Axes

from glm_engine.report.aggregates import Aggregates
from glm_engine.report.bins import FEWEST_ROWS, Bins
from glm_engine.report.names import label
from glm_engine.report.plots.axes import feature_axis
from glm_engine.report.plots.canvas import (
    BARS,
    COLOURS,
    DATA,
    MODEL,
    MUTED,
    Chart,
    Key,
    backdrop,
    canvas,
    chart,
    dodged,
    series_keys,
)
from glm_engine.report.scales import Array, Space
from glm_engine.report.text import class_names, mean_name, weight_name


def feature_chart(space: Space, name: str, kept: Aggregates) -> Chart | None:
    model, bins, levels = space.model, kept.by_feature[name], bool(space.scales[name].levels)
    if np.count_nonzero(bins.rows) < 2:
        return None
    axes, classes = canvas(y=mean_name(model)), class_names(model, kept.classes)
    x = np.arange(len(bins)) if levels else bins.centre
    keys = compare(axes, x, bins, classes, joined=not levels)
    keys += exposure_bars(axes, space, name, kept)
    thin = f"A level with fewer than {FEWEST_ROWS} rows is left blank." * bool((bins.rows == 0).any())
    return chart(axes, f"Actual and expected by {label(name, 60)}", thin, keys)


def compare(axes: Axes, x: Array, bins: Bins, classes: list[str], joined: bool) -> list[Key]:
    """Actual as dots, and expected as a line within the range that chance allows."""
    for at, (actual, expected, error) in enumerate(zip(bins.actual, bins.expected, bins.error, strict=True)):
        colour, places = COLOURS[at], x if joined else dodged(x, at, len(bins.actual))
        line_x, line_y = places, np.array([expected, expected - 2 * error, expected + 2 * error])
        if not joined:
            line_x = np.add.outer(places, np.array([-0.3, 0.3, np.nan]) / len(bins.actual)).ravel()
            line_y = line_y.repeat(3, axis=1)
        if not classes:
            floor = 0 if np.nanmin([actual, expected]) >= 0 else -np.inf
            axes.fill_between(line_x, np.maximum(line_y[1], floor), line_y[2], color=colour, alpha=0.14, linewidth=0)
        axes.plot(line_x, line_y[0], color=colour)
        axes.plot(
            places,
            actual,
            "o",
            color=colour if classes else DATA,
            markeredgecolor="white",
            markersize=4.5 if classes else 5.5,
        )
    if classes:
        return [*series_keys(classes, "block"), Key("Actual", MUTED, "dot"), Key("Expected", MUTED)]
    return [Key("Actual", DATA, "dot"), Key("Expected", MODEL)]


def exposure_bars(axes: Axes, space: Space, name: str, kept: Aggregates | None) -> list[Key]:
    """From the aggregates, or else from the model's count of each level. It also labels the feature's axis."""
    scale, counts = space.scales[name], space.features[name].counts
    feature_axis(axes.xaxis, space, name)
    if kept and (bins := kept.by_feature.get(name)) and bins.weight.any():
        x, width = (np.arange(scale.count), 0.72) if scale.levels else (scale.middles(bins.centre), 0.92 * scale.step)
        backdrop(axes, x, width, bins.weight / kept.by_score[0].weight.sum())
        return [Key(f"Share of {weight_name(space.model)}", BARS, "block")]
    if sum(counts) > 0:
        backdrop(axes, np.arange(scale.count), 0.72, np.take(counts, scale.levels) / sum(counts))
        return [Key("Share of rows", BARS, "block")]
    return []
