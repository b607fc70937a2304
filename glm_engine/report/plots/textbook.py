"""The whole model in one picture, where it has one or two features."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtr

from glm_engine.errors import InputError
from glm_engine.report import effects
from glm_engine.report.aggregates import MOST_CLASSES, Aggregates
from glm_engine.report.bins import FEWEST_ROWS
from glm_engine.report.names import label
from glm_engine.report.numbers import number
from glm_engine.report.plots.axes import feature_axis
from glm_engine.report.plots.canvas import (
    COLOURS,
    DATA,
    INK,
    MODEL,
    MUTED,
    Chart,
    Key,
    canvas,
    chart,
    dodged,
    series_keys,
)
from glm_engine.report.plots.regions import mean_map, regions, sizes
from glm_engine.report.scales import Array, Space
from glm_engine.report.text import class_names, mean_name
from glm_engine.spec import PredictOptions

_SIZE: dict[str, Any] = {"width": 6.4, "height": 3.8}
_BANDS = [0.05, 0.25, 0.75, 0.95]
_SHAPE = ndtr(np.linspace(-2.7, 2.7, 100))
_MOST_SHAPES = 10
_COUNTS = ("poisson", "negative_binomial", "binomial")
_GROUPS = f"A dot is the mean of a group of at least {FEWEST_ROWS} rows."


def textbook_chart(space: Space, kept: Aggregates | None) -> Chart | None:
    names, classes = sorted(space.scales, key=lambda name: bool(space.scales[name].levels)), space.model.summary.classes
    if space.model.file.encoding.sparse_terms:
        return None
    if kept and (space.model.spec.offset or not (kept.by_feature or kept.clusters)):
        kept = None  # The picture is at offset 0, where the rows are not.
    if len(names) == 1:
        return _shares(space, names[0], kept) if classes else _distribution(space, names[0], kept)
    if len(names) != 2:
        return None
    if classes:
        return regions(space, kept)
    return _curves(space, names[0], names[1], kept) if space.scales[names[1]].levels else mean_map(space, kept)


def _distribution(space: Space, name: str, kept: Aggregates | None) -> Chart:
    model, x, levels = space.model, space.grid(name), bool(space.scales[name].levels)
    axes, keys = canvas(y=mean_name(model), **_SIZE), [Key("Mean", MODEL)]
    mean = effects.surface(model, space.rows({name: x}))[0][0]
    axes.plot(x, mean, "D" if levels else "-", color=MODEL, linewidth=2.2, zorder=4)
    size, per, notes = 1.0, model.spec.exposure or model.spec.trials, []
    if kept and per and not model.spec.weights:
        size = float(f"{kept.by_score[0].weight.sum() / kept.rows:.1g}")
    with suppress(InputError):  # A quasi family, a product and a saturated fit have no distribution.
        _spread(axes, space, name, x[np.isfinite(mean)], size)
        keys += [Key("Middle 50%", "#b6cde3", "block"), Key("Middle 90%", "#e2ebf4", "block")]
        notes.append("The bands and sideways shapes show how the model expects single rows to scatter.")
    held = {per: size, model.spec.offset: 0, model.spec.weights: 1}
    if row := " and ".join(f"{label(column, 40)} = {number(value)}" for column, value in held.items() if column):
        notes.append(f"It is drawn for a row with {row}.")
    if kept:
        keys += _dots(axes, space, name, kept, [DATA])
        notes.append(_GROUPS)
    feature_axis(axes.xaxis, space, name)
    title = (
        "The fitted distribution around the mean" if any(key.shape == "block" for key in keys) else "The fitted mean"
    )
    return chart(axes, title, " ".join(filter(None, notes)), keys)


def _spread(axes: Axes, space: Space, name: str, x: Array, size: float) -> None:
    def quantiles(at: Array, levels: list[float]) -> Array:
        options = PredictOptions(quantiles=levels, unseen="average")
        found: Array = space.model.predictor.predict(space.rows({name: at}, size), options).quantiles
        return found / size

    if not len(x):
        return
    scale, bands = space.scales[name], quantiles(x, _BANDS).T
    for low, high, alpha in ((bands[0], bands[3], 0.13), (bands[1], bands[2], 0.22)):
        if scale.levels:
            width = 0.16 if len(x) <= _MOST_SHAPES else 0.6
            axes.bar(x - 0.08 * (width < 0.6), high - low, width, low, color=MODEL, alpha=alpha, linewidth=0)
        else:
            axes.fill_between(x, low, high, color=MODEL, alpha=alpha, linewidth=0)
    if scale.levels and len(x) > _MOST_SHAPES:
        return
    places = x if scale.levels else x[(np.array([0.08, 0.33, 0.58, 0.83]) * len(x)).astype(int)]
    reach = 0.4 if scale.levels else (scale.stop - scale.start) * 0.09
    for place, values in zip(places, quantiles(places, _SHAPE.tolist()), strict=True):
        steps, first = np.unique(values, return_index=True)
        if len(steps) < 2:
            continue
        if space.model.spec.family in _COUNTS and len(steps) < 25:
            chance = np.add.reduceat(np.gradient(_SHAPE), first)
            axes.hlines(steps, place, place + reach * chance / chance.max(), color=INK, alpha=0.55, linewidth=2)
        else:
            height, density = _density(values)
            axes.fill_betweenx(
                height, place, place + reach * density, facecolor="#ffffffaa", edgecolor=INK, linewidth=0.8
            )


def _density(quantiles: Array) -> tuple[Array, Array]:
    """Scaled to 1, from wide enough steps that a count's jumps do not show. A mass at one point is cut off."""
    values, chances = quantiles[::3], _SHAPE[::3]
    density = np.gradient(chances) / np.gradient(values)
    return values, np.minimum(density / density[np.isfinite(density)].max(), 1)


