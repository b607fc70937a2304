"""Knowing what is live: metrics and log lines by version, and tags."""

import json

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from service.cli import main
from tests.service.running import until
from tests.service.samples import as_csv, refused, request, rows


def by_model(client):
    """For each name and version, its samples."""
    found = {}
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for sample in family.samples if family.name.startswith("glm_model_") else ():
            series = found.setdefault((sample.labels["name"], sample.labels["version"]), {})
            series[sample.name.removeprefix("glm_model_").removesuffix("_total")] = sample.value
    return found


def test_every_way_to_predict_is_counted_under_the_version_that_answered(server, client, train):
    train(**request(name="watched"))
    model, data = train(**request(1, name="watched")), {"x": [0, 50, 0], "group": ["a", "a", "z"]}
    mean = client.post("/models/watched@1/predict", json={"data": data, "unseen": "average"}).json()["mean"]
    client.post("/models/watched/predict", json={"data": data, "unseen": "average"})
    for path in ("predict", "predict/file"):
        assert client.post(f"/models/watched/{path}?unseen=average", content=as_csv(data)).is_success
    refused(client.post("/models/watched/predict", json={"data": data}), 422)
    client.post(
        "/v1/models/watched:predict", json={"instances": [{"x": 0, "group": "a"}]}, headers={"X-Request-ID": "v1"}
    )

    until(lambda: by_model(client)["watched", "2"]["requests"] == 5)
    first, second = (by_model(client)["watched", version] for version in "12")
    assert first["mean_prediction"] == pytest.approx(first["prediction_sum"] / 3) == pytest.approx(sum(mean) / 3)
    assert [second[name] for name in ("refusals", "rows", "unseen_rows", "extrapolated_rows")] == [1, 10, 3, 3]
    line = json.loads(until(lambda: [line for line in server.log().splitlines() if '"request_id":"v1"' in line])[0])
    assert (line["model"], line["name"], line["version"]) == (model["id"], "watched", 2)


def test_the_series_are_bounded_and_no_count_is_lost(start_server, client, train):
    exported = client.get(f"/models/{train(**request())['id']}/export").content
    server = start_server(max_metric_models=2, workers=2, fit_workers=0)
    for _ in range(5):
        version = server.client.post("/models/import?name=m", content=exported).json()["version"]
        for _ in range(4):  # Each on a connection of its own, which either process may take.
            server.client.post(f"/models/m@{version}/predict", json={"data": rows()}, headers={"Connection": "close"})
    expected = {("m", "5"): 4, ("m", "4"): 4, ("(other)", ""): 12}
    until(lambda: {key: series["requests"] for key, series in by_model(server.client).items()} == expected, 20)


def test_models_are_found_by_their_tags(server, client, train):
    def found(*tags):
        return [model["id"] for model in client.get("/models", params={"tag": tags}).json()["models"]]

    def run(*arguments, stdin=None):
        return json.loads(CliRunner().invoke(main, [*arguments, "--json", "--url", server.url], stdin).stdout)

    one = train(**request(tags={"équipe": "pricing", "source": "s3://a=b"}))
    two = run("update", one["id"], "-", "--tag", "équipe=claims", stdin=as_csv(rows(1)))
    exported = client.get(f"/models/{one['id']}/export").content
    kept, retagged = run("import", "-", stdin=exported), run("import", "-", "--tag", "équipe=", stdin=exported)
    assert [model["tags"] for model in (two, kept, retagged)] == [{"équipe": "claims"}, one["tags"], {"équipe": ""}]
    assert found("équipe:pricing", "source=s3://a=b") == [kept["id"], one["id"]]
    assert found("équipe:claims", "source") == found("équipe:%") == []
    assert len(found("équipe")) == 4
    assert [model["id"] for model in run("models", "--tag", "équipe=claims")["models"]] == [two["id"]]

    refused(client.get("/models?tags=a:b"), 422, "tag=KEY:VALUE")
    refused(client.get("/models?tag=%00"), 422, "printable")
    for tags in ({"a:b": "c"}, {"a": 1}, {"a": "\0"}):
        refused(client.post("/train", json=request(tags=tags)), 422, "tags")
