"""Families for real and positive measurements."""

import math
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families import links
from glm_engine.families.base import (
    Derivatives,
    Family,
    Information,
    NaturalForm,
    Predictors,
    Response,
    Support,
    scalar,
    stats,
)
from glm_engine.families.elementary import exp
from glm_engine.families.rowwise import rowwise
from glm_engine.families.special import stirling, stirling_orders

POSITIVE = Support("above 0", lambda y: y > 0, "Correct the value; for a target with exact zeros, use tweedie.")
NOT_NEGATIVE = Support("0 or more", lambda y: y >= 0)


def _gaussian(t: Any, y: Any) -> tuple[Any, ...]:
    residual = t - y
    return 0.5 * residual * residual, residual, 1.0


def _gamma(t: Any, y: Any, log_y: Any, observed: bool) -> tuple[Any, ...]:
    ratio = y * exp(-t)
    return t - log_y - (1 - ratio), 1 - ratio, ratio if observed else 1.0


def _inverse_gaussian(t: Any, y: Any, observed: bool) -> tuple[Any, ...]:
    inverse = exp(-t)
    miss = 1 - y * inverse
    return 0.5 * miss * miss / y, inverse * miss, inverse * (1 - 2 * miss) if observed else inverse


class Gaussian(Family):
    name = "gaussian"
    suits = "a real number with constant noise, such as a height or a temperature"
    support = Support("a real number", np.isfinite)
    links = links.by_name(links.IDENTITY, links.REAL_LOG, links.REAL_INVERSE)
    canonical = "identity"
    variance_text = "φ"
    form = NaturalForm(b="exp(−y² / 2φ) / √(2πφ)", T="y", eta="μ", a="η² / 2")
    estimates_dispersion = True
    fits_rate = True

    @property
    def quadratic(self) -> bool:
        return self.link.bend is None

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_gaussian, t[0], y[0]), information)

    def start(self, mean: Array, variance: Array) -> Array:
        eta = self.link.eta(mean)
        return eta if np.isfinite(eta[0]) else self.link.eta(np.sqrt(variance) + 1e-10)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        return 0.5 * float(np.log(weight[weight != 1]).sum() - len(weight) * np.log(2 * math.pi * dispersion))

    def observations(self, rows: int, weight: float) -> float:
        return rows

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        return np.ones_like(mean)

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return mean + np.sqrt(variance) * stats().norm.ppf(levels)


class Gamma(Family):
    name = "gamma"
    suits = "a positive amount whose spread grows with its size, such as a claim's cost"
    support = POSITIVE
    links = links.by_name(links.LOG, links.INVERSE, links.POSITIVE_IDENTITY)
    canonical = "inverse"
    variance_text = "φμ²"
    form = NaturalForm(b="y^(1/φ − 1) φ^(−1/φ) / Γ(1/φ)", T="y", eta="−1 / μ", a="−log(−η)")
    estimates_dispersion = True
    fits_rate = True

    def response(self, y: Array, trials: Array | None = None) -> Response:
        return y, np.log(np.where(y > 0, y, 1))

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_gamma, t[0], y[0], y[1], information == "observed"), information)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        shape = np.reciprocal(np.float64(dispersion))
        return float(weight.sum() * (0.5 * np.log(shape / (2 * math.pi)) - stirling(shape)) - weight @ y[1])

    def dispersion_count(self, y: Response, weight: Array, dispersion: float) -> float:
        weights, counts = np.unique(weight, return_counts=True)
        shapes = weights / dispersion
        return float(counts @ (1 - 2 * shapes * stirling_orders(shapes)[1]))

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        return np.square(mean)

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return stats().gamma.ppf(levels, mean * mean / variance, scale=variance / mean)


class Exponential(Gamma):
    name = "exponential"
    suits = "a waiting time with a constant hazard"
    support = NOT_NEGATIVE
    variance_text = "μ²"
    form = NaturalForm(b="1", T="y", eta="−1 / μ", a="−log(−η)")
    estimates_dispersion = False
    fits_rate = False
    fixed_variance = True

    def deviance(self, y: Response, eta: Predictors, loss: Array) -> Array:
        """A target of 0 has a finite density but an infinite deviance."""
        return np.where(y[0] > 0, 2 * loss, np.inf)


class InverseGaussian(Family):
    name = "inverse_gaussian"
    suits = "a positive amount with a very long right tail"
    support = POSITIVE
    links = links.by_name(links.LOG, links.INVERSE_SQUARED)
    canonical = "inverse_squared"
    variance_text = "φμ³"
    form = NaturalForm(b="exp(−1 / 2φy) / √(2πφy³)", T="y", eta="−1 / 2μ²", a="−√(−2η)")
    estimates_dispersion = True
    fits_rate = True

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_inverse_gaussian, t[0], y[0], information == "observed"), information)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        return -0.5 * float(weight @ (np.log(2 * math.pi * dispersion) + 3 * np.log(y[0])))

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        return mean**3

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        return stats().invgauss.ppf(levels, variance / mean**2, scale=mean**3 / variance)
