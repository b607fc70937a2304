"""Export and import against the running service."""

import sqlite3

import numpy as np
import pytest

from tests.export import samples
from tests.export.runtimes import assert_same, run_onnx, run_sql


@pytest.mark.parametrize("name", ["tariff", "softmax"])
def test_each_format_matches_predict(server, name):
    client, rows = server.client, samples.training(20, 3)
    model = server.train(data=samples.training(), **samples.SPECS[name])["id"]
    files = {form: client.get(f"/models/{model}/export", params={"format": form}) for form in ("json", "onnx", "sql")}
    imported = client.post("/models/import", content=files["json"].content).json()["id"]
    original, copy = (client.post(f"/models/{ref}/predict", json={"data": rows}).json() for ref in (model, imported))
    assert copy["mean"] == original["mean"]
    assert_same(run_onnx(files["onnx"].content, rows), np.array(original["mean"]))
    used = {column: rows[column] for column in samples.model(name).needs.columns}
    assert_same(run_sql(sqlite3.connect(":memory:"), files["sql"].text, used), np.array(original["mean"]))


def test_a_refusal_is_a_422_that_names_the_cause(server):
    model = server.train(family="gaussian", target="y", data={"a": [1, 2, 4, 0], "A": [3, 1, 1, 0], "y": [1, 2, 3, 5]})
    reply = server.client.get(f"/models/{model['id']}/export", params={"format": "sql"})
    assert reply.status_code == 422
    assert "'a' and 'A'" in reply.json()["detail"]


def test_a_damaged_file_is_a_422(server):
    document = samples.model("tariff").to_json().replace(b'"shape":[]', b'"shape":[1]')
    reply = server.client.post("/models/import", content=document)
    assert reply.status_code == 422
    assert "shape" in reply.json()["detail"]
