"""Special functions. SciPy is imported on first use, because most predictions never need it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.elementary import helper, log, where
from glm_engine.families.rowwise import LONG, rowwise

# On fewer rows than this, finding out whether a table would serve takes longer than doing without.
_TABLED_ROWS = 256
_TERMS = ((1, 1 / 12), (3, -1 / 360), (5, 1 / 1260), (7, -1 / 1680), (9, 1 / 1188), (11, -691 / 360360))
_SERIES = tuple(zip(*((term, -power * term, power * (power + 1) * term) for power, term in _TERMS), strict=True))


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


@helper
def polynomial(terms: Any, x: Any) -> Any:
    """Σ terms[k] · xᵏ"""
    value = terms[-1]
    for power in range(len(terms) - 2, -1, -1):
        value = value * x + terms[power]
    return value


def x_log_x(x: Array) -> Any:
    return x * np.log(np.where(x > 0, x, 1))


def gamma_orders(x: Array, second: bool = True) -> Array:
    """log Γ(x) and its first two derivatives, along a new first axis. Unless `second`, the last may be left out."""
    if x.size < LONG:
        return np.array([log_gamma(x), digamma(x), *([_scipy("zeta")(2, x)] if second else [])])
    return rowwise(_gamma_orders, x.ravel()).reshape(3, *x.shape)


def _gamma_orders(x: Any) -> tuple[Any, ...]:
    """By recurrence up to where Stirling's series holds. Compiled, all three take less time than one of SciPy's."""
    product, first, second, small = 1.0, 0.0, 0.0, x < 12
    for step in range(12):
        term = where(small, x + step, 1.0)
        inverse = 1 / term
        product, first, second = product * term, first + inverse, second + inverse * inverse
    x = where(small, x + 12, x)
    log_x, inverse = log(x), 1 / x
    return (
        _stirling_formula(x, log_x) + _series(inverse, 0) - log(product),
        log_x - 0.5 * inverse + _series(inverse, 1) - where(small, first, 0.0),
        (1 + 0.5 * inverse) * inverse + _series(inverse, 2) + where(small, second, 0.0),
    )


def stirling(x: Any) -> Any:
    """What Stirling's formula leaves of log Γ(x). Differences of this keep their digits."""
    return np.where(x > 15, _series(1 / x, 0), log_gamma(x) - _stirling_formula(x, np.log(x)))


def stirling_orders(x: Array) -> Array:
    """`stirling`, and its first two derivatives."""
    log_x, inverse = np.log(x), 1 / x
    direct = gamma_orders(x) - [_stirling_formula(x, log_x), log_x - 0.5 * inverse, (1 + 0.5 * inverse) * inverse]
    return np.where(x > 15, [_series(inverse, order) for order in range(3)], direct)


@helper
def _stirling_formula(x: Any, log_x: Any) -> Any:
    return (x - 0.5) * log_x - x + 0.5 * math.log(2 * math.pi)


@helper
def _series(inverse: Any, order: int) -> Any:
    """Stirling's series Σ cₖ / x^(2k − 1), or a derivative of it."""
    square = inverse * inverse
    total = polynomial(_SERIES[order], square)
    return total * square if order == 1 else total * inverse if order == 0 else total * square * inverse


def on_counts(function: Callable[[Array], Any], y: Array) -> Any:
    """function(y), looked up in a table where y holds few whole numbers."""
    if len(y) > _TABLED_ROWS and (top := y.max()) < len(y) / 4 and ((whole := y.astype(np.intp)) == y).all():
        return _looked_up(function, whole, top)
    return function(y)


def _looked_up(function: Callable[[Array], Any], counts: Array, top: float) -> Any:
    return function(np.arange(top + 1)).take(counts, -1)


def is_whole(y: Array) -> Any:
    return np.abs(y - np.rint(y)) <= 1e-7 * np.maximum(y, 1)
