"""A model's report: what goes on the page."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from glm_engine.model import effects
from glm_engine.model.file import GroupEffects
from glm_engine.model.model import Model
from glm_engine.report import text
from glm_engine.report.aggregates import Aggregates, strongest
from glm_engine.report.bins import FEWEST_ROWS
from glm_engine.report.plots.canvas import Chart, style
from glm_engine.report.plots.forest import forest_charts
from glm_engine.report.plots.groups import group_chart
from glm_engine.report.plots.quality import fit_charts, training_charts
from glm_engine.report.plots.surfaces import surface_charts
from glm_engine.report.plots.terms import effect_charts, feature_chart
from glm_engine.report.plots.textbook import textbook_chart
from glm_engine.report.rendering import render
from glm_engine.report.scales import Space

_MOST_ROWS = 2000
_MOST_GROUP_CHARTS = 12
_HEADLINES = {
    "aliased": "Redundant columns",
    "boundary": "The fit lies on a boundary",
    "concurvity": "Smooths that stand in for other terms",
    "few_clusters": "Few clusters",
    "many_levels": "Many absorbed levels: the standard errors are too small",
    "levels_not_listed": "Too many levels to list",
    "linear_programme": "A linear programme finished the fit",
    "not_converged": "The fit did not converge",
    "not_separable": "No hyperplane separates the classes",
    "overdispersion": "More spread than the family allows",
    "rows_dropped": "Rows were dropped",
    "saturated": "As many coefficients as rows",
    "separation": "Separation: some estimates are infinite",
    "similar_levels": "Levels that look alike",
    "singleton_level": "Levels with one row",
    "small_basis": "A smooth may need a larger basis",
    "thin_level": "Levels with few rows",
    "underdispersion": "Less spread than the family expects",
    "zero_variance": "A random effect with no variance",
}


class Origin(NamedTuple):
    """What a service knows of a model, and the model does not know of itself."""

    name: str | None = None
    version: int | None = None
    id: str | None = None
    parent: str | None = None
    finished_at: float | None = None


def report_page(model: Model, kept: Aggregates | None, origin: Origin) -> str:
    model = model.abridged
    space, strengths = Space.of(model, kept.scales if kept else {}), effects.strengths(model)
    terms, undrawn, flat = strongest(strengths), list[str](), list[str]()

    def drawn(name: str, draw: Callable[..., Chart | Iterable[Chart] | None], *arguments: Any) -> list[Chart]:
        """An imported model may hold numbers that no axis can. The page then says which chart it lacks."""
        try:
            charts = draw(*arguments) or ()
            return [charts] if isinstance(charts, Chart) else list(charts)
        except Exception as error:
            logging.getLogger(__name__).error("unexpected error", exc_info=error)
            undrawn.append(name)
            return []

    def of_term(columns: tuple[str, ...]) -> list[Chart]:
        name = " × ".join(columns)
        charts: list[Chart] = []
        if effects.has_shape(model, columns):
            charts = drawn(f"the effect of {name}", effect_charts, space, columns, kept)
            if not charts and f"the effect of {name}" not in undrawn:
                flat.append(name)
                return []
        charts = drawn(f"the surface of {name}", surface_charts, space, columns, kept) + charts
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
            "terms": [chart for charts in sorted(map(of_term, terms), key=len, reverse=True) for chart in charts],
            "groups": [chart for levels in groups[:_MOST_GROUP_CHARTS] for chart in of_group(levels)],
            "fit": drawn("the fit to the rows", fit_charts, model, kept) if kept else [],
            "training": drawn("the course of the fit", training_charts, model),
        }
    return render(
        "report.html",
        origin=origin,
        spec=model.spec,
        summary=model.summary,
        target=model.target,
        kept=kept,
        variances=list(map(_variance, model.file.random_effects)),
        constraints=_constraints(model),
        more_groups=len(groups[_MOST_GROUP_CHARTS:]),
        has_errors=model.file.std_errors is not None,
        charts=charts,
        undrawn=undrawn,
        headlines=_HEADLINES,
        figures=_figures(model, kept),
        settings=_settings(model),
        confusion=_confusion(model, kept) if kept and kept.confusion else None,
        ratio=text.ratio_name(model),
        weight=text.weight_name(model),
        terms_shown=len(terms),
        term_count=len(strengths),
        flat=flat,
        most_rows=_MOST_ROWS,
        fewest_rows=FEWEST_ROWS,
    )


def _figures(model: Model, kept: Aggregates | None) -> dict[str, str]:
    summary, figures = model.summary, {"Rows": f"{model.summary.rows:,}"}
    if len(model.file.encoding.listed_terms) == len(model.file.encoding.placed) or summary.edf is None:
        figures["Coefficients"] = f"{len(summary.coefficients):,}"
    else:
        figures["Degrees of freedom used"] = text.number(summary.edf)
    if summary.deviance is not None and summary.null_deviance:
        figures["Deviance explained"] = f"{1 - summary.deviance / summary.null_deviance:z.1%}"
    if kept and kept.confusion and len(kept.confusion) == len(summary.classes or ()):
        figures["Training accuracy"] = f"{np.trace(kept.confusion) / np.sum(kept.confusion):.1%}"
    numbers = {"Deviance": summary.deviance, "Null deviance": summary.null_deviance, "AIC": summary.aic}
    numbers |= {name.capitalize(): summary.parameters.get(name) for name in ("margin", "updates", "mistakes")}
    return figures | {name: text.number(value, 5) for name, value in numbers.items() if isinstance(value, int | float)}


def _variance(own: GroupEffects) -> dict[str, Any]:
    """A row of the table of variance components."""
    correlations = ", ".join(f"{text.label(name, 40)}: {text.number(r, 2)}" for name, r in own.correlations.items())
    return dict(own) | {"correlations": correlations, "credibility": float(np.median(own.credibilities))}


def _constraints(model: Model) -> dict[str, str]:
    asked = model.spec.constraints or {}
    return {name: _shown(constraint.model_dump(exclude_none=True)) for name, constraint in asked.items()}


def _settings(model: Model) -> dict[str, str]:
    """The request's fields that are in use, and the statistics that the headline leaves out."""
    spec, summary = model.spec, model.summary
    fields = spec.model_dump(exclude_defaults=True, exclude={"name", "constraints"})
    fields |= summary.model_dump(include={"dispersion", "df_residual", "log_likelihood", "bic"}) | summary.parameters
    names = {"df_residual": "Residual degrees of freedom", "log_likelihood": "Log-likelihood", "bic": "BIC"}
    return {
        names.get(name, text.label(name, 40).replace("_", " ").capitalize()): _shown(value)
        for name, value in fields.items()
        if value is not None
    }


def _shown(value: Any, longest: int = 2000) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{text.label(name)}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(_shown(item, 60) for item in value[:40]) + f" and {len(value) - 40:,} more" * (len(value) > 40)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return text.number(value, 6) if isinstance(value, float) else text.label(value, longest)


def _confusion(model: Model, kept: Aggregates) -> dict[str, Any]:
    counts, classes = np.array(kept.confusion, float), model.summary.classes or []
    names = [text.label(classes[at], 24) for at in (kept.classes if len(classes) > 2 else (0, 1))]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    return {"names": [*names, "All others"][: len(counts)], "counts": counts.tolist(), "shares": shares.tolist()}
