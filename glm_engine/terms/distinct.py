"""The distinct values of some numbers over all shards, or a fair sample of them where they are very many."""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards

# The quantiles of so many are within half a percent of those of all.
_MOST = 2**14


class Distinct(NamedTuple):
    """A sample keeps the points with the least hashes, so it does not depend on the order or sharding of the rows."""

    hashes: Array
    points: Array
    """Numbers × points"""
    counts: Array
    low: Array
    high: Array
    is_complete: bool

    @staticmethod
    def of(values: Shards[Array]) -> "Distinct":
        return values.sum(_of_block, _merged)

    def sorted(self) -> Array:
        """The points. Of one number, its least and greatest are among them."""
        if len(self.points) == 1:
            return np.unique(np.concatenate([self.low, self.points[0], self.high]))[None]
        return np.asarray(self.points[:, np.lexsort(self.points)])


def _of_block(values: Array) -> Distinct:
    points = values + 0.0  # That makes −0 and 0 one value.
    counts: Array = np.ones(values.shape[1])
    if len(values) == 1:  # Numbers are sorted several times quicker than hashes with their places.
        distinct, counts = np.unique(points, return_counts=True)
        points = distinct[None]
    return _least(Distinct(_hashed(points), points, counts, values.min(axis=1), values.max(axis=1), True))


def _merged(left: Distinct, right: Distinct) -> Distinct:
    both = Distinct(
        hashes=np.append(left.hashes, right.hashes),
        points=np.hstack([left.points, right.points]),
        counts=np.append(left.counts, right.counts),
        low=np.minimum(left.low, right.low),
        high=np.maximum(left.high, right.high),
        is_complete=left.is_complete and right.is_complete,
    )
    return _least(both)


def _least(found: Distinct) -> Distinct:
    """Each point once, and only those with the least hashes."""
    hashes, first, position = np.unique(found.hashes, return_index=True, return_inverse=True)
    return found._replace(
        hashes=hashes[:_MOST],
        points=found.points[:, first[:_MOST]],
        counts=np.bincount(position, found.counts)[:_MOST],
        is_complete=found.is_complete and len(hashes) <= _MOST,
    )


def _hashed(points: Array) -> Array:
    hashes = np.zeros(points.shape[1], np.uint64)
    for numbers in points:
        hashes = scrambled(hashes ^ np.ascontiguousarray(numbers).view(np.uint64))
    return hashes


def scrambled(bits: Array) -> Array:
    """Unsigned 64-bit numbers, mixed one to one so that they look random (after SplitMix64)."""
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(multiplier)
    return bits
