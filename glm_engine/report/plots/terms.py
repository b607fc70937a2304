"""Each term's effect, and actual against expected along each feature."""

from itertools import islice, product

import numpy as np
from matplotlib.axes import Axes

from glm_engine.model import effects
from glm_engine.model.model import Model
from glm_engine.report.aggregates import MOST_CLASSES, Aggregates
from glm_engine.report.bins import FEWEST_ROWS, Bins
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
    estimates,
    feature_axis,
    log_ticks,
    position_name,
    series_keys,
)
from glm_engine.report.scales import Array, Space
from glm_engine.report.text import class_names, label, mean_name, ratio_name, weight_name

Term = tuple[str, ...]

_MOST_CURVES = 6
_MOST_CHARTS = 2
_LARGEST_RATIO = 25  # As a logarithm. Beyond it, ratios say less than the linear predictor.


def effect_charts(space: Space, columns: Term, kept: Aggregates | None) -> list[Chart]:
    """One feature makes one chart, with a series for each class. An interaction makes a chart for each class."""
    predictors, names = shown_predictors(space, kept)
    across, *others = sorted(columns, key=lambda name: (bool(space.scales[name].levels), -space.scales[name].count))
    x, slices = space.grid(across), list(islice(product(*(_slices(space, name) for name in others)), _MOST_CURVES))
    points = {across: np.tile(x, len(slices))} | {
        name: np.repeat(values, len(x)) for name, values in zip(others, zip(*slices, strict=True), strict=True)
    }
    found = effect_at(space, points, predictors)
    cube = np.reshape(found, (3, len(predictors), len(slices), len(x)))
    moving = np.flatnonzero(np.nan_to_num(cube[0]).any(axis=(1, 2)))
    title, note = " × ".join(label(name, 60) for name in columns), _note(space, columns, across)
    if not others:
        return [_effect(space, across, cube[:, :, 0], names, title, note, kept)] if len(moving) else []
    curves = [_values(space, dict(zip(others, one, strict=True))) for one in slices]
    note += f" Of {len(moving)} classes, {_MOST_CHARTS} are drawn." * (len(moving) > _MOST_CHARTS)
    return [
        _effect(space, across, cube[:, at], curves, title + (names[at] and f", for {names[at]}"), note, kept)
        for at in moving[:_MOST_CHARTS]
    ]


def shown_predictors(space: Space, kept: Aggregates | None) -> tuple[list[int], list[str]]:
    """Their positions, and their classes' names."""
    model = space.model
    if model.spec.family not in ("softmax", "dirichlet"):
        return [0], [""]
    predictors = kept.classes if kept else list(range(len(model.summary.classes or ())))[:MOST_CLASSES]
    return predictors, class_names(model, predictors)


def effect_at(space: Space, points: dict[str, Array], predictors: list[int]) -> effects.Effect:
    """Of moving these features from their base values to these positions."""
    rows = space.rows({name: np.append(space.scales[name].base, values) for name, values in points.items()})
    return effects.effect(space.model, rows, list(points), predictors)


def effect_name(model: Model, effect: Array) -> tuple[str, bool]:
    """What to call these effects on an axis, and whether they are shown as ratios."""
    if (ratio := ratio_name(model)) and not (np.abs(effect) > _LARGEST_RATIO).any():
        return f"{ratio} (log scale)", True
    return f"Change in {mean_name(model) if model.spec.link == 'identity' else 'the linear predictor'}", False


def base_note(space: Space, columns: Term) -> str:
    """In an interaction, an effect holds only at the other features' base values, so those are named."""
    model, partners = space.model, effects.partners(space.model, columns)
    own, held = ({name: space.scales[name].base for name in group[:6]} for group in (columns, partners))
    notes = [f"Relative to {_values(space, own)}" + f", where {_values(space, held)}" * bool(held) + "."]
    if model.spec.family == "softmax" and not model.spec.penalty:
        notes.append(f"Each class is set against {class_names(model, [0])[0]}.")
    if model.spec.family == "ordinal":
        notes.append("Upward means a higher class.")
    return " ".join(notes)


