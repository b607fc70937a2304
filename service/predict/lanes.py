"""Costly predictions, in two processes of their own: one for brief requests, and one for long ones.

A thread would not do: parsing and writing hold the interpreter's lock, and would stall the event loop. Each process
starts when it is first needed, and runs `lane_process.py`.
"""

import asyncio
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable
from typing import Any

from service.jobs.process import Child, Died, Message
from service.jobs.usage import Usage
from service.predict.budget import Budget
from service.predict.cache import Served
from service.predict.question import Answer, Form, Reply
from service.problems import Problem, TooLarge, Unavailable
from service.settings import MIB, Settings

_BRIEF = Budget(body_bytes=4 * MIB, seconds=0.1)
# Brief work gives way to the event loop, but not so far that load could starve it. Long work gives way as a fit does.
_BRIEF_NICE = 5
# The requests that take turns in one process. Each holds its rows and its reply in memory, so the others wait.
_PLACES = 8


class Lanes:
    def __init__(self, settings: Settings) -> None:
        self._brief = _Lane(settings, _BRIEF, min(_BRIEF_NICE, settings.fit_nice))
        self._long = _Lane(settings, None, settings.fit_nice)

    async def answer(self, form: Form, body: bytes, served: Served) -> Answer:
        """To cancel this stops the work."""
        answer = await self._brief.answer(form, body, served) if len(body) <= _BRIEF.body_bytes else None
        answer = answer or await self._long.answer(form, body, served)
        assert answer is not None
        return answer


class _Lane:
    def __init__(self, settings: Settings, budget: Budget | None, nice: int) -> None:
        self._settings, self._budget, self._nice = settings, budget, nice
        self._places = asyncio.Semaphore(_PLACES)
        self._process: _Process | None = None

    async def answer(self, form: Form, body: bytes, served: Served) -> Answer | None:
        """None if the request would overrun this lane's budget."""
        request: Message = {"form": [*form], "body": body, "budget": self._budget and [*self._budget]}
        request |= {"model": served.id, "version": served.version, "size": served.size}
        async with self._places:
            # The model comes from our memory, so that it makes no difference if the database is down.
            while "missing" in (result := await self._ask(request)):
                request["document"] = await asyncio.to_thread(served.model.to_json)
                if result["missing"] == "curvature":
                    request["curvature"] = await asyncio.to_thread(served.model.curvature_bytes) or b""
        if "problem" in result:
            raise Problem.from_document(result["problem"])
        if "body" not in result:
            return None
        return Reply(result["body"], result["media_type"], result["header"]), Usage(*result["usage"])

    async def _ask(self, request: Message) -> Message:
        if self._process is None or self._process.broken:
            self._process = _Process(self._settings, self._nice)
        return await self._process.ask(request)


class _Process:
    """Our end of one process, for as long as it lives. One thread writes to it, and another reads."""

    def __init__(self, settings: Settings, nice: int) -> None:
        self.broken = False
        self._settings, self._nice = settings, nice
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Message]] = {}
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._outbox.put({"nice": nice})
        threading.Thread(target=self._run, daemon=True).start()

    async def ask(self, request: Message) -> Message:
        number = next(self._numbers)
        self._asked[number] = self._loop.create_future()
        self._outbox.put(request | {"number": number})
        try:
            return await self._asked[number]
        except asyncio.CancelledError:
            self._outbox.put({"cancel": number})
            raise
        finally:
            del self._asked[number]

    def _run(self) -> None:
        try:
            with Child("service.predict.lane_process", self._settings, self._nice) as child:
                threading.Thread(target=self._write, args=[child], daemon=True).start()
                self._read(child)
            limit = self._settings.max_fit_bytes
            problem: Problem = TooLarge(
                f"The predictions under way take over {limit:,} bytes. Send fewer rows, or raise GLM_MAX_FIT_BYTES."
            )
        except (Died, OSError) as cause:
            problem = Unavailable(f"The process that makes costly predictions failed: {cause}. Send the request again.")
        self._outbox.put(None)
        self._on_loop(self._break, problem)

    def _write(self, child: Child) -> None:
        with contextlib.suppress(Died):
            for message in iter(self._outbox.get, None):
                child.send(message)
                del message  # It would hold a body until the next request came.

    def _read(self, child: Child) -> None:
        """Until the process takes too much memory."""
        while (result := child.receive()) or not self._asked or child.memory() <= self._settings.max_fit_bytes:
            if result:
                self._on_loop(self._settle, result)

    def _on_loop(self, call: Callable[[Any], None], argument: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed when the server stops.
            self._loop.call_soon_threadsafe(call, argument)

    def _settle(self, result: Message) -> None:
        if (asked := self._asked.get(result["number"])) and not asked.done():
            asked.set_result(result)

    def _break(self, problem: Problem) -> None:
        self.broken = True
        for asked in self._asked.values():
            if not asked.done():
                asked.set_exception(problem)
