"""Decide, from all its cells, what each column of text holds."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from glm_engine import InputError, listing, quote, suggestion
from service.formats import spelling
from service.formats.options import ColumnType, DecimalMark, ReadOptions
from service.formats.readers.rows import Rows

_KIND = re.compile("|".join(f"({pattern})" for pattern in spelling.KINDS.values()), re.IGNORECASE)
_ANY_KIND = rf"(?i)^[\s\pZ]*(?:{'|'.join(spelling.KINDS.values())})[\s\pZ]*$"
_NOT_NUMBERS = ("missing", "boolean", "quantity", "text")
_NINES = bytes.maketrans(b"012345678", b"999999999")
_FEW_LEVELS = 10
_LONGEST_NUMBER = 400


class Reading(BaseModel):
    """How to turn one column's text into values."""

    type: ColumnType
    only_numbers: bool
    decimal: DecimalMark
    other_mark: bool
    """Whether any number holds the mark that is not the decimal one."""
    unclear: str
    """The marks that the file leaves open in a cell such as 1,234."""


class Survey:
    """Watches a file's batches go by. Columns that the file itself types are left alone, unless `types` names them."""

    def __init__(self, rows: Rows, options: ReadOptions) -> None:
        self.rows, self.options, self.declared = rows, options, options.column_types()
        names = rows.names
        if absent := [name for name in self.declared if name not in names]:
            raise InputError(f"`types` names no column of the file: {listing(absent)}.{suggestion(absent[0], names)}")
        self.tallies = {name: Counter[str]() for name in (names if rows.untyped else self.declared)}
        self.varied: set[str] = set()
        fields = [pa.field(field.name, pa.string()) if field.name in self.tallies else field for field in rows.schema]
        self.schema = pa.schema(fields, rows.schema.metadata)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self.rows.batches:
            columns = zip(self.schema.names, batch.columns, strict=True)
            arrays = [self._watch(name, cells) if name in self.tallies else cells for name, cells in columns]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _watch(self, name: str, cells: pa.Array) -> pa.Array:
        if not self.rows.untyped:
            try:
                cells = cells.cast(pa.string())
            except pa.ArrowException:
                raise InputError(f"Column {quote(name)} cannot take a type. Leave it out of `types`.") from None
        if missing := self.options.missing_cells():
            cells = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(missing)), None, cells)
        tally = self.tallies[name]
        for kind, count in _kinds(cells):
            tally[kind] += count
        if tally["quantity"] and name not in self.varied and len(cells.unique()) > _FEW_LEVELS:
            self.varied.add(name)
        return cells

    def readings(self) -> dict[str, Reading]:
        """The verdict, once every batch has gone by. It is noted in the file's description too."""
        description = self.rows.description
        types = {name: self.declared.get(name) or self._type(name) for name in self.tallies}
        numeric = [tally for name, tally in self.tallies.items() if types[name] == "number"]
        points, commas = (sum(_shown(tally, mark) for tally in numeric) for mark in ".,")
        decimal = self.options.decimal or ("," if commas > points else ".")
        other = spelling.other_mark(decimal)
        # Semicolons suggest a country where the point sets off thousands.
        doubtful_point = description.separator == ";" and not points
        readings = {
            name: Reading(
                type=types[name],
                only_numbers=_numbers(tally) > 0 and not _others(tally),
                decimal=decimal,
                other_mark=_shown(tally, other) + tally[f"either{other}"] + tally[f"grouped{decimal}"] > 0,
                unclear="" if self.options.decimal else _unclear(tally, decimal, doubtful_point),
            )
            for name, tally in self.tallies.items()
        }
        description.decimal = decimal if self.rows.untyped else None
        description.warnings += list(self._warnings(readings))[:20]
        return readings

    def _type(self, name: str) -> ColumnType:
        tally = self.tallies[name]
        numbers, others = _numbers(tally), _others(tally)
        if others and others == tally["boolean"] and not numbers:
            return "boolean"
        if 20 * tally["padded"] > numbers + others:  # Codes, such as postcodes, and not a slip of the hand.
            return "label"
        # "36 months" and "60 months" are labels, but many different "12 kg" are numbers that need cleaning.
        quantities = tally["quantity"] if name in self.varied else 0
        return "number" if numbers + quantities >= others - quantities else "label"

    def _warnings(self, readings: dict[str, Reading]) -> Iterator[str]:
        for name, reading in readings.items():
            tally, column = self.tallies[name], f"Column {quote(name)}"
            if reading.type == "number" and (strays := _others(tally)):
                yield f"{column} is read as numbers, but {strays:,} of its cells hold something else."
            elif reading.type == "number" and reading.unclear:
                yield f"{column} holds numbers such as 1{reading.unclear[0]}234, which need the option `decimal`."
            elif reading.type == "label" and reading.only_numbers and name not in self.declared:
                yield f"{column} has leading zeros, so it is read as labels. The option `types` changes that."


def _shown(tally: Counter[str], decimal: str) -> int:
    """The cells that can only be read with this decimal mark."""
    return tally[f"decimal{decimal}"] + tally[f"grouped{decimal}"]


def _unclear(tally: Counter[str], decimal: str, doubtful_point: bool) -> str:
    """Only a column's own cells, such as 1,234.5, can vouch that its 1,234 is a thousand and more."""
    marks = "" if tally[f"grouped{decimal}"] else spelling.other_mark(decimal)
    if decimal == "." and doubtful_point:
        marks += "."
    return "".join(mark for mark in marks if tally[f"either{mark}"])


def _numbers(tally: Counter[str]) -> int:
    return sum(count for kind, count in tally.items() if kind not in _NOT_NUMBERS)


def _others(tally: Counter[str]) -> int:
    return tally["boolean"] + tally["quantity"] + tally["text"]


def _kinds(cells: pa.Array) -> Iterable[tuple[str, int]]:
    """The kinds of these cells, with counts. A million numbers have a few dozen shapes, so only those are matched."""
    if cells.null_count == len(cells):
        return []
    shapes, counts = pc.value_counts(_shapes(cells)).flatten()
    plain = 0
    if len(shapes) > 256:
        kept = pc.match_substring_regex(shapes, _ANY_KIND)
        plain = pc.sum(counts.filter(pc.invert(kept)), min_count=0).as_py()
        shapes, counts = shapes.filter(kept), counts.filter(kept)
    pairs = zip(shapes.to_pylist(), counts.to_pylist(), strict=True)
    return [("text", plain), *((kind_of(shape), count) for shape, count in pairs if shape is not None)]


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


def kind_of(cell: str) -> str:
    cell = cell.strip()
    return _short_kind(cell) if len(cell) <= _LONGEST_NUMBER else "text"


@lru_cache(maxsize=4096)
def _short_kind(cell: str) -> str:
    match = _KIND.fullmatch(cell)
    return list(spelling.KINDS)[match.lastindex - 1] if match and match.lastindex else "text"


def is_number(cell: str) -> bool:
    return kind_of(cell) not in _NOT_NUMBERS
