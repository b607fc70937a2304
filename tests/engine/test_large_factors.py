"""Factors with many levels keep a sparse Hessian, and must give the answers of a dense one."""

import numpy as np
import pytest

from glm_engine import Model, fit, update
from tests.engine.samples import column, findings, rows_of

ROWS = 12_000
FORMULAS = {
    "one": "y ~ x + small + C(a)",
    "crossed": "y ~ x + small + C(a) + C(b)",
    "three": "y ~ C(a) + C(b) + C(c)",
    "nested": "y ~ x + C(group) + C(a) + C(b)",
    "slopes": "y ~ x:C(a) + C(b)",
    "slopes and a small factor": "y ~ x:C(a) + small + C(b)",
    "no intercept": "y ~ C(a) + C(b) - 1",
}


def crossed(family, rows=ROWS):
    random = np.random.default_rng(0)
    a, b, c = (random.integers(size, size=rows) for size in (520, 560, 505))
    data = {"a": a, "b": b, "c": c, "group": a // 40, "x": random.normal(size=rows), "w": random.uniform(0.1, 3, rows)}
    mean = np.exp(1 + np.sin(a) / 3 + np.cos(b) / 3 + data["x"] / 5)
    y = random.poisson(mean) if family in ("poisson", "negative_binomial") else random.gamma(8, mean / 8)
    y = y + random.poisson(4 * mean) * (random.random(rows) < 0.2) if family == "negative_binomial" else y
    return data | {"y": y, "small": random.choice(list("uvw"), rows)}


def both_ways(monkeypatch, work):
    sparse = work()
    monkeypatch.setattr("glm_engine.design.size.LARGE_LEVELS", 10**9)
    monkeypatch.setattr("glm_engine.solvers.solve._FIRST_ORDER_COST", 10**9)
    return sparse, work()


@pytest.mark.parametrize("shape", FORMULAS)
@pytest.mark.parametrize(("family", "alpha"), [("gaussian", 1e-7), ("poisson", 1e-3)])
def test_a_ridge(monkeypatch, shape, family, alpha):
    spec = {"formula": FORMULAS[shape], "family": family, "weights": "w", "penalty": {"alpha": alpha}}
    spec["solver"] = {"tol": 1e-11}
    sparse, dense = both_ways(monkeypatch, lambda: fit(crossed(family), **spec))
    assert column(sparse) == pytest.approx(column(dense), abs=1e-7)
    assert sparse.summary.deviance == pytest.approx(dense.summary.deviance, rel=1e-10)


@pytest.mark.parametrize(
    ("shape", "family", "link"),
    [
        ("crossed", "gaussian", "identity"),
        ("crossed", "gaussian", "log"),
        ("crossed", "inverse_gaussian", "log"),
        ("crossed", "negative_binomial", "log"),
        ("nested", "poisson", "log"),
        ("slopes", "gamma", "log"),
    ],
)
def test_no_penalty(monkeypatch, shape, family, link):
    spec = {"formula": FORMULAS[shape], "family": family, "link": link}
    sparse, dense = both_ways(monkeypatch, lambda: fit(crossed(family), **spec))
    for field in ("estimate", "std_error"):
        assert column(sparse, field) == pytest.approx(column(dense, field), abs=1e-7, nan_ok=True)


def test_a_level_with_no_events_is_found(monkeypatch):
    data = crossed("poisson")
    data["y"] *= data["a"] != 7
    sparse, dense = both_ways(monkeypatch, lambda: fit(data, formula=FORMULAS["crossed"], family="poisson"))
    assert findings(sparse)["separation"].levels == ["a[7]"]
    assert sparse.summary.deviance == pytest.approx(dense.summary.deviance, rel=1e-8)


def test_a_stored_model_updates_to_the_fit_of_all_rows():
    data, spec = crossed("gaussian", 80_000), {"formula": FORMULAS["crossed"], "family": "gaussian"}
    first = Model.from_json(fit(rows_of(data, slice(70_000)), **spec).to_json(with_curvature=True))
    updated = update(first, rows_of(data, slice(70_000, None)))
    assert column(updated) == pytest.approx(column(fit(data, **spec)), abs=1e-8)
