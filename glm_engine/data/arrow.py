"""Arrow's columns, and which of them are categoricals.

A dictionary type means a categorical, in the dictionary's order. But text is also held in dictionaries just to save
memory, and Parquet gives back a categorical of numbers as plain numbers. A mark on the field says so.
"""

import base64
import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MARK = b"glm-service.column"
TEXT = {_MARK: b"text"}
"""Text like any other, although a dictionary may hold it."""
LABELS = {_MARK: b"labels"}
"""Labels whatever they look like, in no declared order."""
_ORDER = b"glm-service.order"
_POLARS_CATEGORICAL = b"_PL_CATEGORICAL"


def mark_of(field: pa.Field) -> dict[bytes, bytes] | None:
    if not (metadata := field.metadata):
        return None
    # Unlike its Enum, the Categorical of polars lists its labels as it met them.
    if any(key.startswith(_POLARS_CATEGORICAL) for key in metadata):
        return LABELS
    return dict(metadata) if _MARK in metadata else None


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def times_as_text(times: pa.Array) -> pa.Array:
    """As a CSV file holds them: 2024-01-31, with the time of day only where there is one."""
    return pc.replace_substring_regex(times.cast(pa.string()), r"( 00:00:00(\.0+)?|\.0+)$", "")


def parquet_schema(file: Any) -> pa.Schema:
    """The schema of a ParquetFile's batches, marked by what its writer declared."""
    written = (file.metadata.metadata or {}).get(b"ARROW:schema")
    declared = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else []
    categoricals = {field.name for field in declared if pa.types.is_dictionary(field.type)}

    def marked(field: pa.Field) -> pa.Field:
        as_dictionary = pa.types.is_dictionary(field.type)
        if mark_of(field) or as_dictionary == (field.name in categoricals):
            return field
        return field.with_metadata(TEXT if as_dictionary else LABELS)

    return pa.schema(map(marked, file.schema_arrow))


def with_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch, with the marks that these of the schema's fields have."""
    return pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(map(schema.field, batch.schema.names)))


def for_parquet(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Parquet keeps the order of text categories only, so that of any others goes into their field's mark."""
    for at, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type) and not is_text(field.type.value_type):
            categories = pa.array(dictionary_entries(batch[at].dictionary))
            categories = times_as_text(categories) if is_time(categories.type) else categories
            mark = LABELS | {_ORDER: json.dumps(categories.to_pylist(), default=float).encode()}
            values = categories.take(batch[at].indices)
            batch = batch.set_column(at, pa.field(field.name, values.type, metadata=mark), values)
    return batch


def marked_order(mark: dict[bytes, bytes]) -> list[Any]:
    with suppress(ValueError, RecursionError):  # The mark may come from a user's file.
        order = json.loads(mark.get(_ORDER, b"[]"))
        if isinstance(order, list) and {str, int, float}.issuperset(map(type, order)):
            return order
    return []


def dictionary_entries(dictionary: pa.Array) -> Any:
    """The bands that pandas' `cut` makes get the names that they have there."""
    storage = getattr(dictionary, "storage", dictionary)
    if pa.types.is_struct(storage.type) and [field.name for field in storage.type] == ["left", "right"]:
        closed = getattr(dictionary.type, "closed", "right")
        opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
        return [f"{opening}{ends['left']}, {ends['right']}{closing}" for ends in storage.to_pylist()]
    return dictionary.to_pylist() if is_text(dictionary.type) else dictionary
