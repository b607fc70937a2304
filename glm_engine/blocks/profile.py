"""What one pass learns about the columns: ranges, moments and the weight at each level."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glm_engine.blocks import kernels
from glm_engine.blocks.block import Block, cell_sums
from glm_engine.data.columns import Array
from glm_engine.design.reading import Encoded, Reading
from glm_engine.families.base import Family


@dataclass(frozen=True)
class Moments:
    weight: float
    mean: Array
    squares: Array
    low: Array
    high: Array

    @staticmethod
    def of(values: Array, weight: Array) -> "Moments":
        total = float(weight.sum())
        if not values.shape[1]:
            return Moments(total, *np.empty((4, 0)))
        if values.strides[0] == values.itemsize:  # NumPy is quick along a column, and slow across a short row.
            distance = values - values[0]
            low, high, linear = values.min(axis=0), values.max(axis=0), weight @ distance
            square = weight @ np.square(distance, out=distance)
        else:
            low, high, linear, square = kernels.moments(kernels.frozen(values), kernels.frozen(weight))
        return Moments(total, values[0] + linear / total, square - linear * linear / total, low, high)

    def __add__(self, other: "Moments") -> "Moments":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * (self.weight * other.weight / weight)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(weight, self.mean + gap * (other.weight / weight), squares, low, high)

    @property
    def reach(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def variance(self) -> Array:
        return np.maximum(self.squares / self.weight, 0)


class Profile(NamedTuple):
    """Weighted by prior weight times trials."""

    rows: int
    prior_weight: float
    numbers: Moments
    dense: Moments
    values: Moments
    target: Moments
    offset: Moments
    exposure: float
    """Σ w · exp(offset), under a log link."""
    cell_weights: Array
    cell_rows: Array


def profile_of(block: Block, encoded: Encoded, reading: Reading, family: Family) -> Profile:
    (dense, _, values), y, weight = block.design, block.y[0], block.weight
    numbers = Moments.of(encoded.numbers, weight)
    if family.target == "classes":
        y = (y == np.arange(family.classes)[:, None]) * 1.0
    moments = [
        numbers,
        numbers if dense is encoded.numbers else Moments.of(dense, weight),
        Moments.of(values.T, weight),
        Moments.of(np.atleast_2d(y).T, weight),
        Moments(1.0, *np.zeros((4, 1))) if block.offset is None else Moments.of(block.offset[:, None], weight),
    ]
    if not np.concatenate([np.abs(part.mean) + np.sqrt(np.abs(part.squares)) for part in moments]).sum() < 1e148:
        reading.require_finite(encoded)
    size, unweighted = reading.encoding.width - 1 - dense.shape[1], reading.spec.weights is reading.spec.trials is None
    logged = family.link.name == "log"
    exposure = weight @ np.exp(np.clip(block.offset, -500, 500)) if logged and block.offset is not None else 0.0
    cell_weights = cell_sums(block.design, weight, size)
    cell_rows = cell_weights if unweighted else cell_sums(block.design, np.ones(len(weight)), size)
    return Profile._make(
        [len(weight), float(encoded.outcome.weight.sum()), *moments, exposure, cell_weights, cell_rows]
    )
