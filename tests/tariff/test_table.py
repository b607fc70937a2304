"""An engine that reads only the table gets the model's prices."""

import json
from pathlib import Path

import numpy as np
import pytest

from glm_engine import InputError, Model, fit, rating_table, update
from tests.tariff.engine import Engine, NoPrice
from tests.tariff.portfolio import AUTO, frequency, largest_error, policies, prices, risks, table_of, tariff

EXACT = [
    "1",
    "zone + fuel + young",
    "zone * fuel - 1",
    "zone * fuel * age",
    "zone:age + density + start",
    "cut(age, c(25, 40, 60)) * fuel + age",
    "cut(age, c(25, 40, 60), right=FALSE) + cut(density, 3)",
    "bs(age, degree=1, knots=c(25, 40)) + east * north",
    "pmin(age, 60) + I(2 * east)",
    "fuel + (1 | agent) + (1 | zone:agent)",
    "(age + fuel | zone)",
    "age + fuel | agent + zone^young",
]
CURVED = [
    "s(age) + log(density)",
    "ns(age, df=4) * fuel + poly(east, 3) + s(start)",
    "s(age, by=fuel) + fuel + sqrt(density) + I(age^2)",
    "s(east, north)",
    "te(east, north, k=4) + ns(age, df=2) * log(density)",
]


def within_range(model, rows):
    outside = {row for mark in model.predict(rows).extrapolated or () for row in mark["rows"]}
    return [row for at, row in enumerate(rows) if at not in outside]


@pytest.mark.parametrize("terms", EXACT)
def test_factors_bands_and_lines_are_exact(terms):
    model, rows = frequency(terms), risks(policies(), 150)
    rows += [rows[0] | {"age": age, "east": east} for age, east in [(25, -1), (40, 9), (5, 1), (120, 1), (33.3, 0)]]
    for base in ("largest", "first"):
        document = tariff(model, base=base)
        assert document["error"] == 0
        assert largest_error(model, document, rows) < 1e-10


@pytest.mark.parametrize("terms", CURVED)
def test_a_curve_is_within_its_stated_error(terms):
    model = frequency(terms)
    rows = risks(policies(seed=1), 600)
    rows = within_range(model, [row | {"age": row["age"] + at % 4 / 4} for at, row in enumerate(rows)])
    document = tariff(model)
    assert document["error"] / 10 < largest_error(model, document, rows) <= document["error"] < 0.02
    assert all(len(table["rows"]) < 70 for table in document["tables"] if len(table["columns"]) == 1)


def test_a_calculation_with_a_jump_or_two_columns_is_a_column_of_the_table():
    model = frequency("I(age > 50) + I(east / (north + 1)) + s(month(start), k=5) + factor(year(start))")
    document, rows = tariff(model), risks(policies(), 100)
    assert {table["columns"][0] for table in document["tables"] if table["axes"][0]["is_calculation"]} == {
        "age > 50",
        "east / (north + 1)",
        "month(start)",
        "year(start)",
    }
    for row in rows:
        row |= {"age > 50": row["age"] > 50, "east / (north + 1)": row["east"] / (row["north"] + 1)}
        row |= {"month(start)": int(row["start"][5:7]), "year(start)": int(row["start"][:4])}
    assert largest_error(model, document, rows) <= document["error"] + 1e-10


@pytest.mark.parametrize("terms", ["power * fuel + is.na(power) + cover", "cut(power, c(80, 150))"])
def test_missing_values_have_their_price(terms):
    model, rows = frequency(terms, missing="impute"), risks(policies(), 100)
    assert any(row["power"] is None for row in rows)
    assert largest_error(model, tariff(model), rows) < 1e-10


def test_auto_is_exact_with_gaps_and_beyond_the_training_range():
    model, rows = frequency(AUTO), risks(policies(seed=1), 300)
    rows += [rows[0] | {"age": age, "east": east, "zone": "new"} for age, east in [(5, -1), (120, 9), (33.3, 1)]]
    document = tariff(model)
    assert any(len(table["columns"]) > 1 for table in document["tables"])
    assert document["error"] == 0
    assert largest_error(model, document, rows) < 1e-10


def test_an_unseen_group_has_the_price_that_predict_gives_it():
    model = frequency("fuel + (1 | agent) + (1 | zone:agent)")
    assert largest_error(model, tariff(model), [risks(policies(), 1)[0] | {"agent": 99}]) < 1e-10


def test_a_cell_that_predict_refuses_has_no_row():
    rows = [row for row in risks(policies()) if (row["zone"], row["fuel"]) != ("C", "diesel")]
    model = fit(rows, family="poisson", formula="claims ~ zone * fuel", exposure="years")
    document, empty = tariff(model), rows[0] | {"zone": "C", "fuel": "diesel"}
    assert largest_error(model, document, rows[:100]) < 1e-10
    with pytest.raises(InputError, match="cannot determine"):
        model.predict([empty])
    with pytest.raises(NoPrice):
        Engine(document).price(empty)


