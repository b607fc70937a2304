"""A product of models is an ordinary model."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from glm_engine import InputError, Model, combine, fit, to_onnx, to_sql, update
from tests.export.runtimes import run_onnx, run_sql
from tests.tariff.portfolio import AUTO, frequency, largest_error, policies, risks, severity, table_of, tariff

PAIRS = [
    ("zone * fuel * age", "zone + age"),
    ("s(age) + log(density) + (1 | agent)", "ns(age, df=2) + C(zone, ref='D') + C(agent)"),
    ("cut(age, c(25, 40, 60)) * fuel + age", "cut(age, c(30, 50)) + (1 | zone)"),
    ("age + fuel | agent + zone^young", "1"),
    (AUTO, "auto(age, zone, power)"),
]


def reloaded(model):
    return Model.from_json(model.to_json(with_curvature=True))


def pair(at):
    return frequency(PAIRS[at][0]), severity(PAIRS[at][1])


@pytest.mark.parametrize("at", range(len(PAIRS)))
def test_it_predicts_exports_and_tabulates_the_product(at):
    one, other = pair(at)
    product = reloaded(combine([other, one], loading=1.06))
    rows = [row for row in risks(policies(), 100) if 18 < row["age"] < 85]
    data = {name: [row[name] for row in rows] for name in product.needs.columns}
    expected = 1.06 * one.predict(rows).mean * other.predict(rows).mean
    found = product.predict(rows, include=["contributions"])
    np.testing.assert_allclose(found.mean, expected, rtol=1e-12)
    np.testing.assert_allclose(np.exp(sum(found.contributions.values())), expected, rtol=1e-12)
    np.testing.assert_allclose(run_onnx(to_onnx(product), data).ravel(), expected, rtol=1e-9)
    with closing(sqlite3.connect(":memory:")) as connection:
        np.testing.assert_allclose(run_sql(connection, to_sql(product), data), expected, rtol=1e-9)
    document = tariff(product)
    assert largest_error(product, document, rows) <= document["error"] + 1e-10
    strange = [rows[0] | {"zone": "new", "agent": 99}]
    means = [model.predict(strange, unseen="average").mean for model in (product, one, other)]
    assert means[0] == pytest.approx(1.06 * means[1] * means[2])


def test_variances_add_on_the_log_scale():
    def variance(model):
        found = model.predict(risks(policies(), 20), include=["interval"])
        return np.log(found.upper / found.mean) ** 2

    one, other = pair(1)
    # The frequency's own interval is a normal one, and the product's a t with the severity's degrees of freedom.
    np.testing.assert_allclose(variance(reloaded(combine([one, other]))), variance(one) + variance(other), rtol=0.005)


def test_it_is_evaluated_on_the_product_of_the_targets():
    product, data = reloaded(combine(pair(0))), policies()
    miss = product.predict(data).mean - data["amount"]
    assert product.evaluate(data)["rmse"] == pytest.approx(np.sqrt(np.mean(miss**2)))
    named = combine(pair(0), target="amount").evaluate({name: data[name] for name in data.keys() - {"cost", "claims"}})
    assert named["deviance"] == pytest.approx(product.evaluate(data)["deviance"])


def test_its_columns_drift_against_the_frequencys_rows():
    product, older = reloaded(combine(pair(0))), [row | {"age": row["age"] + 20} for row in risks(policies(), 500)]
    assert {own["name"]: own["drifted"] for own in product.drift(older)["columns"]} == {
        "zone": False,
        "fuel": False,
        "age": True,
    }


def test_neither_a_loading_nor_the_rows_without_claims_count_as_drift():
    outcome = combine(pair(0), loading=1.5).drift(policies())["outcome"]
    assert (outcome["rows"], outcome["drifted"]) == (3000, False)
    assert outcome["ratio"] == pytest.approx(1 / 1.5, rel=0.01)


def test_its_table_has_the_frequencys_exposure_or_says_whose():
    document = tariff(combine({"cost": severity("zone + east"), "count": frequency("zone + fuel + young")}))
    assert [table["exposure_unit"] for table in document["tables"]] == ["years", "years", "years", "claims"]
    assert sum(row["exposure"] for row in table_of(document, "zone")["rows"]) == pytest.approx(sum(policies()["years"]))


def test_each_part_keeps_its_own_stand_in_for_a_missing_number():
    one = frequency("power * fuel + is.na(power) + cover", missing="impute")
    other = severity("power + cut(power, c(80, 120.3))", missing="impute")
    assert one.file.encoding.fills["power"] != other.file.encoding.fills["power"]
    product, rows = reloaded(combine([one, other])), risks(policies(), 100)
    expected = one.predict(rows).mean * other.predict(rows).mean
    np.testing.assert_allclose(product.predict(rows).mean, expected, rtol=1e-12)
    assert largest_error(product, tariff(product), rows) < 1e-10


def test_offsets_add_and_products_nest():
    one, other = (
        fit(policies(), family="poisson", formula=f"claims ~ {terms}")
        for terms in ("zone + offset(log(years))", "fuel + offset(east / 10)")
    )
    product, rows = reloaded(combine([combine([one], loading=2), other], loading=1.5)), risks(policies(), 20)
    np.testing.assert_allclose(product.predict(rows).mean, 3 * one.predict(rows).mean * other.predict(rows).mean)
    assert (len(product.summary.parts), product.summary.parameters["loading"]) == (2, 3)


def test_a_level_that_one_part_never_saw_is_named_and_has_no_price():
    rows = [row for row in risks(policies()) if row["zone"] != "A"]
    product = combine([pair(0)[0], fit(rows, family="gamma", formula="cost ~ zone", weights="claims")])
    (finding,) = (finding for finding in product.summary.findings if finding.code == "levels_without_price")
    assert (finding.columns, finding.levels) == (["zone"], ["A"])
    assert product.input_schema()["properties"]["zone"]["enum"] == ["B", "C", "D"]
    assert [row["levels"] for row in table_of(tariff(product), "zone")["rows"]] == [["B"], ["C"], ["D"]]
    assert largest_error(product, tariff(product), rows[:50]) < 1e-10
    with pytest.raises(InputError, match="zone"):
        product.predict([rows[0] | {"zone": "A"}])


def test_what_cannot_be_sound_is_refused_by_name():
    one, other = pair(0)
    refusals = {
        "'age' is read as numbers by 'f', but as labels by 's'": severity("C(age)"),
        "'s' has the identity link": fit(policies(), family="gaussian", formula="amount ~ age"),
        "'s' is of the bernoulli family": fit(policies(), family="bernoulli", formula="fuel ~ age"),
        "each have an exposure": frequency("1"),
        "the same model": reloaded(one),
    }
    for message, part in refusals.items():
        with pytest.raises(InputError, match=message):
            combine({"f": one, "s": part})
    with pytest.raises(InputError, match="product of models"):
        update(combine([one, other]), policies())
    with pytest.raises(InputError, match="product of models"):
        combine([one, other]).predict(policies(), quantiles=[0.9])
