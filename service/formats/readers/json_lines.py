"""JSON Lines, from UTF-8, under the same typing rules as a JSON request."""

from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json

from glm_engine import Fault, InputError, listing, quote
from service.formats.options import Description
from service.formats.readers.contents import Contents, Decoding
from service.formats.readers.encoding import BOM
from service.formats.readers.file_bytes import FileBytes

_BLOCK = 2**20
_LEARNED_FROM = 20
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), type(None): pa.null()}
_KINDS = {bool: "booleans", int: "numbers", float: "numbers", str: "text", list: "lists", dict: "objects"}


def read(source: FileBytes, description: Description) -> Contents:
    """A field may first appear, or first hold a fraction, in the last row. So the rows wait as Arrow until then."""
    types = _Types()
    parsed = source.rewritten(_as_arrow(source, types))
    if nested := [name for name, kind in types.found.items() if kind not in _ARROW_TYPES]:
        description.warnings.append(f"{listing(nested)} held lists or objects, and was left out.")
    schema = types.schema()
    return Contents(description, schema, _conformed(parsed, schema))


def _as_arrow(source: FileBytes, types: "_Types") -> Iterator[bytes]:
    """pyarrow is always told the types, because its own guess would turn labels into timestamps."""
    rows, size = 0, 0
    for block in _blocks(source):
        if not rows:
            types.learn(b"\n".join(block.split(b"\n", _LEARNED_FROM)[:_LEARNED_FROM]), 0)
        _check_density(block.count(b"\n"), len(types.found), len(block))
        try:
            table = _parse(block, types.schema(), "error")
        except pa.ArrowInvalid:
            _check_density(types.learn(block, rows), len(types.found), len(block))
            with Decoding("JSON Lines"):
                table = _parse(block, types.schema(), "ignore")
        rows, size = rows + table.num_rows, size + len(block)
        _check_density(rows, len(types.found), size)
        source.limits.check_shape(rows, len(types.found))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write(table)
        yield sink.getvalue().to_pybytes()


def _check_density(rows: int, fields: int, size: int) -> None:
    """Every row gets a cell for every field, so a small file of ever new fields would fill the memory."""
    if rows * fields > 2**20 + 16 * size:
        raise InputError(f"The rows have {fields:,} different fields, and each holds few. Give them the same fields.")


def _conformed(parsed: FileBytes, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with parsed.native() as file:
        while file.tell() < file.size():
            for batch in pa.ipc.open_stream(file):
                present = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    present.get(field.name, pa.nulls(len(batch))).cast(field.type, safe=False) for field in schema
                ]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _blocks(source: FileBytes) -> Iterator[bytes]:
    with source.open() as file:
        while block := file.read(_BLOCK) + file.readline():
            if not block.isspace():
                yield block.removeprefix(BOM)


def _parse(block: bytes, schema: pa.Schema, other_fields: str) -> pa.Table:
    table = pa.json.read_json(
        pa.BufferReader(block),
        pa.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_fields),
    )
    table.validate(full=True)
    return table


class _Types:
    """Each field's Python type, over the rows seen so far."""

    def __init__(self) -> None:
        self.found: dict[str, type] = {}

    def schema(self) -> pa.Schema:
        return pa.schema([(name, _ARROW_TYPES[kind]) for name, kind in self.found.items() if kind in _ARROW_TYPES])

    def learn(self, block: bytes, first_row: int) -> int:
        """Widen the types to hold these rows, and count them."""
        lines = [line for line in block.splitlines() if line.strip()]
        for row, line in enumerate(lines, first_row):
            for name, value in _record(line, row).items():
                kind = float if type(value) is int and abs(value) >= 2**63 else type(value)
                if kind is not self.found.setdefault(name, kind) and value is not None:
                    self._widen(name, kind, value, row)
        return len(lines)

    def _widen(self, name: str, kind: type, value: Any, row: int) -> None:
        known = self.found[name]
        if known in _KINDS and _KINDS[known] != _KINDS[kind]:
            raise InputError(
                f"Column {quote(name)} holds {_KINDS[known]}, but row {row} holds {quote(value)}. "
                "Give every value the same type.",
                [Fault(name, row, f"{quote(value)} is not of the column's type.")],
            )
        self.found[name] = float if known is float else kind


def _record(line: bytes, row: int) -> dict[str, Any]:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        problem = f"is not valid JSON ({error.msg[:80]})"
    else:
        if isinstance(record, dict):
            return record
        problem = "is not an object"
    raise InputError(f"Row {row} {problem}. Write one JSON object on each line.", [Fault(None, row, f"It {problem}.")])
