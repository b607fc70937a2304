import numpy as np
import pandas as pd
import pytest

from glm_engine import Files, InputError, Model, Spec, Table, check, compare, fit, update
from glm_engine.design.holdout import Split
from tests.engine.samples import FAMILIES, column, findings, rows_of, simulate


def numbered(rows=1000):
    data, spec, _ = simulate("poisson", rows=rows)
    return data | {"customer": np.arange(rows) // 7, "late": np.arange(rows) >= 0.7 * rows}, spec


def held_rows(data, spec):
    table = Table.of(data)
    return Split(Spec.parse(spec), table.names, table).is_held_out(table)


HOLDOUTS = [{"fraction": 0.2}, {"fraction": 0.3, "group": "customer", "seed": 4}, {"where": "late & g != 'u'"}]


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_the_fit_and_the_scores_are_those_of_the_two_parts(holdout):
    data, spec = numbered()
    model, held = fit(data, **spec, holdout=holdout), held_rows(data, spec | {"holdout": holdout})
    alone = fit(rows_of(data, ~held), **spec)
    assert column(model) == pytest.approx(column(alone))
    assert (model.summary.rows, model.summary.holdout.rows) == ((~held).sum(), held.sum())
    scores = alone.evaluate(rows_of(data, held))
    for name in ("deviance", "actual", "expected", "lower", "gini"):
        assert model.summary.holdout[name] == pytest.approx(scores[name])
    assert Model.from_json(model.to_json()).summary.holdout == model.summary.holdout
    assert compare(alone, model, data, held_out_by=model.spec)["scores"][0]["deviance"] == pytest.approx(
        scores["deviance"]
    )


@pytest.mark.parametrize("family", [*FAMILIES, "perceptron"])
def test_every_family_has_holdout_scores_and_histograms(family):
    data, spec, _ = simulate("bernoulli" if family == "perceptron" else family)
    spec |= {"family": family, "link": None}
    model = Model.from_json(fit(data, **spec, holdout={"fraction": 0.25}).to_json())
    assert (model.summary.rows, model.summary.holdout.rows) == (225, 75)
    assert not model.drift(data)["drifted"]


@pytest.mark.parametrize("holdout", HOLDOUTS)
def test_memory_files_and_dask_hold_out_the_same_rows(holdout, tmp_path):
    import dask.dataframe as dd

    data, spec = numbered()
    frame = pd.DataFrame(data)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=333)
    sources = [Files([tmp_path])] + [dd.from_pandas(frame, npartitions=3)] * ("group" in holdout)
    model = fit(frame, **spec, holdout=holdout)
    for other in (fit(source, **spec, holdout=holdout) for source in sources):
        assert other.summary.holdout.deviance == pytest.approx(model.summary.holdout.deviance)
        assert other.summary.data_hash == model.summary.data_hash
        assert other.histograms.columns["a"].shares == model.histograms.columns["a"].shares


@pytest.mark.parametrize("fraction", [0.01, 0.2, 1 / 3, 0.5, 0.85])
def test_a_fraction_is_exact_keeps_earlier_rows_and_follows_no_cycle(fraction):
    data, spec = numbered(30_000)
    held = held_rows(data, spec | {"holdout": {"fraction": fraction}})
    assert held.sum() == pytest.approx(30_000 * fraction, abs=1)
    assert (held_rows(rows_of(data, slice(777)), spec | {"holdout": {"fraction": fraction}}) == held[:777]).all()
    assert (held != held_rows(data, spec | {"holdout": {"fraction": fraction, "seed": 1}})).any()
    for cycle in (2, 3, 5):
        assert held.reshape(-1, cycle).mean(axis=0) == pytest.approx(fraction, rel=0.35)


def test_a_group_is_kept_whole_whatever_its_type_or_place_and_is_no_feature():
    data, spec = numbered()
    spec |= {"holdout": {"fraction": 0.3, "group": "customer"}}
    held = held_rows(data, spec)
    assert set(data["customer"][held]).isdisjoint(data["customer"][~held])
    reversed_text = rows_of(data | {"customer": data["customer"].astype(str)}, slice(None, None, -1))
    assert (held_rows(reversed_text, spec) == held[::-1]).all()
    model = fit(data, **spec | {"features": None})
    assert "customer" not in model.needs.columns
    assert model.evaluate({name: data[name] for name in data if name != "customer"})["rows"] == 1000


def test_a_level_that_is_only_held_out_gets_the_average():
    data, spec = numbered()
    data["g"] = np.where(data["late"], "new", data["g"])
    check(Table.of(data), Spec.parse(spec | {"holdout": {"where": "late"}}))
    assert fit(data, **spec, holdout={"where": "late"}).summary.holdout.rows == 300


