"""Where a Hessian is dear, a descent starts without one, and must end where Newton's own steps do."""

from unittest import mock

import numpy as np
import pytest

from glm_engine import fit
from glm_engine.solvers import start
from tests.engine.samples import column, findings


@pytest.fixture(autouse=True)
def _every_hessian_is_dear(monkeypatch):
    monkeypatch.setattr("glm_engine.solvers.quadratic._DEAR", 0)


def wide(family, seed):
    random = np.random.default_rng(seed)
    rows, columns, classes = (2500, 40, 6) if family == "softmax" else (3000, 100, 1)
    X = (random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))) * 10.0 ** random.integers(-3, 4, columns)
    X[:, 0] = random.random(rows) < 0.03
    eta = X / X.std(axis=0) @ random.normal(size=(columns, classes)) / np.sqrt(columns)
    if family == "softmax":
        return X, (eta + random.gumbel(size=eta.shape)).argmax(axis=1)
    mean = np.exp(eta[:, 0])
    return X, {"bernoulli": mean > random.exponential(size=rows), "poisson": random.poisson(mean)}.get(
        family, random.gamma(2, mean)
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("bernoulli", {}),
        ("bernoulli", {"link": "cloglog", "intercept": False}),
        ("poisson", {}),
        ("gamma", {}),
        ("softmax", {}),
        ("softmax", {"penalty": {"alpha": 1e-3}}),
    ],
)
def test_the_answer_is_that_of_a_fit_with_few_iterations_to_spare(family, more, seed):
    X, y = wide(family, seed)
    with mock.patch.object(start, "rough_point", wraps=start.rough_point) as rough_start:
        thrifty = fit(X, y, family=family, **more)
        exact = fit(X, y, family=family, solver={"max_iter": 50, "tol": 1e-11}, **more)
    assert rough_start.call_count == 1
    assert thrifty.summary.deviance == pytest.approx(exact.summary.deviance, rel=1e-7 if "penalty" in more else 1e-11)
    assert thrifty.predict(X).mean == pytest.approx(exact.predict(X).mean, rel=1e-5 if "penalty" in more else 1e-8)
    assert column(thrifty, "std_error") == pytest.approx(column(exact, "std_error"), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "softmax"])
def test_separation_is_still_found(family):
    X, y = wide(family, 0)
    assert findings(fit(X, y * (X[:, 0] == 0), family=family))["separation"].columns == ["x0"]
