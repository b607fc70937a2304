"""The rating table as CSV and as a workbook."""

import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from glm_engine.data.text.writing import write_csv
from glm_engine.tariff.document import FactorTable, Rating, RatingAxis
from glm_engine.terms.levels import level_name

_OTHERWISE = "(any other)"
_NOT_IN_TITLE = re.compile(r"[\[\]:*?/\\'\x00-\x1f]")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_LONGEST_TITLE = 31
_WIDTHS = (12, 40)
_READINGS = {
    "label": "the row with that level",
    "band": "the row of the band that holds the value",
    "line": "on the straight line between the two nearest rows",
}


def as_csv(rating: Rating) -> bytes:
    width = max((len(table.columns) for table in rating.tables), default=0)
    texts = [f"{name}_{at + 1}" for at in range(width) for name in ("column", "read", "level", "from", "to", "fills")]
    numbers = [rating.measure, "lower", "upper", "exposure", "error"]
    base = {"table": 0, "name": "(base)"}
    lines = [
        base | dict(zip(numbers, (rating.base, rating.base_lower, rating.base_upper, None, rating.error), strict=True))
    ]
    for number, table in enumerate(rating.tables, 1):
        own = {"table": number, "name": " × ".join(table.columns), "error": table.error}
        lines += (own | line for line in _lines(table, rating.measure))
    kinds = {"table": pa.int64()} | dict.fromkeys(["name", *texts], pa.string()) | dict.fromkeys(numbers, pa.float64())
    return write_csv(pa.RecordBatch.from_pylist(lines, pa.schema(kinds)))


def _lines(table: FactorTable, measure: str) -> Iterator[dict[str, Any]]:
    bounds = list(map(_bounds, table.axes))
    for row in table.rows:
        line: dict[str, Any] = {measure: row.value, "lower": row.lower, "upper": row.upper, "exposure": row.exposure}
        for at, (name, axis, level) in enumerate(zip(table.columns, table.axes, row.levels, strict=True)):
            read = "missing" if level is None else f"band closed {axis.closed}" if axis.closed else axis.read
            cells = {"column": name, "read": read, "level": level, "fills": _fills(axis) or None}
            cells |= zip(("from", "to"), bounds[at].get(level, ()), strict=False)
            line |= {f"{key}_{at + 1}": str(cell) for key, cell in cells.items() if cell is not None}
        yield line
    if table.otherwise is not None:
        columns: dict[str, Any] = {f"column_{at}": name for at, name in enumerate(table.columns, 1)}
        yield columns | {"read_1": "otherwise", measure: table.otherwise}


def _fills(axis: RatingAxis) -> str:
    return ", ".join(f"{name} = {fill}" for name, fill in axis.fills.items())


def _bounds(axis: RatingAxis) -> dict[Any, tuple[Any, Any]]:
    return {band.level: (band.from_, band.to) for band in axis.bands}


def as_xlsx(rating: Rating) -> bytes:
    from openpyxl import Workbook

    book, titles = Workbook(write_only=True), _titles(rating)
    _add_sheet(book, "Base", [*_overview(rating), [], *_contents(rating, titles)], {})
    for title, table in zip(titles, rating.tables, strict=True):
        rows = list(_sheet_rows(table, rating.measure))
        formats = dict(enumerate(["0.0000"] * 3 + ["#,##0.00"], len(rows[0]) - 4))
        _add_sheet(book, title, rows, formats)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _titles(rating: Rating) -> list[str]:
    """A sheet's name is short, has few signs, and differs from the others in more than case."""
    titles, taken = [], {"base", "history"}  # Excel keeps the second for itself.
    for number, table in enumerate(rating.tables, 1):
        title = _NOT_IN_TITLE.sub("_", " × ".join(table.columns))[:_LONGEST_TITLE].strip()
        while not title or title.casefold() in taken:
            title = f"{number} {title}"[:_LONGEST_TITLE]
        titles.append(title)
        taken.add(title.casefold())
    return titles


