"""Where the table lies in delimited text: below any title, and above any totals."""

import csv
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from glm_engine import InputError, listing, quote
from glm_engine.data.text import spelling
from glm_engine.data.text.totals import totals_refusal
from service.formats.options import ReadOptions
from service.formats.readers.encoding import BOM, undecodable
from service.formats.readers.file_bytes import FileBytes

_LOOKED_AT = 30
_TITLE_ROWS = 5
_WINDOW = 2**16
_LONGEST_TOP = 2**24
_MOST_LINES = 100_000
_YEARS = range(1900, 2101)
_LINE = re.compile(rb"[^\r\n]+(?:\r\n?|\n|$)|\r\n?|\n")
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_MISSING = re.compile(spelling.MISSING, re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal)\s*:?", re.IGNORECASE)


class Line(NamedTuple):
    cells: list[str]
    number: int
    start: int
    end: int
    """The offsets of its first byte, and of the byte after it."""
    text: str = ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and not cell.isspace()]


def top(source: FileBytes, separator: str, options: ReadOptions) -> list[Line]:
    """The header, and the first rows below it."""
    lines = _first_lines(source, separator, options.header_row or 0)
    if not lines:
        place = "" if options.header_row is None else " from that `header_row` on"
        raise InputError(f"The file has no rows{place}. It needs a row of column names, and data below it.")
    if options.header is False:
        first = lines[0]
        return [Line([f"x{at}" for at in range(len(first.cells))], first.number, first.start, first.start), *lines]
    return lines if options.header_row is not None else _below_title(lines)


