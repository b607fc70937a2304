"""Scoring in bulk beside pandas with glum, and the command's `predict`: python -m benchmarks.scoring DATA_FOLDER"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.environments import environment
from benchmarks.fitting.worker import PEERS
from benchmarks.memory import peak_bytes
from benchmarks.scale import row
from tests.service.running import Server

HERE = Path(__file__).resolve().parent
FORMULA = "ClaimNb ~ Area + C(VehPower) + VehBrand + VehGas + Region + VehAge + DrivAge + BonusMalus + log(Density)"
# Copies of freMTPL2: for the comparison, for the memory of a job, and for the command's CSV file.
COMPARED, MOST, AS_CSV = 15, 74, 8
# A child inherits its parent's peak, so a small process of its own starts the command and reports on it.
MEASURE = (
    "import os, subprocess, sys; used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0);"
    "assert not used[1]; print(used[2].ru_utime + used[2].ru_stime, used[2].ru_maxrss / 1024)"
)


def write_copies(policies, folder, copies):
    folder.mkdir()
    for copy in range(copies):
        numbered = policies.append_column("policy", pa.array(np.arange(len(policies)) + copy * len(policies)))
        pq.write_table(numbered, folder / f"{copy:02}.parquet")


def score(client, files, output):
    """The seconds from the request to the last byte of the result on the client's disk."""
    began = time.perf_counter()
    request = {"files": files, "keep": ["policy"]}
    job = client.post("/models/motor/score?wait=3600", json=request, timeout=None).raise_for_status().json()
    accept = {"Accept": "application/vnd.apache.parquet"}
    with (
        client.stream("GET", f"/datasets/{job['dataset']}/content", headers=accept) as reply,
        output.open("wb") as file,
    ):
        file.writelines(reply.iter_bytes())
    seconds = time.perf_counter() - began
    client.delete(f"/datasets/{job['dataset']}")
    return seconds


def beside_glum(server, training, folder, rows):
    (folder / "theirs").mkdir()
    command = [environment("fitters", *PEERS), HERE / "scoring_peer.py", training, folder / "some", folder / "theirs"]
    theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    ours = min(score(server.client, "some/*.parquet", folder / "ours.parquet") for _ in range(3))
    found, expected = (pq.read_table(folder / name) for name in ("ours.parquet", "theirs"))
    assert found["policy"] == expected["policy"]
    np.testing.assert_allclose(found["mean"], expected["mean"], rtol=1e-5)
    return row(f"Scoring {rows:,} rows, Parquet to Parquet", "s", ours, "pandas and glum", theirs, 2)


def in_flat_memory(server, folder, rows):
    yield row(f"Scoring {rows:,} rows", "s", score(server.client, "all/*.parquet", folder / "ours.parquet"))
    assert pq.read_metadata(folder / "ours.parquet").num_rows == rows
    (worker,) = server.workers()
    yield row(f"Scoring {rows:,} rows, the worker's peak", "MB", peak_bytes(worker.pid) / 2**20, "the limit", 1024, 1)


def by_command(server, policies, folder):
    def measured(*arguments):
        command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "service.cli", *arguments]
        began, settings = time.perf_counter(), os.environ | {"GLM_URL": server.url}
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=settings).stdout
        return time.perf_counter() - began, *map(float, printed.split())

    large = pa.concat_tables([policies] * AS_CSV)
    pa.csv.write_csv(large, folder / "large.csv")
    pa.csv.write_csv(policies[:4], folder / "small.csv")
    small = min(measured("predict", "motor", folder / "small.csv")[1] for _ in range(5))
    listing = min(measured("models")[1] for _ in range(5))
    yield row("`predict` on 4 rows, the command's processor time", "s", small, "`models`", listing)
    seconds, _, megabytes = measured("predict", "motor", folder / "large.csv", "-o", folder / "out.csv")
    work, helpers = f"`predict` on {len(large):,} rows of CSV", server.children("service.jobs.helpers")
    yield row(work, "s", seconds)
    yield row(f"{work}, the command's peak", "MB", megabytes)
    yield row(f"{work}, the helper's peak", "MB", max(peak_bytes(helper.pid) for helper in helpers) / 2**20)


def main(data):
    training = Path(data, "fremtpl2.parquet")
    policies = pq.read_table(training)
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root)
        write_copies(policies, folder / "some", COMPARED)
        write_copies(policies, folder / "all", MOST)
        server = Server(folder / "server", files_root=folder, fit_nice=19)
        try:
            server.start().train(family="poisson", formula=FORMULA, exposure="Exposure", files="all/00*", name="motor")
            results = [beside_glum(server, training, folder, COMPARED * len(policies))]
            results += [*in_flat_memory(server, folder, MOST * len(policies)), *by_command(server, policies, folder)]
        finally:
            server.close()
    for result in results:
        print(*result.values(), sep="\t")
    (HERE / "results" / "scoring.json").write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
