"""Matching a column's labels to the levels that were seen in training."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain
from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import LONG, MISSING, Array, Label, Labels, plain_label
from glm_engine.data.shards import IS_FITTING
from glm_engine.data.times import parse_time

UNSEEN = -2
# Looking up this many takes longer than coding a block of rows.
_MANY_LEVELS = 10_000
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+)?")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def sort_levels(levels: Iterable[Label], order: Sequence[Label] = ()) -> list[Label]:
    """In the declared order, if there is one. Otherwise by value where every label is a number, else by code point."""
    levels = list(levels)
    if order:
        places = {level: at for at, level in enumerate(order)}
        return sorted(sort_levels(levels), key=lambda level: places.get(level, len(places)))
    if str not in map(type, levels):
        return sorted(levels)
    if all(_number(level) is not None for level in levels):
        return sorted(levels, key=lambda level: (_number(level), str(level)))
    return sorted(levels, key=str)


def level_name(level: Label | None) -> str:
    return "(missing)" if level is None else str(level)


class LevelIndex(dict[Label | None, int]):
    """Level → code. The level None stands for a missing value."""

    def __init__(self, levels: Sequence[Label | None], lenient: bool = False) -> None:
        super().__init__({None: MISSING})
        self.update(zip(levels, range(len(levels)), strict=True))
        self.lenient = lenient
        self._last_lookup: tuple[Sequence[Label] | None, Array] = None, np.empty(0)

    def __missing__(self, label: Label) -> int:
        if not self.lenient and (time := parse_time(label)):
            return self._times.get(time, UNSEEN)
        return next((self[other] for other in self._spellings(label) if other in self), UNSEEN)

    def _spellings(self, label: Label) -> Iterator[Label]:
        """A file and JSON may disagree on whether 7 is text; that must not make it another level."""
        if isinstance(label, str):
            yield from (normalize("NFC", label), normalize("NFD", label))
            if (number := _number(label)) is not None:
                yield number
        else:
            yield str(label)
        if isinstance(label, float) and abs(label) < _LARGEST_FLOAT32:
            yield float(np.float32(label))  # The level may be a float32 that was widened.
        if self.lenient:
            yield f" {label}"
            if isinstance(label, int) and self._rounded:
                yield float(label)
        elif whole := _WHOLE.fullmatch(str(label)):
            yield from (whole[1], f"{whole[1]}.0")

    @cached_property
    def _rounded(self) -> bool:
        long = [level for level in self if isinstance(level, int) and abs(level) >= LONG]
        return all(abs(level) < _LARGEST_FLOAT32 and float(level) == level for level in long)

    @cached_property
    def _times(self) -> dict[datetime, int]:
        return {time: code for level, code in self.items() if (time := parse_time(level))}

    def lookup(self, labels: Labels) -> Array:
        """Our code for each of the column's codes."""
        levels = labels.levels
        if isinstance(levels, range) and (whole := self._whole_numbers) is not None:
            lookup = np.append(np.full(len(levels), UNSEEN), self[None]).astype(np.int32)
            numbers, codes = whole[:, slice(*whole[0].searchsorted([levels.start, levels.stop]))]
            lookup[numbers - levels.start] = codes
            return lookup
        known, lookup = self._last_lookup
        if levels is not known:
            lookup = np.fromiter(map(self.__getitem__, chain(levels, [None])), np.int32, len(levels) + 1)
            # The blocks of one table share its list of levels.
            if len(levels) > _MANY_LEVELS and IS_FITTING.get():
                self._last_lookup = levels, lookup
        return lookup

    @cached_property
    def _whole_numbers(self) -> Array | None:
        """The levels in order and their codes, as two rows, if all are whole numbers that have one spelling."""
        levels = [level for level in self if level is not None]
        if set(map(type, levels)) != {int} or not -LONG < min(levels) <= max(levels) < LONG:  # type: ignore[operator]
            return None
        numbers = np.array(levels)
        codes = np.fromiter(map(self.__getitem__, levels), np.int64, len(levels))
        return np.array([numbers, codes])[:, np.argsort(numbers, kind="stable")]

    def codes(self, labels: Labels) -> Array:
        lookup = self.lookup(labels)
        same = len(labels.codes) > 1000 and lookup[-1] == MISSING and (lookup[:-1] == np.arange(len(lookup) - 1)).all()
        return labels.codes.astype(np.int32) if same else lookup.take(labels.codes)


def _number(label: Label) -> Label | None:
    if not isinstance(label, str):
        return label
    try:
        value = int(label) if label.lstrip("-").isdecimal() else float(label)
    except ValueError:
        return None
    return plain_label(value) if "_" not in label and abs(value) < float("inf") else None
