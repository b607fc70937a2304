"""Families for shares of a whole."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families import links
from glm_engine.families.base import Derivatives, Family, Information, NaturalForm, Predictors, Response, Support, stats
from glm_engine.families.elementary import exp
from glm_engine.families.rowwise import rowwise
from glm_engine.families.special import digamma, gamma_orders
from glm_engine.stored import finite

# Beyond this the log-gammas cancel to noise, in which a fit whose precision is running off could seem to settle.
_MOST_PRECISION = 1e10


def _in_log_alpha(log_y: Array, alpha: Array, total: Array, information: Information) -> Derivatives:
    """The Dirichlet's loss, with respect to log α. Its second derivative leaves out the term in the slope."""
    each, whole = gamma_orders(alpha, bool(information)), gamma_orders(total, bool(information))
    loss = (each[0] - (alpha - 1) * log_y).sum(axis=0) - whole[0]
    loss = np.where(total < _MOST_PRECISION, loss, np.inf)
    slope = alpha * (each[1] - whole[1] - log_y)
    if not information:
        return Derivatives(loss, slope, None)
    weight = -whole[2] * alpha[:, None] * alpha
    np.einsum("kkn->kn", weight)[:] += alpha * alpha * each[2]
    return Derivatives(loss, slope, weight)


def _mean_logs(alpha: Array) -> Any:
    return digamma(alpha) - digamma(alpha.sum(axis=0))


def _both_shares(t: Any) -> tuple[Any, ...]:
    return 1 / (1 + exp(-t)), 1 / (1 + exp(t))


def _precision(mean: Array, variance: Array) -> Any:
    """By the method of moments."""
    return np.clip(np.sum(mean * (1 - mean)) / max(np.sum(variance), 1e-12) - 1, 0.1, 1e8)


def _beta_quantiles(levels: Array, mean: Array, variance: Array) -> Any:
    precision = mean * (1 - mean) / variance - 1
    return stats().beta.ppf(levels, mean * precision, (1 - mean) * precision)


class Beta(Family):
    name = "beta"
    suits = "one share strictly between 0 and 1"
    support = Support(
        "strictly between 0 and 1",
        lambda y: (y > 0) & (y < 1),
        "Move such values inside, or use binomial for counted successes.",
    )
    links = links.by_name(links.LOGIT, links.PROBIT, links.CLOGLOG)
    variance_text = "μ(1 − μ) / (1 + precision)"
    form = NaturalForm(
        b="1 / (y(1 − y))",
        T="(log y, log(1 − y))",
        eta="(μ, 1 − μ) · precision",
        a="log Γ(η₁) + log Γ(η₂) − log Γ(η₁ + η₂)",
    )
    has_deviance = False

    @property
    def shapes(self) -> int:
        return 1

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return y, np.array([np.log(y), np.log1p(-y)])

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        mean, rest = both = rowwise(_both_shares, t[0])
        precision = np.exp(t[1])
        loss, (a, b), inner = _in_log_alpha(y[1], both * precision, precision, information)
        slope = np.array([rest * a - mean * b, a + b])
        if inner is None:
            return Derivatives(loss, slope, None)
        first, second = rest * inner[0] - mean * inner[1]
        weight = np.array([[rest * first - mean * second, first + second], [first + second, inner.sum(axis=(0, 1))]])
        if information == "observed":
            weight += np.array([[(rest - mean) * slope[0], slope[0]], [slope[0], slope[1]]])
        return Derivatives(loss, slope, weight)

    def start(self, mean: Array, variance: Array) -> Array:
        return np.append(super().start(mean, variance), np.log(_precision(mean, variance)))

    def expected(self, y: Response, eta: Predictors) -> Response:
        mean = self.mean(eta)
        return mean, _mean_logs(np.array([mean, 1 - mean]) * np.exp(eta[1]))

    def parameters(self, shape: Array) -> dict[str, Any]:
        return {"precision": finite(np.exp(shape[0]))}

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Any:
        return mean * (1 - mean) / (1 + np.exp(shape[0]))

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return _beta_quantiles(levels, mean, variance)


class Dirichlet(Family):
    name = "dirichlet"
    suits = "several positive shares that sum to 1, such as a budget's parts"
    support = Support("a positive share", lambda y: y > 0, "Merge a part that can be 0 with another.")
    links = links.by_name(links.LOG._replace(response="μₖ = αₖ / Σα, where αₖ = exp(ηₖ)"))
    variance_text = "μₖ(1 − μₖ) / (1 + Σα)"
    form = NaturalForm(b="1 / Π yₖ", T="(log y₁, …, log yₖ)", eta="α", a="Σ log Γ(ηₖ) − log Γ(Σ ηₖ)")
    target = "shares"
    takes_offset = False
    has_deviance = False
    ratios = {}  # noqa: RUF012

    @property
    def predictors(self) -> int:
        return self.classes

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return y, np.log(y)

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        alpha = np.exp(t)
        found = _in_log_alpha(y[1], alpha, alpha.sum(axis=0), information)
        if information == "observed" and found.curvature is not None:
            np.einsum("kkn->kn", found.curvature)[:] += found.slope
        return found

    def start(self, mean: Array, variance: Array) -> Array:
        return np.asarray(np.log(mean * _precision(mean, variance)))

    def guess(self, y: Response, mean: Array) -> Array | None:
        return None

    def expected(self, y: Response, eta: Predictors) -> Response:
        return self.mean(eta).T, _mean_logs(np.exp(eta))

    def anchors(self, y: Response, eta: Predictors, step: Predictors) -> Array:
        """No share lies on an edge, so no row runs off."""
        return np.eye(self.classes)[:, :, None] * np.ones(len(eta[0]))

    def mean(self, eta: Predictors) -> Any:
        alpha = np.exp(eta - np.max(eta, axis=0))
        return (alpha / alpha.sum(axis=0)).T

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Any:
        return mean * (1 - mean) / (1 + np.exp(eta).sum(axis=0)[:, None])

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return _beta_quantiles(levels, mean, variance)
