"""Models that use several features at once, under everything that can be done to a model."""

import json
import sqlite3
from collections import namedtuple
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from glm_engine import Files, InputError, Model, combine, compare, fit, rating_table, to_sql
from service.cli.validation_text import drift_text
from tests.tariff.engine import Engine


def policies(rows, seed):
    random = np.random.default_rng(seed)
    x, z, g = random.uniform(1, 5, rows), random.normal(size=rows), random.choice(list("abc"), rows)
    years, size, is_gap = random.uniform(0.5, 2, rows), random.integers(2, 9, rows), random.random(rows) < 0.15
    mean = np.exp(0.3 * (x - 3) + 0.3 * z + 0.4 * (g == "b") + 0.7 * is_gap)
    claims, cost = random.poisson(mean * years), random.gamma(4, 5 * mean)
    columns = {"x": x, "z": z, "g": g, "gappy": np.where(is_gap, np.nan, z), "years": years, "size": size}
    outcomes = {"claims": claims, "cost": cost, "paid": claims * cost, "sick": random.binomial(size, mean / (1 + mean))}
    return pd.DataFrame(columns | outcomes | {"firm": random.choice(list("pqrstuvw"), rows), "fold": range(rows)})


TRAINING, LATER = policies(300, 0), policies(80, 1)
# The target and the weight of a row, as pandas works them out.
Case = namedtuple("Case", "family formula target weight options")
CASES = {
    "logged": Case("gaussian", "log(cost) ~ scale(x) + g * z", "log(cost)", "size * 2", {"weights": "size * 2"}),
    "severity": Case(
        "gamma", "paid / claims ~ log(x) + g", "paid / claims", "claims", {"weights": "claims", "where": "claims > 0"}
    ),
    "counts": Case("binomial", "cbind(sick, size - sick) ~ poly(x, 2) + g", "sick / size", "size", {}),
    "proportions": Case("quasibinomial", "sick / size ~ I(x - mean(x))", "sick / size", "size", {"weights": "size"}),
    "gaps": Case(
        "poisson",
        "claims ~ gappy + is.na(gappy) + cut(x, 3)",
        "claims",
        "1",
        {"missing": "impute", "exposure": "years"},
    ),
    "banded gaps": Case("poisson", "claims ~ cut(gappy, [0]) + is.na(gappy) + x", "claims", "1", {"missing": "impute"}),
    "auto": Case("quasipoisson", "claims ~ auto(x, gappy, g)", "claims", "1", {"exposure": "years"}),
    "smooth": Case("poisson", "claims ~ s(x) + (1 | firm)", "claims", "1", {"exposure": "years"}),
    "absorbed": Case("gaussian", "log(cost) ~ scale(x) + pmax(z, 0) | firm", "log(cost)", "1", {}),
}
each_case = pytest.mark.parametrize("name", CASES)


def fitted(name, data, **options):
    case = CASES[name]
    return fit(data, family=case.family, formula=case.formula, **case.options | options)


@cache
def model_of(name):
    return fitted(name, TRAINING, holdout={"where": "fold %% 5 == 0"})


def wanted(name, data):
    """The rows that the case's `where` keeps, and their weights."""
    rows = data.query(CASES[name].options.get("where", "fold >= 0"))
    return rows, np.ones(len(rows)) * np.asarray(rows.eval(CASES[name].weight))


@each_case
def test_nothing_is_learned_from_held_out_rows(name):
    model, is_held = model_of(name), TRAINING.fold % 5 == 0
    assert_allclose(model.predict(LATER).mean, fitted(name, TRAINING[~is_held]).predict(LATER).mean, rtol=1e-6)
    assert model.summary.holdout.deviance == pytest.approx(model.evaluate(TRAINING[is_held])["deviance"])


@each_case
def test_files_give_the_same_model(name, tmp_path):
    TRAINING.to_parquet(path := tmp_path / "rows.parquet", row_group_size=70)
    streamed = fitted(name, Files([str(path)]), holdout=model_of(name).spec.holdout)
    assert_allclose(streamed.predict(LATER).mean, model_of(name).predict(LATER).mean, rtol=1e-5)


@each_case
def test_scores_are_those_of_the_predictions(name):
    model, (rows, weight) = model_of(name), wanted(name, LATER)
    actual, mean = rows.eval(CASES[name].target).to_numpy(), model.predict(rows).mean
    scores = model.evaluate(rows, by=["g"])
    assert scores["rmse"] == pytest.approx(np.average(np.square(actual - mean), weights=weight) ** 0.5)
    assert scores["deviance"] == pytest.approx(np.square(model.residuals(rows)["deviance"]).sum())
    for group in scores["by"][0]["groups"]:
        own = weight * (rows.g == group["levels"][0]).to_numpy()
        assert [group["actual"], group["expected"]] == pytest.approx([own @ actual, own @ mean])


