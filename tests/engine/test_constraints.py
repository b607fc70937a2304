"""Constraints hold everywhere, the fit is the best that keeps them, and the summary says where they bind."""

import numpy as np
import pytest
from scipy import optimize, special

from glm_engine import InputError, Model, Spec, Table, check, fit
from tests.engine.samples import column, draw, findings, rows_of

ROWS = 600
RISING, FALLING = {"monotone": "increasing"}, {"monotone": "decreasing"}


def sample(family="poisson"):
    """The truth rises and falls in both x and k, and differently in each g."""
    random = np.random.default_rng(0)
    x, z, k = random.uniform(0.1, 10, ROWS), random.normal(size=ROWS), random.integers(7, size=ROWS)
    g, site = random.choice(list("uvw"), ROWS), random.integers(20, size=ROWS)
    t = np.sin(x) / 2 + x * np.where(g == "v", -0.03, 0.08) + z / 5 + np.cos(2 * k) / 3 + k / 15 + np.sin(site) / 5
    if family == "ordinal":
        y = np.digitize(2 * t + random.logistic(size=ROWS), [0, 1.5])
    else:
        y = draw(family, special.expit(t) if family in ("bernoulli", "beta") else np.exp(t + 0.5), random)
    data = {"x": x, "z": z, "k": k, "g": g, "site": site, "y": y, "w": random.uniform(0.5, 2, ROWS)}
    return data | {"far": x + 1e6, "near": x + random.normal(0, 1e-5, ROWS), "grade": np.array(list("pqrstuv"))[k]}


def curves(model, data, name, grid):
    """The mean along the grid, for each of some rows."""
    rows = {column: np.repeat(values[:10], len(grid)) for column, values in data.items()}
    mean = model.predict(rows | {name: np.tile(grid, 10)}).mean
    return (mean if mean.ndim == 1 else mean @ np.arange(mean.shape[1])).reshape(10, -1)


def assert_rises(family, terms, name, **options):
    data = sample(family)
    model = fit(data, family=family, formula=f"y ~ {terms}", constraints={name: RISING}, **options)
    free = fit(data, family=family, formula=f"y ~ {terms}", **options)
    grid = np.arange(7) if name == "k" else np.linspace(data[name].min(), data[name].max(), 1500)
    held = curves(model, data, name, grid)
    assert np.diff(curves(free, data, name, grid)).min() < -1e-6, "the constraint has nothing to do"
    assert np.diff(held).min() > -1e-12
    assert (held[:, -1] - held[:, 0]).max() > 0.01, "a flat line would do"
    assert model.summary.constraints[0].binds
    assert model.summary.edf < free.summary.edf


def test_a_flat_surface_holds_whatever_the_rounding():
    data = sample("poisson")
    grid = np.linspace(data["x"].min(), data["x"].max(), 300)
    deviances = []
    for nudge in (0, 1e-13, 2e-12):
        nudged = data | {"z": data["z"] * (1 + nudge)}
        model = fit(nudged, family="poisson", formula="y ~ te(x, z)", constraints={"x": RISING})
        assert np.diff(curves(model, nudged, "x", grid)).min() > -1e-12
        deviances.append(model.summary.deviance)
    assert np.ptp(deviances) < 1e-6


def slsqp(loss, size, rows, low):
    """The θ that minimises the loss with rows · θ ≥ low."""
    constraint = {"type": "ineq", "fun": lambda theta: rows @ theta - low, "jac": lambda _: rows}
    options = {"ftol": 1e-14, "maxiter": 2000}
    found = optimize.minimize(loss, np.zeros(size), jac=True, method="SLSQP", constraints=constraint, options=options)
    assert found.success
    return found.x


def poisson_loss(design, y):
    def loss(theta):
        eta = design @ theta
        return np.mean(np.exp(eta) - y * eta), design.T @ (np.exp(eta) - y) / len(y)

    return loss


