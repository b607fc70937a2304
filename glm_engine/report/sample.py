"""An evenly spread sample of a fit's rows, of bounded size."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glm_engine.data.files import Files
from glm_engine.data.table import Table, require

_GROUPS_READ = 8, 256
_ROWS_READ = 2**22
_BATCH_VALUES = 2**21


class Sample(NamedTuple):
    tables: list[Table]
    complete: bool


def sample(data: Any, columns: list[str], most: int) -> Sample:
    if isinstance(data, Files):
        return _of_files(data.parts, columns, most)
    if hasattr(type(data), "__dask_graph__"):
        return _of_partitions(data[columns], columns, most)
    data = Table.of(data)
    require(columns, data.names)
    if data.rows <= most:
        return Sample([data], complete=True)
    marks = np.zeros(data.rows, bool)
    marks[spread(data.rows, most)] = True
    return Sample([data.select(columns).take(marks)], complete=False)


def spread(count: int, most: int, seed: int = 0) -> NDArray[np.intp]:
    """One position from each of `most` equal runs, at random, because a fixed stride would fall in with a cycle."""
    if count <= most:
        return np.arange(count)
    starts = np.arange(most + 1) * count // most
    return starts[:-1] + (np.random.default_rng(seed).random(most) * np.diff(starts)).astype(np.intp)


def _of_partitions(frame: Any, columns: list[str], most: int) -> Sample:
    chosen = spread(frame.npartitions, _GROUPS_READ[0]).tolist()
    parts = [sample(frame.partitions[at].compute(), columns, most // len(chosen)) for at in chosen]
    complete = len(chosen) == frame.npartitions and all(part.complete for part in parts)
    return Sample([table for part in parts for table in part.tables], complete)


def _of_files(parts: list[Any], columns: list[str], most: int) -> Sample:
    """A few row groups are read, however many there are."""
    groups = [(part, at, rows) for part in parts for at, rows in enumerate(part.layout()[1]) if rows]
    *starts, total = accumulate((rows for *_, rows in groups), initial=0)
    chosen = spread(len(groups), int(np.clip(len(groups) * _ROWS_READ // total, *_GROUPS_READ))).tolist()
    read, tables = sum(groups[at][2] for at in chosen), []
    for seed, at in enumerate(chosen):
        part, group, rows = groups[at]
        positions = spread(rows, max(rows * most // read, 1), seed)
        numbers: Any = starts[at] + positions  # The rows keep them, because a holdout is drawn by them.
        tables.append(_of_group(part, group, positions, columns).starting_at(numbers))
    return Sample(tables, complete=read == total <= most)


def _of_group(part: Any, group: int, positions: NDArray[np.intp], columns: list[str]) -> Table:
    import pyarrow as pa

    kept, start = [], 0
    for batch in part.batches(group, columns, _BATCH_VALUES // len(columns) + 1):
        first, last = positions.searchsorted([start, start + batch.num_rows])
        kept.append(batch.take(positions[first:last] - start))
        start += batch.num_rows
    return Table.of(pa.Table.from_batches(kept))
