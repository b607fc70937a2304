"""Sums over rows in the order of a score, from which come areas, curves and deciles."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.stored import finite


class Ranking:
    """Rankings of parts add up to that of the whole.

    With more than `most` distinct scores, their last bits are dropped until that many are left. So memory is bounded,
    and the result still does not depend on the order or the sharding of the rows.
    """

    def __init__(self, scores: Array, measures: list[Array], most: int | None) -> None:
        self._parts, self._count = [(scores, np.array(measures, np.float64))], len(scores)
        self._most, self._dropped_bits = most, 0

    def __add__(self, other: "Ranking") -> "Ranking":
        """In place."""
        self._parts += other._parts
        self._count += other._count
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        if self._most and self._count > 2 * self._most:
            self._parts = [self.sorted()]
            self._count = len(self._parts[0][0])
        return self

    def sorted(self) -> tuple[Array, Array]:
        """The distinct scores from the lowest, and measures × scores."""
        scores = np.concatenate([part[0] for part in self._parts], dtype=np.float64)
        order = np.argsort(scores)
        bits = scores[order].view(np.int64)
        while True:
            scores = (bits >> self._dropped_bits << self._dropped_bits).view(np.float64)
            if not self._most or np.count_nonzero(scores[1:] != scores[:-1]) < self._most:
                return by_score(scores, np.concatenate([part[1] for part in self._parts], axis=1).take(order, axis=1))
            self._dropped_bits += 1


def by_score(scores: Array, measures: Array) -> tuple[Array, Array]:
    """Sorted scores, with the measures of equal ones added up."""
    is_new = np.append(True, scores[1:] != scores[:-1])
    if is_new.all():
        return scores, measures
    places = np.cumsum(is_new) - 1
    return scores[is_new], np.array([np.bincount(places, measure) for measure in measures])


def area(up: Array, across: Array) -> Any:
    """The chance that a unit of `up` scores above a unit of `across`. Ties count half."""
    return up @ (np.cumsum(across) - across / 2) / (up.sum() * across.sum())


def deciles(measures: Array, names: list[str]) -> list[dict[str, Any]]:
    """The first measure counts rows and the second weighs them. The others, which have these names, become rates.

    Rows that tie share their sums equally, so that their order does not matter.
    """
    below = np.pad(np.cumsum(measures, axis=1), ((0, 0), (1, 0)))
    # A row belongs to the decile in which the middle of its weight lies.
    ends = np.ceil(np.interp(np.arange(11) / 10 * below[1, -1], below[1], below[0]) - 0.5)
    ends[[0, -1]] = 0, below[0, -1]
    rows, weights, *sums = np.diff([np.interp(ends, below[0], measure) for measure in below])
    return [
        {"decile": at + 1, "rows": round(rows[at]), "weight": finite(weights[at])}
        | {name: finite(own[at] / weights[at]) for name, own in zip(names, sums, strict=True)}
        for at in np.flatnonzero(np.diff(ends)).tolist()
    ]


def round_between(low: float, high: float) -> float:
    """A number of few digits in the middle half of this gap."""
    middle, reach = low / 2 + high / 2, high / 4 - low / 4
    candidates = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((value for value in candidates if abs(value - middle) <= reach), middle)
