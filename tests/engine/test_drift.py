import json

import numpy as np
import pandas as pd
import pytest

from glm_engine import Files, InputError, Model, fit, update
from tests.engine.samples import rows_of, simulate

pytestmark = pytest.mark.filterwarnings("ignore:separation")  # Of the rarest brands.
REQUEST = {"family": "poisson", "formula": "y ~ age + log(density) + bonus + flag + region + brand", "exposure": "e"}


def policies(rows, seed):
    """Columns of the awkward kinds: skewed, tied, nearly constant, and with many rare levels."""
    random = np.random.default_rng(seed)
    data = {
        "age": random.normal(45, 12, rows),
        "density": random.lognormal(5, 2, rows),
        "bonus": 50 + random.poisson(9, rows) * (random.random(rows) < 0.3),
        "flag": np.r_[1.0, random.random(rows - 1) < 0.003],
        "region": pd.Categorical.from_codes(random.choice(4, rows, p=[0.6, 0.3, 0.08, 0.02]), list("NESW")),
        "brand": pd.Categorical.from_codes(np.minimum(random.zipf(1.3, rows), 40) - 1, [f"b{at}" for at in range(40)]),
        "postcode": random.integers(3000, size=rows),
        "e": random.uniform(0.1, 1, rows),
    }
    return pd.DataFrame(data | {"y": random.poisson(data["e"] * np.exp(0.02 * (45 - data["age"])))})


def alarms(found):
    parts = [*found["columns"], {"name": "prediction"} | found["prediction"], {"name": "outcome", "drifted": False}]
    parts[-1] |= found["outcome"] or {}
    names = [part["name"] for part in parts if part["drifted"]]
    assert found["drifted"] == bool(names)
    return names


@pytest.fixture(scope="module")
def model():
    return Model.from_json(fit(policies(50_000, 0), **REQUEST).to_json())


@pytest.mark.parametrize(("rows", "samples"), [(2, 10), (40, 100), (400, 30), (300_000, 1)])
def test_a_fresh_sample_raises_no_alarm(model, rows, samples):
    assert [seed for seed in range(1, samples + 1) if alarms(model.drift(policies(rows, seed)))] == []


@pytest.mark.parametrize("trained", [60, 600, 6000])
def test_nor_after_training_on_few_rows_or_many_levels(trained):
    request = REQUEST | {"formula": "y ~ age + bonus + region + brand + C(postcode)", "penalty": {"alpha": 0.01}}
    data = policies(trained, 0)
    model = fit(data, **request)
    for rows in (policies(40, 1), policies(20_000, 2), data):
        assert alarms(model.drift(rows)) == []


def test_nor_with_gaps_that_training_dropped():
    def with_gaps(seed):
        data = policies(5000, seed)
        return data.assign(age=data.age.mask(data.postcode < 900), region=data.region.mask(data.postcode > 2700))

    found = fit(with_gaps(0), **REQUEST, missing="drop").drift(with_gaps(1))
    assert alarms(found) == []
    assert (found["columns"][0]["missing"], found["columns"][0]["training_missing"]) == pytest.approx((0.3, 0.3), 0.1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"age": lambda d: d.age + 8, "y": None}, ["age", "prediction"]),
        ({"density": lambda d: d.density.mask(d.postcode < 300)}, ["density"]),
        ({"density": lambda d: d.density.mask(d.postcode < 300, -1)}, ["density"]),
        ({"flag": lambda d: d.postcode < 600, "y": None}, ["flag"]),
        ({"bonus": lambda d: d.bonus.mask(d.postcode < 300, 999), "y": None}, ["bonus"]),
        ({"region": lambda d: d.region.astype(str).replace("S", "South")}, ["region"]),
        ({"y": lambda d: d.y + (d.postcode < 300)}, ["outcome"]),
    ],
)
def test_each_kind_of_drift_is_found_in_its_own_column(model, change, expected):
    found = model.drift(policies(5000, 1).assign(**change).dropna(axis=1, how="all"))
    assert [name for name in alarms(found) if name != "prediction" or name in expected] == expected
    json.dumps(found, allow_nan=False)


