"""Kill processes at random moments under a mixed load: `python -m tests.service.faults --kills 200 [--postgres]`."""

import argparse
import contextlib
import random
import re
import sqlite3
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.service.postgres import Postgres
from tests.service.running import Command, Server, until
from tests.service.samples import request
from tests.service.workload import Workload


def run(folder, kills, seed, postgres=None, **settings):
    """On SQLite, one server with two workers. On PostgreSQL, two servers and two `worker` commands."""
    settings |= {"data_dir": folder / "data", "access_log": False}
    if postgres:
        settings["database_url"] = postgres.new_database()
        servers = [Server(folder / name, fit_workers=0, **settings) for name in ("api-1", "api-2")]
        commands = servers + [Command("worker", folder / name, **settings) for name in ("worker-1", "worker-2")]
    else:
        commands = servers = [Server(folder / "api", fit_workers=2, **settings)]
    load, chance = Workload([server.url for server in servers], seed, faults=True), random.Random(seed)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(load.close)
        for command in commands:
            cleanup.callback(command.kill)
            command.start()
        servers[0].client.delete(f"/models/{servers[0].train(**request())['id']}")
        with load.running():
            for kill in range(kills):
                # Without the waits, a slow machine would only ever be killed while it starts.
                if kill % 5 == 0:
                    _await(commands, "score started")
                else:
                    if chance.random() < 0.5:
                        _await(commands, "fit ended")
                    time.sleep(chance.uniform(0, 0.5))
                load.counts[f"killed {_kill_one(chance, commands, postgres)}"] += 1
        for server in servers:
            server.wait()
        load.verify()

    assert not any("unexpected error" in command.log() for command in commands)
    assert max((_logged(commands, "fit ended") + _logged(commands, "score ended")).values()) == 1
    if not postgres:
        with contextlib.closing(sqlite3.connect(folder / "data" / "store.sqlite")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    for kind in ("fit", "score"):
        load.counts[f"{kind}s begun again"] = sum(count - 1 for count in _logged(commands, f"{kind} started").values())
    return load.counts


def _logged(commands, event):
    """How often, for each job."""
    return Counter(re.findall(rf'"{event}","(?:model|job)":"(\w+)"', "".join(command.log() for command in commands)))


def _await(commands, event):
    before = _logged(commands, event)
    until(lambda: time.sleep(0.02) or _logged(commands, event) != before)


def _kill_one(chance, commands, postgres):
    command, victim = chance.choice(commands), chance.choice(["worker", "worker", "everything", "parent"])
    if postgres and chance.random() < 0.1:
        postgres.stop()
        postgres.start()
        return "database"
    if victim == "worker" and (workers := [worker for each in commands for worker in each.workers()]):
        with contextlib.suppress(psutil.NoSuchProcess):
            chance.choice(workers).kill()
        return victim
    assert command.process.poll() is None, command.log()
    if victim == "parent":
        command.process.kill()
        command.process.wait()
    command.kill()
    Command.start(command)  # Without waiting, so that the next kill may land in the start.
    return "parent" if victim == "parent" else "everything"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, Postgres() if options.postgres else contextlib.nullcontext() as server:
        print(dict(run(Path(root), options.kills, options.seed, server)))
