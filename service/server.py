"""The processes of `glm-service serve` and `glm-service worker`.

The first process answers requests, runs the pool of fit workers, and starts any further API processes. Those
share its listening socket, and end when it does.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FrameType

import uvicorn

from service import container, logs
from service.http.access import with_required_key
from service.http.connection import Connection
from service.jobs.pool import Pool
from service.jobs.process import Child, Parent
from service.jobs.supervisor import Supervisor
from service.problems import Unavailable
from service.settings import MIB, Settings
from service.store import Store

_DATABASE_PATIENCE_SECONDS = 30


def serve(settings: Settings, listener: socket.socket) -> None:
    store = open_store(settings)
    settings = with_required_key(settings)
    pool, siblings = Pool(settings, store), _Siblings(settings, store, listener)

    def start() -> None:
        pool.start()
        siblings.start()
        host, port = listener.getsockname()[:2]
        logs.event(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}", port=port, pid=os.getpid())

    def drain() -> None:
        pool.set_deadline()
        siblings.drain()

    with _shared_metrics() if settings.workers > 1 else contextlib.nullcontext():
        _answer(settings, store, listener, start, drain)
        drain()
        siblings.join()
        pool.stop()


def work(settings: Settings) -> None:
    """Fit jobs until told to stop."""
    pool, stopping = Pool(settings, open_store(settings)), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    pool.start()
    stopping.wait()
    pool.stop()


def open_store(settings: Settings) -> Store:
    os.umask(0o077)
    logs.configure()
    store = Store(settings)
    container.provide_folders(settings.data_dir)
    container.limit_threads()
    deadline = time.monotonic() + _DATABASE_PATIENCE_SECONDS
    while True:
        try:
            store.database.migrate()
            break
        except Unavailable as problem:
            cause = str(problem.__cause__).splitlines()[0]
            if store.database.embedded or time.monotonic() > deadline:
                raise Unavailable(f"The database cannot be opened: {cause}") from None
            logs.event("waiting for the database", logging.WARNING, cause=cause)
            time.sleep(1)
    store.database.listen()
    return store


def _answer(
    settings: Settings, store: Store, listener: socket.socket, start: Callable[[], None], drain: Callable[[], None]
) -> None:
    """Answer requests until a signal comes, and then those that are under way."""
    # Late, because the metrics library reads its environment on import.
    from service.http.app import create_app
    from service.http.services import Services

    services = Services.of(settings, store)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # The threads mostly wait for the disk or the database. With the default few, a health check might queue.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
            await super().startup(sockets)

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            services.closes_at = min(services.closes_at, time.monotonic() + settings.drain_seconds)
            self.should_exit = True
            drain()

    config = uvicorn.Config(
        create_app(services),
        http=partial(Connection, stall_seconds=settings.stall_seconds),  # type: ignore[arg-type]
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=int(settings.drain_seconds) + 1,
    )
    config.load()
    server = Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    gc.freeze()  # What the imports made is never garbage; a full collection over it would stall requests.
    gc.enable()
    # Freeing one large block teaches glibc to keep its heap, where it would map and unmap it for every large body.
    bytes(8 * MIB)
    services.helpers.start()
    start()
    server.run([listener.dup()])


@contextlib.contextmanager
def _shared_metrics() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="glm-service-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


class _Siblings:
    """The further API processes."""

    def __init__(self, settings: Settings, store: Store, listener: socket.socket) -> None:
        self._settings = settings
        self._changes = store.changes
        self._listener = listener
        self._draining = False
        self._supervisors = [
            Supervisor("API process", self._spawn, self._watch, lambda: self._draining)
            for _ in range(settings.workers - 1)
        ]

    def start(self) -> None:
        for supervisor in self._supervisors:
            supervisor.start()

    def drain(self) -> None:
        self._draining = True
        self._listener.close()

    def join(self) -> None:
        for supervisor in self._supervisors:
            supervisor.join(self._settings.drain_seconds + 2)

    def _spawn(self) -> Child:
        ours, theirs = socket.socketpair()
        with theirs:
            sibling = Child(__name__, self._settings, descriptors=[self._listener.fileno(), theirs.fileno()])
        threading.Thread(target=self._changes.relay, args=[ours], daemon=True).start()
        return sibling

    def _watch(self, sibling: Child) -> None:
        while True:
            if self._draining:
                sibling.signal(signal.SIGTERM)
            sibling.receive()


def _be_sibling() -> None:
    parent = Parent()
    listener, link = (socket.socket(fileno=descriptor) for descriptor in parent.descriptors)
    store = open_store(parent.settings)
    threading.Thread(target=store.changes.relay, args=[link], daemon=True).start()
    _answer(parent.settings, store, listener, start=lambda: None, drain=listener.close)


if __name__ == "__main__":
    _be_sibling()