@pytest.mark.parametrize(
    ("holdout", "change", "message"),
    [
        ({}, {}, "either `fraction` or `where`"),
        ({"where": "late", "group": "customer"}, {}, "go with `fraction`"),
        ({"fraction": 1}, {}, "less than 1"),
        ({"fraction": 0.2, "group": "customers"}, {}, "Did you mean 'customer'"),
        ({"where": "late"}, {"late": np.zeros(1000, bool)}, "takes none of the 1,000 rows"),
        ({"where": "late"}, {"late": np.ones(1000, bool)}, "takes all"),
        ({"fraction": 0.2, "group": "customer"}, {"customer": [None, *range(999)]}, "row 0 is empty"),
        ({"where": "late"}, {"y": [1] * 999 + [-1]}, "row 999"),
    ],
)
def test_a_bad_holdout_is_refused_by_the_check(holdout, change, message):
    data, spec = numbered()
    with pytest.raises(InputError, match=message):
        check(Table.of(data | change), Spec.parse(spec | {"holdout": holdout}))


def test_a_holdout_that_runs_above_expected_is_a_finding():
    data, spec = numbered(4000)
    data["y"] = data["y"] + data["late"] * np.random.default_rng(0).poisson(0.4, 4000)
    assert "above" in findings(fit(data, **spec, holdout={"where": "late"}))["miscalibrated"].message
    assert "miscalibrated" not in findings(fit(data, **spec, holdout={"fraction": 0.3}))


def test_the_hash_follows_the_values_and_not_their_form():
    data, spec, _ = simulate("poisson")
    hashed = lambda rows: fit(rows, **spec).summary.data_hash  # noqa: E731
    matrix = np.c_[data["a"], data["b"], data["y"]]
    forms = [
        pd.DataFrame(data).to_dict("records"),
        pd.DataFrame(data).astype({"g": "category", "y": float}),
        data | {"unused": np.arange(300)},
        Table.from_matrix(matrix, ["a", "b", "y"]).with_columns({"g": data["g"]}),
    ]
    assert set(map(hashed, forms)) == {hashed(data)}

    swapped = data["y"].copy()
    swapped[[data["y"].argmin(), data["y"].argmax()]] = data["y"].max(), data["y"].min()
    changes = [
        {"y": swapped},
        {"a": np.r_[data["a"][:-1], np.nextafter(data["a"][-1], 2)]},
        {"a": np.r_[-data["a"][:2], data["a"][2:]]},
        {"g": np.r_[["v"], data["g"][1:]]},
        {"a": data["b"], "b": data["a"]},
    ]
    others = [hashed(data | change) for change in changes] + [hashed(rows_of(data, slice(299)))]
    others.append(update(fit(data, **spec), data).summary.data_hash)
    assert len({hashed(data), *others}) == len(others) + 1


def test_where_leaves_rows_out_of_both_parts_and_evaluate_does_not_inherit_it():
    data, spec = numbered()
    data["y"] = np.where(data["customer"] < 10, -1, data["y"])
    request = spec | {"where": "customer >= 10", "holdout": {"fraction": 0.5}}
    check(Table.of(data), Spec.parse(request))
    model = fit(data, **request)
    assert (model.summary.rows, model.summary.holdout.rows) == (465, 465)
    assert model.evaluate(data | {"y": np.abs(data["y"])})["rows"] == 1000
    assert model.evaluate(data, where="late")["rows"] == 300


@pytest.mark.parametrize(
    "request_",
    [
        {"family": "gaussian", "formula": "log(y + 1) ~ a + is.na(gap) + I(g == 'u') + month(day)", "weights": "n / 2"},
        {"family": "quasipoisson", "formula": "y ~ cut(a, 3) + I(day > '2024-02-01') + offset(log(n))"},
        {"family": "binomial", "formula": "cbind(y, n) ~ ifelse(is.na(gap), 0, gap) + day + (1 | g)"},
        {"family": "binomial", "formula": "y / (y + n) ~ s(a) + factor(year(day))", "weights": "y + n"},
        {"family": "binomial", "formula": "I(y > 1) ~ a + b | g", "threshold": 0.4},
        {"family": "tweedie", "formula": "y ~ gap + C(day)", "exposure": "n / 12", "missing": "impute"},
    ],
)
def test_calculated_columns_are_scored_compared_and_watched(request_):
    data, _ = numbered()
    days = np.datetime64("2023-12-01") + np.arange(1000) % 4 * 30
    data |= {"n": 1 + np.arange(1000) % 3, "gap": np.where(data["b"] > 0.5, np.nan, data["b"]), "day": days}
    model = Model.from_json(fit(data, **request_, holdout={"where": "late"}).to_json())
    assert model.evaluate(data, where="!late")["deviance"] == pytest.approx(model.summary.deviance)
    assert model.evaluate(data, where="late")["expected"] == pytest.approx(model.summary.holdout.expected)
    assert compare(model, model, data)["difference"] == 0
    found = model.drift(data | {"day": days.astype(str)}, where="!late")
    assert [column["name"] for column in found["columns"]] == model.file.encoding.columns
    assert [part["psi"] for part in (*found["columns"], found["prediction"])] == [0] * (len(found["columns"]) + 1)
    assert found["outcome"]["rows"] == 700
