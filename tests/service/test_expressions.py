"""A model whose target, roles and terms are all calculated, through every route that reads its rows."""

import io

import numpy as np
import pandas as pd
import pytest

from glm_engine import fit

_RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "claims": _RANDOM.poisson(2, 200),
        "days": _RANDOM.integers(0, 366, 200),
        "age": _RANDOM.integers(18, 80, 200),
        "zone": _RANDOM.choice(["north", "south", "east"], 200),
        "size": _RANDOM.uniform(1, 2, 200),
        "start": [f"2024-{month:02}-15" for month in _RANDOM.integers(1, 13, 200)],
        "year": _RANDOM.integers(2021, 2025, 200),
    }
)
SPEC = {
    "family": "quasipoisson",
    "formula": 'pmin(claims, 4) ~ pmax(age, 30) + I(zone == "east") + factor(quarter(start)) + offset(log(size))',
    "exposure": "days / 365",
    "weights": "ifelse(year == 2021, 0.5, 1)",
    "where": "days > 0 & year < 2024",
}
FITTED = ROWS.query("days > 0 and year < 2024")
NEW = ROWS[["age", "zone", "start", "size", "days"]][:5]


@pytest.fixture(scope="module")
def model(train):
    return f"/models/{train(data=ROWS.to_dict('list'), **SPEC)['id']}"


def test_a_prediction_reads_the_columns_behind_the_calculations_and_names_its_target(client, model):
    expected = fit(ROWS, **SPEC).predict(NEW).mean
    assert client.get(f"{model}/schema").json()["required"] == list(NEW)
    reply = client.post(f"{model}/predict", json={"data": NEW.to_dict("list")}).json()
    assert (reply["target"], reply["mean"]) == ("pmin(claims, 4)", pytest.approx(expected))
    as_csv = client.post(f"{model}/predict", content=NEW.to_csv(index=False), headers={"Accept": "text/csv"})
    assert pd.read_csv(io.StringIO(as_csv.text))["mean"].tolist() == pytest.approx(expected)


def test_the_fitted_rows_score_as_the_summary_says(client, model):
    summary, rows = client.get(model).json()["summary"], {"data": FITTED.to_dict("list")}
    assert summary["rows"] == len(FITTED)
    assert client.post(f"{model}/evaluate", json=rows).json()["deviance"] == pytest.approx(summary["deviance"])


def test_the_report_shows_the_columns_behind_the_terms(client, model):
    reply = client.get(f"{model}/report")
    assert reply.status_code == 200, reply.text
    assert all(word in reply.text for word in ("pmin(claims, 4)", "north", "<svg"))