def _shares(space: Space, name: str, kept: Aggregates | None) -> Chart:
    model, scale, x = space.model, space.scales[name], space.grid(name)
    means, eta = effects.surface(model, space.rows({name: x}))
    shown = kept.classes if kept else list(range(len(means)))[:MOST_CLASSES]
    axes, names = canvas(y=mean_name(model), **_SIZE), class_names(model, shown)
    for at, colour in enumerate(COLOURS[: len(shown)]):
        places = dodged(x, at, len(shown)) if scale.levels else x
        axes.plot(places, means[shown[at]], "_" if scale.levels else "-", color=colour, linewidth=2.2, ms=14, mew=2.2)
        chosen = means.argmax(axis=0) == shown[at] if names else means[0] >= (model.spec.threshold or 0.5)
        axes.fill_between(
            np.add.outer(x, np.array([-0.5, 0.5]) * scale.step / (1 if scale.levels else 10)).ravel(), 0, 1,
            where=chosen.repeat(2), color=colour, alpha=0.08, linewidth=0, transform=axes.get_xaxis_transform(),
        )  # fmt: skip
    keys = series_keys(names or ["Model"])
    notes = [
        "The shading shows which class leads."
        if names
        else f"In the shaded region the model chooses {label((model.summary.classes or [])[-1], 40)}."
    ]
    if (margin := model.summary.parameters.get("margin") or 0) > 0 and not scale.levels:
        inside = np.abs(eta) <= margin * effects.normal_length(model)
        axes.fill_between(x, 0, 1, where=inside, color=INK, alpha=0.14, linewidth=0)
        keys.append(Key(f"Margin, {number(margin)} each side", "#dcdee0", "block"))
    if kept:
        keys += _dots(axes, space, name, kept, COLOURS if names else [DATA])
        notes.append(_GROUPS)
    axes.set_ylim(-0.04, 1.04)
    feature_axis(axes.xaxis, space, name)
    return chart(axes, "The fitted shares and the decision regions", " ".join(notes), keys)


def _dots(axes: Axes, space: Space, name: str, kept: Aggregates, colours: list[str]) -> list[Key]:
    bins = kept.by_feature[name]
    for at, (actual, colour) in enumerate(zip(bins.actual, colours, strict=False)):
        x = dodged(np.arange(len(bins)), at, len(bins.actual)) if space.scales[name].levels else bins.centre
        axes.scatter(x, actual, sizes(bins.rows), colour, edgecolors="white", linewidths=0.7, zorder=5)
    return [Key("Actual", colours[0] if len(bins.actual) == 1 else MUTED, "dot")]


def _curves(space: Space, across: str, factor: str, kept: Aggregates | None) -> Chart:
    """A mean curve for each level of the second feature."""
    x, axes = space.grid(across), canvas(y=mean_name(space.model), **_SIZE)
    levels = range(min(space.scales[factor].count, len(COLOURS)))
    _, rows, *places, actual = np.reshape(kept.clusters if kept else [], (-1, 5)).T
    place = dict(zip(kept.scales if kept else (across, factor), places, strict=True))
    for at, colour in zip(levels, COLOURS, strict=False):
        mean = effects.surface(space.model, space.rows({across: x, factor: np.full(len(x), at)}))[0][0]
        axes.plot(x, mean, "_-" if space.scales[across].levels else "-", color=colour, linewidth=2.2, ms=14, mew=2.2)
        if (own := np.rint(place[factor]) == at).any():
            axes.scatter(place[across][own], actual[own], sizes(rows)[own], colour, edgecolors="white", zorder=3)
    feature_axis(axes.xaxis, space, across)
    count = len(space.features[factor].levels)
    notes = [_GROUPS * bool(len(rows)), f"{len(levels)} of {count:,} levels are shown." * (count > len(levels))]
    keys = series_keys([space.name_at(factor, at) for at in levels])
    return chart(axes, f"The fitted mean at each level of {label(factor, 60)}", " ".join(notes).strip(), keys)
