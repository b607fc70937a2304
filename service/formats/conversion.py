"""Turn a file's columns into the values that a JSON request would hold."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from glm_engine import Fault, InputError, Model, Needs, Table, quote
from service.formats import spelling
from service.formats.readers.rows import is_blank
from service.formats.survey import Reading, is_number, kind_of

_MOST_FAULTS = 20
Converter = Callable[[pa.Array, int], pa.Array]
"""Takes a batch's cells and the number of its first row."""


class Conversion:
    """The needed columns of one file, converted a batch at a time.

    A `model` has already settled what each column is. Without one, the file's own cells do.
    """

    def __init__(
        self,
        schema: pa.Schema,
        readings: Mapping[str, Reading],
        needs: Needs,
        model: Model | None,
        distinct: Callable[[str], list[str]],
    ) -> None:
        self.all_names = schema.names
        present = set(self.all_names)
        self.names = [name for name in dict.fromkeys(needs.columns) if name in present]
        self.wanted = len(set(needs.columns))
        self.converters: dict[str, Converter] = {}
        self.labels: list[str] = []
        known = _known_levels(model) if model and readings else {}
        labels = set(needs.labels)
        for name in self.names:
            if (reading := readings.get(name)) is None:
                if is_date(schema.field(name).type):
                    self.converters[name] = lambda cells, _: dates_as_text(cells)
            elif name in known or name in labels or (reading.type == "label" and model is None):
                levels = known.get(name)
                as_json = name in labels and not any(isinstance(level, str) for level in levels or ())
                numeric = as_json and reading.only_numbers and _plain_numbers(distinct(name), reading.decimal)
                if numeric or (as_json and reading.type == "boolean"):
                    self.converters[name] = _Numbers(name, reading, model is not None)
                else:
                    self.converters[name] = _Labels(reading, levels)
                    self.labels.append(name)
            else:
                self.converters[name] = _Numbers(name, reading, model is not None)

    def __call__(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        columns = {name: batch.column(name) for name in self.names}
        for name, convert in self.converters.items():
            columns[name] = convert(columns[name], first_row)
        return pa.record_batch(columns)

    def table(self, converted: pa.Table, rows: int) -> Table:
        """The other columns are there by name alone, so that a message can offer them."""
        unread = dict.fromkeys(self.all_names, pa.nulls(rows)) if len(self.names) < self.wanted else {}
        return Table(unread | dict(zip(converted.column_names, converted.columns, strict=True)), rows)


def _known_levels(model: Model) -> Mapping[str, Sequence[Any]]:
    levels = {name: levels for name, levels in model.inputs if levels is not None}
    targets = set(model.training_needs.labels) - {*levels, getattr(model.spec.covariance, "cluster", None)}
    return levels | dict.fromkeys(targets, model.summary.classes or [])


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def dates_as_text(dates: pa.Array) -> pa.Array:
    """As a CSV file holds them: 2024-01-31, with the time of day only where there is one."""
    return pc.replace_substring_regex(dates.cast(pa.string()), r"( 00:00:00(\.0+)?|\.0+)$", "")


def _plain_numbers(cells: list[str], decimal: str) -> bool:
    """Whether these labels lose nothing as numbers: 7 and 2.5 do not, but 07 does, and so does 7.0 beside 7."""
    texts = [cell.strip().replace(decimal, ".") for cell in cells if kind_of(cell) != "missing"]
    try:
        values = [float(text) for text in texts]
    except ValueError:
        return False
    plain = all(
        repr(value) in (text, text + ".0") and abs(value) < 2**53 for value, text in zip(values, texts, strict=True)
    )
    return plain and len(set(values)) == len(values)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^(?:{pattern})$")


class _Labels:
    """Labels stay as typed. NA is one of them, unless all the others are numbers."""

    def __init__(self, reading: Reading, levels: Sequence[Any] | None) -> None:
        if levels is None:
            self.na_is_missing = reading.only_numbers
        else:
            self.na_is_missing = all(not isinstance(level, str) or is_number(level) for level in levels)

    def __call__(self, cells: pa.Array, first_row: int) -> pa.Array:
        cells = cells.dictionary_encode()
        levels = cells.dictionary
        missing = is_blank(levels)
        if self.na_is_missing:
            missing = pc.or_(missing, _matches(pc.utf8_trim_whitespace(levels), spelling.MISSING))
        if missing.true_count:
            return pc.if_else(missing, None, levels).take(cells.indices).dictionary_encode()
        return cells


class _Numbers:
    """Numbers or booleans. Any other cell is refused by its row."""

    def __init__(self, name: str, reading: Reading, trained: bool) -> None:
        self.name, self.reading, self.trained = name, reading, trained

    def __call__(self, cells: pa.Array, first_row: int) -> pa.Array:
        reading = self.reading
        if reading.only_numbers and not (reading.other_mark or reading.unclear):
            with suppress(pa.ArrowInvalid):  # Most columns need no more than this.
                return self._cast(cells)
        text = pc.utf8_trim_whitespace(cells)
        text = pc.if_else(_matches(text, spelling.KINDS["missing"]), None, text)
        if reading.type == "boolean":
            return text.cast(pa.bool_())
        self._refuse_strays(cells, pc.invert(_matches(text, spelling.number(reading.decimal))), first_row)
        if reading.unclear:
            self._refuse_ambiguous(cells, _matches(text, spelling.ambiguous(reading.unclear)), first_row)
        grouping = f"[{spelling.other_mark(reading.decimal)}{spelling.GROUPING}]"
        if pc.match_substring_regex(text, grouping).true_count:
            text = pc.replace_substring_regex(text, grouping, "")
        return self._cast(text)

    def _cast(self, cells: pa.Array) -> pa.Array:
        return (cells if self.reading.decimal == "." else pc.replace_substring(cells, ",", ".")).cast(pa.float64())

    def _refuse_strays(self, cells: pa.Array, bad: pa.Array, first_row: int) -> None:
        if not bad.true_count:
            return
        row, cell = (found := _first(cells, bad, first_row))[0]
        if is_number(cell):
            remedy = f"The file's decimal mark is taken to be {self.reading.decimal!r}; the option `decimal` sets it."
        elif self.trained:
            remedy = "Correct the cell, or empty it if the value is missing."
        else:
            remedy = "Correct the cell or, if the column holds labels, list it in `categorical`."
        raise InputError(
            f"Column {quote(self.name)} must hold numbers, but row {row} holds {quote(cell)}. {remedy}",
            (Fault(self.name, row, f"{quote(cell)} is not a number.") for row, cell in found),
        )

    def _refuse_ambiguous(self, cells: pa.Array, bad: pa.Array, first_row: int) -> None:
        if not bad.true_count:
            return
        row, cell = (found := _first(cells, bad, first_row))[0]
        text = cell.strip()
        as_point, as_comma = text.replace(",", ""), text.replace(".", "").replace(",", ".")
        raise InputError(
            f"Column {quote(self.name)} holds {quote(cell)} in row {row}, which is ambiguous. Send the file with "
            f"the option `decimal=.` to read it as {as_point}, or `decimal=,` to read it as {as_comma}.",
            (Fault(self.name, row, f"{quote(cell)} is ambiguous without the option `decimal`.") for row, cell in found),
        )


def _first(cells: pa.Array, bad: pa.Array, first_row: int) -> list[tuple[int, str]]:
    return [(first_row + at, cells[at].as_py()) for at in pc.indices_nonzero(bad)[:_MOST_FAULTS].to_pylist()]
