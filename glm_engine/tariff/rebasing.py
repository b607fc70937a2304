"""Each table's rows as differences from its base row, in terms of the coefficients. The rest is the base."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

import numpy as np

from glm_engine.data.columns import Array, Column, take
from glm_engine.model.file import ModelFile
from glm_engine.tariff.axes import Axis
from glm_engine.tariff.banding import banded, variance_of
from glm_engine.tariff.curves import grid_for, largest_error, probes_for, with_missing
from glm_engine.tariff.exposure import Exposure, Tallies
from glm_engine.tariff.factors import RatingFactor, rating_factors
from glm_engine.tariff.grid import RowGrid, known

Base = Literal["largest", "first"]


@dataclass
class Rebased:
    """A row's effect is its row of `design` times the coefficients, plus its `shift`."""

    factor: RatingFactor
    grid: RowGrid
    exposure: Exposure
    design: Any
    base: Any
    """The row of the design that was taken off."""
    shift: Array = field(default_factory=lambda: np.zeros(1))
    base_shift: float = 0.0
    is_banded: bool = False
    largest_error: float = 0.0
    squared_error: float = 0.0
    variance: float = 0.0


def rebased(file: ModelFile, base: Base, bands: int | None) -> list[Rebased]:
    factors, tallies = rating_factors(file), Tallies(file)
    rows = 0
    for factor in factors:
        factor.require_few(rows := rows + factor.cells.size)
    kept = _Unbanded([factor for factor in factors if not (bands and factor.numbers)], tallies, base)
    return [_banded(own, tallies, base, bands) if bands and own.numbers else kept.rebased(own) for own in factors]


def _base_row(exposure: Exposure, base: Base) -> int:
    return int(exposure.sums.argmax()) if base == "largest" else 0


def _banded(factor: RatingFactor, tallies: Tallies, base: Base, most: int) -> Rebased:
    grid, design, balance, *costs = banded(factor, tallies, most)
    exposure = tallies.on(factor, grid)
    row = _base_row(exposure, base)
    differences = design - design[np.full(grid.size, row)]
    return Rebased(
        factor, grid, exposure, differences, design[[row]], balance - balance[row], balance[row], True, *costs
    )


class _Unbanded:
    """An ordinary interaction hands its slices through the base to the tables of its margins.

    Those then give the price of the base risk with one thing changed, whichever levels were the references in the fit.
    """

    def __init__(self, factors: list[RatingFactor], tallies: Tallies, base: Base) -> None:
        self._tallies, self._base = tallies, base
        self._bins = {own: {axis: tallies.bins(own, axis) for axis in own.numbers} for own in factors}
        self._grids, rows = {}, 0
        for factor in factors:
            self._grids[factor] = grid_for(factor, self._bins[factor])
            factor.require_few(rows := rows + self._grids[factor].size)
        self._anchored: dict[frozenset[Axis], RatingFactor] = {}
        self._above: dict[RatingFactor, list[RatingFactor]] = {factor: [] for factor in factors}
        for factor in sorted(factors, key=lambda own: len(own.axes)):
            if len(factor.axes) == 1 or self._has_margins(factor):
                self._anchor(factor)
        lone = (factor for factor in self._anchored.values() if len(factor.axes) == 1 and self._above[factor])
        self._bases = {axis: value for factor in lone for axis, value in self._own_base(factor).items()}
        for factor in (factor for factor in self._anchored.values() if len(factor.axes) > 1):
            self._add_points(factor, {axis: np.asarray(self._bases[axis]) for axis in factor.numbers})

    def rebased(self, factor: RatingFactor) -> Rebased:
        grid, coefficients = self._grids[factor], np.asarray(factor.file.coefficients[0])
        is_anchored = len(factor.axes) > 1 and frozenset(factor.axes) in self._anchored
        bases = self._bases if is_anchored or self._above[factor] else self._own_base(factor)

        def effects(rows: RowGrid) -> Array:
            return np.reshape(self._differences(factor, rows, bases, is_anchored) @ coefficients, rows.shape)

        design, exposure = self._differences(factor, grid, bases, is_anchored), self._tallies.on(factor, grid)
        table = Rebased(factor, grid, exposure, design, factor.design(bases, 1))
        table.variance = variance_of(design @ coefficients, exposure.sums.ravel()) if exposure.sums.any() else 0.0
        if factor.numbers and not all(own.is_straight for own in (factor, *self._above[factor])):
            table.largest_error = largest_error(effects, grid, probes_for(factor, grid, self._bins[factor]))
        return table

    def _has_margins(self, factor: RatingFactor) -> bool:
        cells = factor.cells
        if not all(placed.term.is_listed for placed in factor.terms) or not cells.has_every_combination:
            return False
        margins = [self._anchored.get(frozenset(factor.axes) - {axis}) for axis in factor.axes]
        return all(own and all(cells.levels[axis] == own.cells.levels[axis] for axis in own.labels) for own in margins)

    def _anchor(self, factor: RatingFactor) -> None:
        self._anchored[frozenset(factor.axes)] = factor
        for axes in _subsets(factor.axes)[1:-1]:
            self._above[margin := self._anchored[frozenset(axes)]].append(factor)
            self._add_points(margin, {axis: self._grids[factor].points[axis] for axis in margin.numbers})

    def _add_points(self, factor: RatingFactor, points: dict[Axis, Array]) -> None:
        for axis, more in points.items():
            grid = self._grids[factor]
            joined = np.union1d(known(grid.points[axis]), known(more))
            self._grids[factor] = grid.along(axis, with_missing(factor, axis, joined))

    def _own_base(self, factor: RatingFactor) -> dict[Axis, Column]:
        grid = self._grids[factor]
        row = _base_row(self._tallies.on(factor, grid), self._base)
        return grid.columns({axis: places[[row]] for axis, places in grid.places().items()})

    def _differences(self, factor: RatingFactor, grid: RowGrid, bases: dict[Axis, Column], is_anchored: bool) -> Any:
        """By inclusion and exclusion, an anchored table is 0 wherever one of its axes is at its base."""
        columns, first = grid.columns(), np.zeros(grid.size, np.intp)
        signed = [(axes, (-1) ** (len(factor.axes) - len(axes))) for axes in _subsets(factor.axes)]
        total: Any = 0
        for terms in (factor, *self._above[factor]):
            for moved, sign in signed if is_anchored else [((), -1), signed[-1]]:
                values = {axis: columns[axis] if axis in moved else take(bases[axis], first) for axis in terms.axes}
                total += sign * (terms.design(values, grid.size) if moved else terms.design(bases, 1)[first])
        return total


def _subsets(axes: list[Axis]) -> list[tuple[Axis, ...]]:
    """From the empty one to the whole."""
    return [subset for size in range(len(axes) + 1) for subset in combinations(axes, size)]
