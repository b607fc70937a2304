"""sgd and gd: the textbook rule against a literal loop, and the self-tuning ones against Newton's optimum."""

import numpy as np
import pytest
from scipy import special, stats

from glm_engine import FitError, fit, update
from tests.engine.samples import LINKS, column, design, findings, rows_of, simulate

# What multiplies x in one row's step.
RULES = {
    ("gaussian", "identity"): lambda y, eta: y - eta,
    ("bernoulli", "logit"): lambda y, eta: y - special.expit(eta),
    ("poisson", "log"): lambda y, eta: y - np.exp(eta),
    ("softmax", "logit"): lambda y, eta: np.eye(3)[y] - special.softmax(eta),
    ("gamma", "log"): lambda y, eta: y / np.exp(eta) - 1,
    ("bernoulli", "probit"): lambda y, eta: (2 * y - 1) * stats.norm.pdf(eta) / special.ndtr((2 * y - 1) * eta),
}


def literal(rule, x, y, method, rate, epochs, classes):
    theta = np.zeros((classes, x.shape[1]))
    for _ in range(epochs):
        if method == "gd":
            theta += rate * np.mean([np.outer(rule(t, theta @ row), row) for row, t in zip(x, y, strict=True)], axis=0)
        else:
            for row, target in zip(x, y, strict=True):
                theta += rate * np.outer(rule(target, theta @ row), row)
    return (theta[1:] - theta[0] if classes > 1 else theta).ravel()


@pytest.mark.parametrize(("family", "link"), RULES)
@pytest.mark.parametrize("method", ["sgd", "gd"])
@pytest.mark.parametrize(("rate", "epochs"), [(0.001, 1), (0.08, 3)])
def test_a_given_rate_applies_the_rule_literally(family, link, method, rate, epochs):
    data, spec, _ = simulate(family, link, 150)
    model = fit(data, **spec, solver={"method": method, "learning_rate": rate, "epochs": epochs})
    theta = literal(RULES[family, link], design(data), data["y"], method, rate, epochs, 3 if family == "softmax" else 1)
    assert column(model) == pytest.approx(theta, rel=1e-9, abs=1e-12)
    assert "not_converged" in findings(model)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "softmax"])
def test_an_update_continues_the_rule(family):
    data, spec, _ = simulate(family)
    spec["solver"] = {"method": "sgd", "learning_rate": 0.02, "epochs": 1}
    continued = update(fit(rows_of(data, slice(100)), **spec), rows_of(data, slice(100, None)))
    assert column(continued) == pytest.approx(column(fit(data, **spec)), rel=1e-9)


def test_a_shuffle_is_seeded():
    data, spec, _ = simulate("gaussian")
    solver = {"method": "sgd", "learning_rate": 0.05, "epochs": 2, "shuffle": True}
    first, again, other = (column(fit(data, **spec, solver=solver | {"seed": seed})).tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("family", "link"), LINKS)
@pytest.mark.parametrize("method", ["sgd", "gd"])
def test_without_a_rate_they_reach_newtons_optimum(family, link, method):
    data, spec, _ = simulate(family, link, 150)
    data |= {"a": 1e4 * data["a"] + 1e6, "b": (data["b"] + 3 * data["a"]) * 1e-3, "w": 1 + np.arange(150) % 4}
    best, model = fit(data, **spec, weights="w"), fit(data, **spec, weights="w", solver={"method": method})
    assert model.summary.converged
    assert (column(model) - column(best)) / column(best, "std_error") == pytest.approx(0, abs=1e-4)
    assert column(model, "std_error") == pytest.approx(column(best, "std_error"), rel=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("method", ["sgd", "gd"])
@pytest.mark.parametrize("epochs", [5, 200])
def test_a_rate_that_diverges_fails_and_says_so(family, method, epochs):
    data, spec, _ = simulate(family)
    with pytest.raises(FitError, match=r"diverged.*learning_rate"):
        fit(data | {"a": 1000 * data["a"]}, **spec, solver={"method": method, "learning_rate": 1, "epochs": epochs})


@pytest.mark.parametrize("method", ["sgd", "gd"])
@pytest.mark.parametrize("family", ["bernoulli", "softmax"])
def test_separable_data_is_reported_by_them_too(family, method):
    data = {"x": np.arange(30.0), "y": np.arange(30) // (15 if family == "bernoulli" else 10)}
    model = fit(data, family=family, target="y", solver={"method": method})
    assert "separation" in findings(model)
    assert model.predict(data).label.tolist() == data["y"].tolist()


def test_newton_fails_when_its_iterations_run_out():
    data, spec, _ = simulate("gamma")
    with pytest.raises(FitError, match="max_iter"):
        fit(data, **spec, solver={"max_iter": 1})
