"""Every function of the expression language means in each runtime what it means in NumPy."""

import datetime

import numpy as np
import pytest

from glm_engine import InputError, fit, to_onnx, to_sql
from glm_engine.formula.functions import FUNCTIONS, TIME_PARTS
from tests.export.runtimes import assert_same, predicted, run_onnx, run_sql

SQL_ALONE = ("asin", "acos", "atan")
POINTS = [0.15, -2.5, -1.0, -0.5, 0.0, 1e-9, 0.5, 0.75, 1.0, 1.5, 8.0, 10.0, None]
ROWS = {"x": [x for x in POINTS for _ in range(4)], "z": [0.5, -1.0, 0.0, None] * len(POINTS)}
TIMES = ["2024-02-29 23:59:00", "1969-12-31 00:00:00", "2000-12-31 08:00:00", "2100-03-01 17:07:00"]


def written(name):
    arguments = ["x", "z", "2"][: len(FUNCTIONS[name].names)] if name != "round" else ["x", "1"]
    if name[0].isalpha():
        return f"{name}({', '.join(arguments)})" if arguments else f"pmin(x, {name})"
    return f"(x {name} z)" if name != "!" else "(!x)"


def model_of(terms, rows):
    """Its mean is a mix of the terms, each of which counts as 7 where it has no finite value."""
    parts = [f"{1 + at / 7} * ifelse(abs({term}) < 1e9 & !is.na({term}), {term}, 7)" for at, term in enumerate(terms)]
    formula = "y ~ " + " + ".join(f"offset({part})" for part in parts)
    return fit(rows | {"y": np.zeros(len(next(iter(rows.values()))))}, family="gaussian", formula=formula)


NAMES = [name for name in FUNCTIONS if name not in (*SQL_ALONE, *TIME_PARTS)]


@pytest.mark.parametrize("names", np.array_split(NAMES, 4), ids=lambda names: names[0])
def test_functions_of_numbers(exported, names):
    model = model_of(list(map(written, names)), ROWS)
    assert_same(exported(model, ROWS), model.predict(ROWS).mean)


def test_what_onnx_lacks_is_refused_by_name(database):
    model = model_of([f"{name}(x + z)" for name in SQL_ALONE], ROWS)
    assert_same(run_sql(database, to_sql(model), ROWS), predicted(model, ROWS))
    with pytest.raises(InputError, match=r"asin\(\)"):
        to_onnx(model)


def test_the_parts_of_a_time(database):
    model = model_of([f"{name}(t)" for name in TIME_PARTS] + ['(t > "2001-01-01")'], {"t": TIMES})
    expected = model.predict({"t": TIMES}).mean
    assert_same(run_sql(database, to_sql(model), {"t": TIMES}, {"t": "TIMESTAMP"}), expected)
    days = [(datetime.datetime.fromisoformat(t) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1) for t in TIMES]
    assert_same(run_onnx(to_onnx(model), {"t": days}), expected)
