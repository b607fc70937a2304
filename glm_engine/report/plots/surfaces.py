"""The joint effect of two numbers, as a map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from glm_engine.report.aggregates import Aggregates, shown_predictors
from glm_engine.report.curves import Term, effect_at, steps_of
from glm_engine.report.numbers import number
from glm_engine.report.plots.axes import feature_axis
from glm_engine.report.plots.canvas import INK, Chart, canvas, chart
from glm_engine.report.scales import Array, Space, place_of
from glm_engine.report.text import base_note, effect_name, term_name

_POINTS = 60
_MOST_MAPS = 2
# Ratios within this factor of each other get contours at round values.
_EVEN_RATIOS = 5
_SHADES = LinearSegmentedColormap.from_list("effect", ["#3f80bb", "#f7f5f0", "#e07b39"])
# Nearer the poles than this, a degree of longitude is too short to draw to scale.
_HIGHEST_LATITUDE = 80


def surface_charts(space: Space, columns: Term, kept: Aggregates | None, only: int | None = None) -> list[Chart]:
    """One for each of the first classes that it moves. None unless the columns are two numbers of many values."""
    if len(columns) != 2 or any(space.scales[name].levels or steps_of(space, name, columns) for name in columns):
        return []
    place = place_of(space.features)
    columns = place if (is_place := set(columns) == set(place)) else columns
    x, y = (np.linspace(grid[0], grid[-1], _POINTS) for grid in map(space.grid, columns))
    predictors, classes = shown_predictors(space.model, kept, only)
    points = dict(zip(columns, map(np.ravel, np.meshgrid(x, y)), strict=True))
    base, found = effect_at(space, points, predictors, intervals=False)
    finite = np.where(found.unbounded, np.nan, found.estimate).reshape(-1, _POINTS, _POINTS)
    near = kept.occupied_at(points) if kept else None
    near = np.ones(finite.shape[1:], bool) if near is None else near.reshape(_POINTS, _POINTS)
    charts = []
    for at in [at for at, effect in enumerate(finite) if np.nan_to_num(effect[near]).any()][:_MOST_MAPS]:
        axes = canvas(height=3.6 if is_place else 3.2)
        quantity = _shade(axes, space, x, y, np.where(near, finite[at], np.nan))
        for axis, name, values in zip((axes.xaxis, axes.yaxis), columns, (x, y), strict=True):
            feature_axis(axis, space, name, (values[0], values[-1]))
        if is_place and not any(space.scales[name].log for name in columns):
            axes.set_aspect(1 / np.cos(np.radians(min(abs(y.mean()), _HIGHEST_LATITUDE))))
        title = f"The {'map' if is_place else 'surface'} of {term_name(columns)}"
        notes = [
            f"{quantity}: orange is higher, blue lower.",
            base_note(space, base),
            "Where no rows lie, it is extrapolated." if near.all() else "It is blank where hardly any rows lie.",
        ]
        charts.append(chart(axes, title + (classes[at] and f", for {classes[at]}"), " ".join(notes)))
    return charts


def _shade(axes: Axes, space: Space, x: Array, y: Array, effect: Array) -> str:
    """Returns the name of what the contours measure."""
    quantity, ratio = effect_name(space.model, effect)
    low, high = np.nanmin(effect), np.nanmax(effect)
    round_values = MaxNLocator(12, steps=[1, 2, 2.5, 5, 10]).tick_values
    if ratio and high - low < np.log(_EVEN_RATIOS):
        steps = np.log(round_values(np.exp(low), np.exp(high)))
    else:
        steps = np.array(round_values(low, high))
    reach = np.abs(steps).max()
    axes.grid(False)
    axes.contourf(x, y, effect, steps, cmap=_SHADES, vmin=-reach, vmax=reach)
    texts = {step: number(np.exp(step) if ratio else step, 4 if high - low < 0.1 else 3) for step in steps}
    lines = axes.contour(x, y, effect, steps, colors=INK, linewidths=0.4, linestyles="solid")
    axes.clabel(lines, fmt=texts, fontsize=7.5)
    return quantity.removesuffix(" (log scale)")
