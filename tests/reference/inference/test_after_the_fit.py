"""R's answers to the questions that follow a fit, frozen by answers.R."""

import json
from pathlib import Path

import numpy as np
import pytest

from glm_engine import Model, fit
from tests.engine.samples import column, rows_of

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())
TABLES, SPECS, OTHERS = ANSWERS["tables"], ANSWERS["specs"], ANSWERS["others"]


def cases(kind):
    return pytest.mark.parametrize("case", ANSWERS[kind], ids=lambda case: f"{case['spec']['family']}-{case['table']}")


def stored(case, **options):
    model = fit(TABLES[case["table"]], **case["spec"], **options)
    return Model.from_json(model.to_json(with_curvature=True))


def agree(ours, theirs, rtol, atol=0):
    np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), rtol, atol, strict=True)


def agree_in_terms(model, terms):
    assert [term.df for term in model.summary.terms] == terms["df"]
    agree([term.p_value for term in model.summary.terms], terms["p_value"], 1e-4, 1e-14)


@cases("wald")
def test_wald_tests_are_cars_type_ii(case):
    agree_in_terms(stored(case), case["terms"])


@cases("likelihood")
def test_likelihood_ratios_and_profile_intervals(case):
    model = stored(case, tests="likelihood")
    agree_in_terms(model, case["terms"])
    if "bounds" in case:
        bounds, errors = np.c_[column(model, "lower"), column(model, "upper")], column(model, "std_error")[:, None]
        agree(bounds / errors, case["bounds"] / errors, 0, 1e-4)


@cases("covariance")
def test_the_covariance_is_sandwichs(case):
    model, errors = stored(case), np.sqrt(np.diagonal(case["matrix"]))
    found, units = model.covariance(), np.outer(errors, errors)
    assert found["names"] == [row.name for row in model.summary.coefficients]
    agree(found["matrix"] / units, case["matrix"] / units, 0, 1e-5)
    agree(column(model, "std_error"), errors, 1e-5)


@cases("residuals")
def test_residuals(case):
    found = stored(case).residuals(TABLES[case["table"]])
    for name, values in case["columns"].items():
        agree(found[name], values, 1e-5, 1e-9)


@cases("margins")
def test_margins_are_marginaleffects(case):
    theirs = case["margins"]
    variables = list(dict.fromkeys(row["term"] for row in theirs))
    ours = stored(case).margins(TABLES[case["table"]], variables=variables, by=case["by"])["margins"]
    ours = {(row["variable"], row["contrast"], row["class"], *row["by"].values()): row for row in ours}
    assert len(ours) == len(theirs)
    for row in theirs:
        contrast = row["contrast"].replace("dY/dX", "slope")
        own = ours[row["term"], contrast, row.get("group"), *(row[name] for name in case["by"])]
        agree([own["estimate"], own["std_error"]], [row["estimate"], row["std.error"]], 1e-4, 1e-5 * row["std.error"])


def test_the_share_explained_and_the_error_of_theta():
    summary = fit(TABLES["teeth"], **SPECS["teeth_lm"]).summary
    agree([summary.r_squared, summary.adjusted_r_squared], [OTHERS["r_squared"], OTHERS["adjusted_r_squared"]], 1e-9)
    summary = fit(TABLES["insurance"], **SPECS["claims"]).summary
    agree(summary.deviance_explained, OTHERS["deviance_explained"], 1e-8)
    assert summary.r_squared is None
    parameters = fit(TABLES["quine"], **SPECS["absence"]).summary.parameters
    agree(parameters["theta_std_error"], OTHERS["theta_std_error"], 1e-4)


def test_the_prediction_interval_of_least_squares():
    model = fit(rows_of(TABLES["cars"], slice(12)), family="gaussian", formula="mpg ~ wt + hp")
    found = model.predict(TABLES["cars"], include=["prediction_interval"], level=0.9)
    agree(np.c_[found.prediction_lower, found.prediction_upper], OTHERS["prediction_interval"], 1e-9)
