"""Type II tests and profile intervals: what must not change them, and the fits that define them."""

import numpy as np
import pytest
from scipy import stats

from glm_engine import InputError, Spec, fit, train, update
from glm_engine.design import size
from glm_engine.inference import likelihood, profile_series
from tests.engine.samples import LINKS, column, rows_of, simulate

CRITICAL = stats.chi2.ppf(0.95, 1)


def sample(family, link=None, rows=300):
    data, spec, _ = simulate(family, link, rows)
    random = np.random.default_rng(1)
    data |= {"h": random.choice(list("ABCD"), rows), "w": random.uniform(0.5, 2, rows)}
    data |= {"town": np.char.add(data["g"], random.choice(list("xyz"), rows))}
    return data, {name: value for name, value in spec.items() if name not in ("target", "features")}


def statistics(model):
    return np.array([(term.df, term.statistic) for term in model.summary.terms], float)


def bounds(model):
    return np.c_[column(model, "lower"), column(model, "upper")]


@pytest.mark.parametrize("options", [{}, {"covariance": "HC3"}, {"tests": "likelihood"}], ids=str)
@pytest.mark.parametrize("terms", ["{g} * {h} * {a}", "{g} + {town} + {a}", "{g} / {h} + {a}"])
def test_no_test_depends_on_reference_levels_or_origins(terms, options):
    data, spec = sample("poisson")
    plain = terms.format(g="g", h="h", a="a", town="town")
    recoded = terms.format(g='C(g, ref="w")', h='C(h, ref="C")', a="I(a + 1000)", town='C(town, ref="vy")')
    first, second = (fit(data, formula=f"y ~ {own}", **spec, **options) for own in (plain, recoded))
    np.testing.assert_allclose(statistics(first), statistics(second), 1e-5, 1e-5)


def test_an_empty_cell_leaves_the_main_effects_their_tests():
    data, spec = sample("gaussian")
    data = rows_of(data, (data["g"] != "u") | (data["h"] != "A"))
    wald, ratios = (statistics(fit(data, formula="y ~ g * h", tests=tests, **spec)) for tests in ("wald", "likelihood"))
    assert wald[:, 0].tolist() == [2, 3, 5]
    np.testing.assert_allclose(wald, ratios, 1e-7)


@pytest.mark.parametrize("options", [{}, {"covariance": "HC1"}, {"tests": "likelihood"}], ids=str)
@pytest.mark.parametrize("terms", ["a * h + g", "a + g * h", "a + g + town"])
def test_an_eliminated_factor_changes_no_test(terms, options, monkeypatch):
    data, spec = sample("poisson")
    plain = fit(data, formula=f"y ~ {terms}", **spec, **options)
    monkeypatch.setattr(size, "LARGE_LEVELS", 4)
    eliminated = fit(data, formula=f"y ~ {terms}", **spec, **options)
    np.testing.assert_allclose(statistics(eliminated), statistics(plain), 1e-5, 1e-5)
    np.testing.assert_allclose(bounds(eliminated), bounds(plain), 1e-4, 1e-5)


def test_an_update_gives_no_test_that_aliasing_would_change():
    data, spec = sample("gaussian")
    first = fit(rows_of(data, slice(200)), formula="y ~ a + g + town", **spec)
    terms = update(first, rows_of(data, slice(200, None))).summary.terms
    whole = fit(data, formula="y ~ a + g + town", **spec).summary.terms
    assert terms[0].statistic == pytest.approx(whole[0].statistic)
    assert terms[1].statistic is whole[1].statistic is None


@pytest.mark.parametrize(("family", "link"), [own for own in LINKS if own[0] not in ("perceptron", "dirichlet")])
def test_a_ratio_and_a_bound_are_those_of_separate_fits(family, link):
    data, spec = sample(family, link)
    spec |= {"formula": "y ~ a + b + g", "weights": "w"}
    model = fit(data, **spec, tests="likelihood")
    spec |= {"theta": model.summary.parameters["theta"]} if family == "negative_binomial" else {}

    def ratio(**changes):
        summary, full = fit(data, **spec | changes).summary, model.summary
        if full.deviance is None:
            return 2 * (full.log_likelihood - summary.log_likelihood)
        return (summary.deviance - full.deviance) / full.dispersion

    term = model.summary.terms[2]
    assert term.statistic * (term.df if term.test == "F" else 1) == pytest.approx(ratio(formula="y ~ a + b"), 1e-5)
    if family != "softmax" and (family, link) != ("gaussian", "identity"):
        row = next(row for row in model.summary.coefficients if row.name == "a")
        found = [ratio(constraints={"a": {"fixed": bound}}) for bound in (row.lower, row.upper)]
        assert found == pytest.approx([CRITICAL] * 2, 1e-4)


