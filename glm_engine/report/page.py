"""A model's report: what goes on the page."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from glm_engine.printing.summary import product_name
from glm_engine.report import effects, tables, text
from glm_engine.report.aggregates import Aggregates, drawn_terms
from glm_engine.report.bins import FEWEST_ROWS
from glm_engine.report.curves import Term
from glm_engine.report.drawable import Drawable
from glm_engine.report.features import strengths_of
from glm_engine.report.plots.actuals import feature_chart
from glm_engine.report.plots.canvas import Chart, style
from glm_engine.report.plots.forest import forest_charts
from glm_engine.report.plots.groups import group_chart
from glm_engine.report.plots.quality import fit_charts, holdout_chart, training_charts
from glm_engine.report.plots.terms import effect_charts
from glm_engine.report.plots.textbook import textbook_chart
from glm_engine.report.rendering import render
from glm_engine.report.scales import Space
from glm_engine.report.time_parts import as_drawn, time_parts

_MOST_GROUP_CHARTS = 12
_HEADLINES = {
    "aliased": "Redundant columns",
    "boundary": "The fit lies on a boundary",
    "concurvity": "Smooths that stand in for other terms",
    "empty_rows": "Empty rows were skipped",
    "few_clusters": "Few clusters",
    "many_levels": "Many absorbed levels: the standard errors are too small",
    "largest_listed": "Only the largest coefficients are listed",
    "levels_without_price": "Levels that one of the parts has not seen",
    "levels_not_listed": "Too many levels to list",
    "linear_programme": "A linear programme finished the fit",
    "miscalibrated": "The predictions miss the total",
    "missing_as_level": "A level that may mean missing",
    "not_converged": "The fit did not converge",
    "not_separable": "No hyperplane separates the classes",
    "overdispersion": "More spread than the family allows",
    "rows_dropped": "Rows were dropped",
    "saturated": "As many coefficients as rows",
    "separation": "Separation: some estimates are infinite",
    "similar_levels": "Levels that look alike",
    "singleton_level": "Levels with one row",
    "small_basis": "A smooth may need a larger basis",
    "threshold": "Another threshold would label better",
    "thin_level": "Levels with few rows",
    "underdispersion": "Less spread than the family expects",
    "weights_as_counts": "Weights that may be counts",
    "zero_variance": "A random effect with no variance",
}


class Origin(NamedTuple):
    """What a service knows of a model, and the model does not know of itself."""

    name: str | None = None
    version: int | None = None
    id: str | None = None
    parent: str | None = None
    finished_at: float | None = None
    standing: Sequence[str] = ()
    """Such as "served" and "pinned"."""
    remark: str | None = None
    tags: Mapping[str, str] = {}
    links: Mapping[str, str] = {}
    """Addresses by their texts."""


def report_page(model: Drawable, kept: Aggregates | None, origin: Origin) -> str:
    parts, model = list(time_parts(model)), as_drawn(model)
    space, terms = Space.of(model, kept.scales if kept else {}), drawn_terms(model)
    undrawn, flat, undetermined = list[str](), list[str](), list[str]()

    def drawn(name: str, draw: Callable[..., Chart | Iterable[Chart] | None], *arguments: Any) -> list[Chart]:
        """An imported model may hold numbers that no axis can. The page then says which chart it lacks."""
        try:
            charts = draw(*arguments) or ()
            return [charts] if isinstance(charts, Chart) else list(charts)
        except Exception as error:
            logging.getLogger(__name__).error("unexpected error", exc_info=error)
            undrawn.append(name)
            return []

    def effect_of(columns: Term) -> list[Chart]:
        charts, is_determined = effect_charts(space, columns, kept)
        if not charts:
            (flat if is_determined else undetermined).append(text.term_name(columns))
        return charts

    def of_term(columns: Term) -> list[Chart]:
        name = " × ".join(columns)
        charts = [] if effects.is_grouping(model, columns) else drawn(f"the effect of {name}", effect_of, columns)
        if kept and name in kept.by_feature:
            charts += drawn(f"actual and expected by {name}", feature_chart, space, name, kept)
        return charts

    def of_group(levels: effects.LevelEffects) -> list[Chart]:
        return drawn(f"the levels of {levels.group}", group_chart, model, levels)

    groups = list(effects.level_effects(model))
    with style():
        charts = {
            "textbook": drawn("the model in one picture", textbook_chart, space, kept),
            "forest": drawn("the forest plot", forest_charts, model),
            # Pairs of charts come first, so that each pair has a row of the page to itself.
            "terms": [chart for own in sorted(map(of_term, terms), key=lambda own: len(own) % 2) for chart in own],
            "groups": [chart for levels in groups[:_MOST_GROUP_CHARTS] for chart in of_group(levels)],
            "fit": drawn("the fit to the rows", fit_charts, model, kept) if kept else [],
            "holdout": drawn("the fit to the held-out rows", holdout_chart, model),
            "training": drawn("the course of the fit", training_charts, model),
        }
    return render(
        "report.html",
        origin=origin,
        spec=model.spec,
        summary=model.summary,
        target=model.target,
        kept=kept,
        coefficients=tables.coefficient_rows(model, tables.MOST_ROWS),
        variances=list(map(tables.variance, model.file.random_effects)),
        constraints=tables.constraints(model),
        more_groups=len(groups[_MOST_GROUP_CHARTS:]),
        has_errors=model.file.std_errors is not None,
        charts=charts,
        undrawn=undrawn,
        headlines=_HEADLINES,
        figures=tables.figures(model, kept),
        product=product_name(model.summary),
        holdout=tables.holdout_scores(model),
        settings=tables.settings(model),
        confusion=tables.confusion(model, kept) if kept and kept.confusion else None,
        ratio=text.ratio_name(model),
        weight=text.weight_name(model),
        terms_shown=len(terms),
        term_count=len(strengths_of(model)),
        flat=flat,
        time_parts=parts,
        undetermined=undetermined,
        most_rows=tables.MOST_ROWS,
        fewest_rows=FEWEST_ROWS,
    )
