"""Margins, residuals, the covariance and the options of inference, through HTTP and the command."""

import json
import shlex

import numpy as np
import pytest

from glm_engine import fit
from tests.reference.inference.test_after_the_fit import SPECS, TABLES
from tests.service.test_command import rows_of, run  # noqa: F401

CARS, SPEC = TABLES["cars"], SPECS["cars_gamma"]
CSV = "\n".join(",".join(map(str, row)) for row in [CARS, *zip(*CARS.values(), strict=True)])


@pytest.fixture(scope="module")
def cars(train):
    """The model's path, and the library's model of the same request."""
    return f"/models/{train(data=CARS, name='cars', **SPEC)['id']}", fit(CARS, **SPEC)


def estimates(found):
    return [(own["estimate"], own["std_error"]) for own in found["margins"]]


def test_margins_take_rows_in_any_form(client, cars):
    path, model = cars
    wanted = model.margins(CARS, variables=["wt", "cyl"], by=["am"])
    unlabelled = {name: cells for name, cells in CARS.items() if name != "mpg"}
    dataset = client.post("/datasets", content=CSV).json()["id"]
    asked = {"variables": ["wt", "cyl"], "by": ["am"]}
    for request in (
        {"json": asked | {"data": unlabelled}},
        {"json": asked | {"dataset": dataset}},
        {"content": CSV, "params": asked},
    ):
        found = client.post(f"{path}/margins", **request).json()
        np.testing.assert_allclose(estimates(found), estimates(wanted), 1e-9)
        assert (found["weights"], found["margins"][1]["by"]) == ("carb", {"am": 1})
    refused = client.post(f"{path}/margins", json={"data": CARS, "variables": ["weight"]})
    assert (refused.status_code, "'weight'" in refused.json()["detail"]) == (422, True)


def test_residuals_and_the_covariance(client, cars):
    path, model = cars
    found = client.post(f"{path}/residuals", content=CSV, params={"where": "am == 1"}).json()
    for name, values in model.residuals(CARS, "am == 1").items():
        assert found[name] == pytest.approx(values)
    assert found["row"][:4] == [0, 1, 2, 17]
    found = client.get(f"{path}/covariance", params={"names": ["wt", "wt:hp"]}).json()
    np.testing.assert_allclose(found["matrix"], model.covariance(["wt", "wt:hp"])["matrix"])
    assert client.get(f"{path}/covariance", params={"names": "x"}).status_code == 422


def test_a_prediction_interval_in_a_table(client, cars):
    path, model = cars
    reply = client.post(
        f"{path}/predict", params={"include": "prediction_interval"}, content=CSV, headers={"Accept": "text/csv"}
    )
    found = [float(row["prediction_upper"]) for row in rows_of(reply.text)]
    assert found == pytest.approx(model.predict(CARS, include=["prediction_interval"]).prediction_upper)


def test_the_commands(run, cars, tmp_path):  # noqa: F811
    (file := tmp_path / "cars.csv").write_text(CSV)
    file, model = shlex.quote(str(file)), cars[1]
    assert "c6 - c4" in run(f"margins cars {file} --by am").stdout
    found = json.loads(run(f"margins cars {file} --variables hp --contrast wt 2,3.5 --json").stdout)
    np.testing.assert_allclose(estimates(found), estimates(model.margins(CARS, variables={"hp": None, "wt": [2, 3.5]})))
    leverage = [float(row["leverage"]) for row in rows_of(run(f"residuals cars {file}").stdout)]
    assert leverage == pytest.approx(model.residuals(CARS)["leverage"])
    assert run("covariance cars wt hp").stdout.split()[:3] == ["wt", "hp", "wt"]
    for command in ("predict", "score -o -"):
        rows = rows_of(run(f"{command} cars {file} --include prediction_interval").stdout)
        assert float(rows[0]["prediction_lower"]) < float(rows[0]["mean"]) < float(rows[0]["prediction_upper"])

    def spec(options):
        return json.loads(run(f"train {file} --family gaussian --formula 'mpg ~ wt' {options} --json").stdout)["spec"]

    assert spec("--tests likelihood")["tests"] == "likelihood"
    assert spec("--cluster carb --cluster gear")["covariance"] == {"cluster": ["carb", "gear"]}
    assert spec("--alpha cv --n-alphas 2 --fold-group carb")["penalty"]["group"] == "carb"
