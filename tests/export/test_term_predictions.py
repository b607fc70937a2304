"""What a prediction offers, for smooths, random effects, absorbed factors and constraints."""

import numpy as np
import pytest

from glm_engine import Model, PredictOptions, Table, fit, predict_together
from glm_engine.families.special import critical_value
from tests.export import samples

ROWS = samples.training(12, 2)


def _row(at):
    return {name: values[at : at + 1] for name, values in ROWS.items()}


@pytest.mark.parametrize("unseen", ["error", "average"])
@pytest.mark.parametrize("name", samples.TERMS)
def test_contributions_sum_to_eta(name, unseen):
    found = samples.model(name).predict(ROWS, include=["eta", "contributions"], unseen=unseen)
    np.testing.assert_allclose(sum(found.contributions.values()), found.eta, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", samples.TERMS)
def test_a_row_gets_the_same_last_digit_alone_or_in_company(name):
    model = samples.model(name)
    alone = np.concatenate([model.predict(_row(at)).mean for at in range(12)])
    assert np.array_equal(alone, model.predict(ROWS).mean)
    many = model.predict({name: values * 300 for name, values in ROWS.items()})
    assert np.array_equal(alone, many.mean[-12:])


def test_each_request_of_a_batch_has_its_own_unseen_rows():
    tables = [Table.of(_row(0)), Table.of(_row(1) | {"shop": ["new"]})]
    first, second = predict_together(samples.model("ridge"), tables, PredictOptions())
    assert (first.unseen, second.unseen) == (None, [{"column": "shop", "rows": [0]}])


@pytest.mark.parametrize("name", samples.TERMS)
def test_the_training_rows_score_the_fits_deviance(name):
    model = samples.model(name)
    assert model.evaluate(samples.training())["deviance"] == pytest.approx(model.summary.deviance)


@pytest.mark.parametrize("unseen", ["error", "average"])
@pytest.mark.parametrize("groups", [12, 600])
def test_an_unseen_groups_interval_holds_the_variance_of_groups(groups, unseen):
    random, group = np.random.default_rng(0), np.arange(1800) % groups
    data = {"g": group, "y": random.normal(size=groups)[group] + random.normal(size=1800)}
    model = fit(data, family="gaussian", formula="y ~ (1 | g)")
    (intercept,), (variance,) = model.summary.coefficients, model.summary.random_effects
    found = model.predict({"g": [-1]}, include=["interval"], unseen=unseen)
    reach = critical_value(0.95, model.summary.df_test) * np.hypot(intercept.std_error, variance.std_dev)
    assert (found.mean[0], found.upper[0]) == pytest.approx((intercept.estimate, intercept.estimate + reach))


def test_an_unseen_absorbed_level_gets_the_mean_of_the_rows_on_request():
    model, data = samples.model("absorbed"), samples.training()
    every = model.predict(data | {"x": [1.0] * 400, "zone": [1] * 400}, include=["eta"]).eta
    found = model.predict({"x": [1.0], "shop": ["new"], "zone": [1]}, include=["eta"], unseen="average")
    assert found.eta[0] == pytest.approx(every.mean())


@pytest.mark.parametrize(("family", "formula"), [("gaussian", "wavy ~ shop * x"), ("softmax", "grade ~ x + region")])
def test_the_average_levels_interval_is_the_same_if_the_factor_counts_as_large(family, formula, monkeypatch):
    def upper():
        model = fit(samples.training(), family=family, formula=formula)
        rows = ROWS | {"shop": ["new"] * 12, "region": ["new"] * 12}
        return model.predict(rows, include=["interval"], unseen="average").upper, model.curvature.shared.any()

    expected, _ = upper()
    monkeypatch.setattr("glm_engine.design.size.LARGE_LEVELS", 2)
    found, is_apart = upper()
    assert is_apart
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_under_robust_errors_the_average_of_a_large_factor_has_no_interval(monkeypatch):
    monkeypatch.setattr("glm_engine.design.size.LARGE_LEVELS", 2)
    model = fit(samples.training(), family="gaussian", formula="wavy ~ x + shop", covariance="robust")
    found = model.predict({"x": [1, 1], "shop": ["shop 1", "new"]}, include=["interval"], unseen="average")
    assert np.isnan(found.upper).tolist() == [False, True]


def test_a_prepared_model_predicts_the_same(monkeypatch):
    monkeypatch.setattr("glm_engine.model.model.MOST_LISTED", 5)
    model, rows = samples.model("absorbed"), ROWS | {"shop": ["new"] * 12}
    (prepared := Model.from_json(model.to_json())).prepare()
    assert np.array_equal(prepared.predict(rows, unseen="average").mean, model.predict(rows, unseen="average").mean)


def test_the_schema_takes_any_group_but_only_the_absorbed_levels():
    random, absorbed = (samples.model(name).input_schema()["properties"]["shop"] for name in ("ridge", "absorbed"))
    assert "enum" not in random
    assert random["examples"] == absorbed["enum"] == sorted(set(samples.training()["shop"]))


def test_an_abridged_summary_names_the_terms_that_it_does_not_list(monkeypatch):
    monkeypatch.setattr("glm_engine.model.model.MOST_LISTED", 20)
    model = fit(samples.training(), family="gaussian", formula="wavy ~ C(age) + x + (1 | shop:zone) + (1 | region)")
    whole, brief = model.summary, model.abridged.summary
    assert brief.coefficients == [row for row in whole.coefficients if not row.name.startswith("age")]
    assert [len(own.levels) for own in brief.random_effects] == [0, 3]
    left_out = [finding.columns for finding in brief.findings if finding.code == "levels_not_listed"]
    assert left_out == [["age"], ["shop", "zone"]]
