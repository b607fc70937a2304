"""From a request to a model, and what is refused on the way."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import glm_engine
from tests.service.running import until
from tests.service.samples import as_csv, endless, estimates, final, refused, request, rows, started, status, submit


def test_a_job_is_acknowledged_and_reaches_the_library_s_answer(server, client):
    reply = client.post("/train", json=request())
    assert reply.status_code == 202
    assert reply.headers["location"] == f"/models/{reply.json()['id']}"
    model = final(client, reply.json()["id"])
    assert (model["status"], model["error"]) == ("ready", None)
    assert model["summary"] == glm_engine.fit(rows(), family="poisson", target="y").summary.model_dump(mode="json")
    assert (model["spec"]["link"], model["spec"]["features"]) == ("log", ["x", "group"])
    assert "data" not in model["spec"]
    assert model["progress"]["iteration"] >= 1
    until(lambda: not (server.data_dir / "work" / model["id"]).exists())


def test_every_form_of_rows_gives_one_model(client, train):
    data = rows()
    dataset = client.post("/datasets", content=as_csv(data)).json()["id"]
    records = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    want = estimates(train(**request()))
    assert estimates(train(**request(data=records))) == want
    assert estimates(train(**request(dataset=dataset))) == pytest.approx(want, rel=1e-12)
    matrix = [[x, group] for x, group in zip(data["x"], data["group"], strict=True)]
    assert estimates(train(family="poisson", X=matrix, y=data["y"])) == want


def test_a_matrix_is_never_taken_to_hold_an_id(client, train):
    data, penalty = {"y": rows()["y"], "x0": [f"key {at}" for at in range(200)], "x1": [2] * 200}, {"alpha": 1}
    refused(client.post("/train", json=request(data={"y": data["y"], "key": data["x0"]})), 422, "'key'")
    matrix = list(zip(data["x0"], data["x1"], strict=True))
    model = train(family="poisson", X=matrix, y=data["y"], exposure="x1", penalty=penalty)
    assert model["spec"]["features"] == ["x0"]


def test_a_large_body_is_read_by_a_helper_to_the_same_effect(client, train):
    data = rows(count=60_000)
    want = glm_engine.fit(data, family="poisson", target="y").summary.deviance
    assert train(**request(data=data))["summary"]["deviance"] == pytest.approx(want, rel=1e-12)
    data["y"][59_999] = -1
    assert refused(client.post("/train", json=request(data=data)), 422, "'y'")["errors"][0]["row"] == 59_999


def test_a_small_file_may_unpack_into_a_large_one(client):
    body = gzip.compress(b"y,x\n" + b"1,2\n" * 10**6)
    assert client.post("/datasets", content=body).json()["rows"] == 10**6


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (request(famly="poisson"), ["famly", "'family'"]),
        (request(datset="a"), ["datset", "'dataset'"]),
        (request(family="poison"), ["'poisson'"]),
        (request(target="z"), ["'z'"]),
        (request(data={"y": [1, -1, 2], "x": [1, 2, 3]}), ["'y'", "row 1"]),
        (request(data={"y": [1, 1, 2], "x": [1, float("nan"), 3]}), ["'x'", "Row 1"]),
        (request(data={"y": [1, 1, 2], "x": [1, None, 3]}), ["'x'", "row 1"]),
        (request(data={"y": [1, 1, 2], "x": [1, 2]}), ["'x'"]),
        (request(family="bernoulli", data={"y": [1, 1, 1], "x": [1, 2, 3]}), ["class"]),
        ({"family": "gaussian", "X": [[1], [2, 3]], "y": [1, 2]}, ["Row 1"]),
        ({"family": "gaussian", "target": "y"}, ["exactly one"]),
        (request(data=rows(), dataset="a"), ["exactly one"]),
        (request(dataset="0" * 24), ["no data set"]),
        (request(files="*.parquet"), ["GLM_FILES_ROOT"]),
        (request(name="0" * 24), ["form of an id"]),
        ([], ["JSON object"]),
    ],
)
def test_bad_input_is_refused_at_once_and_leaves_nothing(server, client, body, words):
    before = client.get("/models").json()["models"][:1], set((server.data_dir / "work").iterdir())
    refused(client.post("/train", content=json.dumps(body)), 422, *words)
    assert client.get("/models").json()["models"][:1] == before[0]
    assert set((server.data_dir / "work").iterdir()) <= before[1]


def test_a_failed_fit_says_why_and_is_never_served(client):
    diverging = request(family="gaussian", solver={"method": "gd", "learning_rate": 1e6, "epochs": 500})
    reply = client.post("/train", params={"wait": 180}, json=diverging)
    problem = refused(reply, 422, "learning_rate")
    model = client.get(reply.headers["location"]).json()
    assert (model["status"], model["error"], model["summary"]) == ("failed", problem["detail"], None)
    refused(client.post(f"/models/{model['id']}/predict", json={"data": rows()}), 409, "failed")
    refused(client.post(f"/models/{model['id']}/cancel"), 409, "failed")


def test_cancel_keeps_the_record_and_frees_the_worker(server, client, train):
    running, worker = started(client, endless()), server.workers()
    waited = client.post("/train", params={"wait": 0.05}, json=request())
    assert (waited.status_code, waited.json()["status"]) == (202, "queued")
    for model_id in (waited.json()["id"], running, running):
        assert client.post(f"/models/{model_id}/cancel").json()["status"] == "cancelled"
        assert not (server.data_dir / "work" / model_id).exists()
    train(**request())
    assert status(client, running) == "cancelled"
    assert len(server.workers()) == len(worker)


def test_the_remedy_for_a_cancelled_job_works_with_an_idempotency_key(client):
    def send(key, wait):
        return client.post("/train", params={"wait": wait}, json=endless(), headers={"Idempotency-Key": key})

    client.post(f"/models/{send('cancelled', 0).json()['id']}/cancel")
    refused(send("cancelled", 1), 409, "new Idempotency-Key")
    assert client.delete(f"/models/{send('fresh', 0.01).json()['id']}").status_code == 204


def test_progress_is_live_and_delete_stops_the_fit(client, train):
    model_id = started(client, endless())
    until(lambda: client.get(f"/models/{model_id}").json()["progress"]["iteration"])  # Before that there is no loss.
    first = client.get(f"/models/{model_id}").json()["progress"]
    assert isinstance(first["loss"], float)
    until(lambda: client.get(f"/models/{model_id}").json()["progress"]["iteration"] > first["iteration"])
    assert client.delete(f"/models/{model_id}").status_code == 204
    train(**request())
    refused(client.get(f"/models/{model_id}"), 404, model_id)


def test_an_idempotency_key_makes_one_model_of_many_tries(client):
    def send(body):
        return client.post("/train", json=body, params={"wait": 180}, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(send, [request(name="retried")] * 8))
    assert {(reply.status_code, reply.json()["version"]) for reply in replies} == {(201, 1)}
    refused(send(request(1, name="retried")), 422, "Idempotency-Key")


def test_a_data_set_is_kept_while_a_job_needs_it(client):
    reply = client.post("/datasets", content=as_csv(rows()))
    dataset = reply.json()
    assert (reply.status_code, dataset["rows"], dataset["columns"]) == (201, 200, ["y", "x", "group"])
    assert client.get(reply.headers["location"]).json() == dataset == client.get("/datasets").json()["datasets"][0]
    job = submit(client, endless(dataset=dataset["id"]))
    refused(client.delete(f"/datasets/{dataset['id']}"), 409, job)
    client.post(f"/models/{job}/cancel")
    assert client.delete(f"/datasets/{dataset['id']}").status_code == 204
    refused(client.get(f"/datasets/{dataset['id']}"), 404)


def test_an_update_is_a_new_model_that_outlives_its_parent(client, train):
    first, second = rows(1), rows(2)
    parent = train(**request(family="gaussian", data=first, name="updated"))
    blocker = started(client, endless())
    child = client.post("/models/updated/update", json={"data": second}).json()
    assert (child["parent"], child["name"]) == (parent["id"], None)
    assert client.get("/models/updated").json() == parent
    client.delete(f"/models/{parent['id']}")
    client.delete(f"/models/{blocker}")
    both = train(**request(family="gaussian", data={name: first[name] + second[name] for name in first}))
    assert estimates(final(client, child["id"])) == pytest.approx(estimates(both), rel=1e-9)
    named = client.post(f"/models/{child['id']}/update?wait=180&name=updated", content=as_csv(second))
    assert (named.status_code, named.json()["version"]) == (201, 2)
    refused(client.post("/models/updated/update", json={"data": {"y": [1]}}), 422, "'x'")


def test_evaluation_takes_json_a_file_or_a_data_set(client, train):
    model = train(**request())
    path, csv = f"/models/{model['id']}/evaluate", as_csv(rows())
    dataset = client.post("/datasets", content=csv).json()["id"]
    for body in ({"json": {"data": rows()}}, {"content": csv}, {"json": {"dataset": dataset}}):
        assert client.post(path, **body).json()["deviance"] == pytest.approx(model["summary"]["deviance"])
    as_matrix = {"X": [[x] for x in rows()["x"]], "y": rows()["y"]}
    renamed = train(family="poisson", formula="n ~ x0", data={"n": rows()["y"], "x0": rows()["x"]})
    scores = client.post(f"/models/{renamed['id']}/evaluate", json=as_matrix).json()
    assert scores["deviance"] == pytest.approx(renamed["summary"]["deviance"])
    unseen = {"data": rows() | {"group": ["new"] * 200}}
    refused(client.post(path, json=unseen), 422, "'new'")
    assert client.post(path, json=unseen | {"unseen": "average"}).status_code == 200
    refused(client.post(path, json={"data": rows(), "dataset": dataset}), 422, "exactly one")


def test_an_exported_model_predicts_the_same_once_imported(client, train):
    model = train(**request(name="exported"))
    exported = client.get("/models/exported/export").content
    copy = client.post("/models/import", content=exported).json()
    assert (copy["name"], copy["summary"]) == (None, model["summary"])
    ask = {"data": rows(3), "include": ["interval"]}
    old, new = (client.post(f"/models/{m['id']}/predict", json=ask).json() for m in (model, copy))
    assert (old["mean"], old["upper"]) == (new["mean"], new["upper"])
    assert client.post("/models/import?name=exported", content=exported).json()["version"] == 2
    assert set(client.get("/models/exported/schema").json()["properties"]) == {"x", "group"}
    refused(client.post("/models/import", content=exported[:-20]), 422)
    refused(client.post("/models/import", json={"format": "other"}), 422)


def test_families(client):
    families = {family["name"]: family for family in client.get("/families").json()["families"]}
    assert len(families) == 16
    assert client.get("/families/perceptron").json() == families["perceptron"]
    refused(client.get("/families/gama"), 404, "'gamma'")
