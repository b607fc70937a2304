"""Keeps one child process alive: a fit worker, a helper or a further API process."""

import logging
import threading
import time
from collections.abc import Callable

from service.jobs.process import TICK_SECONDS, Child, Died
from service.logs import defect, event


class Supervisor:
    """A thread that calls `use` on a child, and on a new one whenever that returns or the child dies."""

    def __init__(
        self,
        role: str,
        spawn: Callable[[], Child],
        use: Callable[[Child], None],
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self._role = role
        self._spawn = spawn
        self._use = use
        self._stopped = stopped
        self._starting = threading.Lock()
        self._thread = threading.Thread(target=self._respawn, name=role, daemon=True)

    def start(self) -> None:
        """Only the first call has any effect."""
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def join(self, seconds: float | None = None) -> None:
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _respawn(self) -> None:
        while not self._stopped():
            try:
                with self._spawn() as child:
                    self._use(child)
            except (Died, OSError) as error:
                if not self._stopped():
                    event(f"{self._role} died", logging.WARNING, cause=str(error))
                    time.sleep(TICK_SECONDS)
            except Exception as error:
                defect(error)
                time.sleep(1)
