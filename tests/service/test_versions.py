"""Names, versions, pins and lists."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from service.cli import main
from tests.service.running import until
from tests.service.samples import endless, refused, request, rows, started, status, submit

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


def versions(client, name):
    return [model["version"] for model in client.get("/models", params={"name": name}).json()["models"]]


def test_a_retried_delete_never_takes_a_second_version(client, train):
    ids = [train(**request(name="churn"))["id"] for _ in range(6)]
    refused(client.delete("/models/churn"), 409, "several versions", "churn@VERSION", "keep")
    refused(client.delete("/models/churn@1?keep=1"), 422, "goes with a name")
    refused(client.delete(f"/models/{ids[0]}?keep=1"), 422, "goes with a name")
    refused(client.delete("/models/churn@1?kep=1"), 422, "nothing was deleted")
    refused(client.delete("/models/churn?keep=-1"), 422, "keep")
    assert [client.delete("/models/churn@6").status_code for _ in range(2)] == [204, 404]

    client.put("/models/churn/pin", json={"version": 2})
    for _ in range(2):
        assert client.delete("/models/churn?keep=2").status_code == 204
        assert versions(client, "churn") == [5, 4, 2]
    client.delete("/models/churn/pin")
    for _ in range(2):
        assert client.delete("/models/churn?keep=0").status_code == 204
        assert versions(client, "churn") == [5]
    assert [client.delete("/models/churn").status_code for _ in range(2)] == [204, 404]


def test_cancelling_a_name_stops_its_unfinished_versions(client, train):
    ready = train(**request(name="stopped"))["id"]
    refused(client.post("/models/stopped/cancel"), 409, "already ended")
    running, waiting = started(client, endless(name="stopped")), submit(client, endless(name="stopped"))
    assert [client.post("/models/stopped/cancel").json()["id"] for _ in range(2)] == [waiting, waiting]
    assert [status(client, model) for model in (ready, running, waiting)] == ["ready", "cancelled", "cancelled"]


def test_the_command_follows_the_same_rules(server):
    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--url", server.url]).output

    for _ in range(3):
        server.train(**request(name="typed"))
    submit(server.client, endless(name="typed"))
    assert run("cancel", "typed") == "Cancelled typed@4.\n"
    assert "several versions" in run("delete", "typed")
    assert "all but the newest 1" in run("delete", "typed", "--keep", "1")
    assert versions(server.client, "typed") == [4, 3]


def test_a_version_that_did_not_converge_leaves_the_name_with_one_that_did(client, train):
    def short():
        return train(**request(name="kept", solver={"method": "gd", "learning_rate": 1e-6, "epochs": 1}))

    short()
    second = short()
    assert served(client, "kept") == second["id"]
    converged, fourth = train(**request(name="kept")), short()
    assert served(client, "kept") == converged["id"]
    client.post("/models/import?name=kept", content=client.get("/models/kept@4/export").content)
    assert served(client, "kept") == converged["id"]

    client.put("/models/kept/pin", json={"version": 4})
    assert served(client, "kept") == fourth["id"]
    client.delete("/models/kept/pin")
    client.delete("/models/kept?keep=0")
    assert versions(client, "kept") == [3]


def test_a_name_answers_whole_while_its_versions_are_deleted(server):
    server.train(**request(name="rolling"))
    exported, done = server.client.get("/models/rolling/export").content, threading.Event()
    asks = {
        "lower": lambda: server.client.post("/models/rolling/predict", json=ROW | {"include": ["interval"]}),
        '"coefficients"': lambda: server.client.get("/models/rolling"),
        '"curvature":"': lambda: server.client.get("/models/rolling/export"),
    }

    def wrong_replies(part):
        replies = [asks[part]() for _ in iter(done.is_set, True)]
        return [reply.text[:200] for reply in replies if reply.status_code != 200 or part not in reply.text]

    with ThreadPoolExecutor() as threads:
        loads = [threads.submit(wrong_replies, part) for part in asks]
        try:
            for version in range(2, 60):
                server.client.post("/models/import?name=rolling", content=exported)
                assert server.client.delete(f"/models/rolling@{version}").status_code == 204
        finally:
            done.set()
    assert [wrong for load in loads for wrong in load.result()] == []
