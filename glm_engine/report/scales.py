"""A feature's axis: equal bins with round edges, so that no edge is a row's value."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glm_engine.data.columns import Labels
from glm_engine.data.table import Table
from glm_engine.data.times import from_days
from glm_engine.model.validation.documents import Histogram
from glm_engine.report.drawable import Drawable
from glm_engine.report.features import Feature, features_of
from glm_engine.report.names import labels, reading_order
from glm_engine.report.numbers import dates, distinct

Array = NDArray[Any]

_MOST_LEVELS = 30
_TAIL = 0.002
_STAND_INS = 900
"""So many values stand in for a histogram's rows: enough that a `_TAIL` holds one."""
_QUANTILES = [0.1, 0.5, 0.9]
_PLACE = {180: re.compile(r"(?i)(.*[_. ])?(lon|long|lng|longitude)"), 90: re.compile(r"(?i)(.*[_. ])?(lat|latitude)")}
"""By their largest size in degrees, the names of a place's two columns."""


@dataclass(frozen=True)
class Scale:
    """A position is a number, its logarithm, or a level's place among those that are shown."""

    start: float
    step: float
    count: int
    base: float = 0.0
    """The position that effects are measured from."""
    log: bool = False
    levels: list[int] = field(default_factory=list)
    quantiles: list[float] = field(default_factory=list)
    """Round positions near the rows' low, middle and high quantiles."""

    @staticmethod
    def of(feature: Feature, values: Array | None = None) -> "Scale":
        """`values` are a sample of a number's, which keeps outliers from squeezing the rest together."""
        if feature.levels:
            commonest = np.argsort(np.negative(feature.counts), kind="stable")[:_MOST_LEVELS]
            shown = sorted([feature.reference, *commonest[commonest != feature.reference][: _MOST_LEVELS - 1].tolist()])
            shown = [shown[at] for at in reading_order([feature.levels[at] for at in shown])]
            return Scale(-0.5, 1, len(shown), shown.index(feature.reference), levels=shown)
        low, middle, high, bins, whole = feature.low, feature.low / 2 + feature.high / 2, feature.high, 30.0, False
        if values is None:
            whole = feature.is_whole
        else:
            ordered, tail = np.sort(values), int(len(values) * _TAIL)
            middle, bins = float(ordered[len(values) // 2]), min(max(math.sqrt(len(values)), 8), 30)
            whole = bool((ordered == np.rint(ordered)).all())
            if ordered[tail] < ordered[-1 - tail]:
                low, high = float(ordered[tail]), float(ordered[-1 - tail])
        if log := not feature.time and 0 < 100 * low < high and middle < high / 10:
            low, middle, high = map(math.log10, (low, middle, high))
        step = _round_up(max((high - low) / bins, abs(high) * 1e-12) if high > low else max(abs(high), 1))
        is_few = step <= 1 or (feature.is_whole and high - low <= _MOST_LEVELS)
        step, shift = (1, 0.5) if whole and not log and is_few else (step, 0)
        start = math.floor(low / step) * step - shift
        near = round(middle / step) * step
        rounded = [math.log10(_round_up(10**middle / 1.5))] if log else []
        base = next((at for at in (*rounded, near, near - step, near + step) if low <= at <= high), middle)
        scale = Scale(start, step, math.floor((high - start) / step) + 1, base, log)
        return scale if values is None else replace(scale, quantiles=scale._round_quantiles(values))

    def _round_quantiles(self, values: Array) -> list[float]:
        """Where most rows share one value, those of the distinct values take their place."""
        positions, fine = self.positions(values), self.step / (1 if self.is_whole else 5)
        for counted, step in ((positions, self.step), (positions, fine), (np.unique(positions), fine)):
            found = np.unique(np.rint(np.quantile(counted, _QUANTILES, method="nearest") / step)) * step
            if len(found) == len(_QUANTILES):
                break
        if self.log:
            found = np.log10([float(f"{value:.1g}") for value in self.values(found)])
        return list(map(float, found))

    @property
    def is_whole(self) -> bool:
        """Whether each bin is one whole number."""
        return not self.levels and self.step == 1 and self.start % 1 == 0.5

    @property
    def stop(self) -> float:
        return self.start + self.step * self.count

    def positions(self, values: Array) -> Array:
        """An outlier is moved to the nearer end. A level that is not shown comes just after the last."""
        if self.levels:
            places = np.full(max(self.levels) + 2, self.count)
            places[self.levels] = np.arange(self.count)
            return places.take(values, mode="clip")
        found: Array = np.log10(np.maximum(values, 1e-300)) if self.log else values
        return found.clip(self.start, self.stop - self.step * 1e-3)

    def bins(self, positions: Array) -> Array:
        bins = positions if self.levels else (positions - (self.start - 1e-9 * self.step)) * (1 / self.step)
        return bins.astype(np.intp, copy=False)

    def cells(self, positions: Array, count: int) -> Array:
        """Among `count` equal parts of a number's axis."""
        return ((positions - self.start) / (self.stop - self.start) * count).astype(np.intp).clip(0, count - 1)

    def middles(self, positions: Array) -> Array:
        """Of the bins in which they lie. Round values lie on the bins' edges, and then stay where they are."""
        lows = self.start + self.step * self.bins(positions)
        return lows if np.allclose(positions, lows, rtol=0, atol=1e-6 * self.step) else lows + self.step / 2

    def values(self, positions: Array) -> Array:
        """The inverse of `positions`."""
        if self.levels:
            return np.take(self.levels, np.rint(positions).astype(np.intp), mode="clip")
        return _powers_of_ten(positions) if self.log else positions

    def grid(self, feature: Feature) -> Array:
        """Where to draw a curve: at each level, or at close, round steps within the training range."""
        if self.levels:
            return np.arange(self.count, dtype=float)
        digits = 3 - math.floor(math.log10(self.step))  # So that 0.3 is not 0.30000000000000004, beyond a break.
        positions = np.round(self.start + self.step * np.arange(self.count * 10 + 1) / 10, digits)
        values = self.values(positions)
        inside: Array = positions[(values >= feature.low) & (values <= feature.high)]
        return inside if len(inside) else np.array([self.base])


@dataclass(frozen=True)
class Space:
    """A model's features with their scales, which turns positions into rows to predict."""

    model: Drawable
    features: dict[str, Feature]
    scales: dict[str, Scale]

    @staticmethod
    def of(model: Drawable, scales: dict[str, Scale]) -> "Space":
        features = features_of(model)
        histograms = model.histograms.columns if not scales and model.histograms else {}
        own = {
            name: scales.get(name) or Scale.of(feature, _stand_ins(feature, histograms.get(name)))
            for name, feature in features.items()
        }
        return Space(model, features, own)

    def grid(self, name: str) -> Array:
        return self.scales[name].grid(self.features[name])

    def places(self, name: str, whole_range: bool = False) -> Array:
        """Where to work out an effect: at the values that a feature takes if they are few, or else on its grid.

        `whole_range` adds the breaks of its bands, and a place beyond the outer ones.
        """
        scale, feature, grid = self.scales[name], self.features[name], self.grid(name)
        if scale.levels:
            return grid

        def positions(values: Array) -> Array:
            return np.log10(values) if scale.log else values

        if len(feature.values):
            own = positions(np.sort(feature.values))
            grid = own[(own >= scale.start) & (own <= scale.stop)]
        elif scale.is_whole:
            grid = (scale.start + 0.5 + np.arange(scale.count)).clip(feature.low, feature.high)
        else:
            grid = np.union1d(grid, [at for at in scale.quantiles if scale.log and grid[0] < at < grid[-1]])
        breaks = np.array([at for at in feature.breaks if whole_range and feature.low <= at < feature.high])
        return np.union1d(grid, positions(np.append(breaks, feature.high))) if len(breaks) else grid

    def levels(self, name: str) -> list[Any]:
        """Those that are shown, in their order."""
        return [self.features[name].levels[at] for at in self.scales[name].levels]

    def name_at(self, name: str, position: float) -> str:
        scale = self.scales[name]
        if scale.levels:
            return labels(self.levels(name), 40)[round(position)]
        value = scale.values(np.array([position], float))
        return dates(value)[0] if self.features[name].time else distinct(np.append(value, value + scale.step))[0]

    def rows(self, positions: dict[str, Array], size: float = 1, only: Iterable[str] | None = None) -> Table:
        """Every other feature is at its base, the offset is 0, and the exposure or the trials are `size`."""
        count, spec = len(next(iter(positions.values()))), self.model.spec
        fixed = {spec.offset: 0.0, spec.exposure: size, spec.trials: size}
        columns: dict[str, Any] = {name: np.full(count, float(value)) for name, value in fixed.items() if name}
        for name in self.scales if only is None else only:
            scale = self.scales[name]
            values = scale.values(positions[name] if name in positions else np.full(count, scale.base))
            columns[name] = _column(self.features[name], values)
        return Table.of(columns)


def place_of(features: dict[str, Feature]) -> tuple[str, ...]:
    """The longitude and the latitude, or nothing."""
    numbers = [own for own in features.values() if not own.levels]
    found = [
        next((own.name for own in numbers if pattern.fullmatch(own.name) and max(-own.low, own.high) <= most), "")
        for most, pattern in _PLACE.items()
    ]
    return tuple(found) if all(found) else ()


def _stand_ins(feature: Feature, histogram: Histogram | None) -> Array | None:
    """Where there are no rows, values that are spread as the training rows were."""
    if feature.levels or not (histogram and histogram.edges and sum(shares := histogram.shares[1:-2]) > 0):
        return None
    levels = (np.arange(_STAND_INS) + 0.5) / _STAND_INS
    values = np.interp(levels * sum(shares), np.cumsum([0, *shares]), histogram.edges).clip(feature.low, feature.high)
    has_bin_for_each = feature.low % 1 == 0 and feature.high - feature.low + 1 == len(shares)
    return np.asarray(np.rint(values) if has_bin_for_each else values)


def _column(feature: Feature, values: Array) -> Array | Labels:
    if not feature.levels:
        return from_days(values) if feature.time else values
    if not any(isinstance(level, str) for level in feature.levels):
        return np.array([feature.levels[at] for at in values.tolist()])
    used, codes = np.unique(values, return_inverse=True)
    present = [level for at in used if (level := feature.levels[at]) is not None]  # The missing level is the last.
    return Labels(np.where(codes < len(present), codes, -1), present)


def _powers_of_ten(logs: Array) -> Array:
    """To 12 digits, so that a round value comes back as itself, and not on the other side of a band's break."""
    unit = 10.0 ** (11 - np.floor(logs))
    return np.asarray(np.rint(10.0**logs * unit) / unit)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit >= value)
