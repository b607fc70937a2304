import pytest

from tests.service.samples import refused, request, rows


def test_constraints_hold_in_predictions_and_are_marked(client, train):
    model = train(**request(constraints={"x": {"max": -0.5}}))
    slope = next(row for row in model["summary"]["coefficients"] if row["name"] == "x")
    assert (slope["estimate"], slope["std_error"], slope["constraint"]) == (-0.5, None, "max")
    assert model["summary"]["constraints"] == [{"name": "x", "binds": True}]
    data = {"x": [0, 1], "group": rows()["group"][:1] * 2}
    eta = client.post(f"/models/{model['id']}/predict", json={"data": data, "include": ["eta"]}).json()["eta"]
    assert eta[1] - eta[0] == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("constraints", "named"),
    [({"x": {"monotone": "increasing", "max": -1}}, "contradict"), ({"xx": {"min": 0}}, "'xx'")],
)
def test_constraints_that_cannot_hold_are_refused_before_a_job_is_queued(client, constraints, named):
    refused(client.post("/train", json=request(constraints=constraints)), 422, named)