@pytest.mark.parametrize(
    "terms",
    [
        "x * g",
        "x + I(2 * x) + ns(x, df=5)",
        "log(x) + x",
        "poly(x, 4)",
        "bs(x, df=7) + z",
        "ns(x, df=5) * g",
        "ns(log(x), df=4)",
        "cut(x, [1, 2, 3, 4, 5, 6, 7, 8])",
        "cut(x, [2, 4, 6]) * g + x",
        "s(x) + (1 | site)",
        "s(x, by=g) + g",
        "te(x, z)",
        "s(x) | site",
    ],
)
def test_the_prediction_never_falls_along_a_number(terms):
    assert_rises("poisson", terms, "x")


@pytest.mark.parametrize("terms", ["C(k) * g", "C(k) * z", "C(k) - 1", "C(k, ref=3)", "k + C(k)"])
def test_the_prediction_never_falls_along_a_factor(terms):
    assert_rises("poisson", terms, "k")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ("gaussian", "bernoulli", "negative_binomial", "tweedie", "beta", "ordinal")),
        ("gamma", {"link": "inverse"}),
        ("gamma", {"link": "identity"}),
        ("gamma", {"covariance": {"cluster": "site"}, "weights": "w"}),
        ("gamma", {"penalty": {"alpha": 0.01}}),
        ("gamma", {"penalty": {"alpha": 0.001, "l1_ratio": 1}}),
        ("gamma", {"penalty": {"alpha": "cv", "l1_ratio": 0.5, "n_alphas": 4, "folds": 2}}),
    ],
)
def test_with_each_family_and_option(family, options):
    assert_rises(family, "s(x) + g", "x", **options)
    assert_rises(family, "C(k) + z", "k", **options)


def test_along_a_column_far_from_zero():
    assert_rises("poisson", "ns(far, df=5)", "far")


@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("poisson", "log"), ("gamma", "inverse")])
@pytest.mark.parametrize("order", ["pqrstuv", "trvpsuq"])
def test_a_monotone_factor_alone_is_isotonic_regression(family, link, order):
    data, constraints = sample(family), {"grade": RISING | {"order": list(order)}}
    model = fit(data, family=family, link=link, formula="y ~ grade", weights="w", constraints=constraints)
    weights = np.array([data["w"] @ (data["grade"] == level) for level in order])
    means = np.array([data["w"] * data["y"] @ (data["grade"] == level) for level in order]) / weights
    expected = optimize.isotonic_regression(means, weights=weights).x
    found = model.predict({"grade": list(order)}).mean
    assert found == pytest.approx(expected, rel=1e-7)
    assert model.summary.edf == len(set(found)) == len(set(expected))


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.05, 0), (0.02, 1), (0.02, 0.5)])
def test_the_optimum_is_that_of_a_general_solver(alpha, l1_ratio):
    data = sample()
    constraints = {"k": RISING, "z": {"max": 0.1}, "x": {"min": -1, "max": 1}}
    penalty = {"alpha": alpha, "l1_ratio": l1_ratio, "standardize": False}
    model = fit(data, family="poisson", formula="y ~ z + x + C(k)", constraints=constraints, penalty=penalty)

    design = np.c_[np.ones(ROWS), data["z"], data["x"], np.eye(7)[data["k"]]]
    plain, unit, slopes = poisson_loss(design, data["y"]), np.eye(10), np.arange(10) > 0
    rows = np.vstack([np.diff(unit[3:], axis=0), -unit[1], unit[2], -unit[2]])
    low = np.r_[np.zeros(6), -0.1, -1, -1]

    def loss(parts):
        """θ is the difference of two parts that are not negative, which makes the lasso smooth."""
        theta, lasso, ridge = parts[:10] - parts[10:], alpha * l1_ratio * slopes, alpha * (1 - l1_ratio) * slopes
        value, gradient = plain(theta)
        value += lasso @ (parts[:10] + parts[10:]) + ridge @ theta**2 / 2
        return value, np.r_[lasso + gradient + ridge * theta, lasso - gradient - ridge * theta]

    parts = slsqp(loss, 20, np.vstack([np.c_[rows, -rows], np.eye(20)]), np.r_[low, np.zeros(20)])
    assert model.predict(data).mean == pytest.approx(np.exp(design @ (parts[:10] - parts[10:])), rel=1e-5)


