"""Export and import against the running service."""

import re
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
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


def test_the_manuals_examples_run(server, tmp_path, monkeypatch):
    root, client = Path(__file__).parents[2], server.client
    dataset = client.post("/datasets", content=(root / "examples/insurance.csv").read_bytes()).json()["id"]
    request = {"family": "poisson", "formula": "claims ~ C(district) + engine + age", "exposure": "holders"}
    model = server.train(dataset=dataset, **request)["id"]
    (tmp_path / "motor.onnx").write_bytes(client.get(f"/models/{model}/export", params={"format": "onnx"}).content)
    (tmp_path / "examples").symlink_to(root / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (root / "docs/export.md").read_text(), re.DOTALL):
        exec(example, names)
    assert_same(
        names["mean"], np.array(client.post(f"/models/{model}/predict", json={"data": names["row"]}).json()["mean"])
    )
    policies = pd.read_csv("examples/insurance.csv")
    found = run_sql(sqlite3.connect(":memory:"), names["query"], policies.to_dict("list"))
    assert_same(found, names["search"].predict(policies.drop(columns="claims")))
