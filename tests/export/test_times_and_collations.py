"""Exports read a time as the model does, and compare text whatever its collation."""

import datetime

import numpy as np
import psycopg
import pytest

from glm_engine import fit, to_onnx, to_sql
from tests.export.runtimes import assert_same, run_onnx, run_sql

INSTANTS = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=30 * at) for at in range(8)]
ROWS = {"t": list(map(str, INSTANTS)), "y": [1, 3, 2, 5, 4, 8, 6, 9]}


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ ns(t, df=2)", "y ~ C(t)"])
def test_sql_reads_a_timestamp(database, formula):
    model = fit(ROWS, family="gaussian", formula=formula)
    found = run_sql(database, to_sql(model), {"t": [*ROWS["t"], None]}, {"t": "TIMESTAMP"})
    assert_same(found, np.append(model.predict(ROWS).mean, np.nan))


def test_sql_reads_a_date_and_fills_in_a_missing_one(database):
    model, rows = fit(ROWS, family="gaussian", formula="y ~ t", missing="impute"), {"t": ["2024-03-01", None]}
    assert_same(run_sql(database, to_sql(model), rows, {"t": "DATE"}), model.predict(rows).mean)


def test_onnx_takes_days_since_1970():
    model = fit(ROWS, family="gaussian", formula="y ~ t")
    assert_same(run_onnx(to_onnx(model), {"t": [19723 + 1.25 * at for at in range(8)]}), model.predict(ROWS).mean)


def test_sql_tells_north_from_north_in_capitals(database):
    if isinstance(database, psycopg.Connection):
        database.execute("CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    model = fit({"g": ["north", "NORTH"], "y": [1, 2]}, family="gaussian", target="y")
    rows = {"g": ["north", "NORTH", "North"]}
    assert_same(run_sql(database, to_sql(model), rows, {"g": "TEXT COLLATE nocase"}), np.array([1, 2, np.nan]))
