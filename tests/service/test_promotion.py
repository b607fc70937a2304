"""`promote`. The races are in `test_store` and `test_faults`."""

import json

import pytest
from click.testing import CliRunner

from service.cli import main
from tests.service.samples import as_csv, refused, request, rows

HELD = {"holdout": {"fraction": 0.3}, "promote": {"metric": "deviance", "tolerance": 0}}
WEAK = {"penalty": {"alpha": 100}}


def served(client, name):
    return client.get(f"/models/{name}").json()["version"]


def test_only_a_version_that_is_no_worse_takes_the_name(client, train):
    def promotion(**fields):
        return train(**request(name="guarded", **HELD | fields))["promotion"]

    first = promotion(**WEAK)
    assert (first["promoted"], first["served_version"], first["served_score"]) == (True, None, None)
    better = train(**request(name="guarded", **HELD))
    assert better["served"]
    assert better["promotion"]["score"] == pytest.approx(better["summary"]["holdout"]["deviance"], rel=1e-12)
    assert better["promotion"]["score"] < better["promotion"]["served_score"] == pytest.approx(first["score"])
    assert not promotion(**WEAK)["promoted"]
    assert not promotion(features=["group"], promote={"metric": "gini"})["promoted"]
    assert served(client, "guarded") == 2
    assert promotion()["promoted"]  # A tie.

    client.put("/models/guarded/pin", json={"version": 1})
    held = promotion()
    assert (held["promoted"], held["served_version"], served(client, "guarded")) == (False, 1, 1)
    assert "pinned" in held["reason"]
    client.delete("/models/guarded/pin")
    assert served(client, "guarded") == 5

    loss = first["score"] / better["promotion"]["score"] - 1
    assert [promotion(**WEAK, promote={"tolerance": share * loss})["promoted"] for share in (0.9, 1.1)] == [False, True]


@pytest.mark.parametrize("source", ["data", "dataset"])
def test_a_version_may_drop_a_column_but_not_add_one(client, train, source):
    def promotion(formula, data=None, tolerance=10):
        data = data or rows() | {"odd": [[0]] * 200 if source == "data" else [0] * 200}
        data = data if source == "data" else client.post("/datasets", content=as_csv(data)).json()["id"]
        fields = {"family": "poisson", "formula": formula, "name": f"narrow-{source}", source: data}
        return train(**fields | HELD | {"promote": {"tolerance": tolerance}})["promotion"]

    promotion("y ~ x + group")
    assert "no column 'group'" in promotion("y ~ x", {name: rows()[name] for name in "xy"})["reason"]
    assert "target" in promotion("z ~ x", rows() | {"z": rows()["y"]})["reason"]
    assert promotion("y ~ x")["promoted"]
    wider = promotion("y ~ x + group")
    assert (wider["promoted"], wider["served_version"]) == (False, 4)
    assert wider["score"] < wider["served_score"]
    assert "It needs 'group'" in wider["reason"]


def test_a_family_whose_deviance_is_smaller_by_nature_gains_nothing(train):
    train(**request(name="rescaled", **HELD))
    model = train(**request(name="rescaled", family="negative_binomial", theta=0.1, **HELD | WEAK))
    promotion = model["promotion"]
    assert model["summary"]["holdout"]["deviance"] < promotion["served_score"] < promotion["score"]
    assert not promotion["promoted"]


def test_means_that_the_served_family_forbids_are_not_judged_on_their_own_scale(train):
    held = {"name": "negative", "holdout": {"where": "x < -1"}, "promote": {}}
    train(**request(**held | WEAK))
    promotion = train(**request(family="gaussian", **held))["promotion"]
    assert not promotion["promoted"]
    assert "family does not allow" in promotion["reason"]


def test_a_request_that_cannot_be_judged_is_refused(client):
    for fields, word in [
        (HELD, "`name`"),
        ({"name": "never", "promote": {}}, "`holdout`"),
        (HELD | {"name": "never", "promote": {"metric": "auc"}}, "no score 'auc'"),
        (HELD | {"name": "never", "promote": {"metric": "devience"}}, "Did you mean 'deviance'"),
        (HELD | {"name": "never", "promote": {"tolerance": -1}}, "tolerance"),
    ]:
        refused(client.post("/train", json=request(**fields)), 422, word)
    refused(client.get("/models/never"), 404)


def test_the_command_s_exit_code_tells_the_decision(server):
    def run(options):
        line = f"train - --family poisson --target y --name coded --holdout 0.3 {options} --json --url {server.url}"
        result = CliRunner().invoke(main, line, as_csv(rows()))
        return result.exit_code, json.loads(result.stdout)["served"]

    assert run("--promote") == (0, True)
    assert run("--promote-metric rmse --alpha 100") == (4, False)
    assert run("--alpha 100") == (0, True)
