"""JSON Lines, from UTF-8, under the same typing rules as a JSON request."""

from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.json

from glm_engine import Fault, InputError, listing, quote
from service.formats.options import Description
from service.formats.readers.encoding import BOM
from service.formats.readers.rows import Decoding, Rows
from service.formats.readers.source import Source

_BLOCK = 2**20
_LEARNED_FROM = 20
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), type(None): pa.null()}
_KINDS = {bool: "booleans", int: "numbers", float: "numbers", str: "text", list: "lists", dict: "objects"}


def read(source: Source, description: Description) -> Rows:
    """pyarrow's own guess at the types would turn labels into timestamps, so a first pass settles them."""
    types = _Types()
    rows, only = 0, None
    for number, block in enumerate(_blocks(source)):
        if not number:
            types.learn(b"\n".join(block.split(b"\n", _LEARNED_FROM)[:_LEARNED_FROM]), 0)
        source.limits.check_shape(rows + block.count(b"\n") - 1, len(types.found))
        try:
            table = _parse(block, types.schema(), "error")
            rows, only = rows + table.num_rows, None if number else table
        except pa.ArrowInvalid:
            rows, only = rows + types.learn(block, rows), None
        source.limits.check_shape(rows, len(types.found))

    schema = types.schema()
    if nested := [name for name in types.found if name not in schema.names] if len(schema) < len(types.found) else []:
        description.warnings.append(f"{listing(nested)} held lists or objects, and was left out.")
    tables = [only] if only is not None else (_parse(block, schema, "ignore") for block in _blocks(source))
    batches = (batch for table in tables for batch in table.to_batches())
    return Rows(description, schema, Decoding("JSON Lines").each(batches))


def _blocks(source: Source) -> Iterator[bytes]:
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
