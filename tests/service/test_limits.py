"""Each limit refuses what is past it, and says which setting moves it."""

import gzip
import http.client
import os
import re
import resource
import sys
from pathlib import Path

import psutil
import pytest

from service.settings import Settings
from tests.service.running import Server, until
from tests.service.samples import as_csv, endless, final, refused, request, rows, started, submit

LIMITS = {
    "max_body_bytes": 100_000,
    "max_upload_bytes": 200_000,
    "max_decompressed_bytes": 1_000_000,
    "max_nesting": 5,
    "max_rows": 1000,
    "max_columns": 30,
    "max_levels": 10,
    "max_terms": 20,
    "max_queue": 2,
    "max_curvature": 50,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("small"), **LIMITS)
    try:
        yield server.start()
    finally:
        server.close()


@pytest.mark.parametrize(
    ("path", "setting"), [("/train", "BODY"), ("/models/m/predict", "BODY"), ("/datasets", "UPLOAD")]
)
def test_a_declared_size_is_refused_before_the_body_is_sent(small, path, setting):
    connection = http.client.HTTPConnection("127.0.0.1", small.port, timeout=60)
    connection.request("POST", path, headers={"Content-Length": str(10**12)})
    reply = connection.getresponse()
    assert (reply.status, f"GLM_MAX_{setting}_BYTES" in reply.read().decode()) == (413, True)
    connection.close()


@pytest.mark.parametrize("path", ["/train", "/datasets", "/models/import"])
def test_a_chunked_body_is_cut_off(small, path):
    refused(small.client.post(path, content=(b" " * 10_000 for _ in range(30))), 413, "limit")
    assert not list((small.data_dir / "work").iterdir())


@pytest.mark.parametrize("path", ["/train", "/datasets", "/models/import", "/models/m/predict"])
def test_the_limit_holds_for_a_body_once_it_is_inflated(small, path):
    reply = small.client.post(path, content=gzip.compress(b" " * 10**7), headers={"Content-Encoding": "gzip"})
    refused(reply, 413, "once decompressed", "GLM_MAX_")
    assert not list((small.data_dir / "work").iterdir())


def test_shapes_past_a_limit(small):
    def train(**fields):
        return small.client.post("/train", json=request(**fields))

    refused(train(data=rows(count=1001)), 422, "rows", "limit")
    refused(train(data={f"x{at}": [1, 2] for at in range(31)} | {"y": [1, 2]}), 422, "30")
    refused(train(data=rows() | {"group": [f"g{at % 11}" for at in range(200)]}), 422, "'group'", "10")
    refused(train(target=None, formula="y ~ " + " + ".join(f"I(x^{at})" for at in range(1, 23))), 422, "20")
    refused(train(data=[[[[[[1]]]]]]), 422, "nested")
    refused(small.client.post("/datasets", content=as_csv(rows(count=1001))), 413, "1,000 rows")
    refused(small.client.post("/datasets", content=gzip.compress(b"a\n" + b"1" * 10**7)), 413, "decompressed")
    assert small.client.get("/datasets").json()["datasets"] == []


def test_a_full_queue_asks_for_a_retry_and_still_answers_a_repeat(small):
    client, repeated = small.client, {"json": request(), "headers": {"Idempotency-Key": "k"}}
    blocker, waiting = started(client, endless()), client.post("/train", **repeated).json()["id"]
    submit(client, request())
    reply = client.post("/train", json=request())
    refused(reply, 429, "GLM_MAX_QUEUE")
    assert int(reply.headers["retry-after"]) > 0
    assert client.post("/train", **repeated).json()["id"] == waiting
    assert "glm_queue_depth 2.0" in client.get("/metrics").text
    client.delete(f"/models/{blocker}")
    assert final(client, waiting)["status"] == "ready"
    small.train(**request())
    assert 'glm_fit_duration_seconds_count{status="ready"} 3.0' in client.get("/metrics").text


@pytest.mark.parametrize(("setting", "value"), [("max_fit_seconds", 0.5), ("max_fit_bytes", 10**6)])
def test_a_fit_past_its_limit_fails_and_its_worker_is_replaced(start_server, setting, value):
    server = start_server(**{setting: value})
    workers = until(server.workers)
    refused(server.client.post("/train?wait=180", json=endless()), 422, f"GLM_{setting.upper()}")
    until(lambda: server.workers() not in ([], workers))


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="Needs Linux's prlimit")
def test_default_limits_refuse_under_a_cap_on_memory(start_server):
    server = start_server()
    server.train(**request(name="m"))
    for process in (psutil.Process(server.process.pid), *server.children()):
        room = process.memory_info().data + 2**30
        process.rlimit(resource.RLIMIT_DATA, (room, room))
    bomb = gzip.compress(b"x,group\n") + gzip.compress(b"1,a\n" * 2**22) * 256
    refused(server.client.post("/models/m/predict", content=bomb), 413, "decompressed")
    refused(server.client.post("/train", content=b'{"data":' + b"[" * 10**7), 422, "nested")
    wide = {f"x{at}": [1, 2] for at in range(60)}
    crossed = request(target=None, formula="y ~ " + "*".join(wide), data=wide | {"y": [1, 2]})
    refused(server.client.post("/train", json=crossed), 422, "formula")
    server.train(**request())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives each thread a priority")
def test_a_long_fit_gives_way_and_the_next_starts_afresh(start_server):
    server = start_server(fit_nice=os.nice(0) + 6)
    started(server.client, endless())
    (worker,) = server.workers()
    until(lambda: os.nice(0) + 6 in [os.getpriority(os.PRIO_PROCESS, thread.id) for thread in worker.threads()])
    assert worker.nice() < os.nice(0) + 6


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    assert set(re.findall(r"GLM_(\w+)", manual)) == {name.upper() for name in Settings.model_fields}
