"""What every chart shares: its look, its marks, and its way into the page."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from glm_engine.report.numbers import number
from glm_engine.report.plots.axes import fit_margins, fix_ticks, snug
from glm_engine.report.scales import Array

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
    axes: Axes


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with style():
            self.savefig(text, format="svg")
        return text.getvalue()


@contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def canvas(x: str = "", y: str = "", width: float = 5.0, height: float = 3.0) -> Axes:
    figure = Plot((width, height))
    axes = figure.add_subplot()
    axes.set(xlabel=x and snug([x], width - 1)[0], ylabel=y and snug([y], height - 0.5)[0])
    axes.use_sticky_edges = False
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    return axes


def chart(axes: Axes, title: str, note: str = "", keys: Sequence[Key] = ()) -> Chart:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    fit_margins(figure, axes)
    with mpl.rc_context({"svg.hashsalt": title}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside a page, the drawing needs no preamble, and its ids would repeat. matplotlib has escaped its text.
    svg = _GROUP_ID.sub("<g", _PREAMBLE.sub(r'<svg aria-hidden="true" \1>', text.getvalue(), count=1))
    return Chart(title, note, keys, Markup(svg), axes)


def backdrop(axes: Axes, middles: Array, width: float, shares: Array) -> None:
    """Bars of one width whose heights are the shares, in room that is made for them below the scale."""
    fix_ticks(axes.yaxis)
    low, high = axes.get_ylim()
    x = np.add.outer(middles, [-width / 2, width / 2]).repeat(2)
    y = np.outer(shares / shares.max() * 0.22, [0, 1, 1, 0]).ravel()
    axes.fill(x, y, color=BARS, linewidth=0, transform=axes.get_xaxis_transform(), zorder=0.6)
    axes.set_ylim(low - (high - low) * 0.4, high)
    share = f"{number(100 * shares.max(), 3 if shares.max() > 0.995 else 2)}%"
    axes.text(
        middles[shares.argmax()], 0.23, share, transform=axes.get_xaxis_transform(), ha="center", size=7.5, color=MUTED
    )


def estimates(axes: Axes, x: Array, y: Array, reach: Array, colour: str, points: bool, small: bool = False) -> None:
    """A curve in its band, or points with whiskers."""
    if points:
        whiskers = np.column_stack([y - reach, y + reach, y * np.nan]).ravel()
        axes.plot(x.repeat(3), whiskers, color=colour, linewidth=0.5 if small else 1.1)
        axes.plot(x, y, "o", color=colour, markersize=2.2 if small else 4.5)
    else:
        axes.fill_between(x, y - reach, y + reach, color=colour, alpha=0.16, linewidth=0)
        axes.plot(x, y, color=colour)
        known = np.pad(np.isfinite(y), 1)
        if (alone := known[1:-1] & ~known[:-2] & ~known[2:]).any():  # A line would not show these.
            estimates(axes, x[alone], y[alone], reach[alone], colour, points=True)


def dodged(x: Array, at: int, count: int) -> Array:
    """Several series at the same levels stand side by side."""
    return x + (at - (count - 1) / 2) * min(0.6 / count, 0.16)


def series_keys(names: Sequence[str], shape: Literal["line", "dot", "block"] = "line") -> list[Key]:
    return [Key(name, colour, shape) for name, colour in zip(names, COLOURS, strict=False)]
