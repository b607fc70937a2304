import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from glm_engine import Files, InputError, PredictOptions, fit
from tests.engine.samples import LINKS, rows_of, simulate


def trained_and_fresh(family, link=None, **more):
    (data, spec, _), (fresh, _, _) = simulate(family, link), simulate(family, link, 200, seed=1)
    weight = {"w": np.random.default_rng(0).uniform(0.5, 3, 300), "e": np.linspace(0.5, 2, 300)}
    return fit(data | weight, **spec, weights="w", **more), data | weight, fresh | rows_of(weight, slice(200))


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_the_training_rows_score_as_in_the_summary(family, link):
    model, data, _ = trained_and_fresh(family, link)
    scores = json.loads(json.dumps(model.evaluate(data), allow_nan=False))
    assert scores["deviance"] == pytest.approx(model.summary.deviance)
    assert scores["log_likelihood"] == pytest.approx(model.summary.log_likelihood)


@pytest.mark.parametrize(
    ("family", "power"), [("gaussian", 0), ("poisson", 1), ("tweedie", 1.5), ("gamma", 2), ("inverse_gaussian", 3)]
)
def test_scores_of_numbers_are_scikit_learns(family, power):
    model, _, fresh = trained_and_fresh(family)
    scores, pair, weight = model.evaluate(fresh), (fresh["y"], model.predict(fresh).mean), {"sample_weight": fresh["w"]}
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair, **weight))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(*pair, **weight))
    assert scores["mean_deviance"] == pytest.approx(metrics.mean_tweedie_deviance(*pair, **weight, power=power))


@pytest.mark.parametrize("family", ["bernoulli", "softmax", "ordinal"])
def test_scores_of_classes_are_scikit_learns(family):
    model, _, fresh = trained_and_fresh(family)
    fresh |= {"a": fresh["a"].round(), "b": fresh["b"].round()}  # Ties.
    scores, found, y, weight = model.evaluate(fresh), model.predict(fresh), fresh["y"], {"sample_weight": fresh["w"]}
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, found.label, **weight))
    assert scores["cross_entropy"] == pytest.approx(metrics.log_loss(y, found.mean, **weight))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, found.mean, multi_class="ovr", **weight))
    assert scores["confusion_matrix"] == pytest.approx(metrics.confusion_matrix(y, found.label, **weight))


def test_gini_and_deciles_rank_by_the_rate():
    model, _, fresh = trained_and_fresh("poisson", exposure="e")
    del fresh["w"]
    scores, mean = model.evaluate(fresh), model.predict(fresh).mean
    order = np.argsort(mean / fresh["e"])
    exposure, claims = (np.r_[0, fresh[name][order].cumsum()] / fresh[name].sum() for name in "ey")
    assert scores["gini"] == pytest.approx(1 - 2 * metrics.auc(exposure, claims))
    weight, actual, expected = np.array([[d["weight"], d["actual"], d["expected"]] for d in scores["deciles"]]).T
    assert (weight @ actual, weight @ expected) == pytest.approx((fresh["y"].sum(), mean.sum()))
    assert weight == pytest.approx(fresh["e"].sum() / 10, abs=2)
    assert (np.diff(expected) > 0).all()


def test_one_class_has_no_auc_and_an_unknown_class_is_refused():
    model, data, _ = trained_and_fresh("bernoulli")
    assert model.evaluate(rows_of(data, data["y"] == 1))["auc"] is None
    with pytest.raises(InputError, match="'y'"):
        model.evaluate(data | {"y": data["y"] + 1})


def test_a_perceptron_has_accuracy_but_no_likelihood():
    data = {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}
    scores = fit(data, family="perceptron", target="y").evaluate(data | {"y": [0, 1, 1, 1]})
    assert (scores["accuracy"], scores["confusion_matrix"]) == (0.75, [[1, 0], [1, 2]])
    assert "log_likelihood" not in scores


def test_tied_rows_score_the_same_in_any_order():
    data = {"g": np.resize(list("ab"), 200), "y": np.repeat([0, 3], 100), "e": np.linspace(0.5, 2, 200)}
    flat = fit(data, family="poisson", formula="y ~ 1").evaluate(data)
    assert [decile["actual"] for decile in flat["deciles"]] == pytest.approx([1.5] * 10)
    model = fit(data, family="poisson", formula="y ~ g", exposure="e")
    ordered, shuffled = model.evaluate(data), model.evaluate(rows_of(data, np.random.default_rng(0).permutation(200)))
    assert shuffled["deciles"] == [pytest.approx(decile) for decile in ordered["deciles"]]


@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie", "bernoulli", "binomial", "beta"])
def test_an_offset_is_no_skill(family):
    data, spec, _ = simulate(family)
    scores = fit(data, **spec | {"features": []}, offset="a").evaluate(data)
    assert scores["gini"] == pytest.approx(0, abs=1e-12)
    assert np.ptp([decile["actual"] for decile in scores["deciles"]]) < 1e-12


def test_a_logged_offset_ranks_as_its_exposure_does():
    model, data, _ = trained_and_fresh("poisson", exposure="e")
    data["o"] = np.log(data["e"])
    scores = fit(data, family="poisson", formula="y ~ a + b + g", weights="w", offset="o").evaluate(data)
    assert scores["gini"] == pytest.approx(model.evaluate(data)["gini"])
    assert scores["deciles"] == [pytest.approx(decile) for decile in model.evaluate(data)["deciles"]]


def test_a_ranking_that_is_always_wrong_has_a_gini_of_minus_one():
    model = fit({"x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}, family="bernoulli", target="y")
    scores = model.evaluate({"x": [1, 4], "y": [1, 0]})
    assert (scores["auc"], scores["gini"]) == (0, -1)


@pytest.mark.parametrize("spelling", ["Exposure", "EXPOSURE ", "exposures"])
def test_the_weights_are_named_and_a_near_miss_is_refused(spelling, tmp_path):
    data, spec, _ = simulate("gaussian")
    weights = np.linspace(1, 2, 300)
    model = fit(data | {"exposure": weights}, **spec, weights="exposure")
    assert model.evaluate(data | {"exposure": weights})["weights"] == "exposure"
    assert model.evaluate(data | {"other": weights})["weights"] is None
    pd.DataFrame(data | {spelling: weights}).to_parquet(tmp_path / "rows.parquet")
    for rows in (data | {spelling: weights}, Files([tmp_path / "rows.parquet"])):
        with pytest.raises(InputError, match=f"Did you mean '{spelling}'"):
            model.evaluate(rows)


def test_an_option_by_name_joins_those_of_the_object():
    model, data, _ = trained_and_fresh("poisson")
    unseen = data | {"g": ["new"] * 300}
    assert model.predict(unseen, PredictOptions(include=["eta"]), unseen="average").eta is not None
    assert model.evaluate(unseen, PredictOptions(), unseen="average")["rows"] == 300
