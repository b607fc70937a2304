"""A smooth of two numbers, as a map of its effect."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from glm_engine.model import effects
from glm_engine.report.aggregates import Aggregates
from glm_engine.report.plots.canvas import INK, Chart, canvas, chart, feature_axis
from glm_engine.report.plots.terms import Term, base_note, effect_at, effect_name, shown_predictors
from glm_engine.report.scales import Space
from glm_engine.report.text import label, number

_POINTS = 60
_MOST_MAPS = 2
_SHADES = LinearSegmentedColormap.from_list("effect", ["#5b94c8", "#ffffff", "#e8925a"])


def surface_charts(space: Space, columns: Term, kept: Aggregates | None) -> list[Chart]:
    """One for each of the first classes that it moves. None unless these two columns make a smooth."""
    are_numbers = not any(space.scales[name].levels for name in columns)
    if not (len(columns) == 2 and are_numbers and effects.is_surface(space.model, columns)):
        return []
    x, y = (np.linspace(grid[0], grid[-1], _POINTS) for grid in map(space.grid, columns))
    predictors, names = shown_predictors(space, kept)
    found = effect_at(space, dict(zip(columns, map(np.ravel, np.meshgrid(x, y)), strict=True)), predictors)
    charts = []
    for at in np.flatnonzero(np.nan_to_num(found.estimate).any(axis=1))[:_MOST_MAPS]:
        effect = found.estimate[at].reshape(_POINTS, _POINTS)
        quantity, ratio = effect_name(space.model, effect)
        steps = np.array(MaxNLocator(10, steps=[1, 2, 2.5, 5, 10]).tick_values(np.nanmin(effect), np.nanmax(effect)))
        axes, reach = canvas(), np.abs(steps).max()
        axes.grid(False)
        axes.contourf(x, y, effect, steps, cmap=_SHADES, vmin=-reach, vmax=reach)
        texts = {step: number(np.exp(step) if ratio else step, 3) for step in steps}
        axes.clabel(axes.contour(x, y, effect, steps, colors=INK, linewidths=0.4), fmt=texts, fontsize=7.5)
        for axis, name, values in zip((axes.xaxis, axes.yaxis), columns, (x, y), strict=True):
            feature_axis(axis, space, name, (values[0], values[-1]))
        title = f"The surface of {' × '.join(label(name, 60) for name in columns)}" + (
            names[at] and f", for {names[at]}"
        )
        note = f"{quantity}: orange is higher, blue lower. {base_note(space, columns)}"
        charts.append(chart(axes, title, f"{note} Where no rows lie, it is extrapolated."))
    return charts
