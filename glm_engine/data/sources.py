"""Where training rows come from: a table in memory, Parquet files, or a Dask data frame."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glm_engine.data.files import Files, Part
from glm_engine.data.shards import InMemory, Shards, Streamed, groups_of, on_threads
from glm_engine.data.table import Table, require
from glm_engine.errors import InputError, quote
from glm_engine.machine import thread_count

# Larger than a core's own cache: with smaller blocks, threads lose more in waiting for the interpreter than they gain.
_BLOCK_VALUES = 2**20
_BLOCK_ROWS = range(2048, 2**17)
_THREAD_ROWS = 30_000
_MOST_VALUES = 2**24
_BATCH_VALUES = 2**21


class Source(NamedTuple):
    names: Sequence[str]
    open: Callable[[Sequence[str]], AbstractContextManager[Shards[Table]]]
    """Takes the columns to read."""


def is_in_memory(data: Any) -> bool:
    return not isinstance(data, Files) and not hasattr(type(data), "__dask_graph__")


def source_of(data: Any) -> Source:
    if isinstance(data, Files):
        return Source(data.names, partial(_open_files, data))
    if not is_in_memory(data):
        from glm_engine.data.cluster import open_frame

        return Source([str(name) for name in data.columns], partial(open_frame, data, blocks_of))
    table = Table.of(data)
    return Source(table.names, partial(_open_table, table))


def blocks_of(table: Table, width: int = 1) -> list[Table]:
    """Equal slices that suit the cache, where a pass holds `width` values for each row."""
    rows = min(max(_BLOCK_VALUES // width, _BLOCK_ROWS.start), _BLOCK_ROWS.stop, max(_MOST_VALUES // width, 1))
    return _slices(table, -(-table.rows // rows))


def _slices(table: Table, count: int) -> list[Table]:
    if count <= 1:
        return [table] * bool(table.rows)
    return [table.take(slice(part[0], part[-1] + 1)) for part in groups_of(range(table.rows), count)]


@contextmanager
def _open_table(table: Table, columns: Sequence[str]) -> Iterator[Shards[Table]]:
    if table.rows > _THREAD_ROWS:
        count = min(thread_count(), len(columns))
        on_threads(lambda first: [table[name] for name in columns[first::count]], range(count))
    table = table.select(columns)
    worth = max(table.rows // _THREAD_ROWS, table.rows * len(columns) // _BLOCK_VALUES) + 1
    shares = _slices(table, min(thread_count(), worth))
    yield InMemory([block for share in shares for block in blocks_of(share)])


@dataclass(frozen=True)
class RowGroup:
    part: Part
    number: int
    first_row: int
    """Among the rows of all the files."""
    rows: int


def row_groups(files: Files, columns: Sequence[str]) -> list[RowGroup]:
    """Those that hold rows. Every file must have these columns."""
    groups, start = [], 0
    for part in files.parts:
        names, sizes = part.layout()
        try:
            require(columns, names)
        except InputError as error:
            raise InputError(f"In {quote(Path(part.path).name)}: {error.detail}", error.faults) from None
        for group, rows in enumerate(sizes):
            if rows:
                groups.append(RowGroup(part, group, start, rows))
                start += rows
    if not groups:
        raise InputError("The files hold no rows.")
    return groups


@contextmanager
def _open_files(files: Files, columns: Sequence[str]) -> Iterator[Shards[Table]]:
    readers = [partial(_read_group, group, list(columns)) for group in row_groups(files, columns)]
    if files.scheduler is None:
        yield Streamed(readers)
    else:
        from glm_engine.data.cluster import open_readers

        with open_readers(files.scheduler, readers) as shards:
            yield shards


def _read_group(group: RowGroup, columns: list[str]) -> Iterator[Table]:
    start = group.first_row
    for batch in group.part.batches(group.number, columns, max(_BATCH_VALUES // len(columns), _BLOCK_ROWS.start)):
        yield from blocks_of(Table.of(batch).starting_at(start).select(columns))
        start += batch.num_rows
