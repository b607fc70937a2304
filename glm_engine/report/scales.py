"""A feature's axis: equal bins with round edges, so that no edge is a row's value."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glm_engine.data.columns import Labels
from glm_engine.data.table import Table
from glm_engine.data.times import from_days
from glm_engine.model import effects
from glm_engine.model.model import Model

Array = NDArray[Any]

_MOST_LEVELS = 30
_TAIL = 0.002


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

    @staticmethod
    def of(feature: effects.Feature, values: Array | None = None) -> "Scale":
        """`values` are a sample of a number's, which keeps outliers from squeezing the rest together."""
        if feature.levels:
            commonest = np.argsort(np.negative(feature.counts[1:]), kind="stable")[: _MOST_LEVELS - 1] + 1
            return Scale(-0.5, 1, len(commonest) + 1, levels=[0, *sorted(commonest.tolist())])
        low, middle, high, bins, whole = feature.low, feature.low / 2 + feature.high / 2, feature.high, 30.0, False
        if values is not None:
            ordered, tail = np.sort(values), int(len(values) * _TAIL)
            middle, bins = float(ordered[len(values) // 2]), min(max(math.sqrt(len(values)), 8), 30)
            whole = bool((ordered == np.rint(ordered)).all())
            if ordered[tail] < ordered[-1 - tail]:
                low, high = float(ordered[tail]), float(ordered[-1 - tail])
        if log := not feature.time and 0 < 100 * low < high and middle < high / 10:
            low, middle, high = map(math.log10, (low, middle, high))
        step = _round_up(max((high - low) / bins, abs(high) * 1e-12) if high > low else max(abs(high), 1))
        step, shift = (1, 0.5) if whole and not log and step <= 1 else (step, 0)
        start = math.floor(low / step) * step - shift
        near = round(middle / step) * step
        rounded = [math.log10(_round_up(10**middle / 1.5))] if log else []
        base = next((at for at in (*rounded, near, near - step, near + step) if low <= at <= high), middle)
        return Scale(start, step, math.floor((high - start) / step) + 1, base, log)

    @property
    def stop(self) -> float:
        return self.start + self.step * self.count

    def positions(self, values: Array) -> Array:
        """An outlier is moved to the nearer end. A level that is not shown comes just after the last."""
        if self.levels:
            if self.levels[-1] < self.count < _MOST_LEVELS:
                return values
            places = np.full(self.levels[-1] + 2, self.count)
            places[self.levels] = np.arange(self.count)
            return places.take(values, mode="clip")
        found: Array = np.log10(np.maximum(values, 1e-300)) if self.log else values
        return found.clip(self.start, self.stop - self.step * 1e-3)

    def bins(self, positions: Array) -> Array:
        bins = positions if self.levels else (positions - (self.start - 1e-9 * self.step)) * (1 / self.step)
        return bins.astype(np.intp, copy=False)

    def values(self, positions: Array) -> Array:
        """The inverse of `positions`."""
        if self.levels:
            return np.take(self.levels, np.rint(positions).astype(np.intp), mode="clip")
        return 10.0**positions if self.log else positions

    def grid(self, feature: effects.Feature) -> Array:
        """Where to draw a curve: at each level, or at close, round steps within the training range."""
        if self.levels:
            return np.arange(self.count, dtype=float)
        positions = self.start + self.step * np.arange(self.count * 10 + 1) / 10
        values = self.values(positions)
        inside: Array = positions[(values >= feature.low) & (values <= feature.high)]
        return inside if len(inside) else np.array([self.base])


@dataclass(frozen=True)
class Space:
    """A model's features with their scales, which turns positions into rows to predict."""

    model: Model
    features: dict[str, effects.Feature]
    scales: dict[str, Scale]

    @staticmethod
    def of(model: Model, scales: dict[str, Scale]) -> "Space":
        features = effects.features(model)
        return Space(model, features, {name: scales.get(name) or Scale.of(found) for name, found in features.items()})

    def grid(self, name: str) -> Array:
        return self.scales[name].grid(self.features[name])

    def rows(self, positions: dict[str, Array], size: float = 1) -> Table:
        """Every other feature is at its base, the offset is 0, and the exposure or the trials are `size`."""
        count, spec = len(next(iter(positions.values()))), self.model.spec
        fixed = {spec.offset: 0.0, spec.exposure: size, spec.trials: size}
        columns: dict[str, Any] = {name: np.full(count, float(value)) for name, value in fixed.items() if name}
        for name, scale in self.scales.items():
            values = scale.values(positions[name] if name in positions else np.full(count, scale.base))
            columns[name] = _column(self.features[name], values)
        return Table.of(columns)


def _column(feature: effects.Feature, values: Array) -> Array | Labels:
    if not feature.levels:
        return from_days(values) if feature.time else values
    if not any(isinstance(level, str) for level in feature.levels):
        return np.array([feature.levels[at] for at in values.tolist()])
    used, codes = np.unique(values, return_inverse=True)
    present = [level for at in used if (level := feature.levels[at]) is not None]  # The missing level is the last.
    return Labels(np.where(codes < len(present), codes, -1), present)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit >= value)