def test_a_monotone_spline_loses_almost_nothing_to_one_held_on_a_fine_grid():
    data = sample()
    model = fit(data, family="poisson", formula="y ~ poly(x, 5)", constraints={"x": RISING})

    def basis(x):
        return np.polynomial.legendre.legvander(x / 5 - 1, 5)

    rises = np.diff(basis(np.linspace(data["x"].min(), data["x"].max(), 400)), axis=0)
    best = np.exp(basis(data["x"]) @ slsqp(poisson_loss(basis(data["x"]), data["y"]), 6, 100 * rises, 0))
    least = 2 * np.sum(special.xlogy(data["y"], data["y"] / best) - data["y"] + best)
    assert least - 1e-6 <= model.summary.deviance <= least + 0.1


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial", "beta", "ordinal"])
@pytest.mark.parametrize("constraint", [{"fixed": -0.01}, {"max": -0.01}])
@pytest.mark.parametrize("name", ["x", "far"])
def test_a_coefficient_that_is_held_is_an_offset(family, constraint, name):
    data = sample(family)
    model = fit(data, family=family, formula=f"y ~ z + g + {name}", constraints={name: constraint})
    offset = fit(data | {"o": -0.01 * data["x"]}, family=family, formula="y ~ z + g", offset="o")
    held = model.summary.coefficients[-1]
    assert (held.estimate, held.std_error, held.constraint) == (-0.01, None, next(iter(constraint)))
    for field in ("estimate", "std_error"):
        assert column(model, field)[-4:-1] == pytest.approx(column(offset, field)[-3:], rel=1e-5)
    for field in ("edf", "df_residual", "aic"):
        assert model.summary[field] == pytest.approx(offset.summary[field], rel=1e-7)


@pytest.mark.parametrize("covariance", ["model", "robust", {"cluster": "site"}])
def test_tied_levels_have_the_errors_of_a_merged_level(covariance):
    data, spec = sample(), {"family": "poisson", "covariance": covariance}
    model = fit(data, formula="y ~ z + C(k)", constraints={"k": RISING}, **spec)
    _, merged = np.unique(np.r_[0, column(model)[2:]], return_inverse=True)
    plain = fit(data | {"k": merged[data["k"]]}, formula="y ~ z + C(k)", **spec)
    errors = np.r_[np.nan, column(plain, "std_error")[2:]][merged[1:]]
    assert column(model, "std_error")[2:] == pytest.approx(errors, rel=1e-6, nan_ok=True)
    assert model.summary.edf == plain.summary.edf < 8
    is_tied = np.bincount(merged)[merged[1:]] > 1
    assert [row.constraint for row in model.summary.coefficients[2:]] == ["monotone" if t else None for t in is_tied]
    assert [term.p_value is None for term in model.summary.terms] == [False, True]
    stored = Model.from_json(model.to_json(with_curvature=True))
    expected = plain.predict(data | {"k": merged[data["k"]]}, include=["interval"]).upper
    assert stored.predict(data, include=["interval"]).upper == pytest.approx(expected, rel=1e-6)


def test_a_constraint_that_does_not_bind_changes_nothing():
    spec = {"family": "poisson", "formula": "y ~ x + z + g"}
    model, free = fit(sample(), **spec, constraints={"z": RISING, "x": {"min": -5}}), fit(sample(), **spec)
    assert [state.binds for state in model.summary.constraints] == [False, False]
    for field in ("estimate", "std_error"):
        assert column(model, field) == pytest.approx(column(free, field), rel=1e-7)


