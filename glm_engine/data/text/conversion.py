"""Turn a file's text into the values that a JSON request would hold."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from glm_engine.data import arrow
from glm_engine.data.columns import LONG, ArrowColumn, Label
from glm_engine.data.table import Table
from glm_engine.data.text import spelling
from glm_engine.data.text.survey import CellFormat, matches
from glm_engine.data.times import parse_time
from glm_engine.errors import MAX_FAULTS, BadRows, Fault, InputError, quote

Converter = Callable[[pa.Array, int], pa.Array]
"""Takes a batch's cells and the number of its first row."""
_TIMESTAMP = pa.timestamp("us")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class Learned(NamedTuple):
    """What a model has settled about its columns. One that has no levels and is no time is a number."""

    columns: Container[str]
    levels: Mapping[str, Sequence[Label]]
    times: Container[str]


class Conversion:
    """The needed columns of one file, converted a batch at a time. A column with no format has its own type."""

    def __init__(
        self,
        schema: pa.Schema,
        formats: Mapping[str, CellFormat],
        columns: Sequence[str],
        labels: Container[str],
        learned: Learned | None,
        distinct: Callable[[str], list[str]],
    ) -> None:
        """`labels` are the columns that the request calls so. `distinct` gives a column's different cells."""
        self.all_names = schema.names
        present = set(self.all_names)
        self.names = [name for name in dict.fromkeys(columns) if name in present]
        self.complete = len(self.names) == len(set(columns))
        typed = (schema.field(name) for name in self.names if name not in formats)
        self.marks = {field.name: mark for field in typed if (mark := arrow.mark_of(field))}
        self.converters: dict[str, Converter] = {}
        self.labels: list[str] = []
        """The columns that stay text."""
        for name in (name for name in self.names if name in formats):
            cells, known = formats[name], learned if learned and name in learned.columns else None
            converter = self.converters[name] = _converter(name, cells, name in labels, known, distinct)
            if isinstance(converter, _LabelCells):
                self.labels.append(name)
                self.marks[name] = arrow.LABELS if cells.type == "label" and not learned else arrow.TEXT

    def __call__(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """It takes a whole Arrow table too, if there is nothing to convert."""
        columns = {name: batch.column(name) for name in self.names}
        for name, convert in self.converters.items():
            columns[name] = convert(columns[name], first_row)
        if not self.marks:
            return type(batch).from_pydict(columns)
        fields = [pa.field(name, cells.type, metadata=self.marks.get(name)) for name, cells in columns.items()]
        return type(batch).from_arrays(list(columns.values()), schema=pa.schema(fields))

    def table(self, converted: pa.Table, rows: int) -> Table:
        """If a column is missing, the others are there by name alone, so that a message can offer them."""
        unread = {} if self.complete else dict.fromkeys(self.all_names, pa.nulls(rows))
        columns = dict(zip(converted.column_names, converted.columns, strict=True))
        marked = {name: ArrowColumn(columns[name], converted.field(name)) for name in self.marks}
        return Table(unread | columns | marked, rows)


def _converter(
    name: str, cells: CellFormat, as_labels: bool, learned: Learned | None, distinct: Callable[[str], list[str]]
) -> Converter:
    levels = learned.levels.get(name) if learned else None
    if learned and levels is None and not as_labels:
        return (
            _TimeCells(name, cells, trained=True) if name in learned.times else _NumberCells(name, cells, trained=True)
        )
    if not as_labels and not learned and cells.type != "label":
        return (
            _TimeCells(name, cells, trained=False) if cells.type == "time" else _NumberCells(name, cells, trained=False)
        )
    if cells.type == "time" and cells.only_times and not cells.only_iso and all(map(parse_time, levels or ())):
        return _TimeCells(name, cells, trained=bool(learned))
    # Labels that JSON would hold as numbers or booleans become those.
    as_json = as_labels and not any(isinstance(level, str) for level in levels or ())
    if as_json and (cells.type == "boolean" or (cells.only_numbers and _plain_numbers(distinct(name), cells))):
        return _NumberCells(name, cells, trained=bool(learned))
    return _LabelCells(cells, levels)


def _plain_numbers(distinct: list[str], cells: CellFormat) -> bool:
    """Whether these labels lose nothing as numbers: 7 and 2.5 do not, but 07 and a long id do."""
    texts = {cell.strip().replace(cells.decimal, ".") for cell in distinct if spelling.classify(cell).kind != "missing"}
    if not all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return False
    if cells.by_value:
        texts = {text.rstrip("0").rstrip(".") if "." in text else text for text in texts}
    values = [float(text) for text in texts]
    exact = all(repr(value) in (text, text + ".0") for value, text in zip(values, texts, strict=True))
    return exact and len(set(values)) == len(values) and max(map(abs, values)) < LONG


def is_blank(cells: pa.Array) -> pa.Array:
    return pc.or_(pc.utf8_is_space(cells), pc.equal(cells, "")).fill_null(True)


class _LabelCells:
    """Labels stay as typed. NA is one of them, unless all the others are numbers or times."""

    def __init__(self, cells: CellFormat, levels: Sequence[Label] | None) -> None:
        if levels is None:
            self.na_is_missing = cells.only_numbers or cells.only_times
        else:
            texts = (level for level in levels if isinstance(level, str))
            self.na_is_missing = all(spelling.is_number(text) or parse_time(text) for text in texts)
        self.zeros = None
        if cells.by_value and levels is None:
            # Among other text, 1.10 may well be another version than 1.1.
            fraction = f"|([{cells.decimal}][0-9]*[1-9])0+" if cells.only_numbers else "|()"
            self.zeros = f"^(-?(?:0|[1-9][0-9]*))(?:[{cells.decimal}]0+{fraction})$"

    def __call__(self, cells: pa.Array, first_row: int) -> pa.Array:
        cells = cells.dictionary_encode()
        levels = cells.dictionary
        missing = is_blank(levels)
        if self.na_is_missing:
            missing = pc.or_(missing, matches(pc.utf8_trim_whitespace(levels), spelling.MISSING))
        if self.zeros:
            levels = pc.replace_substring_regex(levels, self.zeros, r"\1\2")
        if missing.true_count or self.zeros:
            return pc.if_else(missing, None, levels).take(cells.indices).dictionary_encode()
        return cells


class _ValueCells:
    """Cells that must all be of one type. Any other is refused by its row."""

    def __init__(self, name: str, cells: CellFormat, trained: bool) -> None:
        self.name, self.format, self.trained = name, cells, trained

    def _filled(self, cells: pa.Array) -> pa.Array:
        text = pc.utf8_trim_whitespace(cells)
        return pc.if_else(matches(text, spelling.KINDS["missing"]), None, text)

    def _first(self, cells: pa.Array, bad: pa.Array, first_row: int) -> list[tuple[int, str]]:
        return [(first_row + at, cells[at].as_py()) for at in pc.indices_nonzero(bad)[:MAX_FAULTS].to_pylist()]

    def _strays(self, cells: pa.Array, bad: pa.Array, first_row: int, what: str, remedy: str = "") -> InputError:
        found, rows = self._first(cells, bad, first_row), pc.indices_nonzero(bad).cast(pa.int64()).to_numpy()
        row, cell = found[0]
        if not remedy:
            remedy = "Correct the cell or, if it marks a missing value, name it in the option `missing_values`."
            remedy += "" if self.trained else " If the column holds labels, say so in the option `types`."
        return InputError(
            f"Column {quote(self.name)} must hold {what}s, but row {row} holds {quote(cell)}. {remedy}",
            (Fault(self.name, row, f"{quote(cell)} is not a {what}.") for row, cell in found),
            BadRows(first_row + rows, self.name, f"must hold {what}s"),
        )

    def _ambiguous(self, found: list[tuple[int, str]], option: str, remedy: str) -> InputError:
        row, cell = found[0]
        return InputError(
            f"Column {quote(self.name)} holds {quote(cell)} in row {row}, which is ambiguous. "
            f"Send the file with the option {remedy}.",
            (Fault(self.name, row, f"{quote(cell)} needs the option `{option}`.") for row, cell in found),
        )


class _TimeCells(_ValueCells):
    def __call__(self, cells: pa.Array, first_row: int) -> pa.Array:
        order = self.format.date_order
        if self.format.only_iso and self.format.only_times:
            for kind in (_TIMESTAMP, pa.timestamp("us", "UTC")):
                with suppress(pa.ArrowInvalid):  # Most columns need no more than this.
                    return cells.cast(kind).cast(_TIMESTAMP)
        text = self._filled(cells)
        if order == "unknown":
            found = self._first(cells, matches(text, spelling.KINDS["day and month"]), first_row)
            if found:
                raise self._ambiguous(found, "date_order", "`date_order=dmy` for day first, or `date_order=mdy`")
            order = None
        coded = text.dictionary_encode()
        distinct = [spelling.parse_date(cell, order) for cell in coded.dictionary.to_pylist()]
        times = pa.array(distinct, _TIMESTAMP).take(coded.indices)
        if (bad := pc.and_(times.is_null(), text.is_valid())).true_count:
            raise self._strays(cells, bad, first_row, "date")
        return times


class _NumberCells(_ValueCells):
    """Numbers, with or without a unit, or booleans."""

    def __call__(self, cells: pa.Array, first_row: int) -> pa.Array:
        spelt = self.format
        if spelt.only_numbers and not (spelt.other_mark or spelt.unclear):
            with suppress(pa.ArrowInvalid):  # Most columns need no more than this.
                return self._cast(cells)
        text = self._filled(cells)
        if spelt.type == "boolean":
            return text.cast(pa.bool_())
        if spelt.unit:
            self._require(matches(text, spelling.amount(spelt.unit)), cells, first_row)
            text = pc.replace_substring_regex(text, f"[{spelling.SPACES}]?[{spelt.unit}][{spelling.SPACES}]?", "")
        self._require(matches(text, spelling.number(spelt.decimal)), cells, first_row)
        if spelt.unclear and (found := self._first(text, matches(text, spelling.ambiguous(spelt.unclear)), first_row)):
            as_point, as_comma = found[0][1].replace(",", ""), found[0][1].replace(".", "").replace(",", ".")
            remedy = f"`decimal=.` to read it as {as_point}, or `decimal=,` to read it as {as_comma}"
            raise self._ambiguous(found, "decimal", remedy)
        grouping = f"[{spelling.other_mark(spelt.decimal)}{spelling.GROUPING}]"
        if pc.match_substring_regex(text, grouping).true_count:
            text = pc.replace_substring_regex(text, grouping, "")
        # Dividing by 100 would round a second time, and 8.9% would miss 0.089.
        return self._cast(pc.binary_join_element_wise(text, "e-2", "") if spelt.unit == "%" else text)

    def _cast(self, cells: pa.Array) -> pa.Array:
        return (cells if self.format.decimal == "." else pc.replace_substring(cells, ",", ".")).cast(pa.float64())

    def _require(self, good: pa.Array, cells: pa.Array, first_row: int) -> None:
        if not (found := self._first(cells, pc.invert(good), first_row)):
            return
        kind, unit = spelling.classify(found[0][1])
        remedy = ""
        if kind in spelling.NUMBERS and unit != self.format.unit:
            remedy = "Give all its cells the same unit, or none."
        elif kind in spelling.NUMBERS:
            remedy = f"Correct the cell, or the option `decimal`: the mark is taken to be {self.format.decimal!r}."
        raise self._strays(cells, pc.invert(good), first_row, "number", remedy)
