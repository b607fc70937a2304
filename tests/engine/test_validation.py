"""Totals, groups, decisions, streaming and comparisons."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn import metrics

from glm_engine import Files, InputError, Model, compare, comparison_page, fit
from glm_engine.model.validation import passes
from tests.engine.samples import FAMILIES, findings, rows_of, simulate


def with_weights(family, rows=300, seed=0):
    data, spec, _ = simulate(family, rows=rows, seed=seed)
    random = np.random.default_rng(seed)
    return data | {"w": random.uniform(0.5, 3, rows), "e": random.uniform(0.5, 2, rows)}, spec


def rare(rows=20_000, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return {"x": x, "y": np.where(random.random(rows) < special.expit(x - 4.4), "yes", "no")}


def test_totals_by_group_and_their_exact_poisson_intervals():
    data, spec = with_weights("poisson")
    model = fit(data, **spec, exposure="e")
    data |= {"shop": [None, "rare", *np.resize(["b", "a"], 298)], "y": np.r_[data["y"][0], 0, data["y"][2:]]}
    scores = model.evaluate(data, by=["shop", "g:shop"], level=0.9)
    frame = pd.DataFrame(data).assign(mean=model.predict(data).mean)
    assert (scores["actual"], scores["expected"]) == pytest.approx((frame.y.sum(), frame["mean"].sum()))
    sums = frame.groupby("shop", dropna=False)[["e", "y", "mean"]].sum()
    groups = pd.DataFrame(scores["by"][0]["groups"])
    assert groups.levels.tolist() == [["a"], ["b"], ["rare"], [None]]
    assert groups[["weight", "actual", "expected"]].to_numpy() == pytest.approx(sums.to_numpy())
    assert groups.upper.to_numpy() == pytest.approx(stats.chi2.ppf(0.95, 2 * sums.y + 2) / 2 / sums["mean"])
    assert groups.lower.to_numpy() == pytest.approx(np.nan_to_num(stats.chi2.ppf(0.05, 2 * sums.y) / 2 / sums["mean"]))
    crossed = frame.groupby(["g", "shop"], dropna=False).y.sum()
    assert [group["actual"] for group in scores["by"][1]["groups"]] == crossed.tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_intervals_of_groups_keep_their_level(family):
    data, spec, _ = simulate(family, rows=20_000)
    scores = fit(data, **spec).evaluate(data | {"batch": np.arange(20_000) // 50}, by=["batch"])
    lower, upper = (np.array([group[end] for group in scores["by"][0]["groups"]]) for end in ("lower", "upper"))
    assert 0.92 < np.mean((lower <= 1) & (upper >= 1)) < 0.99
    assert not scores["findings"]


def test_too_many_groups_are_refused():
    data, spec, _ = simulate("gaussian", rows=10_001)
    with pytest.raises(InputError, match="more than 10,000 groups"):
        fit(data, **spec).evaluate(data, by=["a"])


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "softmax"])
def test_streamed_scores_are_those_in_memory_with_few_distinct_scores_kept(family, tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_SCORES", 3000)
    data, spec = with_weights(family, 20_000)
    model, flat = fit(data, **spec, weights="w"), lambda scores: pd.json_normalize(scores["by"][0]["groups"]).expected
    streamed = []
    for size in (1000, 7000):
        pd.DataFrame(data).to_parquet(tmp_path / "rows.parquet", row_group_size=size)
        streamed.append(model.evaluate(Files([tmp_path]), by=["g"]))
    whole = model.evaluate(data, by=["g"])
    assert np.stack(flat(streamed[0])) == pytest.approx(np.stack(flat(whole)))
    for name in (name for name in whole if isinstance(whole[name], float)):
        assert streamed[0][name] == pytest.approx(streamed[1][name], rel=1e-10)
        assert streamed[0][name] == pytest.approx(whole[name], rel=3e-3 if name in RANKED else 1e-10)


RANKED = ("auc", "gini", "average_precision")


def test_a_threshold_from_training_predict_or_evaluate():
    data, spec = with_weights("bernoulli")
    model = Model.from_json(fit(data, **spec, weights="w", threshold=0.3).to_json())
    y, mean, weight = data["y"], model.predict(data).mean, {"sample_weight": data["w"]}
    for options, threshold in (({}, 0.3), ({"threshold": 0.6}, 0.6)):
        label, scores = model.predict(data, **options).label, model.evaluate(data, **options)
        assert (label == (mean >= threshold)).all()
        assert scores["threshold"] == threshold
        expected = metrics.precision_recall_fscore_support(y, label, average="binary", **weight)[:3]
        assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx(expected)
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(y, mean, **weight))
    precision, recall, _ = metrics.precision_recall_curve(y, mean, **weight)
    best = scores["best_threshold"]
    assert best["f1"] == pytest.approx(np.nanmax(2 * precision * recall / (precision + recall)))
    assert model.evaluate(data, threshold=best["threshold"])["f1"] == pytest.approx(best["f1"])


def test_the_top_classes_and_their_scores():
    data, spec = with_weights("softmax")
    model, y, weight = fit(data, **spec, weights="w"), data["y"], {"sample_weight": data["w"]}
    found, scores = model.predict(data, top_k=2), model.evaluate(data, top_k=2)
    assert (found.top_classes == np.argsort(-found.mean)[:, :2]).all()
    assert (found.top_probabilities == np.sort(found.mean)[:, :0:-1]).all()
    assert model.predict(data, top_k=9).top_classes.shape == (300, 3)
    assert scores["top_k_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(y, found.mean, k=2, **weight))
    macro = metrics.precision_recall_fscore_support(y, found.label, average="macro", zero_division=0, **weight)[:3]
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx(macro)
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(y, found.mean, **weight))


@pytest.mark.parametrize(("family", "option"), [("softmax", "threshold"), ("poisson", "threshold"), ("beta", "top_k")])
def test_an_option_that_cannot_apply_is_refused(family, option):
    data, spec, _ = simulate(family)
    model, options = fit(data, **spec), {option: 0.3 if option == "threshold" else 1}
    for ask in (model.predict, model.evaluate, lambda data, **more: fit(data, **spec, **more)):
        with pytest.raises(InputError, match=option):
            ask(data, **options)


def test_a_rare_class_gets_a_finding_whose_threshold_helps_on_fresh_rows():
    request = {"family": "bernoulli", "formula": "y ~ x"}
    model, fresh = fit(rare(), **request), rare(seed=1)
    named = float(findings(model)["threshold"].message.split("set to ")[1].split()[0])
    before, after = model.evaluate(fresh), model.evaluate(fresh, threshold=named)
    assert [finding["code"] for finding in before["findings"]] == ["threshold"]
    assert before["f1"] < 0.02
    assert after["f1"] > 0.8 * before["best_threshold"]["f1"]
    assert not after["findings"]
    assert "threshold" in findings(fit(rare(), **request, holdout={"fraction": 0.5}))
    assert not findings(fit(rare(), **request, threshold=named))
    assert not findings(fit(rare() | {"x": fresh["x"]}, **request))  # No threshold helps a model with no skill.


def test_the_paired_difference_double_lift_and_dislocation():
    (data, _), (fresh, _) = with_weights("poisson"), with_weights("poisson", 1000, seed=1)
    models = [fit(data, family="poisson", formula=formula, exposure="e") for formula in ("y ~ b", "y ~ a + b + g")]
    found = json.loads(json.dumps(compare(*models, fresh), allow_nan=False))
    first, second = (model.predict(fresh).mean for model in models)
    gaps = 2 * (special.kl_div(fresh["y"], second) - special.kl_div(fresh["y"], first))
    assert (found["difference"], found["std_error"]) == pytest.approx((gaps.mean(), stats.sem(gaps)))
    assert found["scores"] == [model.evaluate(fresh) for model in models]

    order = np.argsort(second / first)
    top = order[np.cumsum(fresh["e"][order]) - fresh["e"][order] / 2 >= 0.9 * fresh["e"].sum()]
    rates = [values[top].sum() / fresh["e"][top].sum() for values in (fresh["y"], first, second)]
    assert [found["double_lift"][-1][name] for name in ("actual", "first", "second")] == pytest.approx(rates)
    band = next(band for band in found["dislocation"] if band["lower"] == 0.2)
    inside = (second > 1.2 * first) & (second <= 1.5 * first)
    assert (band["rows"], band["share"]) == pytest.approx((inside.sum(), fresh["e"][inside].sum() / fresh["e"].sum()))

    page = comparison_page(found, *models, ["<b>old", "new"])
    assert page.count("<svg") == 4
    assert "new does better" in page
    assert "<b>old" not in page


@pytest.mark.parametrize("family", FAMILIES)
def test_the_difference_is_that_of_the_scores_in_every_family(family):
    data, spec = with_weights(family)
    more = {"weights": "w"}
    more |= {"theta": 2} if family == "negative_binomial" else {}
    more |= {"exposure": "e"} if family in ("tweedie", "gamma") else {}
    models = [fit(data, **spec | {"features": features}, **more) for features in (["b"], ["a", "b"])]
    found, (first, second) = compare(*models, data), (model.evaluate(data) for model in models)
    if first["deviance"] is None:
        expected = 2 * (first["log_likelihood"] - second["log_likelihood"]) / data["w"].sum()
    else:
        expected = second["mean_deviance"] - first["mean_deviance"]
    assert found["difference"] == pytest.approx(expected)
    assert (found["likelihood_ratio"]["larger"], found["likelihood_ratio"]["p_value"] < 1e-3) == (1, True)


def test_deviances_on_different_scales_are_judged_on_the_first():
    data, spec, _ = simulate("negative_binomial")
    first, second = fit(data, **spec | {"family": "poisson", "features": ["b"]}), fit(data, **spec)
    expected = [metrics.mean_poisson_deviance(data["y"], model.predict(data).mean) for model in (first, second)]
    found = compare(first, second, data)
    assert found["difference"] == pytest.approx(expected[1] - expected[0])
    assert "different scales" in found["notes"][0]


def test_the_likelihood_ratio_is_rs():
    warpbreaks = Path(__file__).parents[1] / "cases" / "formulas" / "interaction.json"
    data = json.loads(warpbreaks.read_text())["request"]["data"]
    for family, expected in {"poisson": (99.028328, 1.58374396e-20), "gamma": (26.0320471, 3.11772363e-05)}.items():
        models = [
            fit(data, family=family, link="log", formula=f"breaks ~ {terms}") for terms in ("wool * tension", "wool")
        ]
        test = compare(*models, data)["likelihood_ratio"]
        assert (test["larger"], test["df"]) == (0, 4)
        assert (test["statistic"], test["p_value"]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("a", "poly(a, 3)", 2),
        ("poly(a, 2)", "poly(a, 3) + b", 2),
        ("a + g", "ns(a, df=3) * g", 8),
        ("a", "g + a:g", 4),
        ("cut(a, c(0))", "cut(a, c(0, 0.5))", 1),
        ("a", "a:b + b", None),
        ("a", "b + g", None),
        ("a", "a", None),
        ("a", "poly(a, 2) - 1 + b", None),
        ("cut(a, c(0.1))", "cut(a, c(0, 0.5))", None),
        ("a", "a + s(b)", None),
    ],
)
def test_only_nested_models_are_tested(small, large, df):
    data, _, _ = simulate("poisson")
    found = compare(*(fit(data, family="poisson", formula=f"y ~ {terms}") for terms in (small, large)), data)
    assert (found["likelihood_ratio"] or {}).get("df") == df
    assert bool(found["notes"]) == (df is None)


def test_fits_of_other_rows_are_not_tested_and_other_targets_not_compared():
    data, _, _ = simulate("poisson")
    small = fit(data, family="poisson", formula="y ~ a")
    for rows in (rows_of(data, slice(299)), data | {"a": data["a"][::-1]}):
        assert "same rows" in compare(small, fit(rows, family="poisson", formula="y ~ a + b"), data)["notes"][0]
    with pytest.raises(InputError, match="differ in their target"):
        compare(small, fit(data, family="gaussian", formula="b ~ a"), data)


def test_models_are_compared_on_the_rows_that_count_for_both():
    data, _, _ = simulate("poisson")
    data["b"][:10] = np.nan
    found = compare(*(fit(data, family="poisson", formula=f"y ~ {x}", missing="drop") for x in "ab"), data)
    assert [scores["rows"] for scores in found["scores"]] == [290, 290]


@pytest.mark.parametrize(("by", "rows"), [("cut(k, -1:1)", [100] * 3), ("k %in% 1:2:k > 1", [100] * 3)])
def test_the_colon_of_a_range_crosses_nothing(by, rows):
    data, spec, _ = simulate("poisson")
    (table,) = fit(data, **spec).evaluate(data | {"k": np.arange(300) % 3}, by=[by])["by"]
    assert [group["rows"] for group in table["groups"]] == rows


def test_residuals_and_margins_take_a_sparse_matrix_as_evaluate_does():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(50, 2)), random.normal(size=50)
    model, dense = fit(x, y, family="gaussian"), {"x0": x[:, 0], "x1": x[:, 1], "y": y}
    rows = {"X": sparse.csr_array(x), "y": y}
    np.testing.assert_allclose(model.residuals(rows)["deviance"], model.residuals(dense)["deviance"])
    assert model.margins(rows)["margins"][0]["estimate"] == pytest.approx(model.summary.coefficients[1].estimate)


def test_groups_of_expressions_come_in_order_and_alike_from_files(tmp_path):
    data, spec, _ = simulate("poisson")
    model, frame = fit(data, **spec), pd.DataFrame(data).assign(age=np.arange(300) / 2)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=40)
    by = ["cut(age, c(5, 20, 100))", "cut(age, 3)", "age > mean(age) : ifelse(g == 'u', 'a:b', 'c')"]
    for rows in (frame, Files([tmp_path])):
        bands, thirds, crossed = (pd.DataFrame(own["groups"]) for own in model.evaluate(rows, by=by)["by"])
        assert bands.levels.tolist() == [["(-Inf,5]"], ["(5,20]"], ["(20,100]"], ["(100,Inf]"]]
        assert (bands.rows.tolist(), thirds.rows.tolist()) == ([11, 30, 160, 99], [100, 100, 100])
        assert crossed.levels.tolist() == [[0, "a:b"], [0, "c"], [1, "a:b"], [1, "c"]]
