"""CSV and its relatives, from UTF-8."""

from collections.abc import Iterator
from typing import Any

import clevercsv
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from glm_engine import Fault, InputError, quote
from glm_engine.data.text.conversion import is_blank
from service.formats.options import Description, ReadOptions
from service.formats.readers import layout, spaces
from service.formats.readers.contents import Contents, Purpose, gathered
from service.formats.readers.encoding import undecodable
from service.formats.readers.file_bytes import FileBytes

_SEPARATORS = [",", ";", "\t", "|"]
_NO_SEPARATOR = "\x1f"
_SNIFFED_BYTES = 1024
_SNIFFED_LINES = 12
_BLOCK = 2**21
_ENOUGH_ROWS = 4096
_MOST_BLANK_LINES = 100_000


def read(source: FileBytes, options: ReadOptions, purpose: Purpose, description: Description) -> Contents:
    given = options.separator or ("\t" if options.format == "tsv" else None)
    lines = [line for line in source.head(2**16).splitlines()[options.header_row or 0 :] if line.strip()]
    texts = [line.decode("utf-8-sig", "ignore") for line in lines[:_SNIFFED_LINES]]
    spaced = not given and spaces.is_table(texts, "".join(_SEPARATORS)) and texts[0].strip() not in purpose.columns
    separator = given or (" " if spaced else _sniff(lines[:_SNIFFED_LINES]))
    if separator == " " and spaces.is_aligned(texts):
        source = spaces.squeezed(source)

    header, *first_rows = layout.top(source, separator, options)
    if layout.has_row_names(header, first_rows, separator):
        header = header._replace(cells=["", *header.cells])
    if len(header.cells) == 1 and not given:
        separator = _NO_SEPARATOR
    source.limits.check_shape(0, len(header.cells))
    names = {at: name for at, cell in enumerate(header.cells) if (name := _unpadded(cell).strip())}
    if options.header is None and not (purpose.columns and set(names.values()).issuperset(purpose.columns)):
        layout.require_names(header, first_rows)

    description.header_row = None if options.header is False else header.number
    if description.format != "xlsx":
        description.format = "tsv" if separator == "\t" else "csv"
        description.separator = None if separator == _NO_SEPARATOR else separator
    if unnamed := {at for row in first_rows for at, cell in enumerate(row.cells) if cell.strip()} - names.keys():
        description.warnings.append(f"Column number {min(unnamed) + 1} has no name, and was left out.")
    if purpose.as_written:
        names = dict(sorted((names | {at: " " * at for at in unnamed if at < len(header.cells)}).items()))

    body = _Body(source, separator, header, first_rows, names, purpose)
    end = layout.bottom(source, separator, header.end, options.footer_rows)
    batches = body.batches(end, description) if first_rows and end > header.end else []
    return Contents(description, body.schema, batches, untyped=True)


