"""Wakes whoever waits for a model to change, in this process and in its siblings.

It is only a hint: a lost one costs time and nothing else, because every waiter also looks again on a timer.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

LOOK_AGAIN_SECONDS = 0.5


class Changes:
    def __init__(self) -> None:
        self.count = 0
        """Grows with each change that this process hears of."""
        self._lock = threading.Lock()
        self._waiters: set[Callable[[], object]] = set()
        self._links: set[socket.socket] = set()

    def announce(self, heard_on: socket.socket | None = None) -> None:
        with self._lock:
            self.count += 1
            for wake in self._waiters:
                wake()
            for link in self._links - {heard_on}:
                with contextlib.suppress(OSError):
                    link.send(b"!", socket.MSG_DONTWAIT)

    def relay(self, link: socket.socket) -> None:
        """Trade announcements with the process at the other end, until it ends."""
        with self._lock:
            self._links.add(link)
        with contextlib.suppress(OSError):
            while link.recv(4096):
                self.announce(heard_on=link)
        with self._lock, link:
            self._links.remove(link)

    def wait(self, seen: int) -> None:
        """Return once `count` has passed `seen`, or it is time to look again."""
        changed = threading.Event()
        with self._waking(seen, changed.set):
            changed.wait(LOOK_AGAIN_SECONDS)

    async def wait_async(self, seen: int, seconds: float) -> None:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._waking(seen, lambda: loop.call_soon_threadsafe(changed.set)), contextlib.suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), min(seconds, LOOK_AGAIN_SECONDS))

    @contextlib.contextmanager
    def _waking(self, seen: int, wake: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._waiters.add(wake)
            if self.count != seen:
                wake()
        try:
            yield
        finally:
            with self._lock:
                self._waiters.remove(wake)
