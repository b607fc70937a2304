"""The Tweedie family for 1 < p < 2: a Poisson number of gamma amounts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families import links
from glm_engine.families.base import Curvature, Derivatives, Family, Form, Predictors, Response, Trial, scalar
from glm_engine.families.continuous import NOT_NEGATIVE
from glm_engine.families.rowwise import exp, rowwise, where
from glm_engine.families.special import gamma_cdf, gamma_quantile, on_counts, polynomial, stirling

_POWERS = (1.01, 1.99)
_GRID = 40
_ROWS_AT_ONCE = 1024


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
    form = Form(b="a series in y, φ and p", T="y", eta="μ^(1−p) / (1 − p)", a="((1 − p)η)^((2−p)/(1−p)) / (2 − p)")
    options = ("power",)
    estimates_dispersion = True
    edges = (0.0, math.inf)

    def response(self, y: Array, trials: Array | None = None) -> Response:
        p = self._power
        constant, positive = np.zeros(len(y)), np.flatnonzero(y > 0)
        constant[positive] = y[positive] ** (2 - p) / ((1 - p) * (2 - p))
        return y, constant

    def at_home(self, y: Response, t: Predictors, curvature: Curvature) -> Derivatives:
        return scalar(rowwise(_tweedie, t[0], y[0], y[1], self._power, curvature == "observed"), curvature)

    def saturated(self, y: Response, weight: Array, dispersion: float) -> float:
        positive = np.flatnonzero(y[0] > 0)
        amount, p = y[0][positive], self._power
        events = amount ** (2 - p) * weight[positive] / (dispersion * (2 - p))
        return float(_log_series(events, (2 - p) / (p - 1)).sum() - np.log(amount).sum())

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
        from scipy.optimize.elementwise import find_root

        p = self._power
        shape, scale = (2 - p) / (p - 1), (p - 1) * variance / mean
        events, level = np.broadcast_arrays(mean / (shape * scale), levels)
        found = np.zeros(events.shape)
        above_zero = (level > np.exp(-events)) & (events > 0)
        events, level = events[above_zero], level[above_zero]
        # Cantelli's inequality bounds the quantile on both sides, and a single event bounds it from below.
        reach, odds = np.sqrt(events * shape * (1 + shape)), np.sqrt(level / (1 - level))
        single = gamma_quantile(shape, (level - np.exp(-events)) / -np.expm1(-events))
        bottom = np.maximum(np.maximum(events * shape - reach / odds, 0.99 * single), 1e-300)
        bracket, close = (np.log(bottom), np.log(events * shape + reach * odds)), {"xatol": 1e-11, "fatol": 1e-14}
        root = find_root(lambda x, e, q: _cdf(np.exp(x), e, shape) - q, bracket, args=(events, level), tolerances=close)
        found[above_zero] = np.nan_to_num(np.exp(root.x))
        return np.where(mean > 0, found * scale, 0)

    @property
    def _power(self) -> float:
        return 1.5 if self.power == "estimate" else float(self.power)

    def _sizes(self, y: Response, t: Predictors, weight: Array) -> Array:
        return np.array([weight @ self.at_home(y, t, None).loss, len(weight), t[0].sum()])

    def _log_likelihood(self, amount: Array, t: Predictors, weight: Array, dispersion: float) -> float:
        y = self.response(amount)
        return self.saturated(y, weight, dispersion) - float(weight @ self.at_home(y, t, None).loss) / dispersion


def _over_counts(events: Array, spread: Array, shape: float, total: Callable[[Array, Array, Array], Array]) -> Array:
    """A sum over the number of events, on a window about its peak.

    Where the peak is wide every stride-th term stands for its neighbours, which is exact to rounding for a smooth
    bell. So the cost of a row does not grow with its number of events.
    """
    result = np.empty(len(events))
    for start in range(0, len(events), _ROWS_AT_ONCE):
        part = np.arange(start, min(start + _ROWS_AT_ONCE, len(events)))
        peak, width = events[part, None], spread[part, None]
        stride = np.where(peak > 12 * width, np.maximum(np.floor(np.sqrt(peak / (1 + shape)) / 1.5), 1), 1)
        first = np.maximum(np.floor(peak - 9 * width - 1), 1)
        terms = int(np.max((peak + 9 * width + 9 - first) / stride)) + 1
        result[part] = total(part, first + stride * np.arange(terms), stride)
    return result


def _log_series(events: Array, shape: float) -> Array:
    """log(y · p(y)) at μ = y, where `events` is the Poisson mean there and `shape` the gamma shape of one event."""
    if not np.isfinite(logs := np.log(events)).all():
        return events * np.nan
    if len(events) > 512 and shape < 8:
        low = 4 * int(logs.min() // 4)
        place = (logs - low) * _GRID
        piece = place.astype(np.intp)
        return np.asarray(polynomial(_pieces(shape, low, 4 * int(logs.max() // 4 + 1)).take(piece, 1), place - piece))
    return _summed_series(events, shape)


@lru_cache(maxsize=32)
def _pieces(shape: float, low: int, high: int) -> Array:
    """The series is one smooth function of log(events), so many rows are read off a spline: powers × grid points."""
    from scipy.interpolate import make_interp_spline

    grid = np.arange(_GRID * (high - low) + 1)
    spline = make_interp_spline(grid, _summed_series(np.exp(low + grid / _GRID), shape), 7)
    return np.array([spline(grid, power) / math.factorial(power) for power in range(8)])


def _summed_series(events: Array, shape: float) -> Array:
    def total(part: Array, count: Array, stride: Array) -> Any:
        peak = events[part, None]
        terms = -(1 + shape) * _half_deviance(count, peak) - stirling(count) - stirling(shape * count)
        top = terms.max(axis=1)
        return top + np.log(np.exp(terms - top[:, None]).sum(axis=1) * stride[:, 0] * math.sqrt(shape) / (2 * math.pi))

    return _over_counts(events, np.sqrt(events / (1 + shape)), shape, total)


def _half_deviance(count: Array, mean: Array) -> Any:
    return count * np.log1p((count - mean) / mean) - (count - mean)


def _cdf(x: Array, events: Array, shape: float) -> Any:
    def total(part: Array, count: Array, stride: Array) -> Any:
        peak = on_counts(lambda count: stirling(count) + 0.5 * np.log(2 * math.pi * count), count.ravel())
        chance = np.exp(-_half_deviance(count, events[part, None]) - peak.reshape(count.shape)) * stride
        matters = chance > 1e-16
        chance[matters] *= gamma_cdf(count[matters] * shape, x[part[matters.nonzero()[0]]])
        return chance.sum(axis=1)

    return np.exp(-events) + _over_counts(events, np.sqrt(events), shape, total)
