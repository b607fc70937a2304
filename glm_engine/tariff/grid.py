"""The rows of one table: some combinations of levels, times the points along each number."""

import math
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import MISSING, Array, Column, Label, Labels
from glm_engine.tariff.axes import Axis

Levels = list[Label | None]
# Beyond this, a power of ten overflows or underflows on the way.
_WIDEST = 1e290


class RowGrid(NamedTuple):
    levels: dict[Axis, Levels]
    combinations: Array
    """Label axes × combinations, as positions among the levels, in order. With no such axis there is one."""
    points: dict[Axis, Array]
    """In order. A last one that is NaN stands for a missing value."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.combinations.shape[1], *map(len, self.points.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_every_combination(self) -> bool:
        return self.shape[0] == math.prod(map(len, self.levels.values()))

    def along(self, axis: Axis, points: Array) -> "RowGrid":
        return self._replace(points=self.points | {axis: points})

    def places(self) -> dict[Axis, Array]:
        """Each row's position among the levels or points of each axis. The last axis runs fastest."""
        combination, *others = np.indices(self.shape).reshape(len(self.shape), -1)
        return dict(zip([*self.levels, *self.points], [*self.combinations[:, combination], *others], strict=True))

    def rows_at(self, places: dict[Axis, Array]) -> Array:
        """The reverse of `places`. Negative where a place is, or where there is no such combination."""
        is_listed = np.all([own >= 0 for own in places.values()], axis=0)
        found = np.zeros(len(is_listed), np.intp)
        if sizes := list(map(len, self.levels.values())):
            listed = np.ravel_multi_index(tuple(self.combinations), sizes)
            wanted = np.ravel_multi_index([places[axis] for axis in self.levels], sizes, "clip")
            found = listed.searchsorted(wanted)
            is_listed &= listed.take(found, mode="clip") == wanted
        rows = np.ravel_multi_index([found, *(places[axis] for axis in self.points)], self.shape, "clip")
        return np.where(is_listed, rows, -1)

    def columns(self, places: dict[Axis, Array] | None = None) -> dict[Axis, Column]:
        """The values of all rows, or at these places."""
        return {
            axis: self.points[axis][own] if axis.is_number else as_column(self.levels[axis], own)
            for axis, own in (places or self.places()).items()
        }


def as_column(levels: Levels, codes: Array) -> Labels:
    is_known = np.array([level is not None for level in levels])
    renumbered = np.where(is_known, is_known.cumsum() - 1, MISSING)
    return Labels(renumbered[codes], [level for level in levels if level is not None])


def known(points: Array) -> Array:
    """Without the one for a missing value."""
    return np.asarray(points[~np.isnan(points)])


def subdivided(numbers: Array, parts: int) -> Array:
    """With each step in so many equal parts."""
    return np.interp(np.arange((len(numbers) - 1) * parts + 1) / parts, np.arange(len(numbers)), numbers)


def reading(points: Array, values: Array) -> Array:
    """The matrix, values × points, that reads between the points on straight lines."""
    numbers = known(points)
    places = np.where(np.isnan(values), len(numbers), np.interp(values, numbers, np.arange(len(numbers))))
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(len(points))), 0))


def times_along(matrix: Array, values: Array, axis: int) -> Array:
    return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)


def rounded(values: Array, steps: Array | float) -> Array:
    """Each to the fewest digits that move it by no more than half its step."""
    digits = np.broadcast_to(-np.floor(np.log10(np.maximum(steps, 1e-300))), values.shape).astype(int)
    return np.array(list(map(round, values.tolist(), digits.tolist())), float)


def round_numbers(low: float, high: float, most: int) -> Array:
    """Evenly spaced between the two, as on a chart's axis."""
    if not 1 / _WIDEST < high - low < _WIDEST:
        return np.empty(0)
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * times for times in (1, 2, 5, 10, 20) if unit * times * most >= high - low)
    numbers = rounded(np.arange(math.floor(low / step), math.ceil(high / step)) * step, unit * 1.5)
    return np.asarray(numbers[(low < numbers) & (numbers < high)])
