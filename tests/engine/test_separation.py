"""Separation, against a linear programme that shares nothing with the engine's way of finding it."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog
from sklearn.datasets import load_iris

from glm_engine import fit
from tests.engine.samples import column, findings

KINDS = [
    *product(["bernoulli", "binomial"], ["logit", "probit", "cloglog"]),
    *product(["poisson", "negative_binomial", "tweedie"], ["log"]),
    *[("softmax", "logit"), ("ordinal", "logit"), ("ordinal", "probit")],
]


def small_sample(family, seed):
    """Few rows and strong effects, so that about half of the samples are separated in some way."""
    random = np.random.default_rng(seed)
    rows = random.integers(10, 40)
    a = random.normal(size=rows).round(random.choice([0, 1, 6]))
    g, h = np.resize(list("uvw"), rows), random.permutation(np.resize(list("pq"), rows))
    t = random.choice([0.5, 1.5, 4]) * (a + random.normal(size=3)[np.arange(rows) % 3]) + random.logistic(size=rows)
    data = {"a": a * random.choice([1, 1e4, 1e-3]), "g": g, "h": h, "n": random.integers(1, 3, rows)}
    if family in ("softmax", "ordinal"):
        y = np.searchsorted(np.quantile(t, [0.3, 0.7]), t)
    elif family in ("bernoulli", "binomial"):
        y = (t > np.median(t)) * (np.maximum(data["n"] - (np.abs(t) < 1), 1) if family == "binomial" else 1)
    else:
        y = (t > np.quantile(t, 0.6)) * random.geometric(0.3, rows)
    return data | {"y": y}, "y ~ " + random.choice(["a", "a + g", "g * h", "a * h", "a + g + h"])


def matrix(data, names):
    def values(part):
        name, _, level = part.rstrip("]").partition("[")
        return np.ones(len(data["y"])) if part == "(intercept)" else data[name] == level if level else data[name]

    x = np.array([np.prod([values(part) for part in name.split(":")], axis=0) for name in names], float).T
    return x / np.abs(x).max(axis=0)


def constraints(family, x, data):
    """A direction lowers no row's likelihood if it makes each of these at least 0."""
    y, eye = data["y"], np.eye(3)
    if family == "softmax":
        return np.array(
            [np.kron((eye[own] - eye[k])[1:], row) for row, own in zip(x, y, strict=True) for k in range(3)]
        )
    if family == "ordinal":
        return np.r_[np.c_[-x, eye[y, :2]][y < 2], np.c_[x, -eye[y, 1:]][y > 0]]
    top = {"bernoulli": 1, "binomial": data["n"]}.get(family, np.inf)
    return np.r_[x[y > 0], -x[y < top]]


def without_estimate(bounds):
    """Which coefficients are left open by the constraints that no direction can make strict."""
    rows, size = bounds.shape
    limits = [(None, None)] * size + [(0, 1)] * rows
    best = linprog(np.r_[np.zeros(size), -np.ones(rows)], np.c_[-bounds, np.eye(rows)], np.zeros(rows), bounds=limits)
    held = np.r_[bounds[best.x[size:] < 0.5], np.zeros((1, size))]
    return (np.abs(null_space(held, 1e-10)) > 1e-8).any(axis=1)


def check_sample(family, link, seed):
    data, formula = small_sample(family, seed)
    model = fit(data, family=family, link=link, formula=formula, **({"trials": "n"} if family == "binomial" else {}))
    kept = [c for c in model.summary.coefficients if c.estimate is not None]
    open_ = without_estimate(constraints(family, matrix(data, dict.fromkeys(c.name for c in kept)), data))
    assert ("separation" in findings(model)) == open_.any(), (seed, formula)
    assert [c.std_error is None for c in kept] == open_[: len(kept)].tolist(), (seed, formula)
    assert np.isfinite(model.predict(data).mean).all()
    return open_.any()


@pytest.mark.parametrize(("family", "link"), KINDS)
def test_the_verdict_and_the_coefficients_concerned_match_a_linear_programme(family, link):
    separated = [check_sample(family, link, seed) for seed in range(25)]
    assert 0 < sum(separated) < len(separated)


@pytest.mark.parametrize("family", ["bernoulli", "softmax"])
@pytest.mark.parametrize("seed", [2, 7, 8, 14, 23])
def test_separation_over_part_of_a_spline_settles_although_the_hessian_is_singular(family, seed):
    random = np.random.default_rng(seed)
    x, z = random.lognormal(size=(2, 120))
    t = np.log(x) * 3 + random.logistic(size=120)
    y = np.searchsorted(np.quantile(t, [0.7] if family == "bernoulli" else [0.2, 0.5, 0.9]), t)
    model = fit({"x": x, "z": z, "y": y}, family=family, formula="y ~ z * bs(x, df=5)")
    assert "x" in findings(model)["separation"].columns