def test_the_intercept_of_centred_columns_is_profiled_as_it_is_reported():
    data, spec = sample("bernoulli")
    data["far"] = data["a"] + 500
    row = fit(data, formula="y ~ far", tests="likelihood", **spec).summary.coefficients[0]
    best = fit(data, formula="y ~ far", **spec).summary.deviance
    held = fit(data | {"o": np.full(300, row.upper)}, formula="y ~ far - 1", offset="o", **spec).summary.deviance
    assert held - best == pytest.approx(CRITICAL, 1e-4)


@pytest.mark.parametrize("split", ["a level", "all rows"])
def test_an_infinite_estimate_has_a_test_and_one_bound(split):
    data, spec = sample("bernoulli", rows=60)
    data["x"] = (data["g"] == "v") * 1.0 if split == "a level" else data["a"]
    data["y"] = np.maximum(data["y"], data["x"]) if split == "a level" else (data["a"] > 0.1) * 1
    model = fit(data, formula="y ~ x + b", tests="likelihood", **spec)
    row, best = model.summary.coefficients[1], model.summary.deviance
    assert (row.std_error, row.ratio, row.upper) == (None, None, None)
    without = fit(data, formula="y ~ b", **spec).summary.deviance
    assert model.summary.terms[0].statistic == pytest.approx(without - best, 1e-5)
    held = fit(data | {"o": row.lower * data["x"]}, formula="y ~ b", offset="o", **spec).summary.deviance
    assert held - best == pytest.approx(CRITICAL, 1e-3)


def test_absorbed_factors_are_tested_beside_as_ordinary_ones():
    data, spec = sample("poisson")
    absorbed, listed = (fit(data, formula=own, tests="likelihood", **spec) for own in ("y ~ a | h", "y ~ a + h"))
    np.testing.assert_allclose(statistics(absorbed)[0], statistics(listed)[0], 1e-6)
    np.testing.assert_allclose(bounds(absorbed)[0], bounds(listed)[1], 1e-5)


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "log"), ("bernoulli", "cloglog"), ("gamma", "inverse"), ("negative_binomial", "log")],
)
def test_the_series_gives_the_bounds_of_the_search(family, link, monkeypatch):
    data, spec = sample(family, link, 1500)
    data["h"][:4] = "E"  # A level too rare for the series.
    spec |= {"formula": "y ~ a * g + b + h", "weights": "w", "tests": "likelihood"}
    searched, searches = fit(data, **spec), []
    search = likelihood.Likelihood._bound
    monkeypatch.setattr(likelihood.Likelihood, "_bound", lambda *given: searches.append(1) or search(*given))
    monkeypatch.setattr(profile_series, "_SERIES_ROWS", 0)
    found, errors = fit(data, **spec), column(searched, "std_error")[:, None]
    assert 0 < len(searches) <= 6
    np.testing.assert_allclose(bounds(found) / errors, bounds(searched) / errors, 0, 1e-3)


def test_the_refits_can_be_cancelled():
    data, spec = sample("poisson")
    reports = {"wald": [], "likelihood": []}
    for tests, heard in reports.items():
        train(data, Spec(formula="y ~ a + g", tests=tests, **spec), progress=heard.append)
    assert len(reports["likelihood"]) > len(reports["wald"]) + 10


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"penalty": {"alpha": 0.1}}, "`penalty`"),
        ({"covariance": "HC1"}, "`covariance`"),
        ({"constraints": {"a": {"min": 0}}}, "`constraints`"),
        ({"formula": "y ~ a + (1 | h)"}, "is penalised"),
        ({"formula": "y ~ C(a):C(h):g"}, "2000 at most"),
    ],
)
def test_likelihood_ratios_are_refused_where_they_would_mislead(options, named):
    data, spec = sample("poisson")
    with pytest.raises(InputError, match=named):
        fit(data, **spec | {"formula": "y ~ a", "tests": "likelihood"} | options)
