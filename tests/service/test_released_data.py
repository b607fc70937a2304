"""A data directory that the first release wrote opens whole, and its models answer as they did."""

import base64
import json
import tarfile

import numpy as np
import pytest

from glm_engine import Model
from tests.arithmetic import without_avx512
from tests.service.released.write import ARCHIVE, content_type
from tests.service.running import PATIENCE, Server

with tarfile.open(ARCHIVE) as _archive:
    RELEASED = json.load(_archive.extractfile("replies.json"))
MODELS = {model["document"]["name"]: model for model in RELEASED["models"]}
ROWS = RELEASED["rows"]
# The order of a row's sum is free, and moves the last digit or two. Quantiles are found by a search.
ROUNDING, SEARCH = 1e-13, 1e-9
SCORES = ("rows", "deviance", "mean_deviance", "log_likelihood", "rmse", "mae", "accuracy", "auc", "cross_entropy")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        for entry in (entry for entry in archive if entry.isfile()):
            (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    server = Server(folder)
    try:
        with without_avx512():
            server.start()
        yield server.client
    finally:
        server.close()


def assert_same(found, expected, tolerance):
    """All that is expected is there. Today's reply may hold more."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same(found[key], value, SEARCH if key == "quantiles" else tolerance)
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    else:
        assert found == (pytest.approx(expected, rel=tolerance, abs=tolerance) if type(expected) is float else expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did(client, name):
    assert client.get(f"/models/{name}").json()["summary"] == MODELS[name]["document"]["summary"]
    assert len(MODELS[name]["asked"]) > 1
    for asked in MODELS[name]["asked"]:
        body, expected = base64.b64decode(asked["body"]), asked["reply"]
        reply = client.post(f"/models/{name}/{asked['path']}", content=body, headers=content_type(body))
        assert reply.is_success, (reply.text, body[:60])
        if asked["path"] == "evaluate":
            assert_same(reply.json(), {key: expected[key] for key in SCORES if key in expected}, SEARCH)
        else:
            assert_same(reply.json(), expected, ROUNDING)


@pytest.mark.parametrize("name", MODELS)
def test_the_migrated_file_gives_the_summary_that_was_stored(client, name):
    exported = client.get(f"/models/{name}/export").content
    summary, stored = Model.from_json(exported).summary.model_dump(mode="json"), MODELS[name]["document"]["summary"]
    infinite = {"separated": ["(intercept)", "region[north]", "region[west]"], "split": ["(intercept)", "age"]}
    no_ratio = {"ratio": None, "ratio_lower": None, "ratio_upper": None}
    rows = [
        row | no_ratio if row["name"].startswith(("ns(", "poly(")) or row["name"] in infinite.get(name, []) else row
        for row in stored["coefficients"]
    ]
    assert_same(summary, stored | {"coefficients": rows}, ROUNDING)


def test_separated_rows_are_marked(client):
    marks = {name: client.post(f"/models/{name}/predict", json={"data": ROWS}).json() for name in MODELS}
    marks = {name: reply["separated"] for name, reply in marks.items() if "separated" in reply}
    east = np.flatnonzero(np.array(ROWS["region"]) == "east").tolist()
    assert marks == {"separated": east, "split": list(range(len(ROWS["region"])))}


@pytest.mark.parametrize("name", ["premium", "severity"])
def test_exposure_as_an_offset_is_not_mixed_with_a_rate(client, name):
    reply = client.post(f"/models/{name}/update", json={"data": ROWS})
    assert reply.status_code == 422
    assert "`exposure` as an offset" in reply.json()["detail"]


@pytest.mark.parametrize("name", ["ridge", "counts", "grades", "classes", "day-csv", "instant-json"])
def test_the_same_rows_again_leave_the_estimates(client, name):
    request = {"data": ROWS, "name": f"{name}-again"}
    reply = client.post(f"/models/{name}/update", params={"wait": PATIENCE}, json=request)
    assert reply.status_code == 201, reply.text
    before, after = (document["summary"]["coefficients"] for document in (MODELS[name]["document"], reply.json()))
    assert [row["estimate"] for row in after] == pytest.approx([row["estimate"] for row in before], rel=1e-4, abs=1e-5)


def test_queued_jobs_finish_and_data_sets_train(client):
    for name, rows in {"queued": 120, "updated": 240}.items():
        document = client.get(f"/models/{name}", params={"wait": PATIENCE}).json()
        assert document["status"] == "ready", document["error"]
        assert document["summary"]["rows"] == rows
    for dataset in {model["document"]["dataset"] for model in MODELS.values()} - {None}:
        request = {"family": "gaussian", "formula": "size ~ 1", "dataset": dataset}
        summary = client.post("/train", params={"wait": PATIENCE}, json=request).json()["summary"]
        assert summary["coefficients"][0]["estimate"] == pytest.approx(np.mean(ROWS["size"]))