def test_a_ratio_is_the_relativity():
    constraints = {"k": RISING, "k[3]": {"ratio": 1.1}}
    model = fit(sample(), family="poisson", formula="y ~ C(k)", constraints=constraints)
    mean = model.predict({"k": np.arange(7)}).mean
    assert mean[3] / mean[0] == pytest.approx(1.1, rel=1e-14)
    assert np.diff(mean).min() >= 0


def test_a_bound_between_nearly_collinear_columns():
    data, bounded = sample(), {"x": {"min": 0, "max": 1}}
    model = fit(data, family="poisson", formula="y ~ x + near", constraints=bounded)
    assert column(model)[1] in (0, 1)
    offset = fit(data | {"o": column(model)[1] * data["x"]}, family="poisson", formula="y ~ near", offset="o")
    assert column(model)[[0, 2]] == pytest.approx(column(offset), rel=1e-6)


def test_a_constraint_keeps_a_level_with_no_events_finite_unless_it_is_the_lowest():
    data, spec = sample(), {"family": "poisson", "formula": "y ~ C(k)", "constraints": {"k": RISING}}
    assert "separation" not in findings(fit(data | {"y": data["y"] * (data["k"] != 3)}, **spec))
    assert findings(fit(data | {"y": data["y"] * (data["k"] != 0)}, **spec))["separation"].levels == ["k[0]"]


def test_a_constraint_may_not_lean_on_an_empty_cell():
    data = sample()
    data = rows_of(data, (data["k"] != 2) | (data["g"] != "v"))
    spec = {"family": "poisson", "formula": "y ~ C(k) * g", "constraints": {"k": RISING}}
    with pytest.raises(InputError, match=r"on 'k' bind where .*'k\[2\]:g\[v\]'.* small `penalty`"):
        fit(data, **spec)
    model = fit(data, **spec, penalty={"alpha": 1e-6})
    assert np.diff(curves(model, data, "k", np.arange(7))).min() > -1e-12


@pytest.mark.parametrize(
    ("terms", "constraints", "named"),
    [
        ("x", {"x": {"min": 1, "max": 0}}, r"'x' \(min\) and 'x' \(max\) contradict"),
        ("x", {"x": RISING | {"max": -1}}, r"'x' \(monotone\) and 'x' \(max\) contradict"),
        ("C(k) + z", {"z": {"min": 0}, "k": RISING, "k[3]": {"ratio": 0.9}}, r"on 'k' \(monotone\) and 'k\[3\]'"),
        ("C(k)", {"k": FALLING, "k[2]": {"max": -1}, "k[5]": {"min": 0}}, r"'k\[5\]' \(min\) contradict"),
        ("x + z", {"zz": {"min": 0}}, "'zz', which is no coefficient"),
        ("x", {"z": RISING}, "no term uses such a column"),
        ("g", {"g[u]": {"min": 0}}, "a reference level"),
        ("g", {"g": RISING | {"order": ["u", "v"]}}, "List each once"),
        ("x", {"x": RISING | {"order": [1, 2]}}, "takes no `order`"),
        ("(x | site)", {"x": RISING}, r"cannot be `monotone` in '\(x \| site\)'"),
        ("I(x * z)", {"x": RISING}, "with another column"),
    ],
)
def test_what_cannot_hold_is_refused_by_name_before_fitting(terms, constraints, named):
    spec = Spec.parse({"family": "poisson", "formula": f"y ~ {terms}", "constraints": constraints})
    with pytest.raises(InputError, match=named):
        check(Table.of(sample()), spec)


@pytest.mark.parametrize(
    ("constraints", "penalty"), [({"k": RISING}, None), ({"x": {"min": 0}}, {"alpha": 0.1, "l1_ratio": 1})]
)
def test_too_many_constrained_coefficients_are_refused(constraints, penalty):
    data = {"k": np.arange(6300) % 2100, "x": np.arange(6300.0), "y": np.arange(6300) % 11}
    with pytest.raises(InputError, match="the limit is 2000"):
        fit(data, family="poisson", formula="y ~ x + C(k)", constraints=constraints, penalty=penalty)
