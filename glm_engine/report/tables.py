"""The report's tables."""

from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np

from glm_engine.design.listing import listed_coefficients
from glm_engine.model.file import GroupEffects
from glm_engine.model.summary import Coefficient
from glm_engine.printing.coefficients import infinite_estimates
from glm_engine.printing.summary import held_out
from glm_engine.report.aggregates import Aggregates
from glm_engine.report.drawable import Drawable
from glm_engine.report.names import label, labels, reading_order
from glm_engine.report.numbers import number
from glm_engine.terms.variables import Factor

MOST_ROWS = 2000
_STATISTICS = {
    "df_residual": "Residual degrees of freedom",
    "adjusted_r_squared": "Adjusted R²",
    "log_likelihood": "Log-likelihood",
    "bic": "BIC",
}


class Row(NamedTuple):
    """Of the table of coefficients."""

    entry: Coefficient
    is_infinite: bool = False
    is_base: bool = False


def coefficient_rows(model: Drawable, most: int | None = None) -> list[Row]:
    """The summary's, with each factor's levels in reading order and its base level among them."""
    encoding, summary = model.file.encoding, model.summary
    bases, terms, levels = list[list[str]](), dict[str, int](), dict[str, Any]()
    owners = [f"{part.name}: " for part in summary.parts for _ in range(part.terms)]
    for placed, owner in zip(encoding.placed, chain(owners, repeat("")), strict=False):
        factor, *others = (encoding.variables[at] for at in placed.term.variables)
        is_shown = placed.term.is_listed and factor.size <= len(summary.coefficients) + 1
        if is_shown and isinstance(factor, Factor) and not others:
            names = [owner + factor.name + suffix for suffix in factor.suffixes]
            terms |= dict.fromkeys(names, len(bases))
            levels |= dict(zip(names, factor.levels, strict=True))
            bases.append(names[: len(placed.term.contrasts)])
    rows, listed = [], list(map(Row, summary.coefficients, infinite_estimates(summary)))[:most]
    for (class_, term), group in groupby(listed, lambda row: (row.entry.class_, terms.get(row.entry.name))):
        own = list(group)
        if term is not None:
            own[:0] = [_base_row(name, class_) for name in bases[term]]
            own = [own[at] for at in reading_order([levels[row.entry.name] for row in own])]
        rows += own
    return rows


def _base_row(name: str, class_: Any) -> Row:
    return Row(Coefficient.model_validate({"name": name, "class": class_, "estimate": 0, "ratio": 1}), is_base=True)


def figures(model: Drawable, kept: Aggregates | None) -> dict[str, str]:
    summary, figures = model.summary, {"Rows": f"{model.summary.rows:,}"}
    if len(model.file.encoding.listed_terms) == len(model.file.encoding.placed) or summary.edf is None:
        figures["Coefficients"] = f"{len(listed_coefficients(model.file.encoding, model.spec, model.file.family)[0]):,}"
    else:
        figures["Degrees of freedom used"] = number(summary.edf)
    if summary.r_squared is not None:
        figures["R²"] = f"{summary.r_squared:z.3f}"
    elif summary.deviance_explained is not None:
        figures["Deviance explained"] = f"{summary.deviance_explained:z.1%}"
    if kept and kept.confusion and len(kept.confusion) == len(summary.classes or ()):
        figures["Training accuracy" if kept.rows == summary.rows else "Accuracy"] = (
            f"{np.trace(kept.confusion) / np.sum(kept.confusion):.1%}"
        )
    numbers = {"Deviance": summary.deviance, "Null deviance": summary.null_deviance, "AIC": summary.aic}
    numbers |= {name.capitalize(): summary.parameters.get(name) for name in ("margin", "updates", "mistakes")}
    return figures | {name: number(value, 5) for name, value in numbers.items() if isinstance(value, int | float)}


def holdout_scores(model: Drawable) -> dict[str, str]:
    scores = model.summary.holdout
    return {name: number(value, 5) for name, value in held_out(scores.model_dump()).items()} if scores else {}


def variance(own: GroupEffects) -> dict[str, Any]:
    """A row of the table of variance components."""
    correlations = ", ".join(f"{label(name, 40)}: {number(r, 2)}" for name, r in own.correlations.items())
    return dict(own) | {"correlations": correlations, "credibility": float(np.median(own.credibilities))}


def constraints(model: Drawable) -> dict[str, str]:
    asked = model.spec.constraints or {}
    return {name: _shown(constraint.model_dump(exclude_none=True)) for name, constraint in asked.items()}


def settings(model: Drawable) -> dict[str, str]:
    """The request's fields that are in use, and the statistics that the headline leaves out."""
    spec, summary = model.spec, model.summary
    fields = spec.model_dump(exclude_defaults=True, exclude={"name", "constraints", "tags"})
    fields |= summary.model_dump(include={"dispersion", "data_hash", *_STATISTICS}) | summary.parameters
    return {
        _STATISTICS.get(name, label(name, 40).replace("_", " ").capitalize()): _shown(value)
        for name, value in fields.items()
        if value is not None
    }


def _shown(value: Any, longest: int = 2000) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{label(name)}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(_shown(item, 60) for item in value[:40]) + f" and {len(value) - 40:,} more" * (len(value) > 40)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value, 6) if isinstance(value, float) else label(value, longest)


def confusion(model: Drawable, kept: Aggregates) -> dict[str, Any]:
    counts, classes = np.array(kept.confusion, float), model.summary.classes or []
    names = labels([classes[at] for at in (kept.classes if len(classes) > 2 else (0, 1))], 24)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    return {"names": [*names, "All others"][: len(counts)], "counts": counts.tolist(), "shares": shares.tolist()}
