"""What can be said of groups: a random effect's variance and credibilities, and an absorbed factor's lone rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.errors import listing, quote
from glm_engine.model.summary import Finding
from glm_engine.selection.priors import Prior
from glm_engine.selection.reml import Smoothing
from glm_engine.solvers.fit import Fit
from glm_engine.stored import finite
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.variables import INTERCEPT, Slopes

# A prior this many times as strong as a typical group's rows leaves the groups no effect to speak of.
_OVERWHELMING = 1e5
# More levels than this are counted in a finding, but not listed.
MOST_NAMED = 1000


class RandomEffects(NamedTuple):
    variances: list[dict[str, Any]]
    """As `summary.random_effects`."""
    findings: list[Finding]


def random_effects(
    fit: Fit, encoding: Encoding, smoothing: Smoothing, variances: Array | None, classes: list[Any]
) -> RandomEffects:
    """`variances` are those of θ, where they are known."""
    found = RandomEffects([], [])
    by_start = {placed.start: placed for placed in encoding.placed if isinstance(placed.term, RandomEffect)}
    for prior in smoothing.priors.parts:
        if placed := by_start.get(int(prior.penalty.columns[0, 0])):
            _describe(found, fit, encoding, placed, prior, smoothing, variances, classes[prior.predictor])
    return found


def _describe(
    found: RandomEffects,
    fit: Fit,
    encoding: Encoding,
    placed: Placed,
    prior: Prior,
    smoothing: Smoothing,
    variances: Array | None,
    label: Any,
) -> None:
    assert fit.point.hessian is not None
    group, *slopes = (encoding.variables[at] for at in placed.term.variables)
    names = slopes[0].names if slopes and isinstance(slopes[0], Slopes) else [INTERCEPT]
    parameters, seen = smoothing.parameters[prior.parameters], prior.positions[:-1]
    inverse, information = prior.penalty.at(parameters).inverse, fit.point.hessian.diagonal()[seen]
    weighs = inverse.diagonal() * information
    is_zero = weighs.mean(axis=0) < 1 / _OVERWHELMING
    deviations = np.sqrt(inverse.diagonal())
    correlations = inverse / np.outer(deviations, deviations)
    for at, name in enumerate(names):
        others = [other for other in range(len(names)) if other != at and prior.penalty.pattern[at, other]]
        with_others = {
            names[other]: None if is_zero[[at, other]].any() else correlations[at, other] for other in others
        }
        found.variances.append(
            {
                "group": group.name,
                "term": name,
                "class": label,
                "columns": (int(prior.penalty.columns[0, at]), len(seen)),
            }
            | {"std_dev": 0.0 if is_zero[at] else deviations[at] * np.sqrt(smoothing.dispersion)}
            | {"correlations": with_others, "predictor": prior.predictor}
            | {"credibilities": (weighs[:, at] / (1 + weighs[:, at])).tolist()}
            | {"std_errors": None if variances is None else finite(np.sqrt(variances[seen[:, at]]))}
        )
    if zero := [name for name, is_none in zip(names, is_zero, strict=True) if is_none]:
        problem = f"the variance of {listing(zero)} is 0: the groups differ no more than chance would have them"
    elif len(names) > 1 and np.linalg.eigvalsh(correlations)[0] < 10 / _OVERWHELMING:
        problem = "the effects are perfectly correlated: the groups vary in fewer ways than it allows"
    else:
        return
    message = f"In {quote(placed.name)}, {problem}. The fit is valid, and a simpler term would predict alike."
    found.findings.append(Finding(code="zero_variance", message=message, columns=group.columns))


def singletons(encoding: Encoding, column_rows: Array) -> Iterator[Finding]:
    for placed in encoding.spanning_terms:
        if len(lone := placed.start + np.flatnonzero(column_rows[placed.span] == 1)):
            levels = encoding.cell_names(lone[:MOST_NAMED])
            yield Finding(
                code="singleton_level",
                message=f"{len(lone)} of the levels of {quote(placed.name)} have one row each ({listing(levels, count=len(lone))}). Such "
                "a row is fitted exactly, so it says nothing of the other coefficients, and its level's effect is that "
                "one row. For an effect that leans on the other levels, use a random effect.",
                columns=encoding.columns_of(lone[:1]),
                levels=levels,
            )
