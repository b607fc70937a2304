"""Ten minutes at full load: `python -m tests.service.soak`. It needs Linux and wrk.

wrk saturates the server with one-row predictions. Meanwhile other clients send costly predictions, leave some of them
midway, and train, upload and delete. No request may fail, memory must stay flat, and the one-row p99 must stay under
three times what it is with wrk alone.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.servers import calls
from benchmarks.servers.calls import Call, compact
from benchmarks.servers.load import repeating, wrk
from tests.service.running import Server
from tests.service.samples import as_csv
from tests.service.workload import Workload

_IDLE_SECONDS = 10
_MOST_GROWTH = 1.1
_MOST_SLOWING = 3
RNG = np.random.default_rng(0)


def columns(count):
    return {name: RNG.normal(size=count).round(3).tolist() for name in "ab"}


def train_models(server):
    rows, data = RNG.normal(size=(2000, 20)), columns(2000)
    amounts = (RNG.poisson(1, 2000) * RNG.gamma(2, size=2000)).tolist()
    server.train(family="bernoulli", name="plain", X=rows.tolist(), y=RNG.integers(2, size=2000).tolist())
    server.train(family="softmax", name="classes", target="y", data=data | {"y": [*range(100)] * 20})
    server.train(family="tweedie", name="amounts", target="y", data=data | {"y": amounts})
    surface = {"formula": "y ~ bs(a, df=50):bs(b, df=50)", "penalty": {"alpha": 1}}
    server.train(family="gaussian", name="surface", **surface, data=data | {"y": amounts})


def prediction(model, count, **options):
    return Call(f"/models/{model}/predict", compact({"data": columns(count), **options}))


def costly_work(client, counts):
    """What each of the other clients does, again and again."""

    def send(name, call):
        call.send(client)
        counts[name] += 1

    def leave(name, call):
        with contextlib.suppress(httpx.TimeoutException):
            client.post(call.path, content=call.body, timeout=2).raise_for_status()
        counts[name] += 1

    def in_turn(pause, *actions):
        turns = itertools.cycle(actions)
        return lambda: (next(turns)(), time.sleep(pause))

    csv = Call("/models/amounts/predict", as_csv(columns(1000)).encode(), {"Accept": "text/csv"})
    return [
        in_turn(
            0.1,
            partial(send, "intervals", prediction("amounts", 100, include=["interval"])),
            partial(send, "CSV", csv),
        ),
        in_turn(
            0,
            partial(send, "2,500 spline columns", prediction("surface", 10_000)),
            partial(send, "intervals of 100 classes", prediction("classes", 300, include=["interval"])),
            partial(send, "Tweedie quantiles", prediction("amounts", 100_000, quantiles=[0.5, 0.99])),
            partial(send, "8 MB of JSON", calls.native(RNG.normal(size=(20_000, 20)))),
        ),
        in_turn(3, partial(leave, "left midway", prediction("classes", 50_000, include=["interval"]))),
    ]


def mebibytes(server):
    total = 0
    for process in (psutil.Process(server.process.pid), *server.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss / 2**20
    return total


def run(server, seconds, pause):
    train_models(server)
    served = {model["id"] for model in server.client.get("/models").json()["models"]}
    row, counts, sizes = calls.native(RNG.normal(size=(1, 20))), Counter(), []
    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as stack:
        idle = thread.submit(wrk, server.client, row, _IDLE_SECONDS).result()
        # These clients stand for other machines. wrk's thread has started already, and keeps its priority.
        os.nice(19)
        workload = stack.enter_context(contextlib.closing(Workload([server.url], seed=0, faults=False, pause=pause)))
        with workload.running(), contextlib.ExitStack() as costly:
            for work in costly_work(server.client, counts):
                costly.enter_context(repeating(work))
            load = thread.submit(wrk, server.client, row, seconds)
            while not load.done():
                time.sleep(1)
                sizes.append(mebibytes(server))
        workload.verify(served)
    busy, fifths = load.result(), [round(statistics.median(part)) for part in np.array_split(sizes, 5)]
    print(f"wrk alone: {idle.rate:,.0f} requests/s, p99 {idle.p99_ms:.2f} ms")
    print(f"With the others: {busy.rate:,.0f} requests/s, p99 {busy.p99_ms:.2f} ms")
    print(f"Costly predictions: {dict(counts)}. Fits: {workload.counts['jobs']}.")
    print(f"MiB of all processes, in each fifth of the run: {fifths}")
    assert fifths[-1] <= _MOST_GROWTH * fifths[1], "memory grew"
    assert busy.p99_ms < _MOST_SLOWING * idle.p99_ms, "one-row predictions were held up"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument(
        "--pause", type=float, default=10, help="mean seconds between the actions of a client that trains"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        # A small cache is soon full, so any growth after that is a leak. The others are the defaults.
        settings = {"cache_bytes": 2**24, "fit_workers": 2, "fit_nice": 19}
        with contextlib.closing(Server(Path(root), **settings)) as started:
            run(started.start(), options.seconds, options.pause)
