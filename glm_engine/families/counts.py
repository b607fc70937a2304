"""Families for counts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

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
    SettledBy,
    Support,
    Trial,
    scalar,
    stats,
)
from glm_engine.families.continuous import NOT_NEGATIVE
from glm_engine.families.elementary import exp, log, log1p, where
from glm_engine.families.rowwise import rowwise
from glm_engine.families.special import is_whole, on_counts, stirling, stirling_orders, x_log_x

# A θ at which the negative binomial is the Poisson to every digit.
_POISSON_THETA = 1e30


def _peak(y: Array) -> Array:
    """y log y − y − log y!, for fractions too: the barrier at an edge makes those of zeros."""
    positive = np.where(y > 0, y, 1)
    return np.where(y > 0, -0.5 * np.log(2 * math.pi * positive) - stirling(positive), 0)


def _poisson_peak(y: Array) -> Array:
    """log p(y) at μ = y. Only whole numbers have one."""
    return np.where(is_whole(y), _peak(y), np.nan)


def _poisson(t: Any, count: Any, peak: Any) -> tuple[Any, ...]:
    mean = exp(t)
    return peak - count * t + mean, mean - count, mean


class Poisson(Family):
    name = "poisson"
    suits = "a count of events, such as claims in a year of exposure"
    support = NOT_NEGATIVE
    links = links.by_name(links.LOG, links.POSITIVE_IDENTITY, links.SQRT)
    canonical = "log"
    variance_text = "μ"
    form: ClassVar[NaturalForm | None] = NaturalForm(b="1 / y!", T="y", eta="log μ", a="exp(η)")
    options: ClassVar[tuple[str, ...]] = ("firth",)
    edges = (0.0, math.inf)
    fixed_variance = True

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return y, on_counts(lambda y: x_log_x(y) - y, y)

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_poisson, t[0], y[0], y[1]), information)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        return float(weight @ on_counts(_poisson_peak, y[0]))

    def skew(self, eta: Array) -> Any:
        return 1.0

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        return mean

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return stats().poisson.ppf(levels, mean)


class QuasiPoisson(Quasi, Poisson):
    name = "quasipoisson"
    suits = "a count or an amount whose variance grows in step with its mean"
    variance_text = "φμ"
    options = ()


@dataclass(frozen=True)
class NegativeBinomial(Family):
    theta: float | None = None
    """Given, or else the second predictor, log θ, is free."""
    first_theta: float = 1.0

    name = "negative_binomial"
    suits = "a count that varies more than a Poisson count"
    support = Support("a whole number, 0 or more", lambda y: (y >= 0) & is_whole(y))
    links = Poisson.links
    variance_text = "μ + μ² / θ"
    form = NaturalForm(b="Γ(y + θ) / (Γ(θ) y!)", T="y", eta="log(μ / (μ + θ))", a="−θ log(1 − exp(η))")
    note = "It is an exponential family at each fixed θ."
    options = ("theta",)
    edges = (0.0, math.inf)
    holds_shape = True

    @property
    def shapes(self) -> int:
        return 1

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return y, on_counts(lambda y: x_log_x(y) - y - _peak(y), y)

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        theta = np.exp(t[1])
        rising = on_counts(lambda y: _rising(y, theta), y[0]) if len(theta) == 1 else _rising(y[0], theta)
        found = rowwise(_negative_binomial, t[0], *y, theta, *rising, information == "observed")
        return Derivatives(found[0], found[1:3], found[3:].reshape(2, 2, -1) if information else None)

    def start(self, mean: Array, variance: Array) -> Array:
        return np.append(super().start(mean, variance), math.log(self.theta or self.first_theta))

    def restrict(self, free: Array, settled_by: SettledBy) -> None:
        free[1] &= self.theta is None

    def tuned(self, fit: Callable[..., Trial]) -> Self:
        """Counts no more dispersed than a Poisson's have their maximum at θ = ∞, which no iteration reaches."""
        if self.theta is not None:
            return self

        def excess(y: Response, eta: Predictors, weight: Array) -> Any:
            mean = self.mean(eta)
            return np.array([np.square(y[0] - mean) - y[0], mean * mean]) @ weight

        poisson = replace(self, theta=_POISSON_THETA)
        extra, squares = fit(poisson, rough=True).total(excess)
        return replace(self, first_theta=squares / extra) if extra > 1e-9 * squares else poisson

    def deviance(self, y: Response, eta: Predictors, loss: Array) -> Any:
        log_mean = self.link.bend(eta[0])[0] if self.link.bend else eta[0]
        return rowwise(_negative_binomial_deviance, log_mean, y[0], np.exp(eta[1]))[0]

    def parameters(self, shape: Array) -> dict[str, Any]:
        theta = self.theta or float(np.exp(shape[0]))
        return {"theta": theta if theta < _POISSON_THETA / 10 else None}

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Any:
        return mean + mean * mean / np.exp(shape[0])

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        theta = np.exp(eta[1][0])
        if theta > 1e12:
            return stats().poisson.ppf(levels, mean)
        return stats().nbinom.ppf(levels, theta, theta / (theta + mean))


def _negative_binomial(
    t: Any, count: Any, log_factorial: Any, theta: Any, rising: Any, first: Any, second: Any, observed: bool
) -> tuple[Any, ...]:
    """The loss, its slopes in log μ and log θ, and the 2 × 2 curvature. The last three arrays are from `_rising`."""
    mean = exp(t)
    odds = mean / theta
    spread, kept = log1p(odds), 1 / (1 + odds)
    loss = log_factorial - rising - count * t + (count + theta) * spread
    by_mean, by_theta = (mean - count) * kept, theta * spread - (count * odds + mean) * kept - first
    cross = by_mean * odds * kept if observed else 0.0
    # θ's expected information has no closed form. The squared score estimates it, but would make the steps tiny far
    # from the optimum, so it is tempered.
    twice = theta * spread - mean * kept - cross - second if observed else by_theta * by_theta / (1 + abs(by_theta))
    return loss, by_mean, by_theta, mean * kept - cross, cross, cross, twice


def _negative_binomial_deviance(t: Any, count: Any, theta: Any) -> tuple[Any]:
    mean = exp(t)
    spread = (count + theta) * log1p((count - mean) / (mean + theta))
    return (2 * (count * (log(where(count > 0, count, 1.0)) - t) - spread),)


def _rising(y: Array, theta: Array) -> Array:
    """log(Γ(y + θ) / (Γ(θ) θʸ)) and its two derivatives in log θ, accurate for huge θ too."""
    total = y + theta
    at_total, at_theta = np.split(stirling_orders(np.append(total, theta)), [len(total)], axis=1)
    growth, share, rest = np.log1p(y / theta), y / total, at_total - at_theta
    first = theta * (growth + rest[1])
    second = first + theta * (theta * rest[2] - share) - 0.5 * share * (1 - share)
    return np.array([(total - 0.5) * growth - y + rest[0], first - y + 0.5 * share, second])
