"""A model of auto(), with a curve, an interaction and a gap, in each runtime."""

import duckdb
import numpy as np

from glm_engine import fit, to_onnx, to_sql
from tests.engine.test_auto import made, shapes
from tests.export.runtimes import assert_same, run_onnx, run_sql


def test_the_exports_agree_with_the_model():
    data = made(1000)[0]
    is_gap = np.arange(1000) % 7 == 6
    data |= {"y": data["y"] + 2 * is_gap, "size": np.where(is_gap, np.nan, data["size"])}
    model = fit(data, family="gaussian", formula="y ~ auto(age, size, x, zone)")
    assert {"auto(zone, x)", "auto(is.na(size))"} <= shapes(model).keys()
    new = {name: data[name][:30].tolist() for name in ("age", "size", "x", "zone")}
    new["size"] = [None if value != value else value for value in new["size"]]
    new["age"][1], new["x"][2], new["zone"][3] = 40.0, -7.0, "unseen"
    expected = model.predict(new).mean
    assert_same(run_onnx(to_onnx(model), new).ravel(), expected)
    assert_same(run_sql(duckdb.connect(), to_sql(model), new), expected)
