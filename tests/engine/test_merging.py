"""Small factors are merged from a few thousand rows on, also where the solver then adds or drops dense columns."""

import numpy as np
import pytest

from glm_engine import fit


def factors(random, rows):
    data = {"f": random.choice(list("abc"), rows), "g": random.choice(list("uvw"), rows)}
    return data, np.column_stack([data[name] == level for name in data for level in np.unique(data[name])])


def test_a_cubic_in_the_year_is_least_squares():
    random = np.random.default_rng(0)
    data, levels = factors(random, 3000)
    year = random.integers(1990, 2025, 3000).astype(float)
    y = np.sin(year / 9) + levels @ np.arange(6) + random.normal(size=3000)
    model = fit(data | {"year": year, "y": y}, family="gaussian", formula="y ~ year + I(year^2) + I(year^3) + f + g")
    x = np.column_stack([np.vander((year - 2007) / 10, 4), levels])
    assert model.predict(data | {"year": year}).mean == pytest.approx(x @ np.linalg.lstsq(x, y)[0], abs=1e-6)


def test_a_wide_lasso_ends_at_its_optimum():
    random = np.random.default_rng(0)
    data, levels = factors(random, 3000)
    x = random.normal(size=(3000, 650))
    y = x[:, :5].sum(axis=1) + levels @ np.arange(6) + random.normal(size=3000)
    data |= {f"x{at}": column for at, column in enumerate(x.T)}
    penalty = {"alpha": 0.05, "l1_ratio": 1, "standardize": False}
    model = fit(data | {"y": y}, family="gaussian", target="y", penalty=penalty)
    pull = (y - model.predict(data).mean) @ np.column_stack([levels, x]) / 3000
    estimates = np.array([row.estimate for row in model.summary.coefficients[1:]])
    assert pull[estimates != 0] == pytest.approx(0.05 * np.sign(estimates[estimates != 0]), abs=1e-6)
    assert np.abs(pull).max() < 0.05 + 1e-6
