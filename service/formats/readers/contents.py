"""What every reader gives."""

import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import NamedTuple

import pyarrow as pa

from glm_engine import EngineError, Fault, InputError, Model, quote
from service.formats.options import Description

NO_ROWS = "The file has no rows of data. It needs column names, and at least one row."
_GATHERED_BYTES = 2**25
_COMPLAINTS = (
    pa.ArrowException,
    OSError,
    ValueError,
    EOFError,
    OverflowError,
    NotImplementedError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


class Purpose(NamedTuple):
    """What a file is read for, where that settles a doubt about its layout."""

    columns: Sequence[str] = ()
    """Those that it is expected to have."""
    model: Model | None = None
    every_row: bool = False
    """Whether an empty row within the table keeps its place."""
    as_written: bool = False
    """Whether it is to be written out again, with its unnamed columns and its NA."""

    @property
    def keeps_bare_na(self) -> bool:
        factors = self.model.file.encoding.factors.values() if self.model else []
        return self.as_written or any(factor.lenient and "NA" in factor.index for factor in factors)


@dataclass(slots=True)
class Contents:
    description: Description
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    untyped: bool = False
    """Every cell is text, and what it means is still to be decided."""
    names: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.names = self.schema.names
        _distinct(self.names)


def _distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise InputError(
            f"The column {quote(name)} appears twice. Give each column its own name.",
            [Fault(name, None, "The column appears twice.")],
        )


def gathered(batches: Iterable[pa.RecordBatch], enough_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Runs of batches, each with enough rows unless that would take much memory."""
    held, rows, size = [], 0, 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= enough_rows or size >= _GATHERED_BYTES:
            yield held
            held, rows, size = [], 0, 0
    if held:
        yield held


class Decoding:
    """Within this block, a library's complaint about the bytes is the user's error."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        # The system's own errors, such as a full disk, carry a number.
        if error is None or isinstance(error, EngineError) or getattr(error, "errno", None):
            return
        if isinstance(error, _COMPLAINTS) and not isinstance(error, MemoryError):
            cause = str(error).partition("\n")[0][:160].rstrip(".")
            raise InputError(f"The file cannot be read as {self.what}: {cause}. Save it again.") from None
