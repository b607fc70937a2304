"""Load from wrk, and work in the background beside it."""

import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import httpx

from benchmarks.servers.calls import Call
from benchmarks.servers.launch import HERE

CONNECTIONS = 16


class Load(NamedTuple):
    rate: float
    p99_ms: float


def wrk(client: httpx.Client, call: Call, seconds: int, core: int | None = None) -> Load:
    with NamedTemporaryFile() as body:
        body.write(call.body or b"")
        body.flush()
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s", "-s", str(HERE / "post.lua")]
        command += [str(client.base_url.join(call.path)), "--", body.name, *chain(*call.headers.items())]
        held = [] if core is None else ["taskset", "--cpu-list", str(core)]
        output = subprocess.run(held + command, check=True, capture_output=True, text=True).stdout
    call.send(client)  # It queues behind what wrk left unanswered, which must not weigh on the next run.
    result = json.loads(output.splitlines()[-1])
    if result["failed"]:
        raise RuntimeError(
            f"{result['failed']} of {result['requests']} requests to {client.base_url}{call.path} failed."
        )
    return Load(result["requests"] / result["seconds"], result["p99_ms"])


@contextmanager
def repeating(work: Callable[[], object]) -> Iterator[None]:
    """Do `work` again and again meanwhile, at low priority: it stands for a client on another machine."""
    stop = threading.Event()

    def repeat() -> None:
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        background = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    background.result()
