"""A file's bytes, in memory or on disk, under the limits."""

import gzip
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from service.formats.options import FileLimits
from service.formats.readers.contents import Decoding

CHUNK = 2**20


@dataclass(slots=True)
class FileBytes:
    data: bytes | Path
    limits: FileLimits

    @property
    def size(self) -> int:
        return len(self.data) if isinstance(self.data, bytes) else self.data.stat().st_size

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data.open("rb")

    def native(self) -> pa.NativeFile:
        """For pyarrow, which reads this kind of file without the interpreter's lock."""
        return pa.BufferReader(self.data) if isinstance(self.data, bytes) else pa.OSFile(str(self.data))

    def part(self, start: int, count: int) -> bytes:
        if isinstance(self.data, bytes):
            return self.data[start : start + count]
        with self.open() as file:
            file.seek(start)
            return file.read(count)

    def head(self, count: int) -> bytes:
        return self.part(0, count)

    def tail(self, count: int) -> bytes:
        return self.part(max(self.size - count, 0), count)

    def gunzipped(self) -> "FileBytes":
        def chunks() -> Iterator[bytes]:
            with Decoding("gzip"), self.open() as file, gzip.open(file) as plain:
                while chunk := plain.read(CHUNK):
                    yield chunk

        # Most files that are too large say so in their last four bytes. Those of a file that was cut short mean
        # nothing, and deflate shrinks by 1,032 times at most.
        stated = int.from_bytes(self.tail(4), "little")
        self.limits.check_bytes(stated if stated <= 1032 * self.size else 0)
        return self.rewritten(chunks())

    def rewritten(self, chunks: Iterable[bytes]) -> "FileBytes":
        """These bytes in place of the present ones. A file on disk is replaced."""
        if isinstance(self.data, bytes):
            return FileBytes(b"".join(self._limited(chunks)), self.limits)
        partial = self.data.with_name(self.data.name + ".part")
        try:
            with partial.open("wb") as file:
                file.writelines(self._limited(chunks))
            partial.replace(self.data)
        finally:
            partial.unlink(missing_ok=True)
        return self

    def _limited(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            self.limits.check_bytes(size)
            yield chunk
