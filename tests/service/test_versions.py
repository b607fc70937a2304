"""Names, versions, pins and lists."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.service.running import until
from tests.service.samples import endless, refused, request, rows, submit

ROW = {"data": rows(count=1)}


def served(client, reference):
    return client.post(f"/models/{reference}/predict", json=ROW).json().get("model")


def test_a_name_follows_its_newest_ready_version_unless_pinned(client, train):
    one, two = (train(**request(seed, name="motor"))["id"] for seed in (1, 2))
    unfinished = submit(client, endless(name="motor"))
    assert (served(client, "motor"), served(client, "motor@1")) == (two, one)
    refused(client.put("/models/motor/pin", json={"version": 3}), 409, "not ready")
    refused(client.put("/models/motor/pin", json={"version": 9}), 404, "motor@9")
    client.delete(f"/models/{unfinished}")

    assert client.put("/models/motor/pin", json={"version": 1}).json()["pinned"]
    four = train(**request(4, name="motor"))
    assert (four["version"], served(client, "motor")) == (4, one)
    refused(client.delete(f"/models/{one}"), 409, "pinned")

    assert client.delete("/models/motor/pin").status_code == 204
    assert served(client, "motor") == four["id"]
    client.delete("/models/motor@4")
    assert served(client, "motor") == two
    refused(client.delete(f"/models/{two}/pin"), 404, "name")


def test_pages_hold_every_model_once(client, train):
    made = [train(**request(name="paged"))["id"] for _ in range(5)]
    listed, path = [], "/models?name=paged&limit=2"
    while path:
        page = client.get(path).json()
        listed, path = listed + page["models"], page["next"]
    assert [model["id"] for model in listed] == made[::-1]
    assert listed[0]["summary"]["rows"] == 200
    assert client.get("/models?name=paged&status=failed").json() == {"models": [], "next": None}
    refused(client.get("/models?limit=0"), 422, "limit")


def test_several_processes_swap_versions_under_load_and_sum_their_metrics(start_server):
    server = start_server(workers=2)
    first, done = server.train(**request(name="live"))["id"], threading.Event()
    (sibling,) = server.children("service.server")

    def connection(avoiding):
        """A client whose one connection the other process has taken."""
        client = httpx.Client(
            base_url=server.url, limits=httpx.Limits(keepalive_expiry=70), timeout=180, trust_env=False
        )
        avoiding.suspend()
        client.get("/health/live")
        avoiding.resume()
        return cleanup.enter_context(contextlib.closing(client))

    def predict(client):
        statuses = []
        while not done.is_set():
            statuses.append(client.post("/models/live/predict", json=ROW).status_code)
        return statuses

    with contextlib.ExitStack() as cleanup, ThreadPoolExecutor() as threads:
        other, main, a, b = map(connection, [psutil.Process(server.process.pid), sibling] * 2)
        loads = [threads.submit(predict, client) for client in (a, b)]
        try:
            for seed in range(1, 5):
                newest = other.post("/train?wait=180", json=request(seed, name="live")).json()["id"]
                until(lambda newest=newest: served(main, "live") == newest, 10)
            main.put("/models/live/pin", json={"version": 1})
            until(lambda: served(other, "live") == first, 10)
            assert served(other, newest) == newest
            main.delete(f"/models/{newest}")
            until(lambda: served(other, newest) is None, 10)
        finally:
            done.set()
        assert {status for load in loads for status in load.result()} == {200}

        def rows_counted(client):
            families = text_string_to_metric_families(client.get("/metrics").text)
            return next(family.samples[0].value for family in families if family.name == "glm_predicted_rows")

        before = rows_counted(other)
        for client in (other, main):
            client.post("/models/live/predict", json={"data": rows(count=50)})
        until(lambda: rows_counted(other) == rows_counted(main) == before + 100, 10)

    sibling.kill()
    until(lambda: set(server.children("service.server")) - {sibling})
    assert server.stop() == 0