def test_under_another_link_effects_add_up():
    model, rows = fit(policies(), family="bernoulli", formula="fuel ~ zone * age + east"), risks(policies(), 50)
    document = tariff(model)
    assert "relativity" not in document["tables"][0]["rows"][0]
    np.testing.assert_allclose(prices(document, rows), model.predict(rows, include=["eta"]).eta, atol=1e-10)


def test_the_base_is_the_level_with_the_most_exposure_and_not_the_most_rows():
    data = {"zone": ["A"] * 4 + ["B"] * 2, "years": [0.1] * 4 + [1, 1], "claims": [1, 0, 0, 1, 1, 2]}
    model = fit(data, family="poisson", formula="claims ~ zone", exposure="years")
    document = tariff(model)
    a, b = document["tables"][0]["rows"]
    assert document["base"] == pytest.approx(1.5)
    assert b == {"levels": ["B"], "relativity": 1, "lower": 1, "upper": 1, "exposure": 2}
    # Of a ratio of two Poisson rates, from 2 claims and 3.
    spread = np.exp(1.959963985 * np.sqrt(1 / 2 + 1 / 3))
    assert list(a.values())[1:] == pytest.approx([10 / 3, 10 / 3 / spread, 10 / 3 * spread, 0.4])
    assert tariff(model, base="first")["base"] == pytest.approx(5)


def test_an_interactions_tables_do_not_depend_on_the_reference_levels():
    one, other = (tariff(frequency(f"{zone} * fuel * age")) for zone in ("zone", "C(zone, ref='D')"))
    assert one["base_upper"] == pytest.approx(other["base_upper"])
    for table in one["tables"]:
        twins = {tuple(row["levels"]): row for row in table_of(other, *table["columns"])["rows"]}
        for row in table["rows"]:
            twin = twins[tuple(row["levels"])]
            assert (row["relativity"], row["upper"]) == pytest.approx((twin["relativity"], twin["upper"]))


def test_the_intervals_of_a_large_factor_are_those_of_a_small_one(monkeypatch):
    random = np.random.default_rng(0)
    level, x = np.repeat(np.arange(520), 4), random.normal(size=2080)
    data = {"level": level, "x": x, "y": x + random.normal(size=2080)}
    model = fit(data, family="gaussian", formula="y ~ C(level) + x")
    assert model.curvature.shared.any()
    rows = table_of(tariff(model, base="first"), "level")["rows"][1:]
    listed = [own for own in model.summary.coefficients if own.name.startswith("level")]
    np.testing.assert_allclose([row["upper"] for row in rows], [own.upper for own in listed], rtol=1e-7)


@pytest.mark.parametrize("terms", ["zone * fuel * age + cut(east, c(1, 2))", "s(age) + s(density) + (1 | zone:agent)"])
def test_each_row_has_its_exposure(terms):
    data = {name: np.array(values) for name, values in policies().items()}
    for table in tariff(frequency(terms))["tables"]:
        assert table["exposure_unit"] == "years"
        assert sum(row["exposure"] for row in table["rows"]) == pytest.approx(data["years"].sum())
        for row in [] if table["exposure_is_estimate"] else table["rows"]:
            holds = np.ones(len(data["years"]), bool)
            for at, (name, axis, level) in enumerate(zip(table["columns"], table["axes"], row["levels"], strict=True)):
                if axis["read"] == "label":
                    holds &= data[name] == level
                elif axis["read"] == "band":
                    (band,) = (band for band in axis["bands"] if band["level"] == level)
                    holds &= (data[name] > (band["from"] or -np.inf)) & (data[name] <= (band["to"] or np.inf))
                else:
                    before = max((own["levels"][at] for own in table["rows"] if own["levels"][at] < level), default=-1)
                    holds &= (data[name] > before) & (data[name] <= level)
            assert row["exposure"] == pytest.approx(data["years"][holds].sum())
        assert not table["exposure_is_estimate"] or table["columns"] == ["density"]


def test_exposure_counts_weights_and_an_offset_that_is_a_logarithm():
    data = policies()
    model = fit(data, family="poisson", formula="claims ~ fuel + age + offset(log(years))", weights="east")
    for table in tariff(model)["tables"]:
        assert sum(row["exposure"] for row in table["rows"]) == pytest.approx(np.dot(data["years"], data["east"]))


def test_a_sample_stands_in_for_the_rows_only_along_straight_lines_and_says_so():
    data = policies(70_000)
    document = tariff(fit(data, family="poisson", formula="claims ~ zone + age", exposure="years"))
    zone, age = document["tables"]
    assert (zone["exposure_is_estimate"], age["exposure_is_estimate"]) == (False, True)
    assert "'age' is estimated" in document["notes"][0]
    up_to = np.cumsum([row["exposure"] for row in age["rows"]])
    truth = [np.dot(data["years"], np.less_equal(data["age"], row["levels"][0])) for row in age["rows"]]
    np.testing.assert_allclose(up_to, truth, atol=0.01 * truth[-1])