@pytest.mark.parametrize("seed", [14, 26, 45, 50, 55])
def test_separation_is_found_where_no_single_column_shows_the_dependence(seed):
    test_separation_over_part_of_a_spline_settles_although_the_hessian_is_singular("bernoulli", seed)


def three_levels(rows=90):
    random = np.random.default_rng(0)
    return {"a": random.normal(size=rows), "g": np.resize(list("uvw"), rows), "y": random.integers(0, 2, rows)}


@pytest.mark.parametrize("level", "uw")
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial", "tweedie"])
def test_a_level_of_zeros_is_named_even_if_it_is_the_reference(family, level):
    data = three_levels()
    data["y"] = data["y"] * (data["g"] != level) * (1 if family == "bernoulli" else np.arange(90) % 7)
    model = fit(data, family=family, target="y")
    found = findings(model)["separation"]
    assert (found.columns, found.levels) == (["g"], [f"g[{level}]"])
    assert "penalty" in found.message
    others = {name: values[data["g"] != level] for name, values in data.items()}
    assert column(model)[1] == pytest.approx(column(fit(others, family=family, target="y"))[1], rel=1e-5)


def test_an_interaction_cell_is_named():
    data = three_levels() | {"h": np.resize(list("pq"), 90)}
    data["y"][(data["g"] == "v") & (data["h"] == "p")] = 1
    assert findings(fit(data, family="bernoulli", formula="y ~ a + g * h"))["separation"].levels == ["g[v]:h[p]"]


def test_a_class_that_a_level_lacks_is_named():
    data = three_levels() | {"y": np.random.default_rng(1).choice(["bus", "car", "walk"], 90)}
    data["y"][(data["g"] == "w") & (data["y"] == "car")] = "bus"
    found = findings(fit(data, family="softmax", target="y"))["separation"]
    assert (found.columns, found.levels, found.classes) == (["g"], ["g[w]"], ["car"])


def test_iris_gives_a_usable_model_and_names_setosa():
    x, y = load_iris(return_X_y=True)
    model = fit(x, np.array(["setosa", "versicolor", "virginica"])[y], family="softmax")
    assert findings(model)["separation"].classes == ["setosa"]
    assert model.summary.deviance == pytest.approx(11.8985, abs=1e-3)
    assert (model.predict(x).mean.argmax(axis=1) == y).sum() == 148


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("rare", [1, 3])
def test_one_rare_level_is_found_in_large_data(family, rare):
    data = three_levels(200_000)
    data["g"][500 : 500 + rare], data["y"][500 : 500 + rare] = "z", 0
    model = fit(data, family=family, target="y")
    assert findings(model)["separation"].levels == ["g[z]"]
    assert [c.name for c in model.summary.coefficients if c.std_error is None] == ["g[z]"]


@pytest.mark.parametrize("far", [1e2, 1e4, 1e6, 1e9])
@pytest.mark.parametrize(("family", "link"), [kind for kind in KINDS if kind[0] not in ("binomial", "softmax")])
def test_a_far_out_row_is_no_separation(family, link, far):
    data = three_levels()
    data["y"] = (data["a"] + np.random.default_rng(1).logistic(size=90) > 0) * 1
    near = fit(data, family=family, link=link, formula="y ~ a")
    model = fit(
        {"a": np.append(data["a"], -far), "y": np.append(data["y"], 0)}, family=family, link=link, formula="y~a"
    )
    assert "separation" not in findings(model)
    assert column(model) == pytest.approx(column(near), rel=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial"])
def test_an_exact_fit_is_no_separation(family):
    model = fit({"x": list(range(8)), "y": [2**k for k in range(8)]}, family=family, link="log", target="y")
    assert "separation" not in findings(model)
    assert column(model) == pytest.approx([0, np.log(2)], abs=1e-7)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_firths_estimate_is_finite_and_solves_the_adjusted_score(family):
    for seed in range(20):
        data, formula = small_sample(family, seed)
        model = fit(data, family=family, formula=formula, firth=True)
        x = matrix(data, [c.name for c in model.summary.coefficients if c.estimate is not None])
        mean = model.predict(data).mean
        variance, skew = (mean * (1 - mean), 1 - 2 * mean) if family == "bernoulli" else (mean, 1)
        leverage = variance * (x @ np.linalg.inv(x.T * variance @ x) * x).sum(axis=1)
        assert x.T @ (data["y"] - mean + leverage * skew / 2) == pytest.approx(0, abs=1e-5), seed
        assert "separation" not in findings(model)
