"""Small jobs that arrive together take each of their steps together.

A small request's time goes into fetching code that has left the processor's caches, and the next request in the same
step finds it still there. Nothing is shared between the jobs, and none waits for a later one.
"""

import asyncio
from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")


class Lockstep:
    def __init__(self) -> None:
        self._waiting: list[tuple[Generator[None, None, Any], asyncio.Future[Any]]] = []

    def run(self, steps: Generator[None, None, T]) -> "asyncio.Future[T]":
        """The generator yields between its steps, and returns its result."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._run_all)
        self._waiting.append((steps, result := loop.create_future()))
        return result

    def _run_all(self) -> None:
        jobs, self._waiting = self._waiting, []
        while jobs := [job for job in jobs if not job[1].done()]:
            for steps, result in jobs:
                try:
                    next(steps)
                except StopIteration as end:
                    result.set_result(end.value)
                except Exception as error:
                    result.set_exception(error)
