"""Tweedie's quantiles, for amounts of scale 1.

A quantile is 0 until the mean number of events passes −log(level). Its logarithm is then a smooth function of the
logarithm of that surplus. So the rows are read off Chebyshev polynomials on fixed panels, and only the panels' nodes
are solved for. Which panel serves a row depends on that row alone, and so does its answer.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from glm_engine.data.columns import Array
from glm_engine.errors import InputError
from glm_engine.families.special import gamma_quantile
from glm_engine.families.tweedie_series import positive_cdf

_DEGREE = 20
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
# A row whose panel is too rough tries the next width. After the last, it is solved for by itself.
_PANEL_WIDTHS = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
_RELATIVE_ERROR = 1e-12
_ROUNDING = float(np.finfo(float).eps)
_THINNEST_TAIL = 1e-13
# Smaller quantiles are given as 0.
_LOG_SMALLEST = math.log(1e-300)
# These bound the memory: a value takes a polynomial's coefficients, and a root some hundreds of terms at most.
_VALUES_AT_ONCE = 2**16
_ROOTS_AT_ONCE = 2**10


def unit_quantiles(levels: Array, events: Array, shape: float) -> Array:
    """Rows × levels."""
    if np.minimum(levels, 1 - levels).min() < _THINNEST_TAIL:
        raise InputError("Tweedie quantiles so far out are lost in rounding. Give levels from 1e-12 to 1 − 1e-12.")
    surplus = events[:, None] + np.log(levels)
    positive = (surplus > 0) & (surplus < np.inf)
    place, which = np.log(surplus[positive]), positive.nonzero()[1]
    logs = np.empty(len(place))
    for start in range(0, len(place), _VALUES_AT_ONCE):
        part = slice(start, start + _VALUES_AT_ONCE)
        logs[part] = _interpolate(place[part], which[part], levels, shape)
    found = np.zeros(surplus.shape)
    found[positive] = np.where(logs > _LOG_SMALLEST + 1, np.exp(logs), 0)
    return found


def _interpolate(place: Array, which: Array, levels: Array, shape: float) -> Array:
    """The log quantile at each log surplus `place`, for the level whose index is in `which`."""
    logs, left = np.empty(len(place)), np.arange(len(place))
    for width in _PANEL_WIDTHS:
        panel, within = np.divmod(place[left], width)
        keys, key_of = np.unique(panel.astype(np.int64) * len(levels) + which[left], return_inverse=True)
        coefficients, smooth = _fit_panels(keys // len(levels) * width, width, levels[keys % len(levels)], shape)
        logs[left] = chebyshev.chebval(2 * within / width - 1, coefficients.take(key_of, axis=1), tensor=False)
        left = left[~smooth[key_of]]
        if not len(left):
            return logs
    logs[left] = _solve(place[left], levels[which[left]], shape)
    return logs


def _fit_panels(start: Array, width: float, level: Array, shape: float) -> tuple[Array, Array]:
    """The coefficients, as degrees × panels; and whether the last of them are small enough to trust each panel."""
    place = start + width * (_NODES[:, None] + 1) / 2
    logs = _solve(place.ravel(), np.tile(level, len(_NODES)), shape).reshape(place.shape)
    coefficients = np.zeros(place.shape)
    for weights, at_node in zip(_TO_COEFFICIENTS.T, logs, strict=True):  # BLAS would round by the number of panels.
        coefficients += weights[:, None] * at_node
    # No polynomial can do better than the rounding of its nodes, which grows as the level nears 1.
    noise = _ROUNDING * (10 * np.abs(logs).max(axis=0) + 1 / (1 - level))
    return coefficients, np.abs(coefficients[-3:]).max(axis=0) < _RELATIVE_ERROR + noise


def _solve(place: Array, level: Array, shape: float) -> Array:
    parts = [slice(start, start + _ROOTS_AT_ONCE) for start in range(0, len(place), _ROOTS_AT_ONCE)]
    return np.concatenate([_log_roots(np.exp(place[part]), level[part], shape) for part in parts])


def _log_roots(surplus: Array, level: Array, shape: float) -> Array:
    from scipy.optimize.elementwise import find_root

    events = surplus - np.log(level)
    chance = -level * np.expm1(-surplus)  # What the level leaves after P(Y = 0), with all its digits.
    # Cantelli's inequality bounds the quantile on both sides, and a single event bounds it from below.
    spread, odds = np.sqrt(events * shape * (1 + shape)), np.sqrt(level / (1 - level))
    single = gamma_quantile(shape, chance / -np.expm1(-events))
    bottom = np.maximum(np.maximum(events * shape - spread / odds, 0.99 * single), math.exp(_LOG_SMALLEST))
    top = events * shape + spread * odds

    def shortfall(log_x: Array, events: Array, chance: Array) -> Array:
        return positive_cdf(np.exp(log_x), events, shape) / chance - 1

    tolerances = {"xatol": _RELATIVE_ERROR / 10, "fatol": _ROUNDING}
    root = find_root(shortfall, (np.log(bottom), np.log(top)), args=(events, chance), tolerances=tolerances)
    # With no root between the bounds, it lies below the smallest number, or rounding hides it near the top.
    nearest_bound = np.where(root.f_bracket[0] > 0, bottom, top)
    return np.asarray(np.where(root.success, root.x, np.log(nearest_bound)))
