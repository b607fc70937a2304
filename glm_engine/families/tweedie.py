"""The Tweedie family for 1 < p < 2: a Poisson number of gamma amounts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families import links
from glm_engine.families.base import Derivatives, Family, Information, NaturalForm, Predictors, Response, Trial, scalar
from glm_engine.families.continuous import NOT_NEGATIVE
from glm_engine.families.elementary import exp, where
from glm_engine.families.rowwise import rowwise
from glm_engine.families.tweedie_quantiles import unit_quantiles
from glm_engine.families.tweedie_series import log_series

# Of log φ, for a derivative by central differences.
_NUDGE = 1e-3
_POWERS = (1.01, 1.99)


def _tweedie(t: Any, amount: Any, constant: Any, p: float, observed: bool) -> tuple[Any, ...]:
    claims, paid = exp((2 - p) * t), where(amount > 0, amount * exp((1 - p) * t), 0.0)
    loss = constant + claims * (1 / (2 - p)) + paid * (1 / (p - 1))
    return loss, claims - paid, (2 - p) * claims + (p - 1) * paid if observed else claims


@dataclass(frozen=True)
class Tweedie(Family):
    power: Any = 1.5

    name = "tweedie"
    suits = "an amount that is often exactly 0, such as a policy's total claims"
    support = NOT_NEGATIVE
    links = links.by_name(links.LOG)
    variance_text = "φμᵖ"
    form = NaturalForm(
        b="a series in y, φ and p", T="y", eta="μ^(1−p) / (1 − p)", a="((1 − p)η)^((2−p)/(1−p)) / (2 − p)"
    )
    options = ("power",)
    estimates_dispersion = True
    fits_rate = True
    edges = (0.0, math.inf)

    def response(self, y: Array, trials: Array | None = None) -> Response:
        p = self._power
        constant, positive = np.zeros(len(y)), np.flatnonzero(y > 0)
        constant[positive] = y[positive] ** (2 - p) / ((1 - p) * (2 - p))
        return y, constant

    def on_own_scale(self, y: Response, t: Predictors, information: Information) -> Derivatives:
        return scalar(rowwise(_tweedie, t[0], y[0], y[1], self._power, information == "observed"), information)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        positive = np.flatnonzero(y[0] > 0)
        amount, p = y[0][positive], self._power
        events = amount ** (2 - p) * weight[positive] / (dispersion * (2 - p))
        return float(log_series(events, (2 - p) / (p - 1)).sum() - np.log(amount).sum())

    def dispersion_count(self, y: Response, weight: Array, dispersion: float) -> float:
        below, above = (self.saturated(y, weight, dispersion * math.exp(side * _NUDGE)) for side in (-1, 1))
        return (below - above) / _NUDGE

    def observations(self, rows: int, weight: float) -> float:
        return rows

    def tuned(self, fit: Callable[..., Trial]) -> Self:
        """Maximise the likelihood in p and φ with the means held, refit the means, and repeat."""
        from scipy.optimize import minimize

        if self.power != "estimate":
            return self
        family, log_dispersion = replace(self, power=1.5), None
        for _ in range(25):
            trial = fit(family)
            loss, rows, log_mean = trial.total(family._sizes)
            if not loss > 0:
                raise FitError("The model fits exactly, so `power` cannot be estimated. Give it a value.")
            centre = log_mean / rows
            if log_dispersion is None:
                log_dispersion = math.log(2 * loss / rows) + (family.power - 2) * centre

            def objective(point: Array, trial: Trial = trial, centre: float = centre, rows: int = rows) -> float:
                # Relative to the typical mean, φ hardly depends on p.
                other, dispersion = replace(self, power=point[0]), math.exp(point[1] + (2 - point[0]) * centre)
                return float(-trial.total(lambda y, t, w: other._log_likelihood(y[0], t, w, dispersion)) / rows)

            bounds = [_POWERS, (log_dispersion - 12, log_dispersion + 12)]
            options = {"ftol": 1e-13, "gtol": 1e-7, "eps": 1e-8}
            power, log_dispersion = minimize(
                objective, [family.power, log_dispersion], bounds=bounds, options=options
            ).x
            settled, family = abs(power - family.power) < 1e-5, replace(self, power=float(power))
            if settled:
                break
        return family

    def parameters(self, shape: Array) -> dict[str, Any]:
        return {"power": self._power}

    def variance(self, mean: Array, shape: Array, eta: Predictors) -> Array:
        return mean**self._power

    def quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Array:
        p = self._power
        shape, scale = (2 - p) / (p - 1), (p - 1) * variance / mean
        events = mean / (shape * scale)
        return np.where(mean > 0, scale * unit_quantiles(levels, events[:, 0], shape), 0)

    @property
    def _power(self) -> float:
        return 1.5 if self.power == "estimate" else float(self.power)

    def _sizes(self, y: Response, t: Predictors, weight: Array) -> Array:
        return np.array([weight @ self.on_own_scale(y, t, None).loss, len(weight), t[0].sum()])

    def _log_likelihood(self, amount: Array, t: Predictors, weight: Array, dispersion: float) -> float:
        y = self.response(amount)
        return self.saturated(y, weight, dispersion) - float(weight @ self.on_own_scale(y, t, None).loss) / dispersion
