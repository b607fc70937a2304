"""The plane of two features: decision regions, or a map of the mean."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from glm_engine.report import effects
from glm_engine.report.aggregates import MOST_CLASSES, Aggregates
from glm_engine.report.bins import FEWEST_ROWS
from glm_engine.report.names import label, labels
from glm_engine.report.numbers import number
from glm_engine.report.plots.axes import feature_axis
from glm_engine.report.plots.canvas import COLOURS, INK, MUTED, Chart, Key, canvas, chart, series_keys
from glm_engine.report.scales import Array, Space
from glm_engine.report.text import mean_name

_POINTS = 180
# Scores that are closer than this differ only by rounding.
_TIED = 1e-9
_SHADES = LinearSegmentedColormap.from_list("mean", ["#f6f9fc", "#a9c8e4", "#3f80bb"])
_GROUPS = f"A dot is the centre of a group of at least {FEWEST_ROWS} neighbouring rows, and grows with their number."


def sizes(rows: Array) -> Array:
    return np.asarray(12 + 70 * rows / rows.max(initial=4 * FEWEST_ROWS))


def regions(space: Space, kept: Aggregates | None) -> Chart | None:
    model, classes = space.model, space.model.summary.classes or []
    perceptron = model.spec.family == "perceptron"
    axes, x, y, means, eta = _plane(space, to_scale=perceptron)
    if not np.isfinite(eta).mean() > 0.1:  # One feature is tied to the other, so the plane means nothing.
        return None
    # On these scales the scores do not level off, so a boundary between two grid points comes out smooth.
    if len(means) > 1:
        scores = np.log(np.maximum(means, 1e-300))
    else:
        is_symmetric = model.spec.link in ("logit", "probit") and not model.spec.threshold
        scores = np.multiply.outer(
            [-1, 1], eta if perceptron or is_symmetric else means[0] - (model.spec.threshold or 0.5)
        )
    shown = kept.classes if kept and len(classes) > 2 else list(range(len(classes)))[:MOST_CLASSES]
    own, rows, across, up, _ = np.reshape(kept.clusters if kept else [], (-1, 5)).T
    stepped = np.array([bool(scale.levels) for scale in space.scales.values()])
    is_tied = not np.nanmax(np.ptp(scores, axis=0)) > _TIED
    dots = np.full(len(rows), 150) if kept and kept.is_truth_table else sizes(rows)
    for number_shown, (at, colour) in enumerate(zip(shown, COLOURS, strict=False)):
        lead = scores[at] - np.delete(scores, at, axis=0).max(axis=0)
        if (lead > 0).any() and not is_tied:
            axes.contourf(x, y, lead, [0, np.inf], colors=colour, alpha=0.14)
            if (lead < 0).any():
                axes.contour(x, y, lead, [0], colors=INK, linewidths=1.3)
        shift, mine = stepped * (number_shown - (len(shown) - 1) / 2) * 0.4 / len(shown), own == at
        axes.scatter(across[mine] + shift[0], up[mine] + shift[1], dots[mine], colour, edgecolors="white", zorder=3)
    keys = series_keys(labels([classes[at] for at in shown], 40), "dot" if len(rows) else "block")
    notes = [f"A region has the colour of the class that {'is chosen' if len(means) == 1 else 'leads'} there."]
    if is_tied:
        value = "score is 0" if perceptron else f"probability is {number(np.nanmax(means), 3)}"
        axes.set_facecolor("#eef0f3")
        axes.text(0.5, 0.5, f"The {value} everywhere", transform=axes.transAxes, ha="center", size=12, color=INK)
        notes = ["No class leads anywhere."]
    if kept and kept.is_truth_table:
        notes.append("The dots are the four rows of the truth table.")
    elif len(rows):
        notes.append(_GROUPS)
    elif model.summary.rows < 2 * FEWEST_ROWS:
        notes.append("The rows are too few to draw without giving single ones away.")
    if perceptron:
        keys += _margin(axes, space, x, y, eta)
    elif len(means) == 1 and not stepped.any() and np.mean(np.abs(means - 0.5) < 0.4) > 0.1 and not is_tied:
        lines = axes.contour(x, y, means[0], [0.1, 0.25, 0.75, 0.9], colors=MUTED, linewidths=0.7, linestyles="dashed")
        axes.clabel(lines, fmt=number, fontsize=8)
        notes.append(f"Dashed lines give the probability of {label(classes[1], 40)}.")
    return _framed(axes, space, x, y, "Decision regions", " ".join(filter(None, notes)), keys)


def _margin(axes: Axes, space: Space, x: Array, y: Array, eta: Array) -> list[Key]:
    """The perceptron's margin and, where its boundary is a straight line in this plane, its normal vector."""
    keys, margin = list[Key](), space.model.summary.parameters.get("margin") or 0
    if any(scale.levels for scale in space.scales.values()):
        return keys
    if margin > 0 and (reach := margin * effects.normal_length(space.model)) > 0:
        axes.contour(x, y, eta, [-reach, reach], colors=INK, linewidths=0.8, linestyles="dashed")
        keys.append(Key(f"Margin (dashed): {number(margin)} each side", INK))
    weights = {row.name: row.estimate for row in space.model.summary.coefficients if row.name != "(intercept)"}
    straight = weights.keys() == space.scales.keys() and not any(scale.log for scale in space.scales.values())
    if straight and (normal := np.array([weights[name] or 0 for name in space.scales])).any():
        crossing = np.argwhere((np.diff(eta >= 0, axis=0)[:, 1:]) | (np.diff(eta >= 0, axis=1)[1:]))
        if len(crossing):
            row, column = crossing[len(crossing) // 2]
            foot = np.array([x[column], y[row]]) - normal * eta[row, column] / (normal @ normal)
            tip = foot + normal * 0.2 / np.linalg.norm(normal / [np.ptp(x), np.ptp(y)])
            arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 1.6, "shrinkA": 0, "mutation_scale": 14}
            axes.annotate("", tip, foot, arrowprops=arrow, annotation_clip=False, zorder=4)
            axes.annotate("w", tip, (6, 4), textcoords="offset points", color=INK, size=11, style="italic")
            square = "" if axes.get_aspect() == 1 else "; it looks slanted because the axes' units differ"
            keys.append(Key(f"Normal vector w = ({number(normal[0])}, {number(normal[1])}){square}", INK))
    return keys


