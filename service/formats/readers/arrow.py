"""Arrow IPC, as a stream or a file."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from service.formats.options import Description
from service.formats.readers.contents import Contents, Decoding
from service.formats.readers.file_bytes import FileBytes

_DECODING = Decoding("Arrow")
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_INT16, _INT32, _INT64 = struct.Struct("<H"), struct.Struct("<i"), struct.Struct("<q")
# Positions of fields in Arrow's Message.fbs, Schema.fbs and File.fbs.
_MESSAGE_HEADER, _SCHEMA_ENDIANNESS, _DICTIONARY_DATA = 2, 0, 1
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION, _FOOTER_BLOCKS = 1, 2, 3, (2, 3)
# Each message of a stream starts with this mark and its metadata's length. A length of 0 ends the stream.
_MESSAGE = struct.Struct("<4xI")
_END = b"\xff\xff\xff\xff\0\0\0\0"
_SMALL_METADATA = 2**16


def read(source: FileBytes) -> Contents:
    with _DECODING:
        as_file = source.head(6) == b"ARROW1"
        messages = _file_messages(source) if as_file else pa.ipc.MessageReader.open_stream(source.native())
        first = list(islice(messages, 3))
        source.limits.check_bytes(sum(map(_decompressed_size, chain(first, messages))))
        if not as_file and len(first) == 2 and (schema := _known_schema(first[0])) is not None:
            batch = pa.ipc.read_record_batch(first[1], schema)
            return Contents(Description(format="arrow"), schema, [_checked(batch, batch.num_rows, source)])
        if as_file:
            reader = pa.ipc.open_file(source.native(), options=_OPTIONS)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pa.ipc.open_stream(source.native(), options=_OPTIONS)
        return Contents(Description(format="arrow"), reader.schema, _each_checked(batches, source))


def float_matrix(stream: bytes) -> tuple[NDArray[np.float64], tuple[str, ...]] | None:
    """The cells in place and the columns' names, if the stream is one batch of float64 with no gap or compression.

    For a thousand rows, pyarrow's calls would take longer than the prediction.
    """
    try:
        batch_at = _MESSAGE.size + _MESSAGE.unpack_from(stream)[0]
        cells_at = batch_at + _MESSAGE.size + _MESSAGE.unpack_from(stream, batch_at)[0]
        if cells_at > _SMALL_METADATA or not (stream.startswith(_END[:4]) and stream.endswith(_END)):
            return None
        found = _float_layout(stream[:cells_at], batch_at, len(stream) - len(_END) - cells_at)
    except (struct.error, pa.ArrowException, OSError, EOFError, ValueError):  # `read` says what is wrong.
        return None
    if found is None:
        return None
    rows, names = found
    return np.ndarray((rows, len(names)), np.float64, stream, cells_at, order="F"), names


@lru_cache(maxsize=32)
def _float_layout(head: bytes, batch_at: int, size: int) -> tuple[int, tuple[str, ...]] | None:
    """The number of rows and the names, if the columns lie end to end in exactly `size` bytes."""
    metadata = head[batch_at + _MESSAGE.size :]
    if not (names := _float_names(head[:batch_at])) or _is_compressed(metadata, batch := _header(metadata)):
        return None
    rows, rest = divmod(size, 8 * len(names))
    lengths_and_gaps = list(_structs(metadata, _child(metadata, batch, _BATCH_NODES), "<qq"))
    values = list(_structs(metadata, _child(metadata, batch, _BATCH_BUFFERS), "<qq"))[1::2]
    if rows < 1 or rest or lengths_and_gaps != [(rows, 0)] * len(names):
        return None
    return (rows, names) if values == [(start, 8 * rows) for start in range(0, size, 8 * rows)] else None


@lru_cache(maxsize=32)
def _float_names(serialized: bytes) -> tuple[str, ...] | None:
    schema = _schema(serialized)
    if schema is None or set(schema.types) != {pa.float64()} or len(set(schema.names)) < len(schema):
        return None
    return tuple(schema.names)


def _known_schema(message: pa.ipc.Message) -> pa.Schema | None:
    """A client sends one schema again and again, and decoding it is a third of the work on a small body."""
    return _schema(message.serialize().to_pybytes()) if message.metadata.size < _SMALL_METADATA else None


@lru_cache(maxsize=32)
def _schema(serialized: bytes) -> pa.Schema | None:
    message = pa.ipc.read_message(serialized)
    metadata = message.metadata.to_pybytes()
    big_endian = _child(metadata, _header(metadata), _SCHEMA_ENDIANNESS)
    return None if big_endian else pa.ipc.read_schema(message)


def _each_checked(batches: Iterator[pa.RecordBatch], source: FileBytes) -> Iterator[pa.RecordBatch]:
    rows = 0
    with _DECODING:
        for batch in batches:
            rows += batch.num_rows
            yield _checked(batch, rows, source)


def _checked(batch: pa.RecordBatch, rows: int, source: FileBytes) -> pa.RecordBatch:
    source.limits.check_shape(rows, batch.num_columns)
    batch.validate(full=True)  # The reader trusts offsets and codes, and a wrong one would crash the process.
    return batch


def _decompressed_size(message: pa.ipc.Message) -> int:
    """pyarrow allocates whatever a compressed buffer claims, and has no call that tells the size beforehand."""
    kind = message.type
    if kind not in ("record batch", "dictionary"):
        return 0
    metadata = message.metadata.to_pybytes()
    batch = _header(metadata)
    if kind == "dictionary":
        batch = _child(metadata, batch, _DICTIONARY_DATA)
    body = message.body
    if not _is_compressed(metadata, batch):
        return int(body.size)
    buffers = _structs(metadata, _child(metadata, batch, _BATCH_BUFFERS), "<qq")
    return sum(max(_INT64.unpack_from(body, offset)[0], length) for offset, length in buffers if length)


def _is_compressed(metadata: bytes, batch: int) -> bool:
    return bool(_child(metadata, batch, _BATCH_COMPRESSION)) or b"ARROW:experimental_compression" in metadata


def _file_messages(source: FileBytes) -> Iterator[pa.ipc.Message]:
    length = _INT32.unpack_from(source.tail(10))[0]
    footer, file = source.tail(max(length, 0) + 10), source.native()
    for field in _FOOTER_BLOCKS:
        for offset, _, _ in _structs(footer, _child(footer, _INT32.unpack_from(footer)[0], field), "<qqq"):
            file.seek(offset)
            yield pa.ipc.read_message(file)


def _header(metadata: bytes) -> int:
    return _child(metadata, _INT32.unpack_from(metadata)[0], _MESSAGE_HEADER)


def _child(flatbuffer: bytes, table: int, field: int) -> int:
    """Where the table or vector in this field lies, or 0 if the field is absent."""
    slots = table - _INT32.unpack_from(flatbuffer, table)[0]
    if 4 + 2 * field >= _INT16.unpack_from(flatbuffer, slots)[0]:
        return 0
    offset = _INT16.unpack_from(flatbuffer, slots + 4 + 2 * field)[0]
    return int(offset and table + offset + _INT32.unpack_from(flatbuffer, table + offset)[0])


def _structs(flatbuffer: bytes, vector: int, layout: str) -> Iterator[tuple[int, ...]]:
    count = _INT32.unpack_from(flatbuffer, vector)[0] if vector else 0
    return struct.iter_unpack(layout, flatbuffer[vector + 4 : vector + 4 + count * struct.calcsize(layout)])
