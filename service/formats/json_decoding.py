"""JSON bytes to Python values, with the long runs of numbers as NumPy arrays."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
import orjson

from glm_engine import Fault, InputError, quote

# It only saves time, and is not installed with Python 3.14, for which it has no wheel.
_HAS_SIMDJSON = find_spec("simdjson") is not None
if _HAS_SIMDJSON:
    import simdjson

# The fields of our own requests and of the inference protocol that hold rows.
_ROW_FIELDS = frozenset({"data", "X", "y", "instances"})
# Below this, making Python numbers costs less than avoiding them.
_ARRAYS_FROM_BYTES = 4096
# simdjson finds a key by scanning its object, and stops counting an array's items at 2²⁴ − 1.
_MOST_KEYS = 2048
_MOST_ITEMS = 2**24 - 2
_EXACT_INTEGERS = 2.0**53
_FLOAT, _NUMBER = {float}, {int, float}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_BLOCK = 1 << 20


def decode(body: bytes, max_nesting: int) -> dict[str, Any]:
    """The JSON object in `body`. Under a field that holds rows, a list of numbers may be a float64 array."""
    body = body.removeprefix(BOM_UTF8)
    value = None
    if _HAS_SIMDJSON and len(body) >= _ARRAYS_FROM_BYTES:
        # Whatever this declines, faults included, is judged by the general reader below.
        with suppress(ValueError, TypeError, RuntimeError):
            value = _ArrayReader(max_nesting).read(body)
    if value is None:
        if _count(body, b"[") + _count(body, b"{") > max_nesting:
            _check_nesting(body, max_nesting)
        try:
            value = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            raise _explain(body, error) from None
    if not isinstance(value, dict):
        raise InputError('The body must be a JSON object, such as {"data": [{"age": 31}]}.')
    return value


def as_floats(cells: Any) -> Any:
    """A list of numbers as a float64 array, where that loses nothing. Anything else is left as it is."""
    if type(cells) is not list:
        return cells
    types = set(map(type, cells))
    exact = types == _FLOAT or (int in types and types <= _NUMBER and max(map(abs, cells)) < _EXACT_INTEGERS)
    return np.array(cells, np.float64) if exact else cells


def as_matrix(rows: Any) -> Any:
    """Rows of equal length as one array, if `as_floats` takes their cells. A table reads that at once."""
    if type(rows) is not list or not rows:
        return rows
    cells: list[Any] = []
    for row in rows:
        if type(row) is not list or len(row) != len(rows[0]):
            return rows
        cells += row
    values = as_floats(cells)
    return rows if values is cells else values.reshape(len(rows), -1)


class _ArrayReader:
    """Reads a document whose bulk is lists of numbers, and raises ValueError or TypeError on any other."""

    def __init__(self, max_nesting: int) -> None:
        self.max_nesting = max_nesting
        self.lists = 0

    def read(self, body: bytes) -> Any:
        value = self.convert(simdjson.Parser().parse(body), 1, rows=False)
        # `as_buffer` flattens silently. A list inside a row would leave a bracket unaccounted for.
        if self.lists != _count(body, b"["):
            raise ValueError
        return value

    def convert(self, node: Any, depth: int, rows: bool) -> Any:
        if not isinstance(node, simdjson.Object | simdjson.Array):
            return node
        if depth >= self.max_nesting or len(node) > _MOST_ITEMS:
            raise ValueError
        if isinstance(node, simdjson.Object):
            keys = list(node)
            # Of two equal keys simdjson finds the first, and it cuts a key at a NUL.
            if len(keys) > _MOST_KEYS or len(set(keys)) < len(keys) or "\0" in "".join(keys):
                raise ValueError
            return {key: self.convert(node[key], depth + 1, rows or key in _ROW_FIELDS) for key in keys}
        self.lists += 1
        first = node[0] if len(node) else None
        if not rows:
            if len(node) > _MOST_KEYS or isinstance(first, simdjson.Array):
                raise ValueError
            return [self.convert(item, depth + 1, rows) for item in node]
        if isinstance(first, simdjson.Object):
            raise ValueError
        if isinstance(first, simdjson.Array):
            (width,) = set(map(len, node))  # type: ignore[arg-type]
            self.lists += len(node)
            return _floats(node).reshape(len(node), width)
        try:
            return _floats(node)
        except TypeError:
            cells = list(node)
            if simdjson.Object in set(map(type, cells)):
                raise
            return cells


def _floats(node: Any) -> Any:
    values = np.frombuffer(node.as_buffer(of_type="d"))
    # As floats, long integers that serve as labels would merge.
    if max(values.max(), -values.min()) >= _EXACT_INTEGERS:
        raise TypeError
    return values


def _count(body: bytes, byte: bytes) -> int:
    if len(body) < _ARRAYS_FROM_BYTES:
        return body.count(byte)
    return sum(int(np.count_nonzero(block == byte[0])) for block in _blocks(body, np.uint8))


def _blocks(content: bytes, dtype: Any) -> Iterator[Any]:
    values = np.frombuffer(content, dtype)
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))


def _check_nesting(body: bytes, max_nesting: int) -> None:
    """Measured on the bytes, so that a refusal builds no objects."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    marks = unescaped.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b"\0\0", b"")
    depth, quoted = 0, False
    for steps in _blocks(marks, np.int8):
        in_string = np.logical_xor.accumulate(steps == 0) ^ quoted
        depths = depth + np.cumsum(steps * ~in_string)
        if depths.max() > max_nesting:
            raise InputError(f"The JSON is nested more than {max_nesting} levels deep. Send rows as a flat table.")
        depth, quoted = depths[-1], in_string[-1]


def _explain(body: bytes, error: orjson.JSONDecodeError) -> InputError:
    if not body.strip():
        return InputError("The body is empty. Send a JSON object.")
    try:
        text = body.decode()
    except UnicodeDecodeError as fault:
        return InputError(f"The body is not UTF-8: byte {fault.start} cannot be read. Encode the JSON as UTF-8.")
    # The standard library reads NaN and Infinity, so it can tell in which cell they stand.
    with suppress(ValueError, RecursionError):
        if faults := [_fault(path) for path in islice(_not_finite(json.loads(text, parse_int=float), ()), 20)]:
            column, row, _ = faults[0]
            place = "The body" if column is None else f"Row {row} of column {quote(column)}"
            return InputError(
                f"{place} holds NaN, Infinity or a number beyond 1e308, which JSON does not allow. "
                "Send a finite number, or null for a missing value.",
                faults,
            )
    return InputError(
        f"The body is not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}. Correct it there."
    )


def _not_finite(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if not isinstance(item, float):
            yield from _not_finite(item, (*path, key))
        elif not math.isfinite(item):
            yield (*path, key)


def _fault(path: tuple[str | int, ...]) -> Fault:
    message = "The value is not a finite number."
    match path:
        case (str(field), str(column), int(row)) | (str(field), int(row), str(column)) if field in _ROW_FIELDS:
            return Fault(column[:200], row, message)
        case (str(field), int(row), int(position)) if field in _ROW_FIELDS:
            return Fault(f"{'y' if field == 'y' else 'x'}{position}", row, message)
        case ("y", int(row)):
            return Fault("y", row, message)
    return Fault(None, None, f"Field {quote('.'.join(map(str, path)))} is not a finite number.")
