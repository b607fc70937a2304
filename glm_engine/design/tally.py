"""The rows at each level of a column, added up over blocks without a step of Python for each level."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, filterfalse

import numpy as np

from glm_engine.data.columns import Array, Label, Labels
from glm_engine.data.times import one_spelling

Counts = Counter[Label | None]
"""Of the levels that occur. None counts the missing."""


class LevelTally:
    def __init__(self, labels: Labels) -> None:
        counts = np.bincount(np.add(labels.codes, 1, dtype=np.intp), minlength=len(labels.levels) + 1)
        self.missing, self.counts = int(counts[0]), counts[1:]
        self.levels: Sequence[Label] = labels.levels
        self._places: dict[Label, int] = {}

    def __len__(self) -> int:
        return int(np.count_nonzero(self.counts)) + bool(self.missing)

    def __add__(self, other: "LevelTally") -> "LevelTally":
        """In place."""
        self.missing += other.missing
        if other.levels is self.levels:
            self.counts += other.counts
        elif isinstance(self.levels, range) and isinstance(other.levels, range) and _overlap(self.levels, other.levels):
            both = range(min(self.levels.start, other.levels.start), max(self.levels.stop, other.levels.stop))
            self.counts = _padded(self.counts, self.levels, both) + _padded(other.counts, other.levels, both)
            self.levels = both
        else:
            self._add_by_name(other)
        return self

    def counted(self) -> Counts:
        occurs = self.counts > 0
        pairs = zip(compress(self.levels, occurs.tolist()), self.counts[occurs].tolist(), strict=True)
        return Counter(dict(pairs) | ({None: self.missing} if self.missing else {}))

    def _add_by_name(self, other: "LevelTally") -> None:
        if not self._places:
            self.levels = list(self.levels)
            self._places = dict(zip(self.levels, range(len(self.levels)), strict=True))
        assert isinstance(self.levels, list)
        occurs = other.counts > 0
        levels = list(compress(other.levels, occurs.tolist()))
        new = list(filterfalse(self._places.__contains__, levels))
        self._places.update(zip(new, range(len(self.levels), len(self.levels) + len(new)), strict=True))
        self.levels += new
        self.counts = np.pad(self.counts, (0, len(new)))
        self.counts[np.fromiter(map(self._places.__getitem__, levels), np.intp, len(levels))] += other.counts[occurs]


def by_instant(counts: Counts) -> Counts:
    """Spellings of one instant are one level."""
    if not (spellings := one_spelling(level for level in counts if level is not None)):
        return counts
    merged: Counts = Counter()
    for level, count in counts.items():
        merged[spellings.get(level)] += count
    return merged


def joined_order(first: Sequence[Label], second: Sequence[Label]) -> Sequence[Label]:
    """Parts that disagree list their labels as they met them, which declares nothing."""
    longer, shorter = (first, second) if len(first) >= len(second) else (second, first)
    rest = iter(longer)
    return longer if shorter and all(level in rest for level in shorter) else ()


def _overlap(one: range, two: range) -> bool:
    return one.start <= two.stop and two.start <= one.stop


def _padded(counts: Array, own: range, both: range) -> Array:
    return np.pad(counts, (own.start - both.start, both.stop - own.stop))
