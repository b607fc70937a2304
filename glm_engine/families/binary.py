"""Families for two outcomes."""

from typing import Any, ClassVar

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families import links
from glm_engine.families.base import (
    Derivatives,
    Family,
    Information,
    NaturalForm,
    Predictors,
    Quasi,
    Response,
    Support,
    scalar,
    stats,
)
from glm_engine.families.elementary import exp, log, where
from glm_engine.families.rowwise import rowwise
from glm_engine.families.special import is_whole, log_gamma, x_log_x

TWO_LABELS = Support("one of two labels", np.isfinite)


def _binary(t: Any, y: Any) -> tuple[Any, ...]:
    """Written with the smaller of the two probabilities, so that neither tail loses digits."""
    odds = exp(-abs(t))
    larger, miss = 1 / (1 + odds), where(t >= 0, 1.0, 0.0) - y
    smaller = odds * larger
    return miss * t + log(1 + odds), miss - where(t >= 0, smaller, -smaller), smaller * larger


class _Binary(Family):
    links = links.by_name(links.LOGIT, links.PROBIT, links.CLOGLOG, links.LOG_PROBABILITY)
    canonical = "logit"
    edges = (0.0, 1.0)

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_binary, t[0], y[0]), information)

    def guess(self, y: Response, mean: Array) -> Array | None:
        return self.link.eta(0.6 * y[0] + 0.4 * self.inside(mean[0], 1e-10))[None]

    def skew(self, eta: Array) -> Any:
        return -np.tanh(eta / 2)

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Any:
        return mean * (1 - mean)


class Bernoulli(_Binary):
    name = "bernoulli"
    suits = "a yes or no outcome, such as whether a customer leaves"
    support = TWO_LABELS
    variance_text = "μ(1 − μ)"
    form = NaturalForm(b="1", T="y", eta="log(μ / (1 − μ))", a="log(1 + exp(η))")
    target = "two classes"
    options = ("classes", "positive_class", "firth")

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return (levels > 1 - mean).astype(float)


class Binomial(_Binary):
    name = "binomial"
    suits = "a number of successes out of a known number of trials, or their proportion"
    support = Support("from 0 to the number of trials", lambda y: y >= 0)
    variance_text = "nμ(1 − μ)"
    form: ClassVar[NaturalForm | None] = NaturalForm(b="C(n, y)", T="y", eta="log(μ / (1 − μ))", a="n log(1 + exp(η))")
    options: ClassVar[tuple[str, ...]] = ("trials", "firth")
    fixed_variance = True

    def response(self, y: Array, trials: Array | None = None) -> Response:
        """The target is the share of successes, and the trials are part of the weight."""
        return y, x_log_x(y) + x_log_x(1 - y), np.ones_like(y) if trials is None else trials

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        found = super().on_own_scale(y, t, information)
        return found._replace(loss=found.loss + y[1])

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        share, entropy, trials = y
        successes = share * trials
        ways = log_gamma(trials + 1) - log_gamma(successes + 1) - log_gamma(trials - successes + 1)
        return float(weight @ np.where(is_whole(successes), ways / trials + entropy, np.nan))

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        chance = self.mean(eta)[:, None]
        return stats().binom.ppf(levels, np.rint(mean / np.maximum(chance, 1e-300)), chance)


class QuasiBinomial(Quasi, Binomial):
    name = "quasibinomial"
    suits = "successes, or a proportion, that vary more or less than a binomial's"
    variance_text = "φnμ(1 − μ)"
    options = ("trials",)


class Perceptron(Family):
    """Not a likelihood: it has a rule of its own, and shares only the handling of a target with two labels."""

    name = "perceptron"
    suits = "two classes that a hyperplane separates"
    support = TWO_LABELS
    links = links.by_name(links.Link("step", "1 where θᵀx ≥ 0, else 0", lambda eta: (eta >= 0) * 1, np.zeros_like))
    variance_text = None
    note = "The perceptron is not a probability model: it has no exponential-family form, link or variance."
    target = "two classes"
    options = ("classes", "positive_class")
    takes_offset = False
    has_likelihood = False
    has_deviance = False

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        """The perceptron criterion, whose slope is h(x) − y."""
        slope = self.link.mean(t[0]) - y[0]
        return Derivatives(slope * t[0], slope[None], None)