def _overview(rating: Rating) -> Iterator[list[Any]]:
    if rating.link == "log":
        rule = "base × one relativity from each sheet" + (f" × {rating.exposure}" if rating.exposure else "")
        rule += f" × exp({rating.offset})" if rating.offset else ""
    else:
        rule = "base + one effect from each sheet" + (f" + {rating.offset}" if rating.offset else "")
        rule += f", on the scale of the {rating.link} link" if rating.link else ""
    yield ["Base", rating.base]
    yield ["95% interval", rating.base_lower, rating.base_upper]
    yield ["Predicts", rating.target]
    yield ["Prediction", rule + (f"; for a count, times {rating.trials}" if rating.trials else "")]
    if rating.link == "log" and any(axis.read == "line" for table in rating.tables for axis in table.axes):
        yield ["Between rows", "A straight line joins the logarithms of the relativities."]
    if rating.thresholds:
        yield ["Thresholds", *rating.thresholds]
    yield ["Largest error", rating.error]
    if rating.banding:
        yield ["Typical error", rating.banding.rms_error]
        yield ["Variance lost", rating.banding.variance_lost]
    yield from (["Note", note] for note in rating.notes)


def _contents(rating: Rating, titles: list[str]) -> Iterator[list[Any]]:
    yield ["Sheet", "Rows", "Largest error", "Exposure in", "How to read it"]
    for title, table in zip(titles, rating.tables, strict=True):
        readings = (
            f"{name}: {_READINGS[axis.read]}"
            + (f", closed on the {axis.closed}" if axis.closed else "")
            + (f", with {_fills(axis)} where that is missing" if axis.fills else "")
            for name, axis in zip(table.columns, table.axes, strict=True)
        )
        yield [title, len(table.rows), table.error, table.exposure_unit, "; ".join(readings)]


def _sheet_rows(table: FactorTable, measure: str) -> Iterator[list[Any]]:
    header: list[str] = []
    for name, axis in zip(table.columns, table.axes, strict=True):
        header += [name, f"{name} from", f"{name} to"] if axis.bands else [name]
    yield [*header, measure, "lower", "upper", "exposure"]
    bounds = list(map(_bounds, table.axes))
    for row in table.rows:
        cells: list[Any] = []
        for axis, level, own in zip(table.axes, row.levels, bounds, strict=True):
            cells.append(level if axis.read == "line" and level is not None else level_name(level))
            cells += own.get(level, (None, None)) if own else ()
        yield [*cells, row.value, row.lower, row.upper, row.exposure]
    if table.otherwise is not None:
        yield [_OTHERWISE, *[None] * (len(header) - 1), table.otherwise]


def _add_sheet(book: Any, title: str, rows: list[list[Any]], formats: dict[int, str]) -> None:
    """`formats` are those of numbers, by column."""
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    sheet, bold = book.create_sheet(title), Font(bold=True)
    sheet.freeze_panes = "A2"
    for at in range(max(map(len, rows))):
        longest = max(len(row[at]) if at < len(row) and isinstance(row[at], str) else 0 for row in rows)
        sheet.column_dimensions[get_column_letter(at + 1)].width = min(max(longest + 2, _WIDTHS[0]), _WIDTHS[1])
    for number, row in enumerate(rows):
        cells = [WriteOnlyCell(sheet, _escaped(value)) for value in row]
        for at, (cell, value) in enumerate(zip(cells, row, strict=True)):
            if isinstance(value, str):  # Otherwise "=1+1" would be a formula, and "007" a number once it is edited.
                cell.data_type, cell.number_format = "s", "@"
            elif at in formats:
                cell.number_format = formats[at]
            if not number:
                cell.font = bold
        sheet.append(cells)


def _escaped(value: Any) -> Any:
    """XML cannot hold control characters, so the format spells them as _x001B_."""
    return _NOT_IN_XML.sub(lambda sign: f"_x{ord(sign[0]):04X}_", value) if isinstance(value, str) else value
