"""One small table, and the ways in which people save it."""

import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

_random = np.random.default_rng(0)
COLUMNS = {
    "y": _random.normal(5, 2, 24).round(2).tolist(),
    "amount": _random.uniform(900, 3000, 24).round(1).tolist(),
    "city": ["Genève", "Zürich", "NA"] * 8,
    "member": [True, False] * 12,
}
ROWS = [list(COLUMNS), *map(list, zip(*COLUMNS.values(), strict=True))]


def text(rows=ROWS, number=str, **dialect):
    out = io.StringIO()
    cells = [[number(cell) if isinstance(cell, float) else cell for cell in row] for row in rows]
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(cells)
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def arrow(table, new=pa.ipc.new_stream, rows=None, **options):
    out = io.BytesIO()
    with new(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return out.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


_TABLE, _CLEAN = pa.table(COLUMNS), text()
_HEADER, _BODY = _CLEAN.split("\n", 1)
_FORMS = {
    "csv": _CLEAN,
    "tsv": text(delimiter="\t"),
    "pipes": text(delimiter="|"),
    "bom": _CLEAN.encode("utf-8-sig"),
    "utf-16": text(delimiter="\t").encode("utf-16"),
    "utf-16 without a bom": _CLEAN.encode("utf-16-le"),
    "windows-1252": _CLEAN.encode("cp1252"),
    "crlf": text(lineterminator="\r\n"),
    "cr": text(lineterminator="\r"),
    "no last line end": _CLEAN.rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "decimal commas": text(number=lambda value: str(value).replace(".", ","), delimiter=";"),
    "thousands points": text(number=_german, delimiter=";"),
    "thousands commas": text(number="{:,}".format),
    "thousands spaces": text(number=lambda value: _german(value).replace(".", "\u202f"), delimiter=";"),
    "exponents": text(number="{:.6E}".format),
    "spaces around names": " y , amount,city ,member\n" + _BODY,
    "spaces after separators": _CLEAN.replace(",", ", "),
    "empty rows": text([[], *ROWS[:3], [], ["  "], *ROWS[3:], ["", "", "", ""], ["", ""], []]),
    "title": "Members, by city\n\n" + _CLEAN,
    "title with semicolons": "Members, 2024;;;\nExported;2024-03-01;;\n;;;\n" + text(number=_german, delimiter=";"),
    "separator line": "sep=;\n" + text(delimiter=";"),
    "row names": text([["", *ROWS[0]], *([number, *row] for number, row in enumerate(ROWS[1:]))]),
    "separator after each row": _CLEAN.replace("\n", ",\n"),
    "separator after data rows": _HEADER + "\n" + _BODY.replace("\n", ",\n"),
    "gzip": gzip.compress(_CLEAN.encode("cp1252")),
    "xlsx": workbook(data=ROWS),
    "xlsx with a title and notes": workbook(
        notes=[["Read me"]], data=[[], [None, "Members"], *([None, *row] for row in ROWS)]
    ),
    "parquet": parquet(_TABLE),
    "parquet in gzip": gzip.compress(parquet(_TABLE, row_group_size=5)),
    "arrow stream": arrow(_TABLE),
    "arrow batches": arrow(_TABLE, rows=5, compression="zstd"),
    "arrow file": arrow(
        _TABLE.set_column(2, "city", _TABLE["city"].dictionary_encode()), pa.ipc.new_file, compression="lz4"
    ),
    "json lines": json_lines(_TABLE.to_pylist()),
    "json lines from windows": json_lines(_TABLE.to_pylist()).replace("\n", "\r\n\r\n").encode("utf-16"),
}
FORMS = {name: form.encode() if isinstance(form, str) else form for name, form in _FORMS.items()}
