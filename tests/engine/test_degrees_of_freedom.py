import numpy as np
import pytest
from scipy import stats

from glm_engine import Limits, Spec, fit, train, update
from tests.engine.samples import column, findings, rows_of, simulate


def trace_of_hat(x, weight, ridge):
    x = np.c_[np.ones(len(x)), x]
    information = x.T @ (x * weight[:, None])
    return np.trace(np.linalg.solve(information + np.diag([0] + [ridge] * (x.shape[1] - 1)), information))


def test_a_strong_ridge_leaves_the_dispersion_at_the_truth():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(100, 90)), random.normal(size=100)
    summary = fit(x, y, family="gaussian", penalty={"alpha": 100}).summary
    assert summary.dispersion == pytest.approx(y.var(ddof=1), rel=0.02)
    assert summary.df_residual == pytest.approx(100 - summary.edf)
    assert summary.aic == pytest.approx(2 * (summary.edf + 1) - 2 * summary.log_likelihood)


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize(("rows", "columns"), [(200, 30), (40, 150)])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_edf_is_the_trace_of_the_hat_matrix(family, rows, columns, l1_ratio):
    random = np.random.default_rng(0)
    x, level, weight = random.normal(size=(rows, columns)), np.arange(rows) % 4, random.uniform(0.5, 2, rows)
    data = {f"x{at}": values for at, values in enumerate(x.T)} | {"g": level, "w": weight}
    data["y"] = random.gamma(4, np.exp(x[:, 0] / 2 + level / 4) / 4)
    penalty = {"alpha": 0.05, "l1_ratio": l1_ratio, "standardize": False}
    model = fit(data, family=family, target="y", categorical=["g"], weights="w", penalty=penalty)
    curvature = weight * (model.predict(data).mean if family == "poisson" else 1)
    active = np.c_[x, np.eye(4)[level]][:, column(model)[1:] != 0]
    ridge = 0.05 * (1 - l1_ratio) * weight.sum()
    expected = 1 + active.shape[1] if l1_ratio == 1 else trace_of_hat(active, curvature, ridge)
    assert model.summary.edf == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("formula", "levels", "within"), [("y ~ f", 600, 1e-9), ("y ~ f + g", 1100, 0.02)])
def test_edf_of_large_factors(formula, levels, within):
    random = np.random.default_rng(0)
    codes = {name: random.permutation(np.arange(3000) % levels) for name in "fg"}
    data = {name: values.astype(str) for name, values in codes.items()} | {"y": random.normal(size=3000)}
    spec = Spec(family="gaussian", formula=formula, penalty={"alpha": 1e-3})
    x = np.hstack([np.eye(levels)[values] for name, values in codes.items() if name in formula])
    edf = train(data, spec, Limits(curvature=100)).summary.edf
    assert edf == pytest.approx(trace_of_hat(x, np.ones(3000), 3), rel=within)


def test_an_update_has_the_edf_of_a_refit():
    data, spec, _ = simulate("gaussian")
    spec["penalty"] = {"alpha": 0.5, "standardize": False}
    updated = update(fit(rows_of(data, slice(100)), **spec), rows_of(data, slice(100, None)))
    assert updated.summary.edf == pytest.approx(fit(data, **spec).summary.edf)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "softmax"])
def test_clustered_tests_have_one_less_than_the_clusters(family):
    data, spec, _ = simulate(family)
    model = fit(data | {"c": np.arange(300) % 7}, **spec, covariance={"cluster": "c"})
    summary, error = model.summary, column(model, "std_error")
    assert (summary.test, summary.df_test) == ("t", 6)
    assert column(model, "p_value") == pytest.approx(2 * stats.t.sf(np.abs(column(model) / error), 6))
    assert column(model, "upper") == pytest.approx(column(model) + stats.t.ppf(0.975, 6) * error)
    assert [term.p_value for term in summary.terms] == pytest.approx(
        [stats.f.sf(term.statistic, term.df, 6) for term in summary.terms]
    )
    assert findings(model)["few_clusters"].columns == ["c"]
    assert not fit(data | {"c": np.arange(300) % 30}, **spec, covariance={"cluster": "c"}).summary.findings


def test_an_interval_of_the_mean_has_the_clusters_degrees_of_freedom():
    data, _, _ = simulate("gaussian")
    model = fit(data | {"c": np.arange(300) % 5}, family="gaussian", formula="y ~ 1", covariance={"cluster": "c"})
    assert model.predict(data, include=["interval"]).upper[0] == pytest.approx(column(model, "upper")[0])


@pytest.mark.parametrize(
    ("weights", "covariance", "named"),
    [([1, 2, 7], "robust", True), ([1, 2, 7], "model", False), ([1, 2.5], "robust", False), ([0, 1], "robust", False)],
)
def test_robust_errors_on_whole_weights_are_questioned(weights, covariance, named):
    data, spec, _ = simulate("gaussian")
    model = fit(data | {"w": np.resize(weights, 300)}, **spec, weights="w", covariance=covariance)
    assert ("weights_as_counts" in findings(model)) == named


@pytest.mark.parametrize("levels", [4, 510])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_ridge_has_the_intervals_of_its_posterior(family, levels):
    data, _, _ = simulate(family, rows=1600)
    data["k"] = np.arange(1600) % levels
    model = fit(data, family=family, formula="y ~ a + C(k)", penalty={"alpha": 0.002, "standardize": False})
    x, found = np.c_[np.ones(1600), data["a"], np.eye(levels)[data["k"]]], model.predict(data, include=["interval"])
    information = x.T @ (x * found.mean[:, None] if family == "poisson" else x)
    covariance = model.summary.dispersion * np.linalg.inv(information + np.diag([0] + [3.2] * (levels + 1)))
    assert column(model, "std_error") == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-5)
    assert np.isnan(column(model, "p_value")).all()
    critical = stats.t.ppf(0.975, model.summary.df_test or np.inf)
    reach = np.log(found.upper / found.mean) if family == "poisson" else found.upper - found.mean
    assert reach == pytest.approx(critical * np.sqrt(((x @ covariance) * x).sum(axis=1)), rel=1e-5)
