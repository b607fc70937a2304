"""No request holds up another: costly predictions run apart, take turns, and stop when nobody waits for them."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.service.running import PATIENCE, Server, until
from tests.service.samples import refused
from tests.service.wire import Wire, message

RNG = np.random.default_rng(5)
DATA = {"a": RNG.normal(size=1000).tolist(), "b": RNG.normal(size=1000).tolist(), "y": [*range(100)] * 10}
ROW = {"a": [0.5], "b": [0.1]}
# Minutes of work, in a body that is small enough to be read on the event loop.
ENDLESS = message("/models/classes/predict", {"data": {"a": [0] * 80_000, "b": [0] * 80_000}, "include": ["interval"]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with contextlib.closing(Server(tmp_path_factory.mktemp("costly"), drain_seconds=0.5)) as own:
        own.start().train(family="softmax", name="classes", target="y", data=DATA)
        own.train(family="gaussian", name="line", target="y", data=DATA)
        yield own


def lanes(server):
    return server.children("service.predict.lane_process")


def seconds_used(server):
    return sum(sum(lane.cpu_times()[:2]) for lane in lanes(server))


def is_idle(server):
    before = seconds_used(server)
    time.sleep(0.3)
    return seconds_used(server) == before and all(lane.status() == psutil.STATUS_SLEEPING for lane in lanes(server))


@contextlib.contextmanager
def under_way(server, count):
    """Endless requests, whose clients leave at the end."""
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(count)]
        before = seconds_used(server)
        for wire in wires:
            wire.send(ENDLESS)
        until(lambda: seconds_used(server) > before + 0.5 and len(lanes(server)) == 2)
        yield wires


def predict(server, **request):
    return server.client.post("/models/line/predict", **request)


def test_costly_requests_hold_up_no_other_and_stop_when_their_clients_leave(server):
    mean = predict(server, json={"data": ROW}).json()["mean"]
    with under_way(server, 4):
        assert predict(server, json={"data": ROW}).json()["mean"] == mean
        assert predict(server, json={"data": ROW, "include": ["interval"]}).json()["lower"] < mean
        assert predict(server, content=b"a,b\n0.5,0.1\n").json()["mean"] == mean
        # This one is long too, so it takes turns with them.
        assert predict(server, content=json.dumps({"data": ROW}).ljust(5_000_000)).json()["mean"] == mean
        assert not is_idle(server)
    until(lambda: is_idle(server), 30)
    until(lambda: server.log().count('"status":499') == 4)


def test_a_large_prediction_does_not_wait_behind_uploads(server):
    with ThreadPoolExecutor(2) as clients:
        (helper,) = server.children("service.jobs.helpers")
        helper.suspend()
        try:
            upload = clients.submit(server.client.post, "/datasets", content=b"a\n" + b"1\n" * 10**6)
            assert predict(server, content=json.dumps({"data": ROW}).ljust(5_000_000)).status_code == 200
            assert len(server.children("service.jobs.helpers")) == 1
            assert not upload.done()
        finally:
            helper.resume()
        assert upload.result().status_code == 201


def test_blocks_in_a_lane_make_the_reply_that_the_event_loop_makes(server):
    few = {"a": DATA["a"][:3], "b": [0, 99, 0]}
    small = predict(server, json={"data": few, "include": ["contributions"]}).json()
    many = {name: cells * 25_000 for name, cells in few.items()}
    large = predict(server, json={"data": many, "include": ["contributions"]}).json()
    assert large["mean"] == small["mean"] * 25_000
    assert large["contributions"] == {name: part * 25_000 for name, part in small["contributions"].items()}
    assert large["extrapolated"] == [{"column": "b", "rows": list(range(1, 75_000, 3))}]
    many["b"][70_000] = None
    refused(predict(server, json={"data": many}), 422, "row 70000")


def test_a_penalised_model_is_held_to_the_reply_limit(server):
    formula = "y ~ (" + " + ".join(f"I(a + {at} * b)" for at in range(1, 41)) + ")^2"
    server.train(family="gaussian", name="ridge", formula=formula, penalty={"alpha": 1}, data=DATA)
    request = {"data": {"a": [0] * 150_000, "b": [0] * 150_000}, "include": ["contributions"]}
    refused(server.client.post("/models/ridge/predict", json=request), 413, "GLM_MAX_REPLY_VALUES")


def test_a_lane_that_dies_refuses_its_requests_and_is_replaced(server):
    with under_way(server, 1) as (wire,):
        for lane in lanes(server):
            lane.kill()
        status, problem = wire.reply()
        assert (status, "again" in problem["detail"]) == (503, True)
    until(lambda: predict(server, json={"data": ROW, "include": ["interval"]}).is_success)


def test_costly_work_does_not_outlast_the_server(server):
    """The last of this module, since it stops the server."""
    with under_way(server, 2) as wires:
        processes = lanes(server)
        server.process.terminate()
        assert [wire.reply()[0] for wire in wires] == [503, 503]
    assert server.process.wait(PATIENCE) == 0
    until(lambda: not any(lane.is_running() and lane.status() != psutil.STATUS_ZOMBIE for lane in processes))
