"""Short seeded runs of the fault harness, and the rest of what replicas promise."""

import subprocess
import sys

from tests.service import faults
from tests.service.running import until
from tests.service.samples import as_csv, final, refused, request, rows, submit


def assert_all_were_tried(counts):
    assert all(counts[what] for what in ("models verified", "scores verified", "promoted")), counts


def test_random_kills_lose_nothing_on_sqlite(tmp_path):
    assert_all_were_tried(faults.run(tmp_path, kills=5, seed=1, lease_seconds=1))


def test_random_kills_lose_nothing_on_replicas(tmp_path, postgres):
    assert_all_were_tried(faults.run(tmp_path, kills=5, seed=1, lease_seconds=1, postgres=postgres))


def test_a_moved_store_carries_on_and_predicts_while_its_database_restarts(start_server, postgres):
    server, url = start_server(), postgres.new_database()
    client, ask = server.client, {"json": {"data": rows(), "include": ["interval"]}}
    dataset = client.post("/datasets", content=as_csv(rows())).json()
    for seed in (1, 2):
        server.train(**request(seed, name="m"))
    client.put("/models/m/pin", json={"version": 1})
    before = client.post("/models/m/predict", **ask).json()
    server.workers()[0].suspend()
    unfinished = submit(client, request())
    server.kill()

    move = [sys.executable, "-m", "service.cli", "move-store", "--data-dir", server.data_dir, "--to", url]
    assert subprocess.run(move, capture_output=True, text=True).stdout == "Copied 3 models and 1 data sets.\n"
    assert "already holds" in subprocess.run(move, capture_output=True, text=True).stderr
    server.settings |= {"database_url": url, "lease_seconds": 1}
    server.start()
    assert client.post("/models/m/predict", json={"data": rows()}).json()["mean"] == before["mean"]
    assert client.get("/datasets").json()["datasets"] == [dataset]
    assert final(client, unfinished)["status"] == "ready"

    postgres.stop()
    try:
        refused(client.get("/health/ready"), 503, "database")
        refused(client.post("/train", json=request()), 503, "database")
        assert "glm_store_up 0.0" in client.get("/metrics").text
        assert client.post("/models/m/predict", **ask).json() == before
    finally:
        postgres.start()
    until(lambda: client.get("/health/ready").is_success)
    assert server.train(**request(dataset=dataset["id"], name="m"))["version"] == 3
