"""A data set in parts, and passes over it. The same pass runs on threads, over files and on a cluster."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial, reduce
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np

from glm_engine.machine import thread_count

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S")
IS_FITTING = ContextVar("is_fitting", default=False)


class Shards(ABC, Generic[T]):
    """Parts in row order, in groups that can be worked on at the same time."""

    @abstractmethod
    def each(self, task: Callable[[Iterable[T]], R]) -> list[R]:
        """Run the task once on every group."""

    @abstractmethod
    def expand(self, change: Callable[[T], Iterable[R]]) -> "Shards[R]":
        """Replace each part by any number of new ones."""

    @abstractmethod
    def in_turn(self, task: Callable[[Iterable[T]], R]) -> R:
        """Run the task in one place on all parts, in order."""

    def map(self, change: Callable[[T], R]) -> "Shards[R]":
        return self.expand(lambda part: [change(part)])

    def packed(self, count: int, join: Callable[[list[T]], T]) -> "Shards[T]":
        """Held in memory, with every `count` parts joined."""
        return InMemory(list(chain(*self.each(partial(pack, count=count, join=join)))))

    def compact(self, count: int, join: Callable[[list[T]], T]) -> "Shards[T]":
        """Packed, if that moves nothing into memory: threads gain nothing on short parts."""
        return self

    def collect(self, read: Callable[[T], R]) -> list[R]:
        return [result for group in self.each(lambda parts: list(map(read, parts))) for result in group]

    def sum(self, read: Callable[[T], R], add: Callable[[R, R], R] = operator.add) -> R:
        def join(total: list[R], value: R) -> list[R]:
            return [add(total[0], value)] if total else [value]

        nothing: list[R] = []
        return reduce(add, chain(*self.each(lambda parts: reduce(join, map(read, parts), nothing))))

    def sum_and_draw(
        self, read: Callable[[T], R], add: Callable[[R, R], R], draw: Callable[[T], list[S]]
    ) -> "tuple[R, Shards[S]]":
        """`sum`, and a small selection from the parts."""
        return self.sum(read, add), self.expand(draw)


def pack(parts: Iterable[T], count: int, join: Callable[[list[T]], T]) -> list[T]:
    stream = iter(parts)
    return [join(batch) for batch in iter(lambda: list(islice(stream, count)), [])]


def add_each(left: Any, right: Any) -> Any:
    """Add two tuples entry by entry."""
    return tuple(map(operator.add, left, right))


class InMemory(Shards[T]):
    def __init__(self, parts: Sequence[T]) -> None:
        self.parts = parts

    def each(self, task: Callable[[Iterable[T]], R]) -> list[R]:
        return on_threads(task, groups_of(self.parts))

    def expand(self, change: Callable[[T], Iterable[R]]) -> "InMemory[R]":
        return InMemory(list(chain(*self.collect(lambda part: list(change(part))))))

    def in_turn(self, task: Callable[[Iterable[T]], R]) -> R:
        return task(self.parts)

    def compact(self, count: int, join: Callable[[list[T]], T]) -> Shards[T]:
        return self.packed(count, join)


class Streamed(Shards[T]):
    """Parts that are read anew in every pass, so that only one in each thread is in memory."""

    def __init__(self, readers: Sequence[Callable[[], Iterable[Any]]], steps: Sequence[Callable[[Any], Any]] = ()):
        self.readers, self.steps = readers, steps

    def each(self, task: Callable[[Iterable[T]], R]) -> list[R]:
        return on_threads(task, [self._read(group) for group in groups_of(self.readers)])

    def expand(self, change: Callable[[T], Iterable[R]]) -> "Streamed[R]":
        return Streamed(self.readers, [*self.steps, change])

    def in_turn(self, task: Callable[[Iterable[T]], R]) -> R:
        return task(self._read(self.readers))

    def sum_and_draw(
        self, read: Callable[[T], R], add: Callable[[R, R], R], draw: Callable[[T], list[S]]
    ) -> tuple[R, Shards[S]]:
        """In one reading."""
        total, drawn = self.sum(lambda part: (read(part), draw(part)), lambda a, b: (add(a[0], b[0]), a[1] + b[1]))
        return total, InMemory(drawn)

    def _read(self, readers: Sequence[Callable[[], Iterable[Any]]]) -> Iterator[T]:
        for reader in readers:
            yield from reduce(lambda parts, step: chain.from_iterable(map(step, parts)), self.steps, reader())


def groups_of(parts: Sequence[T], count: int | None = None) -> list[Sequence[T]]:
    count = min(count or thread_count(), len(parts))
    return [parts[len(parts) * at // count : len(parts) * (at + 1) // count] for at in range(count)]


def on_threads(task: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The caller takes the first item itself, so small data never waits for a thread."""
    others = [_pool(os.getpid()).submit(copy_context().run, quietly, task, item) for item in items[1:]]
    try:
        return [quietly(task, item) for item in items[:1]] + [future.result() for future in others]
    except BaseException:
        wait(others)
        raise


def quietly(task: Callable[[T], R], item: T) -> R:
    """Overflow is a value here, not a warning: an infinite loss turns the line search back."""
    with np.errstate(all="ignore"):
        return task(item)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "glm")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    # Freeing one large block teaches glibc to keep its heap, where it would map and unmap every block's arrays.
    np.empty(30 * 2**20, np.uint8)
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def fitting() -> Iterator[None]:
    """Within this, passes may use compiled loops. They bring their own threads, so BLAS gets one."""
    token = IS_FITTING.set(True)
    try:
        with blas_threads(1):
            yield
    finally:
        IS_FITTING.reset(token)


def blas_threads(count: int) -> AbstractContextManager[None]:
    limit: AbstractContextManager[None] = _blas().limit(limits=count)
    return limit
