"""Deaths, signals and a full disk, each at a chosen moment. `test_faults` picks the moments at random."""

import contextlib
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.service.running import Command, until
from tests.service.samples import as_csv, endless, final, refused, request, rows, started, status, submit


def starts(server, model_id):
    return server.log().count(f'"fit started","model":"{model_id}"')


def gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def held(server):
    """A job that its worker has taken, and cannot finish until it is resumed."""
    server.train(**request())
    (worker,) = server.workers()
    worker.suspend()
    model_id = submit(server.client, request(1))
    until(lambda: status(server.client, model_id) == "running")
    return model_id, worker


def test_a_killed_server_takes_its_children_along_and_loses_nothing(start_server):
    server = start_server(lease_seconds=1, workers=2)
    server.train(**request(name="m"))
    before = server.client.post("/models/m/predict", json={"data": rows()}).json()
    running, waiting = started(server.client, endless()), submit(server.client, request())
    children = server.children()
    server.process.kill()
    until(lambda: all(map(gone, children)))

    server.start()
    assert server.client.post("/models/m/predict", json={"data": rows()}).json() == before
    until(lambda: starts(server, running) == 2)
    server.client.post(f"/models/{running}/cancel")
    assert final(server.client, waiting)["status"] == "ready"


def test_three_deaths_fail_a_job_and_a_restart_is_not_one(start_server):
    server = start_server(lease_seconds=0.5)
    model_id = submit(server.client, endless())
    for attempt in (1, 2, 3, 4):
        until(lambda attempt=attempt: starts(server, model_id) == attempt)
        server.workers()[0].kill()
        if attempt == 3:
            server.kill()
            server.start()
    assert "died 3 times" in final(server.client, model_id)["error"]
    assert starts(server, model_id) == 4
    server.train(**request())


def test_a_slow_worker_keeps_its_job(start_server, tmp_path):
    server = start_server(lease_seconds=2)
    model_id, worker = held(server)
    other = Command("worker", tmp_path, data_dir=server.data_dir, lease_seconds=2).start()
    try:
        assert server.client.post("/train?wait=180", json=request()).status_code == 201
        assert server.client.get(f"/models/{model_id}?wait=3").json()["status"] == "running"
        worker.resume()
        assert final(server.client, model_id)["status"] == "ready"
        assert (starts(server, model_id), starts(other, model_id)) == (1, 0)
        assert other.stop() == 0
    finally:
        other.kill()


def test_sigterm_lets_a_fit_and_its_waiter_finish(start_server):
    server = start_server(drain_seconds=120)
    model_id, worker = held(server)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(server.client.post, "/train?wait=180", json=request(1))
        until(lambda: len(server.client.get("/models").json()["models"]) == 3)
        os.killpg(server.process.pid, signal.SIGTERM)
        worker.resume()
        assert waiter.result().status_code == 201
    assert server.process.wait(180) == 0
    assert f'"fit ended","model":"{model_id}","status":"ready"' in server.log()


def test_sigterm_hands_back_a_fit_that_is_too_long(start_server):
    server = start_server(drain_seconds=0.2, lease_seconds=1000)
    model_id = started(server.client, endless())
    children = server.children()
    assert server.stop() == 0
    until(lambda: all(map(gone, children)))
    server.settings["fit_workers"] = 0
    assert status(server.start().client, model_id) == "queued"
    refused(server.client.get("/health/ready"), 503, "worker")


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Needs Linux's prlimit")
def test_a_full_disk_is_a_507_that_damages_nothing(start_server):
    server = start_server()
    client, process = server.client, psutil.Process(server.process.pid)
    server.train(**request(name="m"))
    model_id, worker = held(server)
    process.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    worker.resume()

    tiny = request(data={"y": [1, 2, 3]})
    for path, body in [
        ("/train", {"json": request()}),
        ("/train", {"json": tiny}),
        ("/datasets", {"content": as_csv(rows())}),
    ]:
        refused(client.post(path, **body), 507, "disk is full")
    refused(client.put("/models/m/pin", json={"version": 1}), 507, "disk is full")
    assert client.post("/models/m/predict", json={"data": rows()}).status_code == 200
    assert [folder.name for folder in (server.data_dir / "work").iterdir()] == [model_id]

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert final(client, model_id)["status"] == "ready"
    assert len(client.get("/models").json()["models"]) == 3
