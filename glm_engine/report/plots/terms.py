"""Each term's effect, as curves or points."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from glm_engine.report import effects
from glm_engine.report.aggregates import Aggregates, shown_predictors
from glm_engine.report.curves import Curves, Term, curves_of
from glm_engine.report.names import label
from glm_engine.report.plots.actuals import exposure_bars
from glm_engine.report.plots.axes import log_ticks
from glm_engine.report.plots.canvas import COLOURS, MUTED, Chart, canvas, chart, dodged, estimates, series_keys
from glm_engine.report.plots.surfaces import surface_charts
from glm_engine.report.scales import Array, Space, place_of
from glm_engine.report.text import base_note, effect_name, term_name

_MOST_CHARTS = 2


class Drawn(NamedTuple):
    charts: list[Chart]
    is_determined: bool = True
    """Without charts, the effect is 0 if it is determined."""


def effect_charts(space: Space, columns: Term, kept: Aggregates | None, only: int | None = None) -> Drawn:
    """One feature makes one chart, with a series for each class. An interaction makes a chart for each class.

    `only` picks one predictor.
    """
    predictors, classes = shown_predictors(space.model, kept, only)
    maps = surface_charts(space, columns, kept, only)
    if maps and set(columns) == set(place_of(space.features)):
        return Drawn(maps)
    curves, title = curves_of(space, columns, predictors), term_name(columns)
    estimate = curves.effect.estimate
    if np.isfinite(estimate[0]).sum() < 2:  # The base alone.
        return Drawn(maps, is_determined=False)
    moving = np.flatnonzero(np.nan_to_num(estimate).any(axis=(1, 2)))
    if not len(moving) and not effects.partners(space.model, columns):
        return Drawn(maps, is_determined=bool(np.isfinite(estimate).all()))
    note = _note(space, curves)
    if len(columns) == 1:
        by_class = effects.Effect(*(part[:, 0] for part in curves.effect))
        return Drawn([_chart(space, curves, by_class, classes, title, note, kept)])
    note += f" Of {len(moving)} classes, {_MOST_CHARTS} are drawn." * (len(moving) > _MOST_CHARTS)
    names = [own.name for own in curves.slices]
    for at in moving[:_MOST_CHARTS]:
        by_slice = effects.Effect(*(part[at] for part in curves.effect))
        maps.append(
            _chart(space, curves, by_slice, names, title + (classes[at] and f", for {classes[at]}"), note, kept)
        )
    return Drawn(maps)


def _note(space: Space, curves: Curves) -> str:
    notes, levels = [base_note(space, curves.base)], len(space.features[curves.across].levels)
    if levels > len(curves.x):
        notes.append(f"{len(curves.x)} of the {levels:,} levels of {label(curves.across, 40)} are drawn, by size.")
    if curves.possible > len(curves.slices):
        notes.append(f"{len(curves.slices)} of {curves.possible:,} possible series are drawn.")
    return " ".join(notes)


def _chart(
    space: Space,
    curves: Curves,
    series: effects.Effect,
    names: list[str],
    title: str,
    note: str,
    kept: Aggregates | None,
) -> Chart:
    scale, x = space.scales[curves.across], curves.x
    estimate, reach, unbounded = series
    finite = np.where(unbounded, np.nan, estimate)
    quantity, ratio = effect_name(space.model, np.abs(finite) + np.nan_to_num(reach))
    axes = canvas(y=quantity)
    axes.axhline(0, color=MUTED, linewidth=0.7)
    for at, colour in enumerate(COLOURS[: len(names)]):
        places = dodged(x, at, len(names)) if scale.levels else x
        estimates(axes, places, finite[at], reach[at], colour, points=bool(scale.levels))
        _mark_infinite(axes, places, np.where(unbounded[at], estimate[at], np.nan), colour, every=bool(scale.levels))
    if not (np.nan_to_num(finite).any() or np.nan_to_num(reach).any()):
        axes.set_ylim(-1, 1)
    if ratio:
        log_ticks(axes.yaxis, np.e)
    bars = exposure_bars(axes, space, curves.across, kept)
    note += " Triangles are off the scale: separation leaves no finite estimate there." * bool(unbounded.any())
    note += " Gaps are where the data cannot determine the effect." * bool(np.isnan(estimate).any())
    keys = series_keys(names, "dot" if scale.levels else "line") if any(names) else []
    return chart(axes, title, note, [*keys, *bars])


def _mark_infinite(axes: Axes, x: Array, estimate: Array, colour: str, every: bool) -> None:
    """At the edge toward which they ran. Their size says only where the solver stopped."""
    for marker, height, side in (("v", 0.03, estimate < 0), ("^", 0.97, estimate > 0)):
        if len(marked := x[side][:: 1 if every else len(x) // 20 + 1]):
            heights = np.full(len(marked), height)
            axes.plot(marked, heights, marker, color=colour, markersize=7, transform=axes.get_xaxis_transform())
