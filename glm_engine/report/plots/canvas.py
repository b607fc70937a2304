"""What every chart shares: its look, its axes, and its way into the page."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from glm_engine.data.times import from_days
from glm_engine.report.scales import Array, Space
from glm_engine.report.text import label, number

COLOURS = ["#1f66ab", "#dd6b20", "#2a9670", "#b8478f", "#7a5fc0", "#b8940f", "#45a5cc", "#8c5a3c"]
MODEL, DATA = COLOURS[:2]
INK, MUTED, BARS = "#26303b", "#7b8694", "#dfe4ea"

_STYLE: Any = {
    "svg.fonttype": "none",  # The browser sets the text, in whatever script it is.
    "text.parse_math": False,
    "text.hinting": "none",
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.edgecolor": "#b9c1cb",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e9ecf0",
    "lines.linewidth": 1.7,
    "lines.markersize": 4.5,
    "xtick.color": "#b9c1cb",
    "xtick.labelcolor": "#56616e",
    "ytick.labelcolor": "#56616e",
    "ytick.major.size": 0,
}
_PREAMBLE, _GROUP_ID = re.compile(r".*?<svg [^>]*?(viewBox=\"[^\"]*\")[^>]*>", re.DOTALL), re.compile(r'<g id="[^"]*"')


class Key(NamedTuple):
    text: str
    colour: str
    shape: Literal["line", "dot", "block"] = "line"


class Chart(NamedTuple):
    """The title, key and note are set by the page, where long names can wrap."""

    title: str
    note: str
    keys: Sequence[Key]
    svg: Markup


@contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def canvas(x: str = "", y: str = "", width: float = 5.0, height: float = 3.0) -> Axes:
    figure = Figure((width, height))
    axes = figure.add_subplot()
    axes.set(xlabel=x and snug(x, width - 1), ylabel=y and snug(y, height - 0.5))
    axes.use_sticky_edges = False
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    return axes


def chart(axes: Axes, title: str, note: str = "", keys: Sequence[Key] = ()) -> Chart:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    _fit_margins(figure, axes)
    with mpl.rc_context({"svg.hashsalt": title}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside a page, the drawing needs no preamble, and its ids would repeat. matplotlib has escaped its text.
    svg = _GROUP_ID.sub("<g", _PREAMBLE.sub(r'<svg aria-hidden="true" \1>', text.getvalue(), count=1))
    return Chart(title, note, keys, Markup(svg))


def _fit_margins(figure: Figure, axes: Axes) -> None:
    """From the lengths of the labels, which is far quicker than a layout engine."""
    for axis in (axes.xaxis, axes.yaxis):
        _fix_ticks(axis)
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


def _fix_ticks(axis: Axis) -> None:
    axis.axes.autoscale_view()
    if isinstance(axis.get_major_locator(), MaxNLocator):
        _set_ticks(axis, ticks := axis.get_majorticklocs(), _distinct(ticks))


def snug(value: Any, inches: float) -> str:
    """A name, shortened until it fits."""
    return next(text for most in range(60, 2, -2) if _inches(text := label(value, most)) <= inches or most == 4)


def _inches(text: str) -> float:
    return sum(map(_letter_inches, text))


def _lengths(axis: Axis) -> list[float]:
    texts = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())) or [""]
    return list(map(_inches, texts))


@lru_cache(maxsize=4096)
def _letter_inches(letter: str) -> float:
    return float(text_to_path.get_text_width_height_descent(letter, FontProperties(size=8.5), False)[0]) / 72 + 0.005


def _distinct(ticks: Any) -> list[str]:
    """With as few digits as tell them apart."""
    ticks = np.where(np.abs(ticks) < 1e-9 * np.ptp(ticks), 0, ticks)
    digits = np.log10(np.abs(ticks).max() / np.ptp(ticks)) if np.ptp(ticks) else 0
    return [number(tick, 4 + int(max(digits, 0))) for tick in ticks]


def _dates(days: Array) -> list[str]:
    """With the time of day only if some have one."""
    seconds = np.rint(days * 86_400)
    unit: Any = "s" if (seconds % 60).any() else "m" if (seconds % 86_400).any() else "D"
    return [text.replace("T", " ") for text in np.datetime_as_string(seconds.astype("datetime64[s]"), unit)]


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
    _set_ticks(
        axis, np.log(values) / np.log(base), _distinct(values) if high - low < 0.7 else list(map(number, values))
    )


def feature_axis(axis: Axis, space: Space, name: str, limits: tuple[float, float] | None = None) -> None:
    scale, axes = space.scales[name], axis.axes
    margin = 0 if scale.levels else (scale.stop - scale.start) / 50
    (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(limits or (scale.start - margin, scale.stop + margin))
    if scale.levels:
        _set_ticks(axis, range(scale.count), [snug(position_name(space, name, at), 1.3) for at in range(scale.count)])
    elif scale.log:
        log_ticks(axis, 10)
    elif space.features[name].time:
        locator: Any = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        ticks = locator.tick_values(*from_days(np.array(axis.get_view_interval())).tolist())
        _set_ticks(axis, ticks, _dates(np.array(ticks)))
    axis.set_label_text(snug(name, 3) + " (log scale)" * scale.log)


def position_name(space: Space, name: str, position: float) -> str:
    value, levels = space.scales[name].values(np.array(position)), space.features[name].levels
    if space.features[name].time:
        return _dates(np.atleast_1d(value))[0]
    return label(levels[int(value)], 40) if levels else _distinct(np.array([value, value + space.scales[name].step]))[0]


def backdrop(axes: Axes, edges: Array, weights: Array, gaps: bool) -> None:
    """Bars whose areas are the weights, in room that is made for them below the scale."""
    _fix_ticks(axes.yaxis)
    low, high = axes.get_ylim()
    widths = np.diff(edges)
    heights = weights / widths / (weights / widths).max() * 0.22
    inset = widths.min() * (0.14 if gaps else 0.04)
    x = np.column_stack([edges[:-1] + inset, edges[1:] - inset]).repeat(2)
    y = np.outer(heights, [0, 1, 1, 0]).ravel()
    axes.fill(x, y, color=BARS, linewidth=0, transform=axes.get_xaxis_transform(), zorder=0.6)
    axes.set_ylim(low - (high - low) * 0.36, high)
    top = heights.argmax()
    middle, share = (edges[top] + edges[top + 1]) / 2, f"{number(100 * weights[top], 2)}%"
    axes.text(middle, 0.23, share, transform=axes.get_xaxis_transform(), ha="center", size=7.5, color=MUTED)


def estimates(axes: Axes, x: Array, y: Array, reach: Array, colour: str, points: bool, small: bool = False) -> None:
    """A curve in its band, or points with whiskers."""
    if points:
        whiskers = np.column_stack([y - reach, y + reach, y * np.nan]).ravel()
        axes.plot(x.repeat(3), whiskers, color=colour, linewidth=0.5 if small else 1.1)
        axes.plot(x, y, "o", color=colour, markersize=2.2 if small else 4.5)
    else:
        axes.fill_between(x, y - reach, y + reach, color=colour, alpha=0.16, linewidth=0)
        axes.plot(x, y, color=colour)


def dodged(x: Array, at: int, count: int) -> Array:
    """Several series at the same levels stand side by side."""
    return x + (at - (count - 1) / 2) * min(0.6 / count, 0.16)


def series_keys(names: Sequence[str], shape: Literal["line", "dot", "block"] = "line") -> list[Key]:
    return [Key(name, colour, shape) for name, colour in zip(names, COLOURS, strict=False)]
