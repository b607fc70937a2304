"""A child process that never outlives its parent, and the messages between the two."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import orjson
import psutil

from service import logs
from service.problems import Problem, as_problem
from service.settings import Settings

Message = dict[str, Any]
"""JSON, except that a value at the top may be bytes."""

Handler = Callable[[Message], Mapping[str, Any]]

TICK_SECONDS = 0.2
_BRIEF_SECONDS = 0.1
_IDLE_SECONDS = 2
_STARTING_NICE = 5


class Died(Exception):
    """The message says how."""


class Child:
    """The parent's end. `module` must make a `Parent`."""

    def __init__(self, module: str, settings: Settings, nice: int = 0, descriptors: Sequence[int] = ()) -> None:
        self._link, theirs = Pipe()
        with theirs:
            passed = [theirs.fileno(), *descriptors]
            command = [sys.executable, "-P", "-m", module, *map(str, passed)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=passed)
        self.pid = self._process.pid
        _lower(self.pid, min(nice, _STARTING_NICE))
        with contextlib.suppress(Died):  # A child that is dead already shows it when it is next used.
            self.send(settings.model_dump(mode="json"))

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self._process.communicate()
        self._link.close()

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def memory(self) -> int:
        with contextlib.suppress(psutil.Error):
            usage = psutil.Process(self.pid).memory_info()
            return int(usage.rss - getattr(usage, "shared", 0))  # Mapped files can be given back.
        return 0

    def processor_seconds(self) -> float:
        with contextlib.suppress(psutil.Error):
            times = psutil.Process(self.pid).cpu_times()
            return float(times.user + times.system)
        return 0.0

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def send(self, message: Mapping[str, Any]) -> None:
        try:
            _send(self._link, message)
        except OSError:
            raise self._death() from None

    def receive(self, seconds: float | None = TICK_SECONDS) -> Message | None:
        try:
            return _receive(self._link) if self._link.poll(seconds) else None
        except (EOFError, OSError):
            raise self._death() from None

    def _death(self) -> Died:
        code = self._process.wait()
        return Died(f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}")


class Parent:
    """The child's end."""

    def __init__(self) -> None:
        # A signal to the whole process group is the parent's to act on: it may want us to finish first.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        logs.configure()
        link, *self.descriptors = map(int, sys.argv[1:])
        self._link = Connection(link)
        self.settings = Settings(**self._receive())

    def send(self, message: Mapping[str, Any]) -> None:
        try:
            _send(self._link, message)
        except OSError:
            os._exit(0)

    def receive(self, seconds: float | None) -> Message | None:
        return self._receive() if self._link.poll(seconds) else None

    def serve(self, handle: Handler, warm_up: Callable[[Callable[[], bool]], bool] = lambda _: True) -> NoReturn:
        """Answer each message with a result or a problem. `warm_up` fills idle time, and breaks off for a message."""
        self.send({"ready": True})
        warm = warm_up(self._link.poll)
        while True:
            if request := self.receive(None if warm else _IDLE_SECONDS):
                _run_giving_way(partial(self._answer, handle, request), self.settings.fit_nice)
            else:
                warm = warm_up(self._link.poll)

    def _answer(self, handle: Handler, request: Message) -> None:
        try:
            self.send(handle(request))
        except Exception as error:
            self.send(refusal(error))

    def _receive(self) -> Message:
        try:
            return _receive(self._link)
        except (EOFError, OSError):
            os._exit(0)


def _run_giving_way(work: Callable[[], None], nice: int) -> None:
    """Long work drops to a low priority, to spare predictions. Brief work does not, so that load cannot starve it.

    Only root may raise a priority again, so each piece of work gets a thread of its own to lower.
    """
    thread, began = threading.Thread(target=work), time.process_time()
    thread.start()
    while thread.is_alive() and time.process_time() - began < _BRIEF_SECONDS:
        thread.join(_BRIEF_SECONDS / 4)
    if thread.is_alive() and sys.platform == "linux":  # Elsewhere a thread has no priority of its own.
        for other in psutil.Process().threads():
            if other.id != os.getpid():
                _lower(other.id, nice)
    thread.join()


def _lower(task: int, nice: int) -> None:
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, task, max(nice, os.getpriority(os.PRIO_PROCESS, task)))


def refusal(error: Exception) -> Message:
    return {"problem": (as_problem(error) or _defect(error)).document()}


def _defect(error: Exception) -> Problem:
    logs.defect(error)
    return Problem(500, f"The work failed unexpectedly, with {type(error).__name__}. The server's log has the place.")


def _end_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever written here; the pipe closes when the parent ends, however it ends.
    os._exit(0)


def _send(link: Connection, message: Mapping[str, Any]) -> None:
    binary = {key: value for key, value in message.items() if isinstance(value, bytes)}
    plain = {key: value for key, value in message.items() if key not in binary}
    for frame in (orjson.dumps([plain, list(binary)], option=orjson.OPT_SERIALIZE_NUMPY), *binary.values()):
        link.send_bytes(frame)


def _receive(link: Connection) -> Message:
    plain, binary = orjson.loads(link.recv_bytes())
    return {**plain, **{key: link.recv_bytes() for key in binary}}
