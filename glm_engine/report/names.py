"""Users' names for things: shortened so that they still differ, and levels in the order that a reader expects."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from glm_engine.printing.cells import is_harmless

_HINT = 6  # Letters that are enough to recall a word.
_WORD_OR_SIGN = re.compile(r"\w+|\W")
_BAND = re.compile(
    r"(?P<words>\D*?)(?P<number>(?<!\w)[-−]inf|(?:(?<!\w)[-−])?\d{1,30}(?:,\d{3}(?!\d))*(?:\.\d+)?(?:e[-+]\d+)?)(?P<unit>k\b)?"
)
_BELOW = re.compile(r"<|≤|\b(under|below|less than|fewer than|up to|or less|or fewer)\b")
_ABOVE = re.compile(r">|≥|\+$|\b(over|above|more than|at least|or more)\b")
_LETTERS = re.compile(r"[^\W\d_]+")


def label(value: Any, longest: float = 200) -> str:
    """On one line. The middle of a long one goes, because names mostly differ at their ends."""
    text = "(missing)" if value is None else str(value) or "(empty)"
    if len(text) > longest:
        head = int(longest) * 3 // 5
        text = f"{text[:head]}…{text[head + 1 - int(longest) :]}"
    return "".join(letter if is_harmless(letter) else "·" for letter in text)


def labels(values: Iterable[Any], longest: int = 200) -> list[str]:
    """For names that are read side by side. Different ones never read the same."""
    values = list(values)
    shown = {value: label(value, longest) for value in values}
    for shorten in (_own_words, _own_letters):
        for alike in _alike(shown):
            whole = [label(value, math.inf) for value in alike]
            if max(map(len, whole)) > longest:
                shown |= {value: label(text, longest) for value, text in zip(alike, shorten(whole), strict=True)}
    for alike in _alike(shown):
        shown |= {value: f"{shown[value]} ({at})" for at, value in enumerate(alike, 1)}
    return [shown[value] for value in values]


def _alike(shown: dict[Any, str]) -> list[list[Any]]:
    groups = defaultdict(list)
    for value, text in shown.items():
        groups[" ".join(text.split())].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _own_words(texts: list[str]) -> list[str]:
    """Without the words that all of them have, but for the start of the first."""
    split = [_WORD_OR_SIGN.findall(text) for text in texts]
    shared = set.intersection(*map(set, split)) - {" "}
    marked = (
        words[0][:_HINT] * (words[0] in shared) + "".join("…" if word in shared else word for word in words)
        for words in split
    )
    return [re.sub(r" ?…[… ]*", "…", text) for text in marked]


def _own_letters(texts: list[str]) -> list[str]:
    """Without the start and the end that all share, but for two letters of each."""

    def spare(texts: list[str]) -> int:
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
        return max(len(list(shared)) - 2, 0)

    start = spare(texts)
    end = spare([text[start:][::-1] for text in texts])
    return ["…" * bool(start) + text[start : len(text) - end] + "…" * bool(end) for text in texts]


def reading_order(levels: Sequence[Any]) -> list[int]:
    """Positions. Text that was sorted by code point is put in the order of its numbers: <25, 25-29, 100+.

    Any other order was declared, or is by value already.
    """
    texts = [level for level in levels if level is not None]
    if not all(isinstance(text, str) for text in texts) or texts != sorted(texts):
        return list(range(len(levels)))
    keys = [_band(level or "") for level in levels]
    if 2 * sum(key is not None for key in keys) <= len(keys):
        return list(range(len(levels)))
    banded = sorted((key, at) for at, key in enumerate(keys) if key)
    return [at for _, at in banded] + [at for at, key in enumerate(keys) if not key]


def _band(level: str) -> tuple[list[str], float, int] | None:
    """The words before its first number, that number, and whether the band lies below it, at it or above it."""
    text = level.casefold().strip()
    if text.startswith(("(", "[")):  # In an interval, a comma parts the two ends.
        text = text.replace(",", ", ")
    if not (found := _BAND.match(text)):
        return None
    number = float(found["number"].replace(",", "").replace("−", "-")) * (1000 if found["unit"] else 1)
    words = _LETTERS.findall(_ABOVE.sub("", _BELOW.sub("", found["words"])))
    return words, number, -1 if _BELOW.search(text) else 1 if _ABOVE.search(text) else 0
