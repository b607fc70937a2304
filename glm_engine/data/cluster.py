"""Shards that stay on the workers of a Dask cluster. Only θ and the sums travel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeVar

from glm_engine.data.shards import Shards, fitting, groups_of, pack, quietly
from glm_engine.data.table import Table
from glm_engine.errors import FitError, InputError

T = TypeVar("T")
R = TypeVar("R")
_CONNECT_SECONDS = 10
# An idle worker may steal a task, and its rows with it, which takes far longer than the pass. Dask's default settings
# exempt tasks of this name. Naming a worker would too, but the task would then wait for ever if that worker died.
_STAYS = "split-shuffle"


class OnCluster(Shards[T]):
    """Each future is a list of parts. Dask knows how it was made, and makes it again if its worker dies."""

    def __init__(self, client: Any, futures: Sequence[Any]) -> None:
        self.client, self.futures = client, futures

    def __reduce__(self) -> tuple[Any, ...]:
        """A task may close over the rows that it runs on. It never uses their shards, so those stay behind."""
        return OnCluster, (None, ())

    def each(self, task: Callable[[Iterable[T]], R]) -> list[R]:
        return list(self.client.gather(self._submit(task)))

    def expand(self, change: Callable[[T], Iterable[R]]) -> "OnCluster[R]":
        return OnCluster(self.client, self._submit(lambda parts: [new for part in parts for new in change(part)]))

    def packed(self, count: int, join: Callable[[list[T]], T]) -> "OnCluster[T]":
        return OnCluster(self.client, self._submit(partial(pack, count=count, join=join)))

    def in_turn(self, task: Callable[[Iterable[T]], R]) -> R:
        whole = self.client.submit(_run, lambda groups: task(chain(*groups)), list(self.futures), pure=False)
        result: R = whole.result()
        return result

    def _submit(self, task: Callable[[Iterable[T]], Any]) -> list[Any]:
        return list(self.client.map(partial(_run, task), self.futures, key=_STAYS, pure=False))


@contextmanager
def open_readers(scheduler: str, readers: Sequence[Callable[[], Iterable[Table]]]) -> Iterator[Shards[Table]]:
    with connect(scheduler) as client:
        groups = groups_of(readers, slots(client))
        yield OnCluster(client, client.map(lambda group: [t for read in group for t in read()], groups, pure=False))


@contextmanager
def open_frame(
    frame: Any, blocks_of: Callable[[Table], list[Table]], columns: Sequence[str]
) -> Iterator[Shards[Table]]:
    """Each partition stays where it is, as a group of its own."""

    def split(partition: Any, start: int) -> list[Table]:
        return blocks_of(Table.of(partition).starting_at(start).select(columns))

    if len(columns) < len(frame.columns):
        frame = frame[[name for name in frame.columns if str(name) in columns]]
    with connect(None) as client:
        slots(client)
        partitions = client.compute(frame.to_delayed())
        starts = list(accumulate(client.gather(client.map(len, partitions, key=_STAYS, pure=False)), initial=0))
        if not starts.pop():
            raise InputError("The data has no rows.")
        yield OnCluster(client, client.map(split, partitions, starts, key=_STAYS, pure=False))


def _run(task: Callable[[T], R], parts: T) -> R:
    with fitting():
        return quietly(task, parts)


def slots(client: Any) -> int:
    """One group for each worker thread: a task costs milliseconds, so fewer is faster."""
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        raise FitError("The Dask cluster has no workers. Start one with `dask worker`.") from None
    return int(sum(client.nthreads().values()))


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """The named cluster, or else the caller's own client, or else threads in this process."""
    try:
        import distributed
    except ImportError:
        raise InputError("Fitting on Dask needs the extra `dask`: install glm-service[dask].") from None
    own = None
    try:
        if scheduler:
            own = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=True)
        else:
            try:
                distributed.get_client()
            except ValueError:
                own = distributed.Client(processes=False, dashboard_address=None)
        yield own or distributed.get_client()
    except (OSError, distributed.CancelledError, distributed.KilledWorker) as error:
        raise FitError(
            f"The Dask scheduler at {scheduler or 'the current client'} could not be reached, or gave up "
            f"({type(error).__name__}). Check that it and its workers are running, and try again."
        ) from error
    finally:
        if own:
            own.close()
