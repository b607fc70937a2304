"""Tables whose cells are set apart by spaces, as R writes them and as people align them."""

import re
from collections.abc import Iterator, Sequence

from glm_engine.data.text.spelling import is_number
from service.formats.readers.file_bytes import CHUNK, FileBytes

_CELL = re.compile(r'"[^"]*"|[^ "]+')
_QUOTED = re.compile(r'"[^"]*"')
_MARGINS, _RUN = re.compile(rb" +(?=[\r\n])|(?<=[\r\n]) +"), re.compile(rb"  +")


def is_table(lines: Sequence[str], separators: str) -> bool:
    """One column of text has spaces too, as in `12 kg`. So rows must hold numbers or quotes, and fit the names."""
    if len(lines) < 2 or any(sign in _QUOTED.sub("", lines[0]) for sign in separators):
        return False
    names, *rows = map(_CELL.findall, lines)
    width = len(rows[0])
    over_row_names = (len(names) == width - 1 and lines[0].startswith(('"', " "))) or 1 < len(names) == width - 1
    regular = width > 1 and all(len(row) == width for row in rows) and (len(names) == width or over_row_names)
    return regular and any(is_number(cell) or cell.startswith('"') for row in rows for cell in row)


def is_aligned(lines: Sequence[str]) -> bool:
    """Whether spaces pad the cells. Otherwise, two in a row stand around an empty cell."""
    outside = [_QUOTED.sub("_", line) for line in lines]
    widths = {line.count(" ") for line in outside}
    padded = any("  " in line or line != line.strip() for line in outside)
    return padded and (len(widths) > 1 or "  " in outside[0])


def squeezed(source: FileBytes) -> FileBytes:
    """With one space between cells, and none around a line."""

    def chunks() -> Iterator[bytes]:
        quoted = 0
        with source.open() as file:
            while chunk := file.read(CHUNK) + file.readline():
                parts = (b"\n" + chunk + b"\n").split(b'"')
                parts[quoted::2] = [_MARGINS.sub(b"", _RUN.sub(b" ", part)) for part in parts[quoted::2]]
                quoted = (quoted + len(parts) - 1) % 2
                yield b'"'.join(parts)[1:-1]

    return source.rewritten(chunks())
