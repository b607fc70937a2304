"""What can be said of groups: a random effect's variance and credibilities, and an absorbed factor's lone rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.errors import InputError, listing, quote
from glm_engine.model.summary import Finding
from glm_engine.selection.priors import Prior
from glm_engine.selection.reml import Smoothing
from glm_engine.solvers.fit import Fit
from glm_engine.stored import finite
from glm_engine.terms.penalties import Unstructured
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.variables import INTERCEPT, Slopes, Variable

# A prior this many times as strong as a typical group's rows leaves the groups no effect to speak of.
_OVERWHELMING = 1e5
# One this many times as weak is at the end of REML's range, because the rows have next to no noise.
_NEGLIGIBLE = 1e11
# Groups that keep less than this share of their credibility beside the other terms have no effects of their own.
_SPANNED = 1e-7
# Effects that differ by less than this share of the largest are the same.
_ALIKE = 1e-4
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
    by_start = {placed.start: placed for placed in encoding.placed if isinstance(placed.term, RandomEffect)}
    fitted = [
        _Effect(fit, placed, [encoding.variables[at] for at in placed.term.variables], prior, smoothing, variances)
        for prior in smoothing.priors.parts
        if (placed := by_start.get(int(prior.penalty.columns[0, 0])))
    ]
    for effect in fitted:
        effect.require_determined()
    rows = [row for effect in fitted for row in effect.rows(classes[effect.prior.predictor])]
    findings = [finding for effect in fitted for finding in effect.findings()]
    return RandomEffects(rows, [*findings, *_twins(fitted)])


@dataclass
class _Effect:
    """One random effect in one linear predictor. Its arrays are by group that training saw, then by coefficient."""

    fit: Fit
    placed: Placed
    variables: list[Variable]
    """The group, and any slopes."""
    prior: Prior
    smoothing: Smoothing
    variances: Array | None

    @property
    def names(self) -> list[str]:
        slopes = self.variables[-1]
        return slopes.names if isinstance(slopes, Slopes) else [INTERCEPT]

    @property
    def positions(self) -> Array:
        return self.prior.positions[:-1]

    @cached_property
    def covariance(self) -> Array:
        """Of one group's coefficients, over the dispersion."""
        return self.prior.penalty.at(self.smoothing.parameters[self.prior.parameters]).inverse

    @cached_property
    def odds(self) -> Array:
        """The weight of a group's own rows against the prior."""
        assert self.fit.point.hessian is not None
        return np.asarray(self.covariance.diagonal() * self.fit.point.hessian.diagonal()[self.positions])

    @property
    def credibilities(self) -> Array:
        return np.asarray(self.odds / (1 + self.odds))

    @cached_property
    def principal_odds(self) -> Array:
        """A typical group's, in uncorrelated directions. Unlike correlations, they ignore the slopes' origins."""
        penalty = self.prior.penalty
        if isinstance(penalty, Unstructured) and penalty.base is not None:
            return np.linalg.eigvalsh(penalty.base.T @ self.covariance @ penalty.base)
        return np.asarray(self.odds.mean(axis=0))

    @cached_property
    def is_zero(self) -> Array:
        return np.asarray(np.minimum(self.odds.mean(axis=0), self.principal_odds.max()) < 1 / _OVERWHELMING)

    def require_determined(self) -> None:
        """If other terms can give each group any value, the likelihood is the same at every variance."""
        unseen = self.prior.positions[-1]
        if self.variances is None or not self.variances[unseen].min() > 0:
            return
        # An unseen group has the prior's variance, so the ratio is what a group's rows leave unknown.
        learned = 1 - self.variances[self.positions] / self.variances[unseen]
        is_spanned = ~self.is_zero & (learned.sum(axis=0) < _SPANNED * self.credibilities.sum(axis=0))
        if is_spanned.any():
            raise InputError(
                f"Other terms already give each group of {quote(self.placed.name)} its own "
                f"{quote(self.names[is_spanned.argmax()])}, so its variance cannot be estimated. "
                "Use a factor as a random effect, or as an ordinary or absorbed term, but not as both."
            )

    def rows(self, label: Any) -> Iterator[dict[str, Any]]:
        names, penalty = self.names, self.prior.penalty
        deviations = np.sqrt(self.covariance.diagonal())
        defined = np.where(self.is_zero, np.nan, deviations)
        correlations = finite(np.clip(self.covariance / np.outer(defined, defined), -1, 1))
        for at, name in enumerate(names):
            others = [other for other in np.flatnonzero(penalty.pattern[at]) if other != at]
            errors = None if self.variances is None else np.sqrt(self.variances[self.positions[:, at]])
            yield {
                "group": self.variables[0].name,
                "term": name,
                "class": label,
                "std_dev": 0.0 if self.is_zero[at] else deviations[at] * np.sqrt(self.smoothing.dispersion),
                "correlations": {names[other]: correlations[at][other] for other in others},
                "predictor": self.prior.predictor,
                "columns": (int(penalty.columns[0, at]), len(self.positions)),
                "credibilities": self.credibilities[:, at].tolist(),
                "std_errors": None if errors is None else finite(errors),
            }

    def findings(self) -> Iterator[Finding]:
        name, columns = quote(self.placed.name), self.variables[0].columns
        if self.principal_odds.max() > _NEGLIGIBLE:
            message = f"The model fits the rows all but exactly, so the standard deviations of {name} mean nothing."
            yield Finding(code="saturated", message=f"{message} The effects themselves are right.", columns=columns)
        elif problem := self._lack_of_variance():
            message = f"In {name}, {problem}. The fit is valid, and a simpler term would predict alike."
            yield Finding(code="zero_variance", message=message, columns=columns)

    def _lack_of_variance(self) -> str | None:
        if zero := [self.names[at] for at in np.flatnonzero(self.is_zero)]:
            return f"the variance of {listing(zero)} is 0: the groups differ no more than chance would have them"
        if self.principal_odds.min() < 1 / _OVERWHELMING:
            return "the effects are perfectly correlated: the groups vary in fewer ways than it allows"
        return None


def _twins(fitted: list[_Effect]) -> Iterator[Finding]:
    """Two columns may name the same groups, as when each `a` of (1 | a/b) has one `b`. Their effects then match."""
    for one, other in combinations(fitted, 2):
        if one.names != other.names or one.positions.shape != other.positions.shape or one.is_zero.all():
            continue
        effects, others = (np.sort(own.fit.theta[own.positions], axis=0) for own in (one, other))
        if np.abs(effects - others).max() < _ALIKE * np.abs(effects).max():
            yield Finding(
                code="aliased",
                message=f"{quote(one.placed.name)} and {quote(other.placed.name)} have the same groups, so only the "
                "sum of their variances is determined. Leave one out.",
                columns=list(dict.fromkeys(one.variables[0].columns + other.variables[0].columns)),
            )


def singletons(encoding: Encoding, column_rows: Array) -> Iterator[Finding]:
    for placed in encoding.spanning_terms:
        if len(lone := placed.start + np.flatnonzero(column_rows[placed.span] == 1)):
            levels = encoding.cell_names(lone[:MOST_NAMED])
            yield Finding(
                code="singleton_level",
                message=f"{quote(placed.name)} has one row only at {len(lone)} of its levels "
                f"({listing(levels, count=len(lone))}). Such a row is fitted exactly, so it says nothing of the other "
                "coefficients, and its level's effect is that one row. For an effect that leans on the other levels, "
                "use a random effect.",
                columns=encoding.columns_of(lone[:1]),
                levels=levels,
            )