@each_case
def test_every_form_of_the_model_predicts_alike(name):
    model = model_of(name)
    found = model.predict(LATER, include=["eta", "contributions"])
    assert_allclose(sum(found.contributions.values()), found.eta, atol=1e-10)
    assert_allclose(Model.from_json(model.to_json()).predict(LATER).mean, found.mean, rtol=1e-12)
    with closing(sqlite3.connect(":memory:")) as database:
        LATER.to_sql("data", database)
        assert_allclose(np.ravel(database.execute(to_sql(model)).fetchall()), found.mean, rtol=1e-9)
    tariff = json.loads(rating_table(model).to_json())
    prices = list(map(Engine(tariff).price, LATER.astype(object).where(LATER.notna(), None).to_dict("records")))
    on_link_scale = np.log(prices) if tariff["link"] == "log" else prices
    assert_allclose(on_link_scale, found.eta, atol=1.5 * tariff["error"] + 1e-9)


@each_case
def test_margins_are_differences_of_predictions(name):
    model, (rows, weight) = model_of(name), wanted(name, LATER)
    (margin,) = model.margins(rows, variables=["x"])["margins"]
    step = {"slope": 1e-7, "+1": 1}[margin["contrast"]]
    change = model.predict(rows.assign(x=rows.x + step)).mean - model.predict(rows).mean
    expected = np.average(change / step, weights=weight if model.spec.weights else None)
    assert margin["estimate"] == pytest.approx(expected, rel=1e-4)


def test_the_effect_of_a_gap_is_no_part_of_a_margin():
    line = fit(TRAINING, family="gaussian", formula="cost ~ gappy + is.na(gappy)", missing="impute")
    (margin,) = line.margins(LATER)["margins"]
    assert (margin["contrast"], margin["estimate"]) == ("slope", pytest.approx(line.summary.coefficients[1].estimate))
    banded = model_of("banded gaps")
    change = banded.predict(LATER.assign(gappy=LATER.gappy + 1)).mean - banded.predict(LATER).mean
    assert banded.margins(LATER, variables=["gappy"])["margins"][0]["estimate"] == pytest.approx(change.mean())


def test_parts_may_cut_one_column_at_different_breaks():
    frequency = model_of("gaps")
    severity = fit(TRAINING, family="gamma", formula="cost ~ cut(x, [2, 4]) + g")
    premium = combine({"frequency": frequency, "severity": severity})
    assert_allclose(premium.predict(LATER).mean, frequency.predict(LATER).mean * severity.predict(LATER).mean)
    assert "levels_without_price" not in [finding.code for finding in premium.summary.findings]
    assert premium.covariance()["names"] == [own.name for own in premium.summary.coefficients]


@pytest.mark.parametrize(("family", "formula"), [("poisson", "sick ~ x"), ("binomial", "cbind(sick, size) ~ x")])
def test_the_same_successes_do_not_make_the_same_target(family, formula):
    with pytest.raises(InputError, match="differ in their target"):
        compare(model_of("counts"), fit(TRAINING, family=family, formula=formula), LATER)


def test_weights_may_be_spelled_in_two_ways():
    respelled = fitted("logged", TRAINING, weights="size*2", holdout=model_of("logged").spec.holdout)
    assert compare(model_of("logged"), respelled, LATER)["difference"] == pytest.approx(0, abs=1e-12)


def test_terms_that_a_search_chose_get_no_likelihood_ratio_test():
    found = compare(*(fit(TRAINING, family="gamma", formula=f"cost ~ {terms}") for terms in ("1", "auto(x)")), LATER)
    assert found["likelihood_ratio"] is None
    assert "auto()" in found["notes"][0]


def test_either_form_of_a_matrix_serves_after_the_fit():
    matrix, y = sparse.random(300, 5, 0.3, random_state=0, format="csr"), TRAINING.cost.to_numpy()
    models = [fit(form, y, family="gamma") for form in (matrix, matrix.toarray())]
    forms = [{"X": matrix, "y": y}, {f"x{at}": own for at, own in enumerate(matrix.toarray().T)} | {"y": y}]
    for rows in forms:
        assert_allclose(*(model.residuals(rows)["cooks_distance"] for model in models), rtol=1e-5)
        assert compare(*models, rows)["difference"] == pytest.approx(0, abs=1e-9)
        assert compare(*models[::-1], rows)["difference"] == pytest.approx(0, abs=1e-9)
    assert_allclose(*([own["estimate"] for own in models[1].margins(rows)["margins"]] for rows in forms))


@pytest.mark.parametrize("kind", ["string", "category"])
def test_a_dict_of_columns_takes_the_arrays_of_pandas(kind):
    model = model_of("severity")
    assert_allclose(model.predict({"x": LATER.x, "g": LATER.g.astype(kind).array}).mean, model.predict(LATER).mean)


def test_the_totals_of_shares_are_named():
    rows = TRAINING.assign(share=TRAINING.x / 6)
    scores = fit(rows, family="dirichlet", formula="cbind(share, 1 - share) ~ z").evaluate(rows)
    assert dict(zip(scores["classes"], scores["actual"], strict=True))["share"] == pytest.approx(rows.share.sum())


def test_the_command_gives_the_mean_of_a_time_as_a_date():
    rows = TRAINING.assign(start=pd.Timestamp("2024-03-01") + pd.to_timedelta(TRAINING.fold % 3, "D"))
    assert drift_text(fit(rows, family="poisson", formula="claims ~ start").drift(rows)).count("2024-03-02") == 2
