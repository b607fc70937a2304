"""The two ways in which the engine says no."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

MAX_FAULTS = 20
_MAX_QUOTED = 60
# Text longer than this is no name that somebody typed, and comparing it would be slow.
# Comparing a word with more names than this would hold up other requests.
_MOST_COMPARED = 50_000
_MAX_NAME = 200
# In a shorter word, two changed letters make another word: "north" and "south".
_LETTERS_FOR_TWO_SLIPS = 6
# In the shortest, so does one: "NM" and "NJ".
_PERCENT_IN_COMMON = 60


class Fault(NamedTuple):
    """One bad cell or column. Rows count from 0."""

    column: str | None
    row: int | None
    message: str


class BadRows(NamedTuple):
    """All the rows that break one rule, where `faults` has only the first few. The other rows may be usable."""

    rows: Any
    column: str | None
    rule: str
    """What the column must do; or, with no column, what the row does."""


class EngineError(ValueError):
    """`detail` names the cause and the remedy; `faults` points at the cells."""

    def __init__(self, detail: str, faults: Iterable[Fault] = (), bad_rows: BadRows | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.faults = list(islice(faults, MAX_FAULTS))
        self.bad_rows = bad_rows


class InputError(EngineError):
    """The request or its data cannot be used."""


class FitError(EngineError):
    """The input is valid, but the solver reached no model."""


def quote(value: object) -> str:
    """A user's name or value, cut short so that a message never echoes input in bulk."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "…"


def listing(values: Iterable[object], most: int = 8, count: int | None = None) -> str:
    """`count` is how many there are, if `values` holds only the first."""
    values = list(values)
    rest = f" and {(count or len(values)) - most} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + rest


def suggestion(word: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name of which `word` is a slip in case, spacing or spelling; or nothing."""
    from rapidfuzz import distance, fuzz, process

    typed = _plain(word)
    if not 0 < len(typed) <= _MAX_NAME:
        return ""
    if len(names := list(islice(known, _MOST_COMPARED + 1))) > _MOST_COMPARED:
        return ""
    nearest_first = process.extract(
        typed, list(map(_plain, names)), scorer=distance.OSA.distance, score_cutoff=_most_slips(typed), limit=None
    )
    for name, _, at in nearest_first:
        if fuzz.ratio(typed, name) >= _PERCENT_IN_COMMON and not _numbered_apart(typed, name):
            return f" Did you mean {quote(names[at])}?"
    return ""


def _plain(name: object) -> str:
    return str(name).casefold().replace(" ", "").replace("_", "")


def _most_slips(word: str) -> int:
    """How many letters may be added, dropped, changed or swapped. A number has no near misses."""
    if not any(map(str.isalpha, word)):
        return 0
    return 2 if len(word) >= _LETTERS_FOR_TWO_SLIPS else 1


def _numbered_apart(one: str, other: str) -> bool:
    """Another number is another thing, however alike the spelling: "zone 12" and "zone 13"."""
    ones, others = re.findall(r"\d+", one), re.findall(r"\d+", other)
    return bool(ones and others) and ones != others


def column_error(column: str, message: str) -> InputError:
    return InputError(f"Column {quote(column)} {message}", [Fault(column, None, message)])
