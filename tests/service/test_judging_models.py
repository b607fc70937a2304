"""Holdout, evaluate, compare and drift, through HTTP and the command."""

import json

import pandas as pd
import pytest

from glm_engine import compare, fit
from service.cli import validation
from tests.engine.samples import simulate
from tests.service.samples import refused
from tests.service.test_command import rows_of, run  # noqa: F401

ROWS = pd.DataFrame(simulate("bernoulli", rows=600)[0]).round(3).assign(shop=["north", "07", "<b>"] * 200)
ROWS = ROWS.assign(y=ROWS.y.map({0: "no", 1: "yes"}), day=[f"2024-0{1 + row // 100}-15" for row in range(600)])
DATA, CSV = ROWS.to_dict("list"), ROWS.to_csv(index=False)
REQUESTS = [{"family": "bernoulli", "formula": formula} for formula in ("y ~ b", "y ~ a + b + g")]


@pytest.fixture(scope="module")
def models(train):
    """The versions of `judged`, as the library fits them."""
    for request in REQUESTS:
        train(**request, data=DATA, name="judged")
    return [fit(ROWS, **request) for request in REQUESTS]


@pytest.fixture(scope="module")
def dataset(client):
    uploaded = client.post("/datasets", content=CSV).json()["id"]
    yield uploaded
    client.delete(f"/datasets/{uploaded}")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rows.csv").write_text(CSV)
    return tmp_path / "rows.csv"


def in_each_way(client, path, dataset, **options):
    """The one reply to JSON, to a file and to a data set."""
    replies = [
        client.post(path, json=options | {"data": DATA}),
        client.post(path, params=options, content=CSV, headers={"Content-Type": "text/csv"}),
        client.post(path, json=options | {"dataset": dataset}),
    ]
    assert [reply.status_code for reply in replies] == [200] * 3, [reply.text for reply in replies]
    assert replies[0].json() == replies[1].json() == replies[2].json()
    return replies[0].json()


def alike(reply, expected):
    """The reply has what the library gives, to nine digits."""
    if isinstance(expected, dict):
        return all(alike(reply[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(reply) == len(expected) and all(map(alike, reply, expected))
    return reply == (pytest.approx(expected, rel=1e-9, abs=1e-9) if isinstance(expected, float) else expected)


def test_a_holdout_its_threshold_and_the_hash(client, train, dataset):
    request = REQUESTS[1] | {"holdout": {"fraction": 0.25, "group": "day"}, "threshold": 0.3}
    expected = fit(ROWS, **request).summary.model_dump()
    for rows in ({"data": DATA}, {"dataset": dataset}):
        model = train(**request, **rows)
        assert alike(model["summary"], {name: expected[name] for name in ("rows", "holdout", "data_hash")})
    for options, threshold in (({}, 0.3), ({"threshold": 0.7}, 0.7)):
        found = client.post(f"/models/{model['id']}/predict", json={"data": DATA, "top_k": 1} | options).json()
        assert found["label"] == ["yes" if mean >= threshold else "no" for mean in found["mean"]]
        assert found["top_classes"] == [["yes" if mean > 0.5 else "no"] for mean in found["mean"]]
    refused(client.post("/train", json=REQUESTS[0] | {"data": DATA, "holdout": {"fraction": 1e-9}}), 422, "takes none")


def test_evaluate_by_columns_that_the_model_lacks(client, models, dataset):
    options = {"by": ["shop", "g:day"], "threshold": 0.4, "level": 0.9}
    found = in_each_way(client, "/models/judged/evaluate", dataset, **options)
    assert alike(found, models[1].evaluate(ROWS, **options))
    assert [group["levels"] for group in found["by"][0]["groups"]] == [["07"], ["<b>"], ["north"]]
    refused(client.post("/models/judged/evaluate", params={"by": "shops"}, content=CSV), 422, "Did you mean 'shop'")


def test_compare_and_its_pages(client, models, dataset):
    found = in_each_way(client, "/compare", dataset, models=["judged@1", "judged"])
    assert alike(found, compare(*models, ROWS))
    assert found["models"] == [client.get(f"/models/judged@{version}").json()["id"] for version in (1, 2)]
    assert f"dataset={dataset}" in client.get("/compare", params={"models": "judged@1,judged"}).text
    page = client.get("/compare", params={"models": "judged@1,judged", "dataset": dataset})
    assert "judged@2 does better" in page.text
    refused(client.post("/compare", json={"models": ["judged"], "data": DATA}), 422, "models")
    refused(client.post("/compare", json={"models": ["judged", "absent"], "data": DATA}), 404, "absent")


def test_drift_and_a_model_without_histograms(client, models, dataset):
    found = in_each_way(client, "/models/judged/drift", dataset)
    assert alike(found, models[1].drift(ROWS))
    assert not found["drifted"]
    file = client.get("/models/judged/export").json()
    older = client.post("/models/import", json=file | {"histograms": None}).json()["id"]
    refused(client.post(f"/models/{older}/drift", json={"data": DATA}), 422, "without histograms")


def test_the_commands(run, models, file, tmp_path, monkeypatch):  # noqa: F811
    trained = run(f"train {file} --family bernoulli --formula 'y ~ a' --holdout 0.2 --threshold 0.3 --json").stdout
    assert alike(json.loads(trained)["summary"]["holdout"], {"rows": 120, "threshold": 0.3})
    assert "top_probabilities[2]" in rows_of(run(f"predict judged {file} --top-k 2 --threshold 0.1").stdout)[0]
    assert "\nnorth   200" in run(f"evaluate judged {file} --by shop").stdout
    text = run(f"compare judged@1 judged@2 {file} -o {tmp_path / 'page.html'}").stdout
    for words in ("judged@2 does better", "3 degrees of freedom", "Double lift"):
        assert words in " ".join(text.split())
    assert "<svg" in (tmp_path / "page.html").read_text()

    assert "No drift" in run(f"drift judged {file} --check").stdout
    ROWS.assign(g="x").drop(columns="y").to_csv(file, index=False)
    monkeypatch.setattr(validation, "_LARGEST_BODY", 0)
    assert "New levels of g: x" in run(f"drift judged {file} --check", code=5).stdout
