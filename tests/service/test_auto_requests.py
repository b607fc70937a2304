"""auto() through HTTP."""

import numpy as np

from tests.engine.test_auto import made
from tests.service.samples import refused


def rows():
    data, mean = made(600)
    return {name: values.tolist() for name, values in data.items()}, mean


def test_a_found_model_is_served_with_its_account_and_report(client, train):
    data, mean = rows()
    data["size"][::9] = [None] * len(data["size"][::9])
    model = train(family="gaussian", formula="y ~ auto(.)", data=data, constraints={"size": {"monotone": "increasing"}})
    assert "auto(zone, x)" in [term["name"] for term in model["summary"]["auto"]["terms"]]
    reply = client.post(f"/models/{model['id']}/predict", json={"data": data, "include": ["interval"]}).json()
    assert np.median(np.abs(reply["mean"] - mean)) < 0.06
    assert "auto(zone, x)" in client.get(f"/models/{model['id']}/report").text


def test_a_constraint_on_no_column_is_refused_before_a_job_is_queued(client):
    request = {"family": "gaussian", "formula": "y ~ auto(.)", "data": rows()[0]}
    refused(client.post("/train", json=request | {"constraints": {"sise": {"monotone": "increasing"}}}), 422, "'size'")
