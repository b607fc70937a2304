"""Values and tables as text."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Document = dict[str, Any]
# Persian, the Indic scripts and emoji are spelt with these.
_JOINERS = "\u200c\u200d"


class Grid(NamedTuple):
    """A table whose first `left` columns are aligned left, and the rest right."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    left: int = 1
    note: str = ""


def is_harmless(letter: str) -> bool:
    """Whether it can be shown as it is. Python calls every space but the plain one unprintable."""
    return letter.isprintable() or letter in _JOINERS or unicodedata.category(letter) == "Zs"


def printable(text: str, keep: str = "") -> str:
    """Labels come from users' files, and must not reach the terminal as control codes."""
    return "".join(letter if is_harmless(letter) or letter in keep else ascii(letter)[1:-1] for letter in text)


def cell(value: Any, digits: int = 6) -> str:
    if isinstance(value, list):
        return ", ".join(cell(item, digits) for item in value)
    if isinstance(value, float):
        return f"{value:.{digits}g}" if abs(value) < 10**digits or abs(value) > 1e15 else f"{value:.0f}"
    return "NA" if value is None else printable(str(value))


def is_brief(value: Any) -> bool:
    """Whether it fits in one cell."""
    return not any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [value]))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(at: int, text: str) -> str:
        gap = " " * (widths[at] - _width(text))
        return text + gap if at < left else gap + text

    return "\n".join("  ".join(padded(at, text) for at, text in enumerate(row)).rstrip() for row in cells)


def _width(text: str) -> int:
    """In a terminal, where a Chinese or Japanese letter takes two places."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