def mean_map(space: Space, kept: Aggregates | None) -> Chart | None:
    axes, x, y, (mean,), _ = _plane(space)
    values = mean[np.isfinite(mean)]
    low, high = np.quantile(values, [0.01, 0.99]) if len(values) else (0, 0)
    if len(values) < 0.1 * mean.size or not 1e-9 * abs(high) < high - low < 1e100:
        return None
    steps = np.array(MaxNLocator(10, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
    axes.contourf(x, y, mean, steps, cmap=_SHADES, extend="both")
    axes.clabel(axes.contour(x, y, mean, steps, colors=INK, linewidths=0.4), fmt=number, fontsize=8)
    note = "The shade and the contour lines give the mean."
    if kept and kept.clusters:
        _, rows, across, up, actual = np.transpose(kept.clusters)
        axes.scatter(
            across, up, sizes(rows), actual, cmap=_SHADES, vmin=steps[0], vmax=steps[-1], edgecolors=INK, linewidths=0.5
        )
        note += f" {_GROUPS} Its shade is their actual mean."
    return _framed(axes, space, x, y, f"The fitted mean of {mean_name(space.model)}", note, [])


def _plane(space: Space, to_scale: bool = False) -> tuple[Axes, Array, Array, Array, Array]:
    """The model on a grid. With `to_scale`, both axes have one unit if they can, so that right angles look right."""
    scales, axes = list(space.scales.values()), canvas(width=6.4, height=4.1)
    limits = np.array([(scale.start, scale.stop) for scale in scales])
    spans = np.ptp(limits, axis=1)
    limits += np.outer([0 if scale.levels else 0.06 for scale in scales] * spans, [-1, 1])
    if to_scale and not any(scale.levels or scale.log for scale in scales) and 0.3 < spans[0] / spans[1] < 5:
        box = np.array([1.65, 1])
        limits = limits.mean(axis=1)[:, None] + np.outer(box * (spans / box).max(), [-0.56, 0.56])
        axes.set_aspect(1)
    x, y = (np.linspace(low, high, _POINTS) for low, high in limits)
    grid = dict(zip(space.scales, (values.ravel() for values in np.meshgrid(x, y)), strict=True))
    means, eta = effects.surface(space.model, space.rows(grid))
    axes.grid(False)
    return axes, x, y, means.reshape(-1, _POINTS, _POINTS), eta.reshape(_POINTS, _POINTS)


def _framed(axes: Axes, space: Space, x: Array, y: Array, title: str, note: str, keys: list[Key]) -> Chart:
    for axis, name, values in zip((axes.xaxis, axes.yaxis), space.scales, (x, y), strict=True):
        feature_axis(axis, space, name, (values[0], values[-1]))
    return chart(axes, title, note, keys)
