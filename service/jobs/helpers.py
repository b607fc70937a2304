"""Runs a task in a thread if its body is small, and otherwise in a helper process.

Parsing a large body holds the interpreter's lock, which would stall every prediction of this process.
"""

import asyncio
import contextlib
import queue
import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from service.jobs import rows
from service.jobs.process import Child, Died, Message, Parent
from service.jobs.supervisor import Supervisor
from service.jobs.tasks import TASKS
from service.jobs.tasks.context import SMALL_BYTES, Context, Heavy
from service.problems import Problem, TooLarge, Unavailable
from service.settings import Settings
from service.store import Store

_HELPERS = 2


class Helpers:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._waiting: queue.SimpleQueue[tuple[Message, Future[Message]]] = queue.SimpleQueue()
        self._busy = 0
        self._turn, self._file_turn = asyncio.Lock(), asyncio.Lock()
        spawn = partial(Child, __name__, settings, settings.fit_nice)
        self._slots = [Supervisor("helper", spawn, self._feed) for _ in range(_HELPERS)]

    def start(self) -> None:
        """The first helper starts with the server, and the others when they are needed."""
        for slot in self._slots[: self._busy + 1]:
            slot.start()

    async def run(self, task: str, folder: Path, size: int, **arguments: Any) -> Message:
        request = {"task": task, "folder": str(folder), **arguments}
        if size <= SMALL_BYTES:
            with contextlib.suppress(Heavy):
                return await asyncio.to_thread(_perform, self._settings, self._store, request, in_helper=False)
        # A key that may only predict can send whole files. They take turns, so that it cannot hold every helper.
        async with self._file_turn if task == "predict_file" else contextlib.nullcontext():
            return await self._in_helper(request)

    async def _in_helper(self, request: Message) -> Message:
        self.start()
        result: Future[Message] = Future()
        self._waiting.put((request, result))
        self._busy += 1
        try:
            return await asyncio.wrap_future(result)
        finally:
            self._busy -= 1

    async def run_in_turn(self, task: str, **arguments: Any) -> Message:
        """Write a page or a table, which holds the interpreter's lock. One at a time leaves a helper for uploads."""
        async with self._turn:
            return await self.run(task, self._store.folders.work, sys.maxsize, **arguments)

    def _feed(self, helper: Child) -> None:
        helper.receive(None)  # It is ready.
        while True:
            with contextlib.suppress(queue.Empty):
                self._delegate(helper, *self._waiting.get(timeout=1))
            helper.receive(0)  # Raises if it has died.

    def _delegate(self, helper: Child, request: Message, result: Future[Message]) -> None:
        if not helper.alive:
            self._waiting.put((request, result))
        elif result.set_running_or_notify_cancel():
            try:
                result.set_result(self._ask(helper, request))
            except Exception as error:
                result.set_exception(error)

    def _ask(self, helper: Child, request: Message) -> Message:
        try:
            helper.send(request)
            while (reply := helper.receive()) is None:
                if helper.memory() > (most := self._settings.max_fit_bytes):
                    helper.end()
                    raise TooLarge(
                        f"Reading the body takes over {most:,} bytes. Send less, or raise GLM_MAX_FIT_BYTES."
                    )
        except Died as death:
            raise Unavailable(
                f"The process that read the body died of {death}. Nothing was stored; try again."
            ) from None
        if "problem" in reply:
            raise Problem.from_document(reply["problem"])
        return reply


def _perform(settings: Settings, store: Store, request: Message, in_helper: bool) -> Message:
    context = Context(settings, store, Path(request["folder"]), in_helper)
    arguments = {name: value for name, value in request.items() if name not in ("task", "folder")}
    return TASKS[request["task"]](context, **arguments)


def _help() -> None:
    parent = Parent()
    store = Store(parent.settings)

    def handle(request: Message) -> Message:
        try:
            return _perform(parent.settings, store, request, in_helper=True)
        finally:
            rows.release_memory()

    rows.warm_up()
    parent.serve(handle)


if __name__ == "__main__":
    _help()