def _sniff(lines: list[bytes]) -> str:
    sample = b"\n".join(lines)
    if not any(sign.encode() in sample for sign in _SEPARATORS[1:]):
        return ","
    if len(sample) > _SNIFFED_BYTES:
        cut = sample.rfind(b"\n", _SNIFFED_BYTES // 2, _SNIFFED_BYTES)
        sample = sample[: cut if cut > 0 else _SNIFFED_BYTES]
    dialect = clevercsv.Sniffer().sniff(
        sample.replace(b"\0", b"").decode("utf-8-sig", "ignore"), delimiters=_SEPARATORS
    )
    if dialect is None:
        raise InputError("The file's separator is not clear. Name it with the option `separator`, such as `comma`.")
    return dialect.delimiter or ","


def _unpadded(cell: str) -> str:
    return cell[2:-1] if cell.startswith(' "') and cell.endswith('"') else cell


def _empty_rows(batch: pa.RecordBatch) -> pa.Array:
    empty = is_blank(batch.column(0))
    for at in range(1, batch.num_columns):
        if not empty.true_count:
            break
        empty = pc.and_(empty, is_blank(batch.column(at)))
    return empty


class _Body:
    """The rows below the header."""

    def __init__(
        self,
        source: FileBytes,
        separator: str,
        header: layout.Line,
        first_rows: list[layout.Line],
        names: dict[int, str],
        purpose: Purpose,
    ) -> None:
        self.source, self.separator, self.header, self.names = source, separator, header, names
        self.schema = pa.schema([(name, pa.string()) for name in names.values()])
        # Some programs end each row of data with a separator, and some end the header with one.
        widths = {len(row.cells) for row in first_rows}
        spare = any(cell.strip() for row in first_rows for cell in row.cells[max(names) + 1 :])
        self.width = min(widths) if len(widths) == 1 and not spare and min(widths) > max(names) else len(header.cells)
        later_cells = [cell for line in first_rows for cell in line.cells[1:] if cell]
        self.padded = bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)
        self.every_row = purpose.every_row
        self.bare_na = not purpose.keeps_bare_na and layout.quotes_labels(header, first_rows)
        self.ragged: Any = None
        self.blank_lines = 0

    def batches(self, end: int, description: Description) -> Iterator[pa.RecordBatch]:
        rows, last = 0, None
        try:
            # A block of a wide file has few rows, and every batch costs time for each column.
            for run in gathered(self._parse(end), _ENOUGH_ROWS):
                batch = self._named(pa.concat_batches(run) if run[1:] else run[0])
                if not self.every_row and (empty := _empty_rows(batch)).true_count:
                    description.empty_rows += empty.true_count
                    batch = batch.filter(pc.invert(empty))
                if batch.num_rows:
                    rows, last = rows + batch.num_rows, batch
                    self.source.limits.check_shape(rows, self.width)
                    yield batch
        except pa.ArrowInvalid as error:
            raise self._explain(str(error)) from None
        # pyarrow takes all that follows an unclosed quote as one cell, and says nothing.
        if last is not None and "\n" in (last.columns[-1][-1].as_py() or ""):
            ending = self.source.part(max(end - 4096, 0), min(end, 4096)).rstrip(b" \r\n" + self.separator.encode())
            if not ending.endswith(b'"'):
                fault = Fault(self.schema.names[-1], rows - 1, "The quote is not closed.")
                raise InputError(f"Row {rows - 1} opens a quote that is never closed. Close or remove it.", [fault])

    def _parse(self, end: int) -> Any:
        columns = [str(at) for at in range(self.width)]
        size = end - self.header.end
        block = max(_BLOCK, 256 * self.width)
        arguments = (
            self.source.native().get_stream(self.header.end, size),
            pa.csv.ReadOptions(column_names=columns, block_size=min(block, size + 1), use_threads=False),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=self.width > 1,  # In a single column, an empty line is an empty cell.
                invalid_row_handler=self._on_ragged,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=[columns[at] for at in self.names],
                null_values=["", "NA"] if self.bare_na else [""],
                quoted_strings_can_be_null=not self.bare_na,
                strings_can_be_null=True,
            ),
        )
        return pa.csv.read_csv(*arguments).to_batches() if size < block else pa.csv.open_csv(*arguments)

    def _on_ragged(self, row: Any) -> str:
        """A line of spaces is no row. Each costs a call from pyarrow, so their number is capped."""
        if not row.text.strip(' \t"' + self.separator) and self.blank_lines < _MOST_BLANK_LINES:
            self.blank_lines += 1
            return "skip"
        self.ragged = row
        return "error"

    def _named(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns
        if self.padded:
            columns = [
                pc.replace_substring_regex(cells, '^ +(?:"(.*)"$)?', r"\1", max_replacements=1) for cells in columns
            ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _explain(self, complaint: str) -> InputError:
        if "UTF8" in complaint:
            return undecodable("utf-8")
        if self.ragged is None:
            return InputError("A row of the file is too long. Look for a quote that is not closed.")
        row, cells = self.ragged.number - 1 - self.blank_lines, self.ragged.actual_columns
        return InputError(
            f"Row {row} has {cells} cells, but the header has {self.width}: {quote(self.ragged.text)}. "
            "Quote any cell that holds the separator, or set the option `separator`, `header_row` or `footer_rows`.",
            [Fault(None, row, f"The row has {cells} cells, not {self.width}.")],
        )
