"""Where a number's table has its rows, and how far reading between them on straight lines can be off."""

import math
from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.tariff.axes import Axis, is_gap_mark
from glm_engine.tariff.exposure import NumberBins
from glm_engine.tariff.factors import RatingFactor
from glm_engine.tariff.grid import RowGrid, known, reading, round_numbers, rounded, subdivided, times_along
from glm_engine.terms.variables import Number

# What a curve's rows aim for: a tenth of a percent of the price or, under another link, of the curve's range.
_TOLERANCE = 1e-3
# They stop short of that at so many along one number, or in a surface.
_MOST_POINTS, _MOST_SURFACE = 200, 2500
_ROUND_POINTS = 8
_FEW_VALUES = 128
"""A curve of no more, such as one of ages in years, has a row for each. It is then exact at all of them."""
# An error is looked for at about so many places, in steps of a half to a sixteenth of the rows'.
_PROBES, _PARTS = 40_000, (2, 16)
# The largest error lies between two probes, and may be this much above theirs.
_MARGIN = 1.25
_ROUNDING = 1e-12


def grid_for(factor: RatingFactor, bins: dict[Axis, NumberBins]) -> RowGrid:
    grid = factor.cells._replace(points={axis: _first_points(factor, axis, bins[axis]) for axis in factor.numbers})
    factor.require_few(grid.size)
    if factor.is_straight:
        return grid
    scale = 1 if factor.file.spec.link == "log" else np.ptp(factor.effects(grid))
    # A surface is held less tightly than a curve, or it would fill many pages.
    tolerance, before = max(_TOLERANCE * scale * len(bins), _ROUNDING), 0
    while grid.size > before:
        before = grid.size
        for axis in factor.numbers:
            grid = grid.along(axis, _refined(factor, grid, axis, bins[axis], tolerance))
        factor.require_few(grid.size)
    return grid


def largest_error(effects: Callable[[RowGrid], Array], grid: RowGrid, probes: RowGrid) -> float:
    read = effects(grid)
    for at, (axis, points) in enumerate(grid.points.items(), 1):
        read = times_along(reading(points, probes.points[axis]), read, at)
    return stated(float(np.abs(read - effects(probes)).max()), float(np.abs(read).max()))


def probes_for(factor: RatingFactor, grid: RowGrid, bins: dict[Axis, NumberBins]) -> RowGrid:
    parts = int(np.clip((_PROBES / grid.size) ** (1 / len(bins)), *_PARTS))
    return grid._replace(points={axis: _probes(factor, axis, grid.points[axis], bins[axis], parts) for axis in bins})


def stated(error: float, size: float) -> float:
    """A bound, from the largest error that was found among effects of this size."""
    return 0.0 if error <= _ROUNDING * size else error * _MARGIN


def with_missing(factor: RatingFactor, axis: Axis, points: Array) -> Array:
    return np.append(points, np.nan) if factor.takes_missing(axis) else points


def _first_points(factor: RatingFactor, axis: Axis, bins: NumberBins) -> Array:
    edges, kinks = bins.edges, factor.kinks(axis)
    is_line = factor.is_line(axis)
    points = np.union1d(edges[[0, -1]], kinks if is_line else kinks.clip(edges[0], edges[-1]))
    # A lone line needs only its ends, but then its table would show neither its prices nor its exposure.
    is_lone = len(factor.axes) == 1 and not all(map(is_gap_mark, factor.leaves[axis]))
    if not is_line or (is_lone and bins.is_stored and len(kinks) < _ROUND_POINTS / 2):
        count = min(_ROUND_POINTS, _most_points(factor) // 2)
        nearest = np.abs(edges[:, None] - round_numbers(edges[0], edges[-1], count)).argmin(axis=0)
        points = np.union1d(points, edges if len(edges) <= count else edges[nearest])
    if not is_line and is_lone and bins.is_complete and len(edges) <= _FEW_VALUES:
        points = np.union1d(points, edges)
    if is_line:  # Beyond the table its end rows' line goes on, so a kink at an end needs a row outside it.
        step = 10.0 ** math.floor(math.log10(np.ptp(points) / len(points) or 1))
        step = max(step, 1.0) if (edges % 1 == 0).all() else step
        before = [points[0] - step] if points[0] in kinks else []
        after = [points[-1] + step] if points[-1] in kinks or len(points) == 1 else []
        points = np.union1d(points, rounded(np.array(before + after), step))
    return with_missing(factor, axis, points)


def _most_points(factor: RatingFactor) -> int:
    return min(int(_MOST_SURFACE ** (1 / len(factor.numbers))), _MOST_POINTS)


def _refined(factor: RatingFactor, grid: RowGrid, axis: Axis, bins: NumberBins, tolerance: float) -> Array:
    """With one more point in each step that is too far off, the worst first."""
    points, at = grid.points[axis], 1 + factor.numbers.index(axis)
    numbers = known(points)
    if (room := _most_points(factor) - len(numbers)) <= 0 or len(numbers) < 2:
        return points
    probes = known(_probes(factor, axis, points, bins, 4))
    read = times_along(reading(points, probes), factor.effects(grid), at)
    misses = np.moveaxis(np.abs(read - factor.effects(grid.along(axis, probes))), at, 0).reshape(len(probes), -1)
    errors = np.zeros(len(numbers) - 1)
    np.maximum.at(errors, numbers[1:-1].searchsorted(probes), misses.max(axis=1) * _MARGIN)
    steps = [step for step in np.argsort(-errors, kind="stable") if errors[step] > tolerance]
    middles = [middle for step in steps for middle in _middle(numbers[step], numbers[step + 1], bins)]
    return with_missing(factor, axis, np.union1d(numbers, middles[:room]))


def _middle(low: float, high: float, bins: NumberBins) -> list[float]:
    """An edge if there is one, so that the rows' exposure is exact. None between two whole numbers."""
    if len(inside := bins.edges[(low < bins.edges) & (bins.edges < high)]):
        return [inside[len(inside) // 2]]
    is_whole = bins.is_stored and (bins.means % 1 == 0).any() and (bins.edges % 1 == 0).all()
    if is_whole and high - low <= 1:
        return []
    (middle,) = rounded(np.array([(low + high) / 2]), max((high - low) / 4, is_whole))
    return [middle] if low < middle < high else []


def _probes(factor: RatingFactor, axis: Axis, points: Array, bins: NumberBins, parts: int) -> Array:
    """Even steps, and more where the rows and the knots crowd."""
    numbers, even = known(points), subdivided(known(points), parts)
    bases = (leaf.basis for leaf in factor.leaves[axis] if isinstance(leaf, Number) and leaf.basis)
    crowded = np.unique(np.concatenate([bins.edges, *(basis.breaks for basis in bases)]))
    crowded = crowded[(numbers[0] <= crowded) & (crowded <= numbers[-1])]
    return with_missing(factor, axis, np.union1d(even, crowded[:: math.ceil(len(crowded) / 2 / _most_points(factor))]))
