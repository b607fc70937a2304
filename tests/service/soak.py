"""A long mixed load, with no error allowed and the memory of each process shown: `python -m tests.service.soak`."""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import psutil

from tests.service.running import Server
from tests.service.samples import request
from tests.service.workload import Workload

_SAMPLES = 10
_MOST_GROWTH = 1.1


def run(folder, seconds, pause):
    # A small cache is full after the first tenth, so any growth after that is a leak.
    with contextlib.closing(Server(folder, fit_workers=2, cache_bytes=2**21)) as server:
        server.start().client.delete(f"/models/{server.train(**request())['id']}")
        processes, totals = [psutil.Process(server.process.pid), *server.children()], []
        with contextlib.closing(Workload([server.url], seed=0, faults=False, pause=pause)) as load:
            with load.running():
                for _ in range(_SAMPLES):
                    time.sleep(seconds / _SAMPLES)
                    sizes = [process.memory_info().rss // 2**20 for process in processes]
                    totals.append(sum(sizes))
                    print(f"{load.counts['requests']:>8} requests; MiB of the server and of each child: {sizes}")
            load.verify()
    assert totals[-1] <= _MOST_GROWTH * totals[1], "memory grew"
    return load.counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=0.2, help="mean seconds between a client's actions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        print(dict(run(Path(root), options.seconds, options.pause)))
