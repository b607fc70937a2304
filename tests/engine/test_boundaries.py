"""Links whose optimum can lie on the edge of the mean's range, against a constrained optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import xlog1py, xlogy

from glm_engine import fit
from tests.engine.samples import column, findings

LOSSES = {
    ("bernoulli", "log"): lambda y, eta: -(y * eta + xlog1py(1 - y, -np.exp(eta))).sum(),
    ("poisson", "identity"): lambda y, eta: (eta - xlogy(y, eta)).sum(),
    ("poisson", "sqrt"): lambda y, eta: (eta**2 - 2 * xlogy(y, eta)).sum(),
    ("negative_binomial", "identity"): lambda y, eta: ((y + 3) * np.log1p(eta / 3) - xlogy(y, eta)).sum(),
    ("negative_binomial", "sqrt"): lambda y, eta: ((y + 3) * np.log1p(eta**2 / 3) - 2 * xlogy(y, eta)).sum(),
}


def check_sample(family, link, seed):
    random, side = np.random.default_rng(seed), -1 if family == "bernoulli" else 1
    rows = random.integers(15, 80)
    x = np.c_[np.ones(rows), random.uniform(size=rows).round(random.choice([1, 5])), np.arange(rows) % 2]
    level = np.clip(1.6 * x[:, 1] + 0.2 * x[:, 2] - 0.4, 0, 1)
    y = random.binomial(1, 0.2 + 0.8 * level) if family == "bernoulli" else random.poisson(5 * level)
    model = fit(x[:, 1:], y, family=family, link=link, theta=3 if family == "negative_binomial" else None)

    def loss(theta):
        return LOSSES[family, link](y, side * np.maximum(side * x @ theta, 1e-12))

    inside = {"type": "ineq", "fun": lambda theta: side * x @ theta}
    best = minimize(loss, [side, 0, 0], method="SLSQP", constraints=inside, options={"ftol": 1e-13, "maxiter": 500})
    assert model.summary.converged
    assert loss(column(model)) <= best.fun + 1e-6, seed
    assert model.predict(x[:, 1:]).mean.min() >= 0
    assert "separation" not in findings(model), seed
    return "boundary" in findings(model)


@pytest.mark.parametrize(("family", "link"), LOSSES)
def test_an_optimum_on_the_boundary_is_reached_and_reported(family, link):
    assert any([check_sample(family, link, seed) for seed in range(12)])  # noqa: C419


@pytest.mark.parametrize(("family", "link", "edge"), [(*kind, int(kind[1] == "log")) for kind in LOSSES])
def test_a_level_that_sits_on_the_edge_gets_the_edge_as_its_mean(family, link, edge):
    data = {"g": list("uuuuvvvvwwww"), "y": [0, 1, 1, 0, *[edge] * 4, 1, 0, 0, 0]}
    model = fit(data, family=family, link=link, target="y")
    assert model.predict({"g": list("uvw")}).mean == pytest.approx([0.5, edge, 0.25], abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_an_infinite_mean_is_no_start_though_its_loss_is_finite(seed):
    random = np.random.default_rng(seed)
    X, y = np.column_stack([random.lognormal(0, 1.5, 40), random.normal(size=40)]), random.lognormal(1, 1.2, 40)
    model = fit(X, y, family="inverse_gaussian", link="inverse_squared", intercept=False)
    np.testing.assert_allclose(X.T @ model.predict(X).mean, X.T @ y)
