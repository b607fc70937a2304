"""The scores of Parquet files in row order, worked out on threads or on a Dask cluster."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from glm_engine import thread_count
from glm_engine.data.files import as_parquet
from glm_engine.data.sources import RowGroup
from service.jobs.scoring.predictor import BatchPredictor, Predicted

T = TypeVar("T")
# Text of more levels than this is read plainly, or each batch would bring a dictionary longer than itself.
_FEW_LEVELS = 4096
# The kept columns of one batch hold no more values than this.
_BATCH_VALUES = 2**21


def scored(predictor: BatchPredictor, groups: list[RowGroup], scheduler: str | None) -> Iterator[Predicted]:
    return _on_cluster(predictor, groups, scheduler) if scheduler else _on_threads(predictor, groups)


def _on_threads(predictor: BatchPredictor, groups: list[RowGroup]) -> Iterator[Predicted]:
    batches = (batch for group in groups for batch in _read(predictor, group))
    with ThreadPoolExecutor(thread_count()) as threads:
        yield from _in_order((threads.submit(predictor.score, *batch) for batch in batches), 2 * thread_count())


def _on_cluster(predictor: BatchPredictor, groups: list[RowGroup], scheduler: str) -> Iterator[Predicted]:
    """The workers read the rows themselves, and only the scores travel."""
    from glm_engine.data.cluster import connect, slots

    with connect(scheduler) as client:
        ahead = slots(client) + 1
        placed = client.submit(lambda: predictor, pure=False)  # Sent once, and made again if its worker dies.
        futures = (client.submit(_score_group, placed, group, pure=False) for group in groups)
        for scores in _in_order(futures, ahead):
            yield from scores


def _score_group(predictor: BatchPredictor, group: RowGroup) -> list[Predicted]:
    return [predictor.score(*batch) for batch in _read(predictor, group)]


def _in_order(futures: Iterable[Future[T]], ahead: int) -> Iterator[T]:
    """Only so many are begun before their results are wanted, which keeps memory flat."""
    begun: deque[Future[T]] = deque()
    for future in futures:
        begun.append(future)
        if len(begun) > ahead:
            yield begun.popleft().result()
    while begun:
        yield begun.popleft().result()


def _read(predictor: BatchPredictor, group: RowGroup) -> Iterator[tuple[pa.RecordBatch, int]]:
    model, start = predictor.model, group.first_row
    coded = {name for name, factor in model.file.encoding.factors.items() if factor.size <= _FEW_LEVELS}
    if predictor.conversion:
        coded -= predictor.conversion.converters.keys() - predictor.conversion.labels
    # A model may need no column, but one must be read to count the rows.
    columns = predictor.columns or group.part.layout()[0][:1]
    rows = min(model.predictor.costs.of(predictor.options).block_rows, _BATCH_VALUES // len(columns) + 1)
    for batch in group.part.batches(group.number, columns, rows, plain=set(columns) - coded):
        with as_parquet(group.part.path):
            batch.validate(full=True)  # The reader does not check that text is UTF-8.
        yield batch, start
        start += batch.num_rows
