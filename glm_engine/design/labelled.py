"""Labels within a calculation. They are carried as a number, and as the bands of it that stand for each level."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Label, plain_label
from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.formula.expression import Expression, Recoding, constant
from glm_engine.terms.bands import NO_LEVEL, Bands, interval_names, just_beyond
from glm_engine.terms.levels import LevelIndex

# A break of more digits than the first was worked out, and its band's name shows only the second.
_WRITTEN_DIGITS, _SHOWN_DIGITS = 12, 6


class Labelled(NamedTuple):
    expression: Expression
    bands: Bands
    levels: list[Label]
    """In order."""
    is_ordered: bool = False
    """Whether someone chose that order, so that `<` has a meaning."""

    @staticmethod
    def of_codes(codes: Expression, levels: Sequence[Label]) -> "Labelled":
        """The code after the last has no level."""
        return Labelled(codes, Bands([at + 0.5 for at in range(len(levels))], True, [*levels, None]), list(levels))

    @staticmethod
    def of_text(text: str) -> "Labelled":
        return Labelled.of_codes(constant(0), [text])

    @staticmethod
    def of_column(name: str, levels: Sequence[Label]) -> "Labelled":
        codes = Recoding(labels=list(levels), values=list(range(len(levels) + 1)))
        return Labelled.of_codes(Expression(op="lookup", column=name, recoding=codes), levels)

    @staticmethod
    def of_values(expression: Expression, values: Sequence[float]) -> "Labelled":
        names = [plain_label(value if value == round(value) else float(f"{value:.15g}")) for value in values]
        return Labelled(expression, Bands.around(values, names), list(dict.fromkeys(names)))

    def recoded(
        self, number: Callable[[Label], float | None], other: float | None = None, missing: float | None = None
    ) -> Expression:
        """A number for each level. `other` is that of a value that has no level."""
        values = [other if name == NO_LEVEL else number(name) for name in self.bands.names]
        inner, bands = self.expression, self.bands
        steps = Recoding(breaks=bands.breaks.tolist(), right=bands.right, values=values, missing=missing)
        if inner.op == "number":
            return constant(float(steps.of_numbers(inner.number)))
        if inner.recoding is None:
            return Expression(op="steps", operands=(inner,), recoding=steps)
        # Two recodings in a row are one.
        both = steps.of_numbers(np.array([*inner.recoding.values, inner.recoding.missing], float)).tolist()
        *values, missing = [None if math.isnan(value) else value for value in both]
        return inner.replaced(recoding=inner.recoding.replaced(values=values, missing=missing))

    def codes(self, levels: Sequence[Label], other: float | None = None) -> Expression:
        """Each row's position among these levels."""
        index = LevelIndex(levels)
        return self.recoded(lambda name: index[name] if index[name] >= 0 else other, other)

    def renamed(self, names: dict[Label, Label]) -> "Labelled":
        """In the order of these new names. A level that has none is no level any more."""
        bands = Bands(self.bands.breaks.tolist(), self.bands.right, list(map(names.get, self.bands.names)))
        return self._replace(bands=bands, levels=list(dict.fromkeys(names.values())))


def relabelled(x: Labelled, levels: list[Label] | None, labels: list[Label] | None) -> Labelled:
    """R's factor(x, levels, labels)."""
    listed = levels or x.levels
    if labels is not None and len(labels) != len(listed):
        raise InputError(f"factor() needs one of `labels` for each of the levels {listing(listed)}.")
    index = LevelIndex(listed)
    kept = sorted((index[level], level) for level in x.levels if index[level] >= 0)
    return x.renamed({level: labels[at] if labels else level for at, level in kept})


def reference_first(levels: list[Label], reference: Label, may_be_position: bool, subject: str) -> list[Label]:
    if may_be_position and isinstance(reference, int) and 1 <= reference <= len(levels):
        at = reference - 1
    elif (at := LevelIndex(levels)[reference]) < 0:
        raise InputError(
            f"{subject} has no level {quote(reference)} to use as `ref`.{suggestion(reference, levels)} "
            f"Its levels are {listing(levels)}."
        )
    return [levels[at], *levels[:at], *levels[at + 1 :]]


def cut(x: Expression, given: list[float], labels: list[Label] | None, closes_end: bool, right: bool) -> Labelled:
    """What lies beyond the given breaks has bands of its own, unless `labels` or `closes_end` say where all ends."""
    breaks = [edge for edge in given if math.isfinite(edge)]
    if not breaks or not all(low < high for low, high in pairwise(given)):
        raise InputError(f"The `breaks` of cut() must be increasing numbers, not {listing(map(plain_label, given))}.")
    names: list[Label | None] = list(interval_names(_shown(breaks), right))
    within = slice(math.isfinite(given[0]), len(names) - math.isfinite(given[-1]))
    end = 0 if right else -1
    if closes_end and len(given) > 1 and math.isfinite(given[end]):
        breaks[end] = just_beyond(breaks[end], -1 if right else 1)
        at = 1 if right else -2
        names[at] = f"[{str(names[at])[1:-1]}]"
    if labels is not None and len(labels) == len(names):
        names = list(labels)
    elif labels is not None or (closes_end and len(given) > 1):
        inner = names[within] if labels is None else labels
        if len(inner) != len(given) - 1:
            raise InputError(f"cut() needs one of `labels` for each of its {len(given) - 1} bands.")
        names = [None] * len(names)
        names[within] = inner
    levels = [name for name in dict.fromkeys(names) if name is not None]
    return Labelled(x, Bands(breaks, right, names), levels, is_ordered=True)


def _shown(breaks: list[float]) -> list[Label]:
    def shown(edge: float) -> Label:
        is_written = edge == round(edge) or float(f"{edge:.{_WRITTEN_DIGITS}g}") == edge
        return plain_label(edge if is_written else float(f"{edge:.{_SHOWN_DIGITS}g}"))

    short = list(map(shown, breaks))
    return short if len(set(short)) == len(short) else list(map(plain_label, breaks))
