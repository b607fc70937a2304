"""The report and its charts for the library's users."""

import textwrap
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.report import effects
from glm_engine.report.aggregates import Aggregates
from glm_engine.report.drawable import Drawable
from glm_engine.report.features import columns_of, features_of
from glm_engine.report.page import Origin, report_page
from glm_engine.report.plots.canvas import INK, MUTED, Chart, style
from glm_engine.report.plots.groups import group_chart
from glm_engine.report.plots.terms import effect_charts
from glm_engine.report.scales import Space
from glm_engine.report.time_parts import as_drawn

_MARKERS = {"line": "", "dot": "o", "block": "s"}
_NOTE_WIDTH = 105
_FRAME = "width: 100%; height: 720px; border: 0"


class Report(str):
    """A whole HTML page."""

    def __repr__(self) -> str:
        return f"<Report: {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        """In a frame, so that its style stays out of the notebook. The base keeps its links inside that frame."""
        page = escape(self.replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe sandbox srcdoc="{page}" title="Model report" style="{_FRAME}"></iframe>'

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self, encoding="utf-8")


def report(model: Drawable, data: Any = None) -> Report:
    kept = None if data is None else Aggregates.of(model, data)
    return Report(report_page(model, kept, Origin(name=model.spec.name)))


def plot(model: Drawable, names: tuple[str, ...], data: Any = None, class_: Any = None) -> Figure:
    kept, model = None if data is None else Aggregates.of(model, data), as_drawn(model)
    columns, only = _columns(model, names), _predictor(model, class_)
    space = Space.of(model, kept.scales if kept else {})
    with style():
        if effects.is_grouping(model, columns):
            own = (levels for levels in effects.level_effects(model) if set(levels.columns) == set(columns))
            charts = [group_chart(model, levels) for levels in own if class_ in (None, levels.class_)]
            is_determined = True
        else:
            charts, is_determined = effect_charts(space, columns, kept, only)  # type: ignore[assignment]
        if first := next(filter(None, charts), None):
            return _standing_alone(first)
    why = "it is 0 everywhere" if is_determined else "the training data cannot tell it from that of other columns"
    raise InputError(f"The effect of {listing(columns)} has no plot: {why}.")


def _columns(model: Drawable, names: tuple[str, ...]) -> tuple[str, ...]:
    """A name is a column's, or a term's as the summary spells it."""
    encoding = model.file.encoding
    known = {placed.name: columns_of(encoding, placed) for placed in encoding.placed}
    known |= {name: (name,) for name in encoding.columns}
    if not names:
        raise InputError(f"Name the column or columns to plot. The model has {listing(encoding.columns)}.")
    sparse = {own for placed in encoding.sparse_terms for own in (placed.name, *columns_of(encoding, placed))}
    for name in names:
        if name in sparse and name not in features_of(model):
            raise InputError(f"{quote(name)} has too many columns for one plot. The summary lists the largest.")
        if name not in known:
            remedy = suggestion(name, known) or f" Its columns are {listing(encoding.columns)}."
            raise InputError(f"The model has no column or term {quote(name)}.{remedy}")
    return tuple(dict.fromkeys(column for name in names for column in known[name]))


def _predictor(model: Drawable, class_: Any) -> int | None:
    classes = model.summary.classes if len(model.file.coefficients) > 1 else None
    if class_ is None:
        return None
    if not classes:
        raise InputError("This model has one effect for all its outcomes. Leave out `class_`.")
    if class_ not in classes:
        raise InputError(f"The model has no class {quote(class_)}. Its classes are {listing(classes)}.")
    return classes.index(class_)


def _standing_alone(chart: Chart) -> Figure:
    """With the title, key and note that a page would set around it."""
    figure = chart.axes.get_figure(root=True)
    assert figure is not None
    figure.set_size_inches(*(figure.get_size_inches() + 1.5))
    figure.set_layout_engine("constrained")
    figure.suptitle(chart.title, x=0.01, ha="left", size=11, weight="bold", color=INK)
    figure.supxlabel(textwrap.fill(chart.note, _NOTE_WIDTH), x=0.01, ha="left", size=8, color=MUTED)
    if chart.keys:
        handles = [
            Line2D([], [], color=key.colour, marker=_MARKERS[key.shape], linestyle="-" if key.shape == "line" else "")
            for key in chart.keys
        ]
        texts = [key.text for key in chart.keys]
        columns = max(_NOTE_WIDTH // (max(map(len, texts)) + 12), 1)
        chart.axes.legend(handles, texts, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    return figure