def _note(space: Space, columns: Term, across: str) -> str:
    notes = [base_note(space, columns)]
    for name in columns:
        count, shown = len(space.features[name].levels), space.scales[name].count if name == across else _MOST_CURVES
        if count > shown:
            notes.append(f"{shown} of the {count:,} levels of {label(name, 40)} are drawn, chosen by size.")
    return " ".join(notes)


def _values(space: Space, positions: dict[str, float]) -> str:
    return ", ".join(f"{label(name, 30)} = {position_name(space, name, at)}" for name, at in positions.items())


def _slices(space: Space, name: str) -> list[float]:
    """The values of the other features in an interaction at which its curves are drawn."""
    scale, grid = space.scales[name], space.grid(name)
    if scale.levels:
        commonest = np.argsort(np.negative(np.take(space.features[name].counts, scale.levels)), kind="stable")
        return sorted(commonest[:_MOST_CURVES].tolist())
    reach = max(scale.count // 5, 1) * scale.step
    return sorted(set(np.clip([scale.base - reach, scale.base, scale.base + reach], grid[0], grid[-1]).tolist()))


def _effect(
    space: Space, across: str, series: Array, names: list[str], title: str, note: str, kept: Aggregates | None
) -> Chart:
    """`series` is an effect's three parts × series × positions."""
    model, scale, x = space.model, space.scales[across], space.grid(across)
    estimate, reach, unbounded = series[0], series[1], series[2] > 0
    # An estimate that ran off to infinity is marked at the edge, unless there is nothing else to see.
    off_scale = unbounded & bool(scale.levels) & (np.abs(estimate) > 5) & bool((reach > 0).any())
    shown = np.where(off_scale, np.nan, estimate)
    quantity, ratio = effect_name(model, np.abs(shown) + np.nan_to_num(reach))
    axes = canvas(y=quantity)
    axes.axhline(0, color=MUTED, linewidth=0.7)
    for at, colour in enumerate(COLOURS[: len(names)]):
        places = dodged(x, at, len(names)) if scale.levels else x
        estimates(axes, places, shown[at], reach[at], colour, points=bool(scale.levels))
        for marker, height, side in (("v", 0.03, estimate[at] < 0), ("^", 0.97, estimate[at] > 0)):
            if len(marked := places[off_scale[at] & side]):
                heights = np.full(len(marked), height)
                axes.plot(marked, heights, marker, color=colour, markersize=7, transform=axes.get_xaxis_transform())
    if ratio:
        log_ticks(axes.yaxis, np.e)
    bars = _exposure(axes, space, across, kept)
    note += " Separation: some of these effects have no finite estimate, and no interval." * bool(unbounded.any())
    note += " Gaps are where the data cannot determine the effect." * bool(np.isnan(estimate).any())
    keys = series_keys(names, "dot" if scale.levels else "line") if any(names) else []
    return chart(axes, title, note, [*keys, *bars])


def feature_chart(space: Space, name: str, kept: Aggregates) -> Chart | None:
    model, bins, levels = space.model, kept.by_feature[name], bool(space.scales[name].levels)
    if np.count_nonzero(bins.rows) < 2:
        return None
    axes, classes = canvas(y=mean_name(model)), class_names(model, kept.classes)
    x = np.arange(len(bins)) if levels else bins.centre
    keys = compare(axes, x, bins, classes, joined=not levels)
    keys += _exposure(axes, space, name, kept)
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


def _exposure(axes: Axes, space: Space, name: str, kept: Aggregates | None) -> list[Key]:
    """From the aggregates, or else from the model's count of each level."""
    scale, counts = space.scales[name], space.features[name].counts
    feature_axis(axes.xaxis, space, name)
    if kept and (bins := kept.by_feature.get(name)) and bins.weight.any():
        backdrop(axes, bins.edges, bins.weight / kept.by_score[0].weight.sum(), bool(scale.levels))
        return [Key(f"Share of {weight_name(space.model)}", BARS, "block")]
    if sum(counts) > 0:
        backdrop(axes, np.arange(scale.count + 1) - 0.5, np.take(counts, scale.levels) / sum(counts), gaps=True)
        return [Key("Share of rows", BARS, "block")]
    return []
