"""Matching a column's labels to the levels that were seen in training."""

from collections.abc import Iterable, Sequence
from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import MISSING, Array, Label, Labels, plain_label

UNSEEN = -2


def sort_levels(levels: Iterable[Label]) -> list[Label]:
    """By value where every label is a number, else by code point."""
    levels = list(levels)
    if str not in map(type, levels):
        return sorted(levels)
    if all(_number(level) is not None for level in levels):
        return sorted(levels, key=lambda level: (_number(level), str(level)))
    return sorted(levels, key=str)


def level_name(level: Label | None) -> str:
    return "(missing)" if level is None else str(level)


class LevelIndex(dict[Label | None, int]):
    """Level → code. The level None stands for a missing value."""

    def __init__(self, levels: Sequence[Label | None]) -> None:
        super().__init__({None: MISSING} | {level: code for code, level in enumerate(levels)})

    def __missing__(self, label: Label) -> int:
        """A file and JSON may disagree on whether 7 is text; that must not make it another level."""
        others: list[Label | None] = [str(label)]
        if isinstance(label, str):
            others = [normalize("NFC", label), normalize("NFD", label), _number(label)]
        return next((self.get(other, UNSEEN) for other in others if other is not None and other in self), UNSEEN)

    def lookup(self, labels: Labels) -> Array:
        """Our code for each of the column's codes."""
        return np.array([self[level] for level in (*labels.levels, None)], np.int32)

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
