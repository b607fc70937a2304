"""Polynomial regressions of the kind that NIST certifies, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from glm_engine import fit
from tests.engine.samples import FAMILIES, column, simulate


def exact_least_squares(x, y, degree):
    powers = np.array([[Fraction(value) ** k for k in range(degree + 1)] for value in x.tolist()])
    system = powers.T @ np.c_[powers, [Fraction(value) for value in y.tolist()]]
    for at in range(degree + 1):
        pivot = system[at] / system[at, at]
        system -= np.outer(system[:, at], pivot)
        system[at] = pivot
    return system[:, -1].astype(float)


def wampler(ratio, noise):
    x = np.arange(21.0)
    return x, np.polyval(ratio ** np.arange(5.0, -1, -1), x) + noise * np.random.default_rng(0).integers(-9, 9, 21), 5


def like_filip():
    random = np.random.default_rng(0)
    x = random.uniform(-8.8, -3.1, 82).round(9)
    return x, (0.85 + 0.07 * np.tanh(2 * (x + 6.3)) + random.normal(0, 0.003, 82)).round(4), 10


PROBLEMS = {
    "wampler, exact": wampler(1, 0),
    "wampler, shrinking": wampler(0.1, 0),
    "wampler, noisy": wampler(1, 2e2),
    "wampler, very noisy": wampler(1, 2e6),
    "like filip": like_filip(),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("way", ["columns", "terms", "raw polynomial"])
def test_six_digits_of_every_coefficient(name, way):
    x, y, degree = PROBLEMS[name]
    if way == "columns":
        model = fit(x[:, None] ** np.arange(1, degree + 1), y, family="gaussian")
    else:
        terms = " + ".join(f"I(x^{k})" for k in range(1, degree + 1))
        formula = f"y ~ {terms if way == 'terms' else f'poly(x, {degree}, raw=TRUE)'}"
        model = fit({"x": x, "y": y}, family="gaussian", formula=formula)
    assert column(model) == pytest.approx(exact_least_squares(x, y, degree), rel=1e-6, abs=0)


@pytest.mark.parametrize("seed", range(5))
def test_residuals_that_dwarf_the_coefficients_cost_no_digits(seed):
    """As in Wampler's fifth problem, the residuals are huge and exactly orthogonal, so every coefficient is 1."""
    random, (x, y, _) = np.random.default_rng(seed), wampler(1, 0)
    y += np.convolve(1e5 * random.integers(-9, 9, 15), [1, -6, 15, -20, 15, -6, 1])
    order = random.permutation(21)
    model = fit(x[order, None] ** np.arange(1, 6), y[order], family="gaussian")
    assert column(model) == pytest.approx(1, rel=1e-7 if np.finfo(np.longdouble).eps < 1e-18 else 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_collinear_columns_fit_as_their_difference_does(family):
    data, spec, _ = simulate(family, rows=150)
    near = data | {"b": data["a"] + 1e-8 * data["b"]}
    model = fit(near, **spec)
    assert model.predict(near).mean == pytest.approx(fit(data, **spec).predict(data).mean, rel=1e-5)
    assert model.summary.findings == []


def test_a_dirichlet_fit_is_never_separated():
    data, spec, _ = simulate("dirichlet")
    assert fit(data, **spec, solver={"tol": 0.9}).summary.findings == []


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
def test_raw_powers_of_a_year_fit_as_orthogonal_ones_do(family):
    random = np.random.default_rng(0)
    data = {"year": random.integers(1990, 2025, 300), "y": random.integers(0, 2, 300)}
    raw, orthogonal = (fit(data, family=family, formula=f"y ~ poly(year, 4, raw={r})") for r in ("TRUE", "FALSE"))
    ours, theirs = (model.predict(data, include=["interval"]) for model in (raw, orthogonal))
    assert ours.mean == pytest.approx(theirs.mean, rel=1e-4)
    assert ours.upper == pytest.approx(theirs.upper, rel=1e-4)
