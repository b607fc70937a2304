"""The marks and refusals that keep a number from being silently wrong reach the user in every form."""

import numpy as np
import pytest

from tests.service.running import PATIENCE

ROWS = {"g": list("aabbcc"), "y": [0, 0, 1, 2, 3, 1], "years": [1, 2, 1, 2, 1, 2]}


@pytest.fixture(scope="module")
def model(train):
    return train(family="poisson", formula="y ~ g", weights="years", data=ROWS)["id"]


def test_a_separated_row_is_marked_in_each_form_of_reply(client, model):
    request = {"data": {"g": ["b", "a"]}}
    assert client.post(f"/models/{model}/predict", json=request).json()["separated"] == [1]
    assert "separated" not in client.post(f"/models/{model}/predict", json={"data": {"g": ["b"]}}).json()
    lines = client.post(f"/models/{model}/predict", json=request, headers={"accept": "text/csv"}).text.splitlines()
    assert [line.split(",")[-1].strip('"') for line in lines] == ["separated", "false", "true"]
    tensor = {"name": "g", "datatype": "BYTES", "shape": [2], "data": ["b", "a"]}
    reply = client.post(f"/v2/models/{model}/infer", json={"inputs": [tensor], "outputs": [{"name": "separated"}]})
    assert reply.json()["outputs"][0]["data"] == [False, True]


def test_an_unseen_group_is_marked_in_each_form_of_reply(client, train):
    model = train(family="poisson", formula="y ~ (1 | g)", data=ROWS)["id"]
    path, request = f"/models/{model}/predict", {"data": {"g": ["b", "new"]}}
    assert client.post(path, json=request).json()["unseen"] == [{"column": "g", "rows": [1]}]
    assert "unseen" not in client.post(path, json={"data": {"g": ["b"]}}).json()
    lines = client.post(path, json=request, headers={"accept": "text/csv"}).text.splitlines()
    assert [line.split(",")[-1] for line in lines] == ["unseen", "", "g"]
    inputs = {"inputs": [{"name": "g", "datatype": "BYTES", "shape": [2], "data": ["b", "new"]}]}
    assert client.post(f"/v2/models/{model}/infer", json=inputs).json()["parameters"]["unseen"] == '["g"]'
    reply = client.post(f"/v2/models/{model}/infer", json=inputs | {"outputs": [{"name": "unseen"}]})
    assert reply.json()["outputs"][0]["data"] == [False, True]


@pytest.mark.parametrize("form", ["json", "file", "dataset"])
def test_scores_name_their_weights_and_refuse_a_near_miss(client, model, form):
    def score(name):
        file = f"g,y,{name}\na,0,1\nb,2,2\n".encode()
        if form == "file":
            return client.post(f"/models/{model}/evaluate", content=file)
        rows = {"data": {"g": ["a", "b"], "y": [0, 2], name: [1, 2]}}
        if form == "dataset":
            rows = {"dataset": client.post("/datasets", content=file).json()["id"]}
        return client.post(f"/models/{model}/evaluate", json=rows)

    assert (score("years").json()["weights"], score("other").json()["weights"]) == ("years", None)
    refusal = score("Years")
    assert refusal.status_code == 422
    assert "Did you mean 'Years'" in refusal.json()["detail"]


def test_an_update_far_from_a_refit_fails_with_the_remedy(client, train):
    random = np.random.default_rng(0)
    first = train(family="poisson", formula="y ~ 1", data={"y": random.poisson(1, 2000).tolist()})
    tripled = {"data": {"y": random.poisson(3, 2000).tolist()}}
    reply = client.post(f"/models/{first['id']}/update", params={"wait": PATIENCE}, json=tripled)
    assert reply.status_code == 422
    assert "Train on all the rows" in reply.json()["detail"]
