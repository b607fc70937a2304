"""Axes: their ticks, and labels that fit."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from glm_engine.data.times import from_days
from glm_engine.report.names import labels
from glm_engine.report.numbers import dates, distinct, number
from glm_engine.report.scales import Space

LEVEL_INCHES = 1.7
"""The room for a level's name under an axis."""


def fit_margins(figure: Figure, axes: Axes) -> None:
    """From the lengths of the labels, which is far quicker than a layout engine."""
    for axis in (axes.xaxis, axes.yaxis):
        fix_ticks(axis)
    width, height = figure.get_size_inches()
    across, up = (_lengths(axis) for axis in (axes.xaxis, axes.yaxis))
    left, bottom = 0.2 + max(up) + 0.22 * bool(axes.get_ylabel()), 0.3 + 0.2 * bool(axes.get_xlabel())
    if (max(across) + 0.06) * len(across) > width - left:
        angle = 90 if len(across) > 16 else 40
        for tick in axes.get_xticklabels():
            tick.set(rotation=angle, rotation_mode="anchor", ha="right", va="center_baseline", size=8)
        extra = max(across) * np.sin(np.radians(angle)) - 0.06
        bottom, height, left = bottom + extra, height + extra, max(left, across[0] * 0.7 * (angle < 90))
        figure.set_size_inches(width, height)
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.22 / width, 1 - 0.12 / height)


def fix_ticks(axis: Axis) -> None:
    axis.axes.autoscale_view()
    if isinstance(axis.get_major_locator(), MaxNLocator):
        _set_ticks(axis, ticks := axis.get_majorticklocs(), distinct(ticks))


def snug(values: Iterable[Any], inches: float) -> list[str]:
    """Names, shortened until they fit."""
    values = list(values)
    tries = (labels(values, most) for most in range(60, 7, -4))
    return next((texts for texts in tries if max(map(_inches, texts), default=0) <= inches), labels(values, 6))


def _inches(text: str) -> float:
    return sum(map(_letter_inches, text))


def _lengths(axis: Axis) -> list[float]:
    texts = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())) or [""]
    return list(map(_inches, texts))


@lru_cache(maxsize=4096)
def _letter_inches(letter: str) -> float:
    return float(text_to_path.get_text_width_height_descent(letter, FontProperties(size=8.5), False)[0]) / 72 + 0.005


def _set_ticks(axis: Axis, ticks: Any, texts: Sequence[str]) -> None:
    low, high = sorted(axis.get_view_interval())
    slack = (high - low) * 1e-9
    kept = [at for at, tick in enumerate(ticks) if low - slack <= tick <= high + slack]
    axis.set_ticks([ticks[at] for at in kept], [texts[at] for at in kept])


def log_ticks(axis: Axis, base: float) -> None:
    """Label an axis of logarithms with round values of the numbers themselves."""
    axis.axes.autoscale_view()
    low, high = np.log10(base) * np.array(sorted(axis.get_view_interval()))
    if high - low < 0.7:
        values = np.array(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(10**low, 10**high))
    else:
        powers = 10.0 ** np.arange(np.floor(low), high + 1, np.ceil((high - low) / 7))
        values = np.outer(powers, [1, 2, 3, 5] if high - low < 1.5 else [1, 3] if high - low < 3 else [1]).ravel()
    values = values[values > 0]
    _set_ticks(axis, np.log(values) / np.log(base), distinct(values) if high - low < 0.7 else list(map(number, values)))


def feature_axis(axis: Axis, space: Space, name: str, limits: tuple[float, float] | None = None) -> None:
    scale, axes = space.scales[name], axis.axes
    margin = 0 if scale.levels else (scale.stop - scale.start) / 50
    (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(limits or (scale.start - margin, scale.stop + margin))
    if scale.levels:
        _set_ticks(axis, range(scale.count), snug(space.levels(name), LEVEL_INCHES))
    elif scale.log:
        log_ticks(axis, 10)
    elif space.features[name].time:
        locator: Any = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        ticks = locator.tick_values(*from_days(np.array(axis.get_view_interval())).tolist())
        _set_ticks(axis, ticks, dates(np.array(ticks)))
    elif scale.is_whole:
        axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    axis.set_label_text(snug([name], 3 if axis is axes.xaxis else 2)[0] + " (log scale)" * scale.log)