def test_a_large_shift_shows_in_forty_rows(model):
    assert "age" in alarms(model.drift(policies(40, 1).assign(age=lambda d: d.age + 24)))


def test_the_figures_are_the_textbooks(tmp_path):
    old, new = policies(3000, 0), policies(2000, 1)
    new = new.assign(region=new.region.astype(str).mask(new.postcode < 500, "S"), y=new.y.mask(new.index < 100))
    model = fit(old, **REQUEST)
    found = model.drift(new)
    before, after = (data.region.astype(str).value_counts(normalize=True) for data in (old, new))
    assert found["columns"][4]["psi"] == pytest.approx(((after - before) * np.log(after / before)).sum())
    rates = [(model.predict(data).mean / data.e).mean() for data in (old, new)]
    assert [found["prediction"][name] for name in ("training_mean", "mean")] == pytest.approx(rates)
    assert found["outcome"]["ratio"] == pytest.approx(model.evaluate(new[100:])["ratio"])

    new = new.assign(region=["X"] * 30 + ["Y"] * 70 + ["N"] * 1900)[[*model.file.encoding.columns]]
    new.to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    for rows in (new, Files([tmp_path])):
        found = model.drift(rows)
        assert (found["columns"][4]["new_levels"], found["columns"][4]["unseen"]) == (["Y", "X"], 0.05)
        assert found["outcome"] is None


def test_the_histograms_hold_no_rows_and_leave_the_holdout_out():
    data = policies(2000, 0).assign(late=lambda d: d.age > 60)
    kept = fit(data, **REQUEST, holdout={"where": "late"}).histograms.columns
    assert kept["age"].mean == pytest.approx(data.age[~data.late].mean())
    for name in ("age", "density", "bonus"):
        assert len(kept[name].edges) <= 11
        assert set(kept[name].edges).isdisjoint(data[name])


def test_histograms_are_not_changed_by_changing_the_rows_after_the_fit():
    data, spec, _ = simulate("poisson")
    model, mean = fit(data, **spec), data["a"].mean()
    data["a"] += 5
    assert model.histograms.columns["a"].mean == pytest.approx(mean)


def test_an_update_adds_its_rows():
    data, spec, _ = simulate("gaussian", rows=2000)
    model = update(fit(rows_of(data, data["a"] < 0.5), **spec), rows_of(data, data["a"] >= 0.5))
    assert model.drift(data)["columns"][0]["psi"] == pytest.approx(0, abs=1e-12)


def test_a_model_without_histograms_says_so(model):
    with pytest.raises(InputError, match="without histograms"):
        model.replaced(histograms=None).drift(policies(40, 1))


def test_junk_in_a_row_that_does_not_count_costs_no_fit():
    data, _, _ = simulate("poisson")
    data |= {"day": ["never", *(str(np.datetime64("2024-01-01") + day) for day in range(299))], "w": np.arange(300)}
    model = fit(data, family="poisson", formula="y ~ a + day", weights="w")
    assert model.histograms.sampled == 299


def test_text_and_sparse_columns_are_named_as_not_watched():
    from scipy.sparse import random_array

    data, _, _ = simulate("bernoulli")
    data["text"] = [f"{group} word{at % 7}" for at, group in enumerate(data["g"])]
    request = {"family": "bernoulli", "penalty": {"alpha": 0.1}, "holdout": {"fraction": 0.2}}
    found = fit(data, formula="y ~ a + words(text)", **request).drift(data)
    assert (alarms(found), [column["name"] for column in found["columns"]]) == ([], ["a"])
    assert "'text'" in found["notes"][0]
    X = random_array((300, 500), density=0.02, format="csr", rng=0)
    model = fit(X, data["y"], **request)
    assert len(model.drift(X)["notes"]) == 2
    assert model.summary.data_hash != fit(X[::-1], data["y"], **request).summary.data_hash
