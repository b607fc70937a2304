"""Special functions. SciPy is imported on first use, because most predictions never need it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.data.columns import Array


def _scipy(name: str) -> Callable[..., Array]:
    def call(*arguments: Any) -> Array:
        import scipy.special

        result: Array = getattr(scipy.special, name)(*arguments)
        return result

    return call


log_gamma, digamma = _scipy("gammaln"), _scipy("digamma")
log_normal_cdf, normal_quantile = _scipy("log_ndtr"), _scipy("ndtri")
gamma_cdf, gamma_quantile = _scipy("gammainc"), _scipy("gammaincinv")
chi2_tail, f_tail = _scipy("chdtrc"), _scipy("fdtrc")


def critical_value(level: float, df: int | None) -> float:
    """Of a two-sided interval: from Student's t, or with no degrees of freedom from the normal."""
    return -float(normal_quantile((1 - level) / 2) if df is None else _scipy("stdtrit")(df, (1 - level) / 2))


def two_sided_p(statistic: Array, df: int | None) -> Array:
    return 2 * (_scipy("ndtr")(-np.abs(statistic)) if df is None else _scipy("stdtr")(df, -np.abs(statistic)))


def expit(t: Any) -> Any:
    return 1 / (1 + np.exp(-t))


def logit(p: Any) -> Any:
    return np.log(p) - np.log1p(-p)


def softplus(t: Any) -> Any:
    """log(1 + eᵗ)"""
    return np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))


def x_log_x(x: Array) -> Any:
    return x * np.log(np.where(x > 0, x, 1))


def trigamma(x: Any) -> Any:
    """By recurrence up to where Stirling's series holds; on many values SciPy's is ten times slower."""
    if np.size(x) < 100:
        return _scipy("zeta")(2, x)
    shifted = x + 10
    return sum(1 / np.square(x + step) for step in range(10)) + (1 + 0.5 / shifted) / shifted + _series(shifted, 2)


def stirling(x: Any) -> Any:
    """What Stirling's formula leaves of log Γ(x). Differences of this keep their digits."""
    direct = log_gamma(x) - (x - 0.5) * np.log(x) + x - 0.5 * math.log(2 * math.pi)
    return np.where(x > 15, _series(x, 0), direct)


def stirling_orders(x: Any) -> Array:
    """`stirling`, and its first two derivatives."""
    first = np.where(x > 15, _series(x, 1), digamma(x) - np.log(x) + 0.5 / x)
    return np.array([stirling(x), first, np.where(x > 15, _series(x, 2), trigamma(x) - (1 + 0.5 / x) / x)])


def _series(x: Any, order: int) -> Any:
    """Stirling's series Σ cₖ / x^(2k − 1), or a derivative of it."""
    total, u = 0.0, 1 / (x * x)
    for power, term in ((9, 1 / 1188), (7, -1 / 1680), (5, 1 / 1260), (3, -1 / 360), (1, 1 / 12)):
        total = total * u + term * (1, -power, power * (power + 1))[order]
    return total * u if order == 1 else total / x if order == 0 else total * u / x


def on_counts(function: Callable[[Array], Any], y: Array) -> Any:
    """function(y), looked up in a table where y holds few whole numbers."""
    if len(y) > 256 and (top := y.max()) < len(y) / 4 and ((whole := y.astype(np.intp)) == y).all():
        return function(np.arange(top + 1)).take(whole, -1)
    return function(y)


def is_whole(y: Array) -> Any:
    return np.abs(y - np.rint(y)) <= 1e-7 * np.maximum(y, 1)
