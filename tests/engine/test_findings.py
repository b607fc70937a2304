import numpy as np
import pytest

from glm_engine import fit
from tests.engine.samples import LINKS, column, findings, simulate


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_a_healthy_fit_has_none(family, link):
    for seed in range(3):
        data, spec, _ = simulate(family, link, 400, seed)
        assert fit(data, **spec).summary.findings == []


@pytest.mark.parametrize("family", ["gaussian", "poisson", "softmax", "ordinal", "beta", "dirichlet"])
def test_the_later_of_aliased_columns_is_dropped(family):
    data, spec, _ = simulate(family)
    data |= {"total": 0.1 * data["a"] + 1e3 * data["b"] + 7, "one": np.full(300, 0.3), "is_v": data["g"] == "v"}
    plain, model = fit(data, **spec), fit(data, **spec | {"features": ["a", "b", "total", "one", "g", "is_v"]})
    assert sorted(findings(model)["aliased"].columns) == ["is_v", "one", "total"]
    assert column(model)[~np.isnan(column(model))] == pytest.approx(column(plain))
    assert (model.summary.df_residual, model.summary.aic) == pytest.approx(
        (plain.summary.df_residual, plain.summary.aic)
    )


def dispersion_of(y, **more):
    data = {"y": y, "n": np.full(len(y), 10), "w": np.resize([5, 40], len(y))}
    return [code for code in findings(fit(data, **{"family": "poisson", "formula": "y ~ 1"} | more)) if "disp" in code]


def test_dispersion_is_judged_both_ways():
    random = np.random.default_rng(0)
    assert dispersion_of(random.negative_binomial(2, 0.4, 300)) == ["overdispersion"]
    assert dispersion_of(random.binomial(10, random.beta(2, 2, 300)), family="binomial", trials="n") == [
        "overdispersion"
    ]
    assert dispersion_of(random.binomial(10, 0.7, 300)) == ["underdispersion"]
    assert dispersion_of(random.binomial(10, 0.7, 300), family="negative_binomial") == ["underdispersion"]


@pytest.mark.parametrize("mean", [0.02, 0.5, 30])
def test_true_poisson_counts_rarely_raise_an_alarm(mean):
    random, exposure = np.random.default_rng(0), np.resize([5, 40], 400)
    alarms = []
    for _ in range(17):
        alarms += dispersion_of(random.poisson(mean, 400))
        alarms += dispersion_of(random.poisson(mean, 400), weights="w")  # A table of frequencies.
        alarms += dispersion_of(random.poisson(mean * exposure) / exposure, weights="w")  # Rates.
    assert len(alarms) <= 1


def test_levels_of_zeros_are_no_underdispersion():
    level = np.arange(600) % 6
    y = np.random.default_rng(0).poisson(3, 600) * (level < 3)
    assert list(findings(fit({"g": level, "y": y}, family="poisson", formula="y ~ C(g)"))) == ["separation"]


def test_a_thin_level_is_named():
    data, spec, _ = simulate("gaussian")
    data["g"][:2] = "z"
    found = findings(fit(data, **spec))["thin_level"]
    assert (found.columns, found.levels) == (["g"], ["g[z]"])


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson"])
def test_a_saturated_model_says_so(family):
    model = fit({"g": list("uvw"), "y": [1, 5, 2]}, family=family, target="y")
    assert "saturated" in findings(model)
    assert (model.summary.df_residual, model.summary.dispersion) == (0, 1 if family == "poisson" else None)


def test_several_shares_in_a_row_do_not_saturate_it():
    data, spec, _ = simulate("dirichlet", rows=14)
    assert "saturated" not in findings(fit(data, **spec))


def test_more_columns_than_rows_needs_no_penalty():
    x = np.random.default_rng(0).normal(size=(5, 9))
    model = fit(x, np.arange(5.0), family="gaussian")
    assert findings(model)["aliased"].columns == ["x4", "x5", "x6", "x7", "x8"]
    assert model.predict(x).mean == pytest.approx(np.arange(5), abs=1e-9)


def test_ratios_are_the_exponentials_of_the_estimates_and_their_bounds():
    data, spec, _ = simulate("bernoulli")
    model = fit(data, **spec)
    assert model.summary.ratio == "odds_ratio"
    assert column(model, "lower") == pytest.approx(column(model) - 1.959964 * column(model, "std_error"))
    for ratio, field in {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}.items():
        assert column(model, ratio) == pytest.approx(np.exp(column(model, field)))


def test_the_coefficients_of_a_basis_have_no_ratio():
    data, _, _ = simulate("poisson")
    model = fit(data, family="poisson", formula="y ~ a + g * ns(b, df=2) + poly(a, 2):g")
    for field in ("ratio", "ratio_lower", "ratio_upper"):
        named = [row.name for row in model.summary.coefficients if row[field] is not None]
        assert named == ["(intercept)", "a", "g[v]", "g[w]"]


def test_a_level_that_is_spelt_like_a_missing_value_is_named():
    found = findings(fit({"g": ["?", "a", "NA"] * 2, "y": [*range(6)]}, family="gaussian", target="y"))[
        "missing_as_level"
    ]
    assert found.levels == ["?", "NA"]
    assert "`missing_values`" in found.message
