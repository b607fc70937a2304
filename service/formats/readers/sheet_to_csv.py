"""A program: a line of JSON and a workbook come in; a line of JSON and one sheet as CSV go out.

It imports nothing of the service, so that it starts quickly.
"""

import contextlib
import csv
import datetime
import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

_STYLES = "xl/styles.xml"
_PADDING = r"00+(?:\\?-0+)*"


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    content = io.BytesIO(sys.stdin.buffer.read())
    _cap_memory(request["memory"] + 2 * len(content.getbuffer()))
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="") as out:
        try:
            sheet = _choose(CalamineWorkbook.from_filelike(content), request["sheet"])
        except CalamineError as error:
            print(json.dumps({"error": str(error)}), file=out)
            return
        if isinstance(sheet, list):
            print(json.dumps({"sheets": sheet}), file=out)
            return
        print(json.dumps({"sheet": sheet.name, "rows": sheet.height, "columns": sheet.width}), file=out, flush=True)
        rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
        texts = ([_text(cell, request["decimal"]) for cell in row] for row in rows)
        csv.writer(out).writerows(_zero_padded(texts, content, sheet) if _pads_with_zeros(content) else texts)


def _cap_memory(size: int) -> None:
    with contextlib.suppress(ImportError, ValueError):  # Windows has no such cap, and macOS refuses it.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (size, size))


def _choose(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet | list[str]:
    """The sheet to read, or the names to choose from."""
    known = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None:
        names = [about.name for about in known]
        return book.get_sheet_by_name(wanted) if wanted in names else names
    sheets = [book.get_sheet_by_name(about.name) for about in known if about.visible == SheetVisibleEnum.Visible]
    filled = [sheet for sheet in sheets if sheet.height]
    # A sheet of notes is one column or one row.
    tables = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1] or filled
    return tables[0] if len(tables) == 1 else [sheet.name for sheet in tables]


def _pads_with_zeros(content: io.BytesIO) -> bool:
    with zipfile.ZipFile(content) as archive:
        styles = archive.read(_STYLES).decode(errors="replace") if _STYLES in archive.namelist() else ""
    return re.search(f'formatCode="{_PADDING}"', styles) is not None


def _zero_padded(rows: Iterator[list[str]], content: io.BytesIO, sheet: CalamineSheet) -> Iterator[list[str]]:
    """A postcode is often the number 501 in the format 00000. Only openpyxl, which is far slower, sees formats."""
    import openpyxl

    styled = openpyxl.load_workbook(content, read_only=True)[sheet.name]
    styled.reset_dimensions()
    first_column = sheet.start[1] if sheet.start else 0
    for row, cells in zip(rows, styled.iter_rows(min_col=first_column + 1), strict=False):
        for at, cell in enumerate(cells[: len(row)]):
            if row[at].isdigit() and re.fullmatch(_PADDING, cell.number_format or ""):
                digits = iter(row[at].zfill(cell.number_format.count("0")))
                shown = "".join(next(digits) if sign == "0" else sign for sign in cell.number_format if sign != "\\")
                row[at] = shown + "".join(digits)
        yield row


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return cell.value if isinstance(cell, CellError) else str(cell)


if __name__ == "__main__":
    main()
