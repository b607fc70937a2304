"""Decide, from all its cells, what each column of text holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from glm_engine.data.table import Kind
from glm_engine.data.text import spelling
from glm_engine.data.text.spelling import DateOrder, DecimalMark
from glm_engine.data.times import mostly_times
from glm_engine.errors import InputError, quote

_ANY_KIND = rf"(?i)^[\s\pZ]*(?:{'|'.join(spelling.KINDS.values())})[\s\pZ]*$"
_TIMES = ("iso", "date", *spelling.ORDERS)
_NINES = bytes.maketrans(b"012345678", b"999999999")
_FEW_LEVELS = 10
_FEW_SHAPES = 256
# With leading zeros in more than this share of its cells a column holds codes, and not a slip of the hand.
_PADDED_SHARE = 1 / 20


class CellFormat(BaseModel):
    """How to turn one column's text into values."""

    type: Kind
    only_numbers: bool
    decimal: DecimalMark
    other_mark: bool
    """Whether any number holds the mark that is not the decimal one."""
    unclear: str
    """The marks that the file leaves open in a cell such as 1,234."""
    unit: str = ""
    by_value: bool = False
    """Whether, as labels, 1 and 1.0 are one."""
    only_times: bool = False
    only_iso: bool = False
    date_order: DateOrder | Literal["unknown"] | None = None
    """None if no cell needs one."""


class Tally(BaseModel):
    """One column's cells, counted."""

    kinds: Counter[str] = Field(default_factory=Counter)
    units: Counter[str] = Field(default_factory=Counter)
    """Those of its numbers."""
    varied: bool = False
    """Whether it has many different quantities, such as 12 kg."""

    @property
    def unit(self) -> str:
        return max(sorted(self.units), key=self.units.__getitem__, default="")

    @property
    def numbers(self) -> int:
        return self.units.total()

    @property
    def times(self) -> int:
        return sum(self.kinds[kind] for kind in _TIMES)

    @property
    def filled(self) -> int:
        return self.kinds.total() - self.kinds["missing"]

    def shows(self, decimal: str) -> int:
        """The cells that can only be read with this decimal mark."""
        return self.kinds[f"decimal{decimal}"] + self.kinds[f"grouped{decimal}"]

    def verdict(self) -> Kind:
        kinds, filled = self.kinds, self.filled
        if filled and filled == kinds["boolean"]:
            return "boolean"
        if 2 * self.times > filled:
            return "time"
        if kinds["padded"] > _PADDED_SHARE * filled and not self.unit:
            return "label"
        # "36 months" and "60 months" are labels, but many different "12 kg" are numbers that need cleaning.
        quantities = kinds["quantity"] if self.varied else 0
        return "number" if 2 * (self.numbers + quantities) >= filled else "label"


class Survey(BaseModel):
    """What a file's cells show, and what its sender has said of them."""

    tallies: dict[str, Tally] = Field(default_factory=dict)
    untyped: bool = True
    """Whether every cell is text. Otherwise a column keeps its own type, unless one is declared."""
    declared: dict[str, Kind] = Field(default_factory=dict)
    missing: list[str] = Field(default_factory=list)
    """Further cells that mean missing."""
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    semicolons: bool = False
    """As separators, they suggest a country where the point sets off thousands."""

    def watch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Count a batch's cells. Gives it back with declared columns as text, and with null for what is missing."""
        fields, columns = list(batch.schema), batch.columns
        for at, name in enumerate(batch.schema.names):
            if name in self.declared and not self.untyped:
                fields[at], columns[at] = pa.field(name, pa.string()), _as_text(name, columns[at])
            if self.missing:
                columns[at] = _without(self.missing, columns[at])
            if self.untyped or name in self.declared:
                self._count(name, columns[at])
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))

    def _count(self, name: str, cells: pa.Array) -> None:
        if (tally := self.tallies.get(name)) is None:
            tally = self.tallies[name] = Tally()
        found = Counter[str]()
        for (kind, unit), count in _classified(cells):
            found[kind] += count
            if kind in spelling.NUMBERS:
                tally.units[unit] += count
        if "month" in found or "day and month" in found:
            _settle_by_value(found, cells)
        tally.kinds.update(found)
        if "quantity" in found and not tally.varied:
            tally.varied = len(cells.unique()) > _FEW_LEVELS

    def formats(self, names: Iterable[str]) -> dict[str, CellFormat]:
        """The verdict on these columns. They may settle each other's doubts, but no other column has a say."""
        tallies = {name: self.tallies[name] for name in names if name in self.tallies}
        types = {name: self.declared.get(name) or tally.verdict() for name, tally in tallies.items()}
        numeric, dated = ([tallies[name] for name in types if types[name] == kind] for kind in ("number", "time"))
        points, commas = (sum(tally.shows(mark) for tally in numeric) for mark in ".,")
        decimal: DecimalMark = self.decimal or ("," if commas > points else ".")
        other, shared_order = spelling.other_mark(decimal), _date_order(dated)

        def cell_format(name: str, tally: Tally) -> CellFormat:
            kinds = tally.kinds
            order = self.date_order or (_date_order([tally]) if kinds["dmy"] or kinds["mdy"] else shared_order)
            doubtful_point = not points and (self.semicolons or tally.unit == "€")
            only_numbers = 0 < tally.units[""] == tally.filled
            fractions = tally.shows(decimal) + kinds[f"either{decimal}"]
            return CellFormat(
                type=types[name],
                only_numbers=only_numbers,
                decimal=decimal,
                other_mark=tally.shows(other) + kinds[f"either{other}"] + kinds[f"grouped{decimal}"] > 0,
                unclear="" if self.decimal else _unclear(tally, decimal, doubtful_point),
                unit=tally.unit,
                by_value=fractions > 0 and (only_numbers or kinds["whole"] > 0) and self.declared.get(name) != "label",
                only_times=0 < tally.times == tally.filled,
                only_iso=kinds["iso"] == tally.times,
                date_order=order if any(kinds[kind] for kind in spelling.ORDERS) else None,
            )

        return {name: cell_format(name, tally) for name, tally in tallies.items()}

    def warnings(self, formats: dict[str, CellFormat]) -> Iterator[str]:
        for name, found in formats.items():
            tally, column = self.tallies[name], f"Column {quote(name)}"
            if found.type == "number" and (strays := tally.filled - tally.units[found.unit]):
                yield f"{column} is read as numbers, but {strays:,} of its cells hold something else."
            elif found.type == "time" and (strays := tally.filled - tally.times):
                yield f"{column} is read as times, but {strays:,} of its cells hold something else."
            elif found.type == "number" and found.unclear:
                yield f"{column} holds numbers such as 1{found.unclear[0]}234, which need the option `decimal`."
            elif found.type == "time" and found.date_order == "unknown":
                yield f"{column} holds dates such as 01/02/2024, which need the option `date_order`."
            elif found.type == "label" and found.only_numbers and name not in self.declared:
                yield f"{column} has leading zeros, so it is read as labels. The option `types` changes that."


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^(?:{pattern})$")