def _below_title(lines: list[Line]) -> list[Line]:
    # A title, or a note on the export, fills fewer cells than the table's rows do.
    widths = [len(line.filled) for line in lines]
    usual = sorted(widths)[len(widths) * 3 // 4]
    first = next(at for at, width in enumerate(widths) if width >= usual)
    # So does a header that leaves a column unnamed, as R and pandas do with row names.
    if first and 2 * widths[first - 1] >= usual and _is_header_of(lines[first - 1], lines[first:]):
        first -= 1
    # A title can be as wide as a narrow table. The table then starts again, with names, after an empty row.
    for at in range(first + 1, min(first + _TITLE_ROWS, len(lines) - 1)):
        above, line, below = lines[at - 1 : at + 2]
        starts_a_block = above.number + 1 < line.number == below.number - 1
        if starts_a_block and widths[at] >= usual and _only_names(line) and _has_numbers(below):
            return lines[at:]
    return lines[first:]


def _is_header_of(line: Line, rows: list[Line]) -> bool:
    """Whether a line with too few names is the header of these rows, and not a title above their header."""
    if _has_numbers(rows[0]):
        return not _has_numbers(line) or not line.cells[0]
    if any(map(_has_numbers, rows)) or line.number + 1 < rows[0].number:
        return False
    names_last = len(line.cells) == len(rows[0].cells) and line.cells[-len(line.filled) :] == line.filled
    return names_last or (line.text.startswith('"') and len(line.cells) + 1 == len(rows[0].cells) > 2)


def has_row_names(header: Line, rows: list[Line], separator: str) -> bool:
    """R's write.table gives each row one cell more than the header. So does a decimal comma, among commas."""
    longer = all(len(row.cells) == len(header.cells) + 1 for row in rows) and any(row.cells[-1].strip() for row in rows)
    quoted = all(line.text.startswith('"') for line in (header, *rows))
    return longer and len({row.cells[0] for row in rows}) == len(rows) and (quoted or separator in " \t")


def require_names(header: Line, rows: list[Line]) -> None:
    """Refuse a header that is like the rows below it: numbers above numbers, and labels that occur again."""
    alike = []
    for name, *cells in zip(header.cells, *(row.cells for row in rows), strict=False):
        kinds = [_is_value(cell) for cell in cells if spelling.classify(cell).kind != "missing"]
        if not kinds or spelling.classify(name).kind == "missing":
            continue
        if 2 * sum(kinds) <= len(kinds):
            alike.append(0.5 * (name in cells))
        elif _is_value(name):
            alike.append(len(header.cells))
        else:
            return
    if 4 * sum(alike) >= len(alike) > 0 and not _numbered(header):
        raise InputError(
            f"The first row looks like data: {listing(header.cells, 4)}. Send the option `header=false` to name the "
            "columns x0, x1, …, or `header=true` if these are their names."
        )


def _is_value(cell: str) -> bool:
    return spelling.classify(cell).kind in (*spelling.NUMBERS, *spelling.TIMES, "boolean")


def _numbered(header: Line) -> bool:
    """Years are names, and so are the 0, 1, 2, 3 of pandas."""
    values = [cell.strip() for cell in header.cells if _is_value(cell)]
    if len(values) < 2 or not all(value.isdecimal() and len(value) < 9 for value in values):
        return False
    numbers = list(map(int, values))
    from_zero = numbers[0] == 0 and (len(numbers) >= 4 or not header.cells[0])
    return all(b == a + 1 for a, b in pairwise(numbers)) and (from_zero or numbers[0] in _YEARS)


def quotes_labels(header: Line, rows: list[Line]) -> bool:
    """Whether labels have quotes even where they need none, so that an NA without them is no label."""
    labels = [(cell, row) for row in rows for cell in row.filled if spelling.classify(cell).kind == "text"]
    labels = labels or [(name, header) for name in header.filled]
    quoted = all('"{}"'.format(cell.replace('"', '""')) in line.text for cell, line in labels)
    return quoted and any(set(cell).isdisjoint(',;|\t"\r\n' + " " * ("," not in line.text)) for cell, line in labels)


def bottom(source: FileBytes, separator: str, start: int, footer_rows: int | None) -> int:
    """The offset at which the data ends, before any footer and any empty rows."""
    blank = b' \t\r\n"' + separator.encode()
    end, lines = _last_lines(source, start, source.size, blank)
    if footer_rows:
        filled = [at for at, line in enumerate(lines) if line.strip(blank)]
        if footer_rows > len(filled):
            raise InputError(f"The file does not end in {footer_rows} rows below its header. Lower `footer_rows`.")
        end, _ = _last_lines(source, start, end - sum(map(len, lines[filled[-footer_rows] :])), blank)
    elif footer_rows is None and len(lines) > 2:
        last = lines[-1].lstrip(blank).split(separator.encode())[0].strip(blank)
        # A word that other rows hold as well is a level like any other.
        if _TOTAL.fullmatch(word := last.decode(errors="replace")) and b"".join(lines).count(last) == 1:
            raise totals_refusal(f"begins with {quote(word)}")
    return end


def _last_lines(source: FileBytes, start: int, end: int, blank: bytes) -> tuple[int, list[bytes]]:
    """Where the last line that holds anything ends, and the lines up to there. A lone quote closes a cell."""
    while end > start:
        tail = source.part(max(start, end - _WINDOW), min(_WINDOW, end - start))
        lines = tail.splitlines(keepends=True)
        partial = end - _WINDOW > start and len(lines) > 1  # The first line is then looked at in the next window.
        while len(lines) > partial and not lines[-1].strip(blank) and lines[-1].count(b'"') % 2 == 0:
            end -= len(lines.pop())
        if len(lines) > partial:
            return end, lines
    return start, []


def _has_numbers(line: Line) -> bool:
    return any(map(_NUMBER.fullmatch, line.cells))


def _only_names(line: Line) -> bool:
    return not _has_numbers(line) and not any(map(_MISSING.fullmatch, line.filled))


def _first_lines(source: FileBytes, separator: str, skipped: int) -> list[Line]:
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
    start = end = len(BOM) if head.startswith(BOM) else 0

    def texts() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(head, end):
            if whole or line.end() < len(head):
                end = line.end()
                yield line[0].decode()

    try:
        for number, cells in enumerate(csv.reader(texts(), delimiter=separator)):
            yield Line(cells, number, start, end, head[start:end].decode())
            start = end
    except UnicodeError:
        raise undecodable("utf-8") from None
    except csv.Error:
        raise InputError("A cell near the top of the file is too long. Look for a quote that is not closed.") from None
