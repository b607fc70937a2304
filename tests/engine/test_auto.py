"""auto(): what it finds, what it leaves alone, and that its model is an ordinary one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import special

from glm_engine import Files, InputError, Model, Spec, fit, train, update
from glm_engine.fitting.auto import columns
from glm_engine.fitting.auto import round as rounds
from glm_engine.terms.auto import Auto
from tests.engine.samples import FAMILIES, simulate


def made(rows=2000, seed=0):
    """A bend in `age`, a line in `size`, an interaction of `x` and `zone`, and two columns of noise."""
    random = np.random.default_rng(seed)
    data = {name: random.uniform(-1, 1, rows) for name in ("age", "size", "x", "noise")}
    data |= {"zone": random.choice(list("abcd"), rows), "colour": random.choice(list("rgb"), rows)}
    mean = np.sin(3 * data["age"]) + data["size"] + np.where(data["zone"] == "a", 2, -0.5) * data["x"]
    return data | {"y": random.normal(mean, 0.3)}, mean


def auto(data, formula="y ~ auto(.)", family="gaussian", **spec):
    return fit(data, family=family, formula=formula, **spec)


def shapes(model):
    return {term.name: term.shape for term in model.summary.auto.terms}


def left_out(model):
    return {column.name: column.reason for column in model.summary.auto.left_out}


def error(model, data, mean):
    return np.sqrt(np.mean(np.square(model.predict(data).mean - mean)))


@pytest.fixture(scope="module")
def model():
    return auto(made()[0])


def test_it_finds_the_shapes_and_the_interaction_and_drops_the_noise(model):
    found = shapes(model)
    assert (found["auto(age)"], found["auto(size)"], found["auto(zone, x)"]) == ("curve", "line", "interaction")
    assert list(found.values()).count("interaction") == 1
    assert left_out(model).keys() == {"noise", "colour"}
    new, mean = made(seed=1)
    assert error(model, {name: new[name] for name in ("age", "size", "x", "zone")}, mean) < 0.05


def test_the_account_agrees_with_the_contributions(model):
    data = made()[0]
    prediction = model.predict(data, include=["contributions", "eta"])
    np.testing.assert_allclose(sum(prediction.contributions.values()), prediction.eta, atol=1e-12)
    importances = [term.importance for term in model.summary.auto.terms]
    assert importances == sorted(importances, reverse=True)
    for term in model.summary.auto.terms:
        assert term.importance == pytest.approx(np.sqrt(np.mean(prediction.contributions[term.name] ** 2)), abs=0.02)
    assert model.summary.auto.dispersion == pytest.approx(0.09, rel=0.1)


def test_its_bands_cover_the_truth(model):
    new, mean = made(seed=1)
    prediction = model.predict(new, include=["interval"])
    assert np.mean((prediction.lower < mean) & (mean < prediction.upper)) > 0.88
    assert np.mean(prediction.upper - prediction.lower) < 0.25


def test_it_gives_the_same_model_each_time_and_after_storing(model):
    data = made()[0]
    assert auto(data).to_json() == model.to_json()
    np.testing.assert_array_equal(Model.from_json(model.to_json()).predict(data).mean, model.predict(data).mean)


def test_a_curve_is_straight_between_its_knots_and_flat_beyond(model):
    knots = np.array(next(own for own in model.file.encoding.variables if own.name == "age").basis.breaks)

    def at(ages):
        return model.predict([{"age": age, "size": 0, "x": 0, "zone": "a"} for age in ages.tolist()]).mean

    ages = np.linspace(-9, 9, 500)
    np.testing.assert_allclose(at(ages), np.interp(ages, knots, at(knots)), atol=1e-12)


def test_fitting_by_corners_gives_the_fit_of_the_dense_columns(model, monkeypatch):
    monkeypatch.setattr(Auto, "has_knots", False)
    data = made()[0]
    np.testing.assert_allclose(auto(data).predict(data).mean, model.predict(data).mean, atol=1e-6)


def test_files_give_the_model_of_the_table_even_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MOST_ROWS", 1000)
    data, mean = made()
    pq.write_table(pa.table(data), tmp_path / "rows.parquet", row_group_size=700)
    whole, streamed = auto(data), auto(Files([tmp_path / "rows.parquet"]))
    assert 900 < whole.summary.auto.rows == streamed.summary.auto.rows < 1100
    assert whole.summary.rows == 2000
    np.testing.assert_allclose(streamed.predict(data).mean, whole.predict(data).mean, atol=1e-6)
    assert error(whole, data, mean) < 0.05


def test_a_hessian_from_some_of_the_rows_leads_to_the_same_terms(model, monkeypatch):
    monkeypatch.setattr(rounds, "_ROWS_PER_COLUMN", 0)
    monkeypatch.setattr(rounds, "_HESSIAN_ROWS", 900)
    data = made()[0]
    sampled = auto(data)
    assert shapes(sampled).keys() == shapes(model).keys()
    assert 0 < error(sampled, data, model.predict(data).mean) < 0.02


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "perceptron"] + ["quasipoisson"])
def test_every_family_gains_on_a_bend(family):
    data, spec, mean = simulate(family, rows=1500)
    # The truth is linear in `a`, and so bent in this.
    data["a"] = np.exp(4 * data["a"])
    target = f"cbind({', '.join(spec['target'])})" if family == "dirichlet" else "y"
    request = {name: spec[name] for name in spec.keys() - {"target", "features"}}
    found, plain = (fit(data, formula=f"{target} ~ {terms}", **request) for terms in ("auto(.)", "."))
    assert shapes(found)["auto(a)"] == "curve"
    assert error(found, data, mean) < 0.8 * error(plain, data, mean)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
def test_noise_gets_no_interaction_and_costs_nothing(family):
    random = np.random.default_rng(3)
    data = {f"x{at}": random.normal(size=1500) for at in range(30)}
    counts = random.poisson(5 * random.gamma(0.5, 2, 1500))
    data["y"] = {"gaussian": random.normal(size=1500), "poisson": counts, "bernoulli": counts > 2}[family] * 1.0
    found = auto(data, family=family)
    assert "interaction" not in shapes(found).values()
    assert found.summary.edf < 12  # The plain model has 31.


def test_several_rows_about_one_person_do_not_pass_for_signal():
    random = np.random.default_rng(0)
    people = {f"x{at}": random.normal(size=500) for at in range(5)} | {"y": random.normal(size=500)}
    data = {name: np.repeat(values, 5) for name, values in people.items()} | {"year": np.arange(2500) % 5}
    data["y"] = random.normal(data["y"] + data["x0"], 0.5)
    found = auto(data)
    assert set(shapes(found).values()) == {"line"}
    # Five rows each share a variance of 1, and have 0.25 of their own.
    assert found.summary.auto.dispersion == pytest.approx(5.25, rel=0.2)


def test_sorting_the_rows_by_the_target_changes_nothing():
    random = np.random.default_rng(0)
    data = {name: random.integers(2, size=2000) for name in "abc"}
    data["y"] = random.normal(0.2 * data["a"] + 0.5 * data["b"] * data["c"])
    ordered = {name: values[np.argsort(data["y"])] for name, values in data.items()}
    np.testing.assert_allclose(auto(ordered).predict(data).mean, auto(data).predict(data).mean, atol=1e-6)


def test_the_unit_of_the_weights_and_of_the_target_changes_nothing(model):
    data = made()[0]
    scaled = auto(data | {"y": 1e6 * data["y"], "w": np.full(2000, 1e-3)}, weights="w")
    np.testing.assert_allclose(scaled.predict(data).mean / 1e6, model.predict(data).mean, atol=1e-5)


def test_weights_count_rows_in_a_table_of_counts_but_not_in_a_survey():
    cells = [(a, b, y) for a in "pq" for b in "uv" for y in (0, 1)]
    table = [{"a": a, "b": b, "y": y, "n": 300 if y == ((a == "p") == (b == "u")) else 100} for a, b, y in cells]
    assert auto(table, family="bernoulli", weights="n").predict(table[:1]).mean == pytest.approx(0.75, abs=0.01)
    survey = made()[0]
    survey |= {"y": np.random.default_rng(1).random(2000) < 0.3, "n": np.resize([500, 900, 2000], 2000)}
    assert auto(survey, family="bernoulli", weights="n").summary.edf < 4


def test_a_gap_has_an_effect_of_its_own():
    data, mean = made()
    is_gap, has_no_zone = np.arange(2000) % 7 == 0, np.arange(2000) % 11 == 0
    shift = np.where(is_gap, 3 - data["size"], 0) + 2 * has_no_zone
    data |= {"y": data["y"] + shift, "size": np.where(is_gap, np.nan, data["size"]), "empty": np.full(2000, np.nan)}
    data["colour"] = np.where(has_no_zone, None, data["colour"]).tolist()
    found = auto(data)
    assert {"auto(is.na(size))", "auto(colour)"} <= shapes(found).keys()
    assert left_out(found)["empty"] == "It has no values."
    assert error(found, data, mean + shift) < 0.06
    with pytest.raises(InputError, match="'age' must hold a finite number"):
        found.predict([{"age": None, "size": None, "x": 0, "zone": "a", "colour": None}])


def test_a_time_has_its_cycles():
    random = np.random.default_rng(0)
    hours = random.integers(0, 24 * 1000, 3000)
    times = np.datetime64("2021-01-04T00") + hours.astype("timedelta64[h]")
    mean = (hours // 24 % 7 >= 5) + np.sin(hours % 24 / 4) + np.cos(hours / 24 / 365.25 * 2 * np.pi)
    data = {"t": times.astype("datetime64[s]"), "y": random.normal(mean, 0.3)}
    found = auto(data)
    assert {"auto(weekday(t))", "auto(hour(t))", "auto(yday(t))"} <= shapes(found).keys()
    assert error(found, data, mean) < 0.08


def test_an_unseen_level_has_no_effect_and_is_marked(model):
    prediction = model.predict([{"age": 0, "size": 0, "x": 0.5, "zone": "new"}], include=["contributions"])
    assert prediction.unseen == [{"column": "zone", "rows": [0]}]
    assert prediction.contributions["auto(zone, x)"] == 0


def test_thin_levels_of_a_large_factor_are_shrunk():
    data, mean = made(3000)
    random = np.random.default_rng(5)
    place, effects = random.integers(600, size=3000), random.normal(0, 0.15, 600)
    data |= {"place": np.char.add("p", place.astype(str)), "y": data["y"] + effects[place]}
    # Unshrunk, each level's five rows would leave an error of 0.134, and left out it would be 0.15.
    assert error(auto(data), data, mean + effects[place]) < 0.115


def test_ids_and_constants_are_left_out():
    data = made(300)[0] | {"policy_id": np.arange(300), "name": [f"n{at}" for at in range(300)], "one": np.ones(300)}
    reasons = left_out(auto(data))
    assert "id" in reasons["policy_id"]
    assert "id" in reasons["name"]
    assert "one value" in reasons["one"]
    assert auto(data, "y ~ auto(one)").predict(data).mean == pytest.approx(data["y"].mean())


def test_monotone_holds_everywhere_even_against_the_data():
    data = made()[0]
    found = auto(data, constraints={name: {"monotone": "increasing"} for name in ("age", "x", "noise", "colour")})
    line = np.linspace(-3, 3, 601)
    for name in ("age", "x", "noise"):
        for zone in "ab":
            rows = {own: np.repeat(values[:1], 601) for own, values in data.items()} | {"zone": [zone] * 601}
            assert np.diff(found.predict(rows | {name: line}).mean).min() > -1e-9
    assert np.ptp(found.predict(rows | {"age": line}).mean) > 1.5


def test_a_constrained_coefficient_is_an_ordinary_one():
    data = made()[0]
    data |= {"y": np.random.default_rng(0).poisson(np.exp(data["y"])), "fleet": np.arange(2000) % 2}
    found = auto(data, family="poisson", constraints={"fleet[1]": {"ratio": 0.9}, "size": {"max": 0.5}})
    estimates = {row.name: row.estimate for row in found.summary.coefficients}
    assert (estimates["fleet[1]"], estimates["size"]) == pytest.approx((np.log(0.9), 0.5))
    assert shapes(found)["auto(age)"] == "curve"


@pytest.mark.parametrize("formula", ["y ~ auto(.) + s(age) + size", "y ~ size + (1 | colour) + auto(. - noise)"])
def test_it_stands_beside_written_terms(formula):
    data, mean = made()
    found = auto(data, formula)
    assert "auto(size)" not in shapes(found)
    assert next(row for row in found.summary.coefficients if row.name == "size").estimate == pytest.approx(1, abs=0.04)
    assert error(found, data, mean) < 0.05


def test_pairs_caps_the_interactions():
    data = made()[0]
    data["y"] = data["y"] + data["age"] * data["size"]
    found = [shapes(auto(data, f"y ~ auto(., pairs={count})")) for count in (0, 1, 5)]
    assert [list(own.values()).count("interaction") for own in found] == [0, 1, 2]
    assert "auto(zone, x)" in found[1]


def test_it_finds_an_interaction_of_three():
    random = np.random.default_rng(0)
    data = {name: random.uniform(0, 1, 4000) for name in "abcd"}
    chance = special.expit(12 * data["a"] * data["b"] * (data["c"] - 0.5))
    assert "auto(a, b, c)" in shapes(auto(data | {"y": random.normal(special.logit(chance), 0.3)}))


def test_it_reports_each_round():
    seen = []
    train(made()[0], Spec(family="gaussian", formula="y ~ auto(.)"), progress=lambda now: seen.append(now.get("stage")))
    assert seen[0] == "auto, round 1 (curves: 0, interactions: 0)"
    assert any(stage and stage.startswith("auto, round 3") for stage in seen)


@pytest.mark.parametrize(
    ("formula", "spec", "message"),
    [
        ("y ~ auto(., pairs=-1)", {}, "whole number"),
        ("y ~ auto(., k=3)", {}, "no 'k'"),
        ("y ~ auto(age) + auto(x)", {}, "twice"),
        ("y ~ auto(. - nose)", {}, "'nose'"),
        ("y ~ auto(bs(age))", {}, "shape itself"),
        ("y ~ auto(.) + .", {}, "no column to work on"),
        ("y ~ auto(y)", {}, "target"),
        ("y ~ auto(.):x", {}, "cannot be crossed"),
        ("y ~ auto(.)", {"penalty": {"alpha": 1}}, "`penalty` does not apply"),
    ],
)
def test_what_cannot_be_sound_is_refused(formula, spec, message):
    with pytest.raises(InputError, match=message):
        auto(made(50)[0], formula, **spec)


def test_it_cannot_be_updated(model):
    with pytest.raises(InputError, match="every row"):
        update(model, made(50)[0])
