"""Ready models in memory, and which of them each id, name or name@version stands for."""

import asyncio
import random
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from glm_engine import Model
from service.problems import NotFound, Problem, Unavailable
from service.settings import Settings
from service.store import Store
from service.store.models import Entry

T = TypeVar("T")

# A reference in use is looked up again behind the requests, and one that is older makes its request wait.
_REFRESH_SECONDS = 0.4
_EXPIRY_SECONDS = 0.8
# How long a database that does not answer may hold up a model that is already loaded.
_PATIENCE_SECONDS = 1.0
# Beyond its JSON's size, a loaded model takes an object for each value in it, and many for each term.
_BYTES_PER_MODEL, _BYTES_PER_TERM, _BYTES_PER_VALUE = 16_384, 4096, 40


@dataclass(slots=True, eq=False)
class Served:
    id: str
    name: str | None
    version: int | None
    model: Model
    size: int = 0


class _Route(NamedTuple):
    """What a reference stood for at a time, and at a count of the store's changes."""

    served: Served
    changes: int
    time: float


class _Flight(NamedTuple):
    task: "asyncio.Task[Any]"
    start: float


class ModelCache:
    """Holds the most recently used models, up to `cache_bytes`. For use from one event loop."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._capacity = settings.cache_bytes
        self._loaded: OrderedDict[str, Served] = OrderedDict()
        self._routes: dict[str, _Route] = {}
        self._flights: dict[Hashable, _Flight] = {}
        # Threads of its own, so that a look-up never queues behind large requests.
        self._threads = ThreadPoolExecutor(8, "model-cache")

    async def get(self, ref: str) -> Served:
        """The ready model that `ref` stands for now, or stood for last if the database is down."""
        changes = self._store.changes.count
        route = self._routes.get(ref)
        if route and route.changes == changes and (age := monotonic() - route.time) < _EXPIRY_SECONDS:
            if age > _REFRESH_SECONDS:
                self._once((ref, changes), lambda: self._look_up(ref, changes))
            self._loaded.move_to_end(route.served.id)
            return route.served
        flight = self._once((ref, changes), lambda: self._look_up(ref, changes))
        if known := self._last_known(ref):
            await asyncio.wait([flight.task], timeout=max(flight.start + _PATIENCE_SECONDS - monotonic(), 0))
            if not flight.task.done():
                return known
        served: Served = await asyncio.shield(flight.task)
        return served

    def _once(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Any]]) -> _Flight:
        """Requests that need the same work at the same time share it."""

        def land(task: "asyncio.Task[Any]") -> None:
            del self._flights[key]
            if not task.cancelled():
                task.exception()  # A refresh has nobody waiting. The next request meets its error afresh.

        if key not in self._flights:
            self._flights[key] = _Flight(asyncio.create_task(work()), monotonic())
            self._flights[key].task.add_done_callback(land)
        return self._flights[key]

    async def _look_up(self, ref: str, changes: int) -> Served:
        time = monotonic()
        try:
            served = await self._resolve(ref)
        except Unavailable:
            if not (known := self._last_known(ref)):
                raise
            served, time = known, monotonic()
        except Problem:
            self._routes.pop(ref, None)
            raise
        self._loaded[served.id] = served
        self._loaded.move_to_end(served.id)
        # Look-ups may finish out of order.
        if ref not in self._routes or self._routes[ref].changes <= changes:
            self._routes[ref] = _Route(served, changes, time)
        self._trim()
        return served

    async def _resolve(self, ref: str) -> Served:
        entry = await self._in_thread(self._store.models.resolve, ref)
        entry.require_ready()
        if served := self._loaded.get(entry.id):
            return served
        try:
            loaded: Served = await self._once(entry.id, lambda: self._in_thread(self._load, entry)).task
        except NotFound:
            return await self._resolve(ref)  # It was deleted a moment ago. Its name may stand for another version now.
        self._once(("sweep", entry.id), self._drop_deleted)
        return loaded

    def _load(self, entry: Entry) -> Served:
        """All that a prediction needs is read now, for later the model may be deleted or the database down."""
        document = self._store.models.document(entry.id)
        model = Model.from_json(document, lambda: self._store.models.artifact(entry.id, "curvature"), limits=None)
        model.prepare()
        size = len(document) + _BYTES_PER_VALUE * document.count(b",")
        size += _BYTES_PER_MODEL + _BYTES_PER_TERM * len(model.file.encoding.terms)
        if not model.file.no_intervals and model.curvature:
            size += sum(array.nbytes for array in model.curvature)
        return Served(entry.id, entry.name, entry.version, model, size)

    def _last_known(self, ref: str) -> Served | None:
        if route := self._routes.get(ref):
            return route.served
        return next((s for s in self._loaded.values() if ref in (s.id, f"{s.name}@{s.version}")), None)

    async def _drop_deleted(self) -> None:
        """Each load checks a few others, so deleted models leave memory as fast as new ones enter."""
        for model_id in random.sample(list(self._loaded), min(len(self._loaded), 3)):
            with suppress(Unavailable):
                try:
                    await self._in_thread(self._store.models.resolve, model_id)
                except NotFound:
                    self._drop(model_id)

    def _trim(self) -> None:
        excess = sum(served.size for served in self._loaded.values()) - self._capacity
        while excess > 0 and len(self._loaded) > 1:
            oldest = next(iter(self._loaded.values()))
            excess -= oldest.size
            self._drop(oldest.id)

    def _drop(self, model_id: str) -> None:
        self._loaded.pop(model_id, None)
        self._routes = {ref: route for ref, route in self._routes.items() if route.served.id != model_id}

    async def _in_thread(self, call: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call, *arguments)