def _as_text(name: str, cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        raise InputError(f"Column {quote(name)} cannot take a type. Leave it out of `types`.") from None


def _without(missing: list[str], cells: pa.Array) -> pa.Array:
    try:
        marked = pc.is_in(pc.utf8_trim_whitespace(cells.cast(pa.string())), pa.array(missing))
    except pa.ArrowException:  # Lists and the like have no text.
        return cells
    return cells.take(pc.if_else(marked, None, pa.array(np.arange(len(cells))))) if marked.true_count else cells


def _date_order(tallies: list[Tally]) -> DateOrder | Literal["unknown"]:
    day_first, month_first = (any(tally.kinds[order] for tally in tallies) for order in ("dmy", "mdy"))
    if day_first == month_first:
        return "unknown"
    return "dmy" if day_first else "mdy"


def _unclear(tally: Tally, decimal: str, doubtful_point: bool) -> str:
    """Only a column's own cells, such as 1,234.5, can vouch that its 1,234 is a thousand and more."""
    marks = "" if tally.kinds[f"grouped{decimal}"] else spelling.other_mark(decimal)
    if decimal == "." and doubtful_point:
        marks += "."
    return "".join(mark for mark in marks if tally.kinds[f"either{mark}"])


def _settle_by_value(found: Counter[str], cells: pa.Array) -> None:
    """The shape of a cell does not tell 13/01/2024 from 01/13/2024, nor the month 2010-01 from the season 2010-11."""
    cells = pc.utf8_trim_whitespace(cells)
    if months := found.pop("month", 0):
        distinct = cells.filter(matches(cells, spelling.KINDS["month"])).unique()
        found["iso" if mostly_times(distinct.to_pylist()) else "text"] += months
    if shaped := found.pop("day and month", 0):
        dates = cells.filter(matches(cells, spelling.KINDS["day and month"]))
        orders = {order: matches(dates, pattern).true_count for order, pattern in spelling.ORDERS.items()}
        found.update(orders, text=shaped - sum(orders.values()))


def _classified(cells: pa.Array) -> list[tuple[spelling.Cell, int]]:
    """The kinds of these cells, with counts. A million numbers have a few dozen shapes, so only those are matched."""
    if cells.null_count == len(cells):
        return []
    shapes, counts = pc.value_counts(_shapes(cells)).flatten()
    found = []
    if len(shapes) > _FEW_SHAPES:
        kept = pc.match_substring_regex(shapes, _ANY_KIND)
        found.append((spelling.Cell("text"), pc.sum(counts.filter(pc.invert(kept)), min_count=0).as_py()))
        shapes, counts = shapes.filter(kept), counts.filter(kept)
    pairs = zip(shapes.to_pylist(), counts.to_pylist(), strict=True)
    return found + [(spelling.classify(shape), count) for shape, count in pairs if shape is not None]


def _shapes(cells: pa.Array) -> pa.Array:
    """Each digit as 9, except for a leading zero: -0.125 becomes -0.999."""
    valid, offsets, data = cells.buffers()
    if data is None or not data.size:
        return cells
    typed = np.frombuffer(data, np.uint8)
    shapes = np.frombuffer(bytearray(data).translate(_NINES), np.uint8)
    starts = np.frombuffer(offsets, np.int32, len(cells), 4 * cells.offset)
    starts = starts[: np.searchsorted(starts, len(typed))]  # Empty cells at the end have no first byte.
    first = np.minimum(starts + (typed[starts] < ord(".")), len(typed) - 1)  # Past a sign or a space.
    shapes[first[typed[first] == ord("0")]] = ord("0")
    return pa.Array.from_buffers(cells.type, len(cells), [valid, offsets, pa.py_buffer(shapes)], offset=cells.offset)