def test_the_sample_does_not_fall_in_with_a_cycle_of_the_rows():
    month = np.tile(np.arange(1.0, 13), 6000)
    (table,) = tariff(fit({"month": month, "y": np.sqrt(month)}, family="gaussian", formula="y ~ month"))["tables"]
    up_to = np.cumsum([row["exposure"] for row in table["rows"]])
    np.testing.assert_allclose(up_to, [6000 * row["levels"][0] for row in table["rows"]], rtol=0.05)


def test_the_stored_exposure_gives_away_no_rows():
    data = policies(200)
    kept = fit(data, family="poisson", formula="claims ~ east * north + log(density)").exposures
    stored = {value for tally in kept.tallies for own in tally.margins for value in own.edges + own.means}
    for name in ("east", "north", "density"):
        assert stored & set(data[name]) == {min(data[name]), max(data[name])}


def test_an_update_adds_its_exposure():
    more = policies(500, seed=2)
    for table in tariff(update(frequency("zone:age + fuel"), more))["tables"]:
        total = sum(policies()["years"] + more["years"])
        assert sum(row["exposure"] for row in table["rows"]) == pytest.approx(total)


@pytest.mark.parametrize("terms", [CURVED[0], CURVED[3], "zone * age + log(density)"])
def test_bands_cost_what_the_table_says(terms):
    model, rows, costs = frequency(terms), risks(policies()), []
    for bands in (3, 16):
        document = tariff(model, bands=bands)
        axes = [axis for table in document["tables"] for axis in table["axes"]]
        assert all(axis["read"] != "line" and len(axis.get("bands", ())) <= bands for axis in axes)
        banded, exact = prices(document, rows), model.predict(rows).mean
        assert np.abs(banded / exact - 1).max() <= document["error"]
        typical = np.sqrt(np.average(np.log(banded / exact) ** 2, weights=policies()["years"]))
        assert document["banding"]["rms_error"] == pytest.approx(typical, rel=0.15)
        assert banded.sum() == pytest.approx(exact.sum(), rel=0.01)
        costs.append(document["banding"]["variance_lost"])
    assert costs[1] < costs[0] / 2


def test_no_other_bands_are_nearer():
    model = frequency(CURVED[0])
    age, years = (np.array(policies()[name]) for name in ("age", "years"))
    effect = model.predict(policies(), include=["contributions"]).contributions["s(age)"]

    def cost(cuts):
        band = np.searchsorted(cuts, age)
        return years @ (effect - (np.bincount(band, years * effect) / np.bincount(band, years))[band]) ** 2

    chosen = [band["to"] for band in table_of(tariff(model, bands=3), "age")["axes"][0]["bands"][:-1]]
    assert cost(chosen) == pytest.approx(min(cost([low, high]) for high in range(19, 85) for low in range(18, high)))


@pytest.mark.parametrize("name", ["v1-tariff", "v1-cut", "v1-imputed", "v1-negative_binomial-log", "v2-smooths"])
def test_a_stored_model_gives_a_table_and_says_what_it_lacks(name):
    stored = json.loads((Path(__file__).parents[1] / "export" / "stored" / f"{name}.json").read_text())
    model = Model.from_json(json.dumps(stored["model"]))
    document, rows = tariff(model), within_range(model, risks(stored["rows"]))
    for row in rows:
        gappy = model.file.encoding.fills.get("gappy") if row.get("gappy") is None else row["gappy"]
        row |= {"x * 10": row.get("x", 0) * 10, "gappy * x": (gappy or 0) * row.get("x", 0)}
    eta, found = model.predict(rows, include=["eta"]).eta, prices(document, rows)
    np.testing.assert_allclose(np.log(found) if model.spec.link == "log" else found, eta, atol=document["error"] + 1e-9)
    lacks = any(row["exposure"] is None for table in document["tables"] for row in table["rows"])
    assert lacks == any("train it again" in note for note in document["notes"])
    assert lacks or not model.spec.exposure


def test_a_table_survives_an_export_and_a_damaged_one_is_refused():
    model = frequency("zone * fuel * age")
    document = json.loads(model.to_json(with_curvature=True))
    assert tariff(Model.from_json(json.dumps(document))) == tariff(model)
    document["exposures"]["tallies"][0]["cells"][0] = 10**6
    with pytest.raises(InputError, match="exposures"):
        Model.from_json(json.dumps(document))


def test_refusals_name_their_cause():
    with pytest.raises(InputError, match="for each class"):
        rating_table(fit(policies(), family="softmax", formula="zone ~ age"))
    with pytest.raises(InputError, match="bands"):
        rating_table(frequency("1"), bands=0)
