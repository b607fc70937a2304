"""Steps in place of a number's curve: the few bands that stay nearest to it where the exposure lies."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.tariff.axes import Axis
from glm_engine.tariff.curves import probes_for, stated, with_missing
from glm_engine.tariff.exposure import NumberBins, Tallies
from glm_engine.tariff.factors import RatingFactor
from glm_engine.tariff.grid import RowGrid, known

# A cell with no exposure still needs a price, so it gets this share of what its margins would give it.
_TRACE = 1e-9
# One more band must gain this share of the curve's variance, or it would only follow rounding.
_LEAST_GAIN = 1e-9


class Banded(NamedTuple):
    grid: RowGrid
    """Its points are the bands' upper ends. The first and the last band are open."""
    design: Any
    """Each band's mean, weighted by exposure."""
    balance: Array
    """Added to the effects under a log link, it keeps each band's mean price."""
    largest_error: float
    squared_error: float
    variance: float
    """Of the effect before it was banded."""


def banded(factor: RatingFactor, tallies: Tallies, most: int) -> Banded:
    from scipy.sparse import csr_array

    bins = {axis: tallies.bins(factor, axis) for axis in factor.numbers}
    fine = factor.cells._replace(points={axis: with_missing(factor, axis, bins[axis].edges) for axis in bins})
    factor.require_few(fine.size)
    weights = _with_traces(tallies.on(factor, fine).sums)
    means = fine._replace(points={axis: with_missing(factor, axis, bins[axis].means) for axis in bins})
    design, coefficients = factor.design(means.columns(), fine.size), np.asarray(factor.file.coefficients[0])
    effects, grid = np.reshape(design @ coefficients, fine.shape), fine
    for at, (axis, (edges, *_)) in enumerate(bins.items(), 1):
        values, amounts = (np.moveaxis(own, at, 0)[: len(edges)].reshape(len(edges), -1) for own in (effects, weights))
        grid = grid.along(axis, with_missing(factor, axis, edges[_best_ends(values, amounts, most)]))

    band, weights, effects = _bands_of(fine, grid), weights.ravel(), effects.ravel()
    shares = weights / np.bincount(band, weights)[band]
    averaging = csr_array((shares, (band, np.arange(fine.size))), (grid.size, fine.size))
    steps, balance = averaging @ effects, np.zeros(grid.size)
    if factor.file.spec.link == "log":
        balance = np.log(averaging @ np.exp(effects - steps[band]))
    steps += balance
    # Within a bin the effect spreads too. On a straight line, by a third of the square of its rise from the middle.
    rises = (factor.effects(means.along(axis, fine.points[axis])).ravel() - effects for axis in bins)
    squared_error = np.average(np.square(effects - steps[band]) + sum(rise**2 for rise in rises) / 3, weights=weights)
    largest = _largest_error(factor, fine, bins, grid, steps)
    return Banded(grid, averaging @ design, balance, largest, squared_error, variance_of(effects, weights))


def variance_of(effects: Array, weights: Array) -> float:
    return float(np.average(np.square(effects - np.average(effects, weights=weights)), weights=weights))


def _with_traces(sums: Array) -> Array:
    shares = sums / (sums.sum() or 1)
    axes = range(sums.ndim)
    margins = [shares.sum(axis=tuple(other for other in axes if other != own)) + _TRACE for own in axes]
    return np.asarray(shares + _TRACE * reduce(np.multiply.outer, margins))


def _best_ends(effects: Array, weights: Array, most: int) -> list[int]:
    """Each band's last bin, for the least weighted sum of squares: Fisher's (1958) dynamic programme.

    Both arrays are bins × the cells of the table's other axes.
    """
    count = len(effects)
    effects = effects - np.average(effects, 0, weights)
    costs = np.full((count, count), np.inf)  # Of one band, by its first and last bin.
    for first in range(count):
        total, linear, square = ((weights[first:] * effects[first:] ** power).cumsum(0) for power in range(3))
        costs[first, first:] = (square - linear * linear / total).sum(axis=1)
    # For the bins up to each one: the least cost so far, and each further band's first bin.
    least, firsts = costs[0], list[Array]()
    while len(firsts) + 1 < min(most, count):
        options = least[:-1, None] + costs[1:]
        if options[:, -1].min() >= least[-1] - _LEAST_GAIN * costs[0, -1] - np.finfo(float).eps ** 2:
            break
        least = options.min(axis=0)
        firsts.append(options.argmin(axis=0) + 1)
    ends = [count - 1]
    for by_last_bin in reversed(firsts):
        ends.append(int(by_last_bin[ends[-1]]) - 1)
    return ends[::-1]


def _bands_of(values: RowGrid, grid: RowGrid) -> Array:
    """For each row of a grid of values, the row of the bands that it lies in."""
    places = [np.arange(grid.shape[0])]
    for axis, points in values.points.items():
        ends = known(grid.points[axis])
        places.append(np.where(np.isnan(points), len(ends), ends[:-1].searchsorted(points)))
    return np.ravel(np.ravel_multi_index(np.ix_(*places), grid.shape))


def _largest_error(
    factor: RatingFactor, fine: RowGrid, bins: dict[Axis, NumberBins], grid: RowGrid, steps: Array
) -> float:
    """A number that has few values is only tried at those. Any other is also tried just past each band's end."""
    probes = probes_for(factor, fine, bins)
    for axis, own in bins.items():
        past_ends = np.nextafter(known(grid.points[axis])[:-1], np.inf)
        values = own.edges if own.is_complete else np.union1d(known(probes.points[axis]), past_ends)
        probes = probes.along(axis, with_missing(factor, axis, values))
    effects = factor.effects(probes).ravel()
    return stated(float(np.abs(effects - steps[_bands_of(probes, grid)]).max()), float(np.abs(effects).max()))
