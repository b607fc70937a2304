"""Tweedie's density and distribution function, each a sum over the number of events.

The number of events is Poisson with the mean `events`. Each adds a gamma amount with the given `shape`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.special import chi2_tail, gamma_cdf, on_counts, polynomial, stirling

# Fewer rows than this are summed sooner than a spline is built.
_SPLINE_ROWS = 512
# From this shape on, the density has a peak for each number of events, which the spline would miss.
_SPLINE_SHAPE = 8
# The spline's points for each unit of log(events).
_GRID = 40
_ROWS_AT_ONCE = 1024
# Above this shape the amounts are nearly equal, so their total leaves far fewer counts possible than the Poisson does.
_NEARLY_EQUAL_AMOUNTS = 30


def _window(peak: Array, width: Array, shape: float) -> tuple[Array, Array, Array]:
    """The counts that matter to a sum with a bell of this width: the first, the stride, and how many there are.

    Where the peak is wide every stride-th term stands for its neighbours, which is exact to rounding for a smooth
    bell. So the cost of a row does not grow with its number of events.
    """
    stride = np.where(peak > 12 * width, np.maximum(np.floor(np.sqrt(peak / (1 + shape)) / 1.5), 1), 1)
    first = np.maximum(np.floor(peak - 9 * width - 1), 1)
    return first, stride, ((peak + 9 * width + 9 - first) / stride).astype(np.intp) + 1


def log_series(events: Array, shape: float) -> Array:
    """log(y · p(y)) at μ = y, where `events` is the Poisson mean there and `shape` the gamma shape of one event."""
    if not np.isfinite(logs := np.log(events)).all():
        return events * np.nan
    if len(events) > _SPLINE_ROWS and shape < _SPLINE_SHAPE:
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
    result = np.empty(len(events))
    for start in range(0, len(events), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        peak = events[part, None]
        first, stride, length = _window(peak, np.sqrt(peak / (1 + shape)), shape)
        count = first + stride * np.arange(length.max())
        terms = -(1 + shape) * _half_deviance(count, peak) - stirling(count) - stirling(shape * count)
        top = terms.max(axis=1)
        total = np.exp(terms - top[:, None]).sum(axis=1) * stride[:, 0]
        result[part] = top + np.log(total * math.sqrt(shape) / (2 * math.pi))
    return result


def _half_deviance(count: Array, mean: Array) -> Any:
    return count * np.log1p((count - mean) / mean) - (count - mean)


def _poisson(count: Array, mean: Array) -> Any:
    """In Loader's saddle-point form, which keeps its digits at large counts."""
    with np.errstate(all="ignore"):  # The table of counts begins at 0, which is never looked up.
        at_its_mean = on_counts(lambda count: stirling(count) + 0.5 * np.log(2 * math.pi * count), count)
    return np.exp(-_half_deviance(count, mean) - at_its_mean)


def positive_cdf(x: Array, events: Array, shape: float) -> Array:
    """P(0 < Y ≤ x), for amounts of scale 1."""

    def given_the_events(count: Array, row: Array) -> Any:
        return _poisson(count, events[row]) * gamma_cdf(count * shape, x[row])

    def given_the_amounts(count: Array, row: Array) -> Any:
        """The chance that just `count` amounts fit within x, and that from 1 to that many events occur."""
        fit = gamma_cdf(count * shape, x[row]) - gamma_cdf((count + 1) * shape, x[row])
        poisson_cdf = chi2_tail(2 * (count + 1), 2 * events[row])
        return fit * (poisson_cdf - np.exp(-events[row]))

    if shape > _NEARLY_EQUAL_AMOUNTS:
        return _sum_by_row(given_the_amounts, *_window(x / shape, np.sqrt(x) / shape, shape))
    return _sum_by_row(given_the_events, *_window(events, np.sqrt(events), shape))


def _sum_by_row(term: Callable[[Array, Array], Array], first: Array, stride: Array, terms: Array) -> Array:
    """Each row adds its own terms in order, so its last digit does not depend on the other rows."""
    row = np.repeat(np.arange(len(terms)), terms)
    step = np.arange(len(row)) - (np.cumsum(terms) - terms)[row]
    return np.bincount(row, term(first[row] + stride[row] * step, row), len(terms)) * stride
