"""What is particular to SQL or to ONNX: their shape, column types, and what they refuse."""

import json
import re
import sqlite3
import subprocess
import sys

import numpy as np
import onnx
import pytest

from glm_engine import InputError, Model, fit, to_onnx, to_sql
from tests.export import samples
from tests.export.runtimes import assert_same, load, predicted, run_onnx, run_sql


@pytest.mark.parametrize("name", ["tariff", "splines", "bernoulli-logit", "imputed", "empty cell"])
def test_an_ordinary_model_is_a_plain_select(name):
    query = to_sql(samples.model(name))
    assert re.fullmatch(r"SELECT\s.*\sAS mean FROM data\s*", query, re.DOTALL)
    assert query.count("SELECT") == 1


@pytest.mark.parametrize("name", ["tariff", "ordinal"])
def test_a_query_takes_further_columns_and_clauses(database, name):
    model, data = samples.model(name), samples.training(5)
    load(database, {column: data[column] for column in model.needs.columns} | {"id": [4, 3, 2, 1, 0]})
    rows = np.array(
        database.execute(to_sql(model).replace("SELECT", "SELECT id,", 1) + "WHERE id > 0 ORDER BY id").fetchall()
    )
    assert rows[:, 0].tolist() == [1, 2, 3, 4]
    assert_same(rows[:, 1:].squeeze(), model.predict(data).mean[3::-1])


def test_a_vector_has_one_column_for_each_class(database):
    model = samples.model("two classes")
    load(database, {"x": [1.0]})
    assert [column[0] for column in database.execute(to_sql(model)).description] == ["mean[no]", "mean[yes]"]
    exported = onnx.load_from_string(to_onnx(model))
    assert json.loads(exported.metadata_props[0].value) == ["no", "yes"]


def test_a_missing_column_is_an_error(database):
    load(database, {"x": [1.0]})
    with pytest.raises(Exception, match="region"):
        database.execute(to_sql(samples.model("poisson-log")))


@pytest.mark.parametrize("kind", ["SMALLINT", "BIGINT", "NUMERIC(12, 4)", "REAL"])
def test_any_numeric_type_is_read_in_double_precision(database, kind):
    model = fit(
        samples.training(),
        family="gaussian",
        formula="cost ~ I(age / zone) + I(age^2) + C(floor) + member",
        missing="impute",
    )
    data = {"age": [31, 30_000, 7], "zone": [2, 7, 0], "floor": [2, None, 0], "member": [1, 0, 1]}
    assert_same(run_sql(database, to_sql(model), data, dict.fromkeys(data, kind)), predicted(model, data))


def test_whole_numbers_match_text_levels(database):
    model = fit({"code": ["1", "07", "2"], "y": [1, 2, 4]}, family="poisson", target="y")
    assert_same(run_sql(database, to_sql(model), {"code": [2, 7, 1]}), predicted(model, {"code": [2, 7, 1]}))


def test_sqlite_reads_numbers_from_text_and_nothing_from_other_text():
    model = fit(samples.training(), family="gaussian", formula="cost ~ x + member + C(rate)")
    clean, strays = {"x": "1.5", "member": "1", "rate": "0"}, ["", "NA", "12 kg", "-"]
    rows = [clean] + [clean | {name: stray} for name in clean for stray in strays]
    found = run_sql(sqlite3.connect(":memory:"), to_sql(model), {name: [row[name] for row in rows] for name in clean})
    assert_same(found, np.append(model.predict([{"x": 1.5, "member": 1, "rate": 0}]).mean, np.full(12, np.nan)))


def test_a_model_without_inputs(database):
    model = fit({"y": [1, 2, 6]}, family="poisson", formula="y ~ 1")
    assert run_sql(database, to_sql(model), {"other": [1, 2]}) == pytest.approx([3, 3])
    assert run_onnx(to_onnx(model), {}) == pytest.approx([3])


def test_onnx_takes_no_rows():
    model = samples.model("softmax")
    assert run_onnx(to_onnx(model), {name: [] for name in model.needs.columns}).shape == (0, 4)


@pytest.mark.parametrize(
    ("export", "columns", "named"),
    [
        (to_sql, {"Age": [1, 2, 4], "age": [3, 1, 1]}, "'Age' and 'age'"),
        (to_sql, {"a" * 63 + "1": [1, 2, 4], "a" * 63 + "2": [3, 1, 1]}, "for one name"),
        (to_sql, {"": [1, 2, 4]}, "the name ''"),
        (to_sql, {"f": ["a\0", "b", "b"]}, r"the level 'a\x00'"),
        (to_onnx, {"": [1, 2, 4]}, "an input named ''"),
        (to_onnx, {"f": ["", None, "b"]}, "a missing value of 'f'"),
        (to_onnx, {"id": [2**53, 2**53 + 1, 1]}, "9007199254740992 of 'id'"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(export, columns, named):
    rule = {"method": "gd", "learning_rate": 1e-9, "epochs": 1}
    labels = [name for name in columns if name == "id"]
    model = fit(
        columns | {"y": [1, 2, 3]}, family="gaussian", target="y", categorical=labels, missing="impute", solver=rule
    )
    with pytest.raises(InputError, match=re.escape(named)):
        export(model)


def test_sql_refuses_more_columns_than_a_table_can_have():
    model = fit(np.eye(2, 1601), [0, 1], family="perceptron")
    with pytest.raises(InputError, match="1600 columns"):
        to_sql(model)


@pytest.mark.parametrize("export", [to_sql, to_onnx])
def test_a_term_that_multiplies_out_is_refused(export):
    levels = [f"level {at}" for at in range(1000)]
    data = {"f": levels, "x": np.arange(1000.0), "y": np.arange(1000) % 3}
    model = fit(data, family="poisson", formula="y ~ f:poly(x, 1)", penalty={"alpha": 1})
    document = json.loads(model.to_json())
    pieces = {"breaks": list(range(999)), "origins": [0] * 1000, "coefficients": [[[0], [1]]] * 1000}
    document["encoding"]["variables"][1]["basis"] |= pieces
    with pytest.raises(InputError, match=re.escape("'f:poly(x, 1)'")):
        export(Model.from_json(json.dumps(document)))


@pytest.mark.parametrize("export", [to_sql, to_onnx])
@pytest.mark.parametrize(("name", "term"), [("random intercepts", "(1 | shop)"), ("absorbed", "shop")])
def test_too_many_groups_are_refused_by_name(export, name, term, monkeypatch):
    monkeypatch.setattr("glm_engine.export.walk.MAX_NUMBERS", 10)
    with pytest.raises(InputError, match=re.escape(f"the term '{term}'")):
        export(samples.model(name))


def test_onnx_and_scikit_learn_are_optional():
    script = """
import sys
sys.modules["onnx"] = sys.modules["sklearn"] = None
from glm_engine import InputError, Model, to_onnx, to_sql
model = Model.from_json(sys.stdin.read())
print(to_sql(model))
try:
    to_onnx(model)
except InputError as error:
    print(error.detail)
"""
    document = samples.model("poisson-log").to_json()
    printed = subprocess.run([sys.executable, "-c", script], input=document, capture_output=True, check=True).stdout
    assert b"AS mean FROM data" in printed
    assert b"extra `onnx`" in printed
