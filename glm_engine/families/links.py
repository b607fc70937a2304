"""Links. A family states its loss on one own scale t (μ, log μ or logit μ), and a link bends η onto it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.special import expit, log_normal_cdf, logit, normal_quantile


class Link(NamedTuple):
    name: str
    response: str
    mean: Callable[[Array], Array]
    eta: Callable[[Any], Array]
    bend: Callable[[Array], tuple[Array, Any, Any]] | None = None
    """t, t′ and t″ at η. None where η is the own scale. Outside the domain, t is NaN."""
    low: float = -math.inf
    high: float = math.inf

    @property
    def takes_zero(self) -> bool:
        """Whether η = 0 lies inside the domain."""
        return self.low < 0 < self.high and self.name != "inverse"


def _same(values: Array) -> Array:
    return values


def _exp_bend(eta: Array) -> tuple[Array, Any, Any]:
    return (mean := np.exp(eta)), mean, mean


def _power(name: str, response: str, power: float) -> Link:
    """η = μᵏ for a positive mean."""

    def mean(eta: Array) -> Array:
        return np.where(eta >= 0, eta, np.nan) ** (1 / power)

    def bend(eta: Array) -> tuple[Array, Any, Any]:
        slope = 1 / (power * eta)
        return np.log(eta) / power, slope, -slope / eta

    return Link(name, response, mean, lambda mean: np.power(mean, power), bend, low=0.0)


def _probit_bend(eta: Array) -> tuple[Array, Any, Any]:
    size = np.abs(eta)
    log_tail = log_normal_cdf(-size)
    tail = np.exp(log_tail)
    slope = np.exp(-0.5 * eta * eta - 0.5 * math.log(2 * math.pi) - log_tail) / (1 - tail)
    bend = slope * (slope * (1 - 2 * tail) - size)
    return np.sign(eta) * (np.log1p(-tail) - log_tail), slope, np.sign(eta) * bend


def _cloglog_bend(eta: Array) -> tuple[Array, Any, Any]:
    hazard = np.exp(np.clip(eta, -700, 300))
    mean = -np.expm1(-hazard)
    slope = hazard / mean
    return hazard + np.log(mean), slope, slope * (1 - slope * np.exp(-hazard))


def _log_probability_bend(eta: Array) -> tuple[Array, Any, Any]:
    slope = -1 / np.expm1(eta)
    return eta + np.log(np.where(eta < 0, slope, np.nan)), slope, slope * (slope - 1)


def by_name(*links: Link) -> dict[str, Link]:
    return {link.name: link for link in links}


# Own scale μ.
IDENTITY = Link("identity", "μ = η", _same, _same)
REAL_LOG = Link("log", "μ = exp(η)", np.exp, np.log, _exp_bend)
REAL_INVERSE = Link("inverse", "μ = 1 / η", np.reciprocal, np.reciprocal, lambda e: (1 / e, -(e**-2), 2 * e**-3))

# Own scale log μ.
LOG = Link("log", "μ = exp(η)", np.exp, np.log)
POSITIVE_IDENTITY = _power("identity", "μ = η", 1)
SQRT = _power("sqrt", "μ = η²", 0.5)
INVERSE = _power("inverse", "μ = 1 / η", -1)
INVERSE_SQUARED = _power("inverse_squared", "μ = 1 / √η", -2)

# Own scale logit μ.
LOGIT = Link("logit", "μ = 1 / (1 + exp(−η))", expit, logit)
PROBIT = Link("probit", "μ = Φ(η)", lambda eta: np.exp(log_normal_cdf(eta)), normal_quantile, _probit_bend)
CLOGLOG = Link(
    "cloglog",
    "μ = 1 − exp(−exp(η))",
    lambda eta: -np.expm1(-np.exp(eta)),
    lambda mean: np.log(-np.log1p(-mean)),
    _cloglog_bend,
)
LOG_PROBABILITY = Link(
    "log", "μ = exp(η)", lambda eta: np.exp(np.where(eta <= 0, eta, np.nan)), np.log, _log_probability_bend, high=0.0
)
