"""Where the table lies in delimited text: below any title, and above any totals."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from glm_engine import Fault, InputError, quote
from service.formats import spelling
from service.formats.readers.encoding import BOM, undecodable
from service.formats.readers.source import Source

_LOOKED_AT = 30
_TITLE_ROWS = 5
_WINDOW = 2**16
_LONGEST_TOP = 2**24
_MOST_LINES = 100_000
_LINE = re.compile(rb"[^\r\n]+(?:\r\n?|\n|$)|\r\n?|\n")
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_MISSING = re.compile(spelling.MISSING, re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal)\s*:?", re.IGNORECASE)


class Line(NamedTuple):
    cells: list[str]
    number: int
    end: int
    """The offset of the byte after it."""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and not cell.isspace()]


def top(source: Source, separator: str, header_row: int | None) -> list[Line]:
    """The header, and the first rows below it."""
    lines = _first_lines(source, separator, header_row or 0)
    if not lines:
        place = "" if header_row is None else " from that `header_row` on"
        raise InputError(f"The file has no rows{place}. It needs a row of column names, and data below it.")
    if header_row is not None:
        return lines
    # A title, or a note on the export, fills fewer cells than the table's rows do.
    widths = [len(line.filled) for line in lines]
    usual = sorted(widths)[len(widths) * 3 // 4]
    first = next(at for at, width in enumerate(widths) if width >= usual)
    # So does a header that leaves a column unnamed, as R and pandas do with row names.
    if first and _has_numbers(lines[first]) and not _has_numbers(lines[first - 1]) and 2 * widths[first - 1] >= usual:
        first -= 1
    # A title can be as wide as a narrow table. The table then starts again, with names, after an empty row.
    for at in range(first + 1, min(first + _TITLE_ROWS, len(lines) - 1)):
        above, line, below = lines[at - 1 : at + 2]
        starts_a_block = above.number + 1 < line.number == below.number - 1
        if starts_a_block and widths[at] >= usual and _only_names(line) and _has_numbers(below):
            return lines[at:]
    return lines[first:]


def bottom(source: Source, separator: str, start: int, footer_rows: int | None) -> int:
    """The offset at which the data ends."""
    size = source.size
    tail = source.part(max(start, size - _WINDOW), _WINDOW)
    blank = b' \t\r\n"' + separator.encode()
    lines = tail.splitlines(keepends=True)
    filled = [at for at, line in enumerate(lines) if line.strip(blank)]
    if footer_rows:
        if footer_rows > len(filled):
            raise InputError(f"The file does not end in {footer_rows} rows below its header. Lower `footer_rows`.")
        return size - sum(map(len, lines[filled[-footer_rows] :]))
    if footer_rows is None and len(filled) > 2:
        last = lines[filled[-1]].lstrip(blank).split(separator.encode())[0].strip(blank)
        # A word that other rows hold as well is a level like any other.
        if _TOTAL.fullmatch(word := last.decode(errors="replace")) and tail.count(last) == 1:
            raise InputError(
                f"The last row begins with {quote(word)}, like a row of totals. "
                "Leave it out with the option `footer_rows=1`, or keep it with `footer_rows=0`.",
                [Fault(None, None, "The last row looks like totals.")],
            )
    return size


def _has_numbers(line: Line) -> bool:
    return any(map(_NUMBER.fullmatch, line.cells))


def _only_names(line: Line) -> bool:
    return not _has_numbers(line) and not any(map(_MISSING.fullmatch, line.filled))


def _first_lines(source: Source, separator: str, skipped: int) -> list[Line]:
    window = _WINDOW
    while True:
        head = source.head(window)
        whole = len(head) < window
        lines = []
        for line in _parsed(head, separator, whole):
            if line.number >= skipped and line.filled:
                lines.append(line)
            if len(lines) == _LOOKED_AT or line.number == _MOST_LINES:
                return lines
        if whole or (lines and window >= _LONGEST_TOP):
            return lines
        if window >= _LONGEST_TOP:
            raise InputError(f"The file has no whole row in its first {window:,} bytes. Check its line ends.")
        window *= 16


def _parsed(head: bytes, separator: str, whole: bool) -> Iterator[Line]:
    end = len(BOM) if head.startswith(BOM) else 0

    def texts() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(head, end):
            if whole or line.end() < len(head):
                end = line.end()
                yield line[0].decode()

    try:
        for number, cells in enumerate(csv.reader(texts(), delimiter=separator)):
            yield Line(cells, number, end)
    except UnicodeError:
        raise undecodable("utf-8") from None
    except csv.Error:
        raise InputError("A cell near the top of the file is too long. Look for a quote that is not closed.") from None
