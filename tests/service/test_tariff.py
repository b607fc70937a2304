"""The rating table and the product of models, through HTTP."""

import csv
import io

import jsonschema_rs
import numpy as np
import openpyxl
import pytest

from tests.service.samples import refused
from tests.tariff.portfolio import policies, prices, risks

AWKWARD = ["007", "1-2", "=1+1", "1E5", "a,b", "#N/A"]


@pytest.fixture(scope="module")
def data():
    return policies(600) | {"code": AWKWARD * 100}


@pytest.fixture(scope="module")
def premium(client, train, data):
    formula = "claims ~ code + cut(age, c(25, 60)) + east + (1 | agent)"
    train(family="poisson", formula=formula, exposure="years", data=data, name="tariff-count")
    train(family="gamma", formula="cost ~ zone + east", weights="claims", data=data, name="tariff-cost")
    rows = {"data": risks(data, 30)}
    means = [client.post(f"/models/tariff-{part}/predict", json=rows).json()["mean"] for part in ("count", "cost")]
    request = {"product": ["tariff-count@1", "tariff-cost"], "loading": 1.06, "name": "tariff-premium"}
    reply = client.post("/models/combine", json=request)
    assert reply.status_code == 201, reply.text
    assert client.delete("/models/tariff-cost").status_code == 204
    return reply.json(), 1.06 * np.prod(means, axis=0)


def test_a_product_is_an_ordinary_model_that_outlives_its_parts(client, premium, data):
    document, expected = premium
    assert (document["status"], document["version"]) == ("ready", 1)
    assert [part["name"] for part in document["summary"]["parts"]] == ["tariff-count@1", "tariff-cost@1"]
    names = [coefficient["name"] for coefficient in document["summary"]["coefficients"]]
    assert {"tariff-count@1: east", "tariff-cost@1: east"} <= set(names)
    assert client.post("/models/combine", json={"product": ["tariff-count"], "name": "tariff-premium"}).is_success
    assert client.put("/models/tariff-premium/pin", json={"version": 1}).is_success
    found = client.post("/models/tariff-premium/predict", json={"data": risks(data, 30), "include": ["interval"]})
    np.testing.assert_allclose(found.json()["mean"], expected, rtol=1e-12)
    assert client.post("/models/tariff-premium/evaluate", json={"data": data}).json()["gini"] > 0
    assert "tariff-cost@1" in client.get("/models/tariff-premium/report").text
    imported = client.post("/models/import", content=client.get("/models/tariff-premium/export").content).json()
    assert client.get(f"/models/{imported['id']}/table").json() == client.get("/models/tariff-premium/table").json()


def test_the_table_gives_the_price_and_is_as_described(client, premium, data):
    document, openapi = client.get(f"/models/{premium[0]['id']}/table").json(), client.get("/openapi.json").json()
    np.testing.assert_allclose(prices(document, risks(data, 30)), premium[1], rtol=1e-10)
    jsonschema_rs.validate({"$ref": "#/components/schemas/RatingTable", "components": openapi["components"]}, document)


def test_the_files_hold_the_same_rows_and_levels_stay_text(client, premium):
    path, options = f"/models/{premium[0]['id']}/table", {"bands": 3, "base": "first"}
    document = client.get(path, params=options).json()
    lines = list(csv.DictReader(io.StringIO(client.get(path, params=options | {"format": "csv"}).text)))
    book = openpyxl.load_workbook(io.BytesIO(client.get(path, params=options | {"format": "xlsx"}).content))
    assert float(lines[0]["relativity"]) == document["base"] == pytest.approx(book["Base"]["B1"].value)
    for number, table in enumerate(document["tables"], 1):
        expected = [row["relativity"] for row in table["rows"]] + [table["otherwise"]] * bool(table["otherwise"])
        header, *rows = book[table["columns"][0]].values
        assert [row[header.index("relativity")] for row in rows] == pytest.approx(expected)
        assert [float(line["relativity"]) for line in lines if line["table"] == str(number)] == expected
    cells = book["code"]["A"][1:] + book["agent"]["A"][1:2]
    assert [(cell.value, cell.data_type) for cell in cells] == [(level, "s") for level in [*sorted(AWKWARD), "0"]]
    written = {line["level_1"] for line in lines if line["name"] == "code"}
    assert written == set(AWKWARD) - {"=1+1"} | {"'=1+1"}


def test_refusals(client, train, premium, data):
    labels = train(family="gamma", formula="cost ~ C(age)", weights="claims", data=data)
    refused(client.post("/models/combine", json={"product": ["tariff-count", labels["id"]]}), 422, "'age'")
    refused(client.post("/models/combine", json={"product": ["tariff-count", "tariff-count@1"]}), 422, "twice")
    refused(client.post("/models/combine", json={"product": ["tariff-count"], "loading": 0}), 422, "loading")
    refused(client.post("/models/combine", json={"product": ["tariff-count", "absent"]}), 404, "absent")
    refused(client.get("/models/tariff-count/table", params={"format": "pdf"}), 422, "format")
