"""What one pass learns about the columns: ranges, moments and the weight at each level."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks import dense
from glm_engine.blocks.block import Block, cell_sums
from glm_engine.data.columns import Array, frozen
from glm_engine.design.encoder import Encoded, Encoder
from glm_engine.design.exposure import time_at_risk
from glm_engine.design.outcome import is_rate
from glm_engine.families.base import Family
from glm_engine.families.elementary import exp, where
from glm_engine.families.rowwise import rowwise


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
        low, high, linear, square = sums = np.zeros((4, values.shape[1]))
        if values.flags.f_contiguous:
            dense.moments_by_column(frozen(values.T), frozen(weight), sums)
        elif values.strides[0] == values.itemsize:
            for column, into in zip(values.T, sums.T, strict=True):
                dense.moments_by_column(frozen(column[None]), frozen(weight), found := np.empty((4, 1)))
                into[:] = found[:, 0]
        else:
            dense.moments_by_row(frozen(values), frozen(weight), sums)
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
    """Of each of the blocks' coded columns."""
    cell_rows: Array
    at_risk: float
    """Σ w · time at risk."""
    cells_at_risk: Array


def profile_of(block: Block, encoded: Encoded, encoder: Encoder, family: Family, coded: int) -> Profile:
    (columns, _, values), y, weight = block.design, block.y[0], block.weight
    numbers = Moments.of(encoded.numbers, weight)
    if block.design.is_sparse:  # Sums for a million columns are not worth keeping block by block.
        columns = columns[:, :0]
    if family.target == "classes":
        y = (y == np.arange(family.classes)[:, None]) * 1.0
    moments = [
        numbers,
        numbers if columns is encoded.numbers else Moments.of(columns, weight),
        Moments.of(values.T, weight),
        Moments.of(np.atleast_2d(y).T, weight),
        Moments(1.0, *np.zeros((4, 1))) if block.offset is None else Moments.of(block.offset[:, None], weight),
    ]
    if not np.concatenate([np.abs(part.mean) + np.sqrt(np.abs(part.squares)) for part in moments]).sum() < 1e148:
        encoder.require_finite(encoded)
    unweighted = encoder.spec.weights is None and encoded.outcome.trials is None and not is_rate(encoder.spec)
    logged = family.link.name == "log"
    exposure = weight @ rowwise(_exposure, block.offset)[0] if logged and block.offset is not None else 0.0
    cell_weights = cell_sums(block.design, weight, coded)
    cell_rows = cell_weights if unweighted else cell_sums(block.design, np.ones(len(weight)), coded)
    time = None if is_rate(encoder.spec) else time_at_risk(encoded.table, encoder.spec)  # A rate's weight holds it.
    at_risk = weight if time is None else weight * time
    exposures = float(at_risk.sum()), cell_weights if time is None else cell_sums(block.design, at_risk, coded)
    return Profile._make(
        [len(weight), float(encoded.outcome.weight.sum()), *moments, exposure, cell_weights, cell_rows, *exposures]
    )


def _exposure(offset: Any) -> tuple[Any]:
    return (exp(where(offset > 500, 500.0, where(offset < -500, -500.0, offset))),)
