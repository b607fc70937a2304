"""CSV that a spreadsheet can open safely."""

import pyarrow as pa

from glm_engine.data.text import spelling

# A spreadsheet runs a cell that starts like this, even within quotes.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = rf"(?i)^\s*(?:{spelling.number('.')}|{spelling.number(',')})$"


def write_csv(table: pa.Table | pa.RecordBatch, separator: str = ",", header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import pyarrow.compute as pc
    from pyarrow import csv

    def inert(cells: pa.Array) -> pa.Array:
        formula = pc.match_substring_regex(cells, _FORMULA)
        if not pc.any(formula).as_py():
            return cells
        formula = pc.and_not(formula, pc.match_substring_regex(cells, _SIGNED_NUMBER))
        return pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)

    def quoting(*columns: pa.Array) -> str:
        special = f'[\\{separator};\t"\r\n]' if separator != "\t" else '[;\t"\r\n]'
        return "needed" if any(pc.any(pc.match_substring_regex(c, special)).as_py() for c in columns) else "none"

    names = inert(pa.array(table.schema.names, pa.string()))
    columns = [inert(cells) if cells.type == pa.string() else cells for cells in table.columns]
    text = [cells for cells in columns if cells.type == pa.string()]
    options = csv.WriteOptions(
        include_header=header, delimiter=separator, quoting_style=quoting(*text), quoting_header=quoting(names)
    )
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns, names.to_pylist()), sink, options)
    return bytes(sink.getvalue())
