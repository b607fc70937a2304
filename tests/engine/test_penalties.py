import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

from glm_engine import FitError, fit
from tests.engine.samples import FAMILIES, LINKS, column, rows_of, simulate


def with_noise(family, link, rows, extra):
    data, spec, _ = simulate(family, link, rows)
    noise = np.random.default_rng(1).normal(size=(extra, rows)) * np.geomspace(0.1, 10, extra)[:, None] + 1
    noise = {f"z{at}": values for at, values in enumerate(noise)}
    return data | noise, spec | {"features": spec["features"] + list(noise)}


def assert_optimal(model, data, weight, alpha, l1_ratio, standardize):
    """The Karush-Kuhn-Tucker conditions of the stated objective. The slopes are checked in test_families."""
    family, spec = model.file.family, model.spec
    y = np.array([data[name] for name in spec.target]) if family.name == "dirichlet" else data["y"]
    trials = data.get("n", np.ones(len(weight)))
    eta = np.atleast_2d(model.predict(data, include=["eta"]).eta.T)
    eta = [*eta, *np.array(model.file.shape)[:, None]] if family.shapes else eta
    with np.errstate(all="ignore"):
        response = family.response(y if family.target == "classes" else y / trials)
        slopes = family.derive(response, eta).slope * weight * trials / weight.sum()
    for coefficient in model.summary.coefficients:
        name, slope = (
            coefficient.name,
            slopes[model.summary.classes.index(coefficient["class"]) if len(eta) > 1 + family.shapes else 0],
        )
        if name == "(intercept)":
            assert slope.sum() == pytest.approx(0, abs=1e-5)
            continue
        x = data["g"] == name[2] if name.startswith("g[") else data[name]
        unit = np.sqrt(np.cov(x, aweights=weight * trials, ddof=0)) if standardize and name in data else 1
        pull = slope @ x / unit / alpha + (1 - l1_ratio) * coefficient.estimate * unit
        if coefficient.estimate:
            assert pull + l1_ratio * np.sign(coefficient.estimate) == pytest.approx(0, abs=1e-4), name
        else:
            assert abs(pull) <= l1_ratio + 1e-4, name


@pytest.mark.parametrize(("family", "link"), LINKS)
@pytest.mark.parametrize(("l1_ratio", "standardize"), [(0, True), (0.5, False), (1, True)])
def test_the_stated_objective_is_minimised(family, link, l1_ratio, standardize):
    data, spec = with_noise(family, link, 200, 4)
    data["w"] = np.random.default_rng(2).uniform(0.5, 3, 200)
    model = fit(data, **spec, weights="w", penalty={"alpha": 0.03, "l1_ratio": l1_ratio, "standardize": standardize})
    assert_optimal(model, data, data["w"], 0.03, l1_ratio, standardize)
    assert {"g[u]", "g[v]", "g[w]"} <= {c.name for c in model.summary.coefficients}
    assert np.isnan(column(model, "p_value")).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("l1_ratio", "extra"), [(0, 80), (0.5, 80), (1, 700)])
def test_more_columns_than_rows(family, l1_ratio, extra):
    data, spec = with_noise(family, None, 45, extra)
    # A precision that is free grows without bound once the penalty lets the means reproduce the rows.
    alpha = {"beta": 1.0 if l1_ratio else 300, "dirichlet": 1.2 if l1_ratio else 100}.get(family, 0.1)
    model = fit(data, **spec, penalty={"alpha": alpha, "l1_ratio": l1_ratio})
    assert_optimal(model, data, np.ones(45), alpha, l1_ratio, True)


@pytest.mark.parametrize("family", ["beta", "dirichlet"])
def test_a_precision_that_runs_off_is_a_failure(family):
    data, spec = with_noise(family, None, 12, 12)
    with pytest.raises(FitError, match="precision grows"):
        fit(data, **spec, penalty={"alpha": 1e-3})


def test_the_elastic_net_is_scikit_learns():
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 90)) + random.normal(size=(40, 1))
    y = x[:, :3].sum(axis=1) + random.normal(size=40)
    theirs = ElasticNet(alpha=0.2, l1_ratio=0.7, tol=1e-13, max_iter=10**5).fit(x, y)
    ours = fit(x, y, family="gaussian", penalty={"alpha": 0.2, "l1_ratio": 0.7, "standardize": False})
    assert column(ours) == pytest.approx([theirs.intercept_, *theirs.coef_], abs=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_picks_the_curves_lowest_point(family, l1_ratio):
    data, spec = with_noise(family, None, 120, 16)
    model = fit(data, **spec, penalty={"alpha": "cv", "l1_ratio": l1_ratio, "n_alphas": 10, "folds": 3})
    curve, alpha = model.summary.cross_validation, model.summary.parameters["alpha"]
    assert alpha == curve.alphas[np.nanargmin(np.array(curve.deviance, float))]
    given = fit(data, **spec, penalty={"alpha": alpha, "l1_ratio": l1_ratio})
    assert column(model) == pytest.approx(column(given), abs=1e-5)
    assert alpha > curve.alphas[-1]  # Most columns are noise.


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "softmax"])
def test_with_a_fold_for_each_row_the_curve_is_leave_one_out(family):
    data, spec, _ = simulate(family, rows=21)
    data["w"], spec["weights"] = 1 + np.arange(21) % 4, "w"
    penalty = {"l1_ratio": 0.5, "standardize": False}
    curve = fit(data, **spec, penalty=penalty | {"alpha": "cv", "n_alphas": 5, "folds": 21}).summary.cross_validation
    models = [
        fit(rows_of(data, np.arange(21) != row), **spec, penalty=penalty | {"alpha": curve.alphas[1]})
        for row in range(21)
    ]
    held_out = sum(model.evaluate(rows_of(data, [row]))["deviance"] for row, model in enumerate(models))
    assert curve.deviance[1] == pytest.approx(held_out / data["w"].sum(), rel=0.01)


def test_folds_are_seeded_and_stratified():
    data = {"x": np.random.default_rng(0).normal(size=100), "y": [1] * 5 + [0] * 95}
    spec = {"family": "bernoulli", "target": "y", "penalty": {"alpha": "cv", "l1_ratio": 1}}
    first, again, other = (fit(data, **spec, solver={"seed": seed}).summary.cross_validation for seed in (1, 1, 2))
    assert first == again != other
    assert first.std_error[0] < 0.01  # Every fold holds exactly one of the five.


def test_a_factor_with_thousands_of_levels():
    random = np.random.default_rng(0)
    level = random.integers(0, 3000, 30_000)
    y = random.poisson(np.exp(random.normal(0, 0.5, 3000))[level])
    model = fit({"g": level, "y": y}, family="poisson", formula="y ~ C(g)", penalty={"alpha": 1e-4})
    residuals = np.bincount(level, y - model.predict({"g": level}).mean)[np.unique(level)]
    assert residuals == pytest.approx(1e-4 * 30_000 * column(model)[1:], abs=1e-5)
