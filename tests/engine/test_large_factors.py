"""Factors with many levels keep a sparse Hessian, and must give the answers of a dense one."""

import tracemalloc

import numpy as np
import pytest

from glm_engine import InputError, Model, fit, update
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
    spec = {"formula": FORMULAS[shape], "family": family, "link": link, "solver": {"tol": 1e-9}}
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


def many_levels(levels, rows_each=4):
    random = np.random.default_rng(0)
    a, x = np.arange(levels * rows_each) % levels, random.normal(size=levels * rows_each)
    t = x / 3 + np.sin(a) / 2 + random.logistic(size=len(a))
    data = {"a": a, "b": random.permutation(a), "x": x, "y": t, "event": t > 0, "grade": np.digitize(t, [-0.7, 0.7])}
    return data | {name: random.integers(6, size=len(a)) for name in "pqr"}


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("gaussian", "y ~ x + C(p) + C(q) + C(r) | a", {}),
        ("gaussian", "y ~ x | a + b", {"covariance": {"cluster": "a"}}),
        ("gaussian", "y ~ x + (1 | a)", {}),
        ("gaussian", "y ~ x + C(a)", {"covariance": "robust"}),
        ("gaussian", "y ~ x + C(a)", {"covariance": {"cluster": "b"}}),
        ("gaussian", "y ~ x + C(a)", {"penalty": {"alpha": 1e-5, "l1_ratio": 1}}),
        ("bernoulli", "event ~ x + C(a)", {"firth": True}),
        ("softmax", "grade ~ x + C(a)", {"penalty": {"alpha": 1e-4}}),
    ],
)
def test_memory_is_linear_in_the_levels(family, formula, options):
    fit(many_levels(600), family=family, formula=formula, **options)  # Compiling takes memory too.
    levels = 20_000
    data = many_levels(levels)
    tracemalloc.start()
    try:
        assert fit(data, family=family, formula=formula, **options).file.summary.converged
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * levels, "one square of the levels would take 160,000 bytes for each"


@pytest.mark.parametrize("formula", ["y ~ C(a) + C(b)", "y ~ (1 | a) + (1 | b)", "y ~ C(b) | a", "y ~ C(a) + C(band)"])
def test_a_hessian_that_cannot_fit_is_refused_with_a_remedy_that_works(monkeypatch, formula):
    monkeypatch.setattr("glm_engine.fitting.footprint.memory_bytes", lambda: 2**28)
    data = many_levels(10_000)
    data["band"] = data["b"] % 600
    with pytest.raises(
        InputError, match=r"would need about .* GiB .* owed to '[^']*(a|b|band)\)?'.* all of them are absorbed"
    ):
        fit(data, family="gaussian", formula=formula)
    assert fit(data, family="gaussian", formula="y ~ x | a + b").summary.converged


def test_a_reference_level_of_almost_no_weight():
    data = many_levels(600)
    data["w"] = np.where(data["a"] == 0, 1e-5, 1)
    model = fit(data, family="gaussian", formula="y ~ C(a)", weights="w")
    assert model.predict(data).mean == pytest.approx(np.bincount(data["a"], data["y"])[data["a"]] / 4, abs=1e-5)


def test_a_bound_that_makes_a_large_factor_dense_is_named(monkeypatch):
    monkeypatch.setattr("glm_engine.fitting.footprint.memory_bytes", lambda: 2**28)
    with pytest.raises(InputError, match=r"owed to 'a'.* without its `constraints`"):
        fit(many_levels(10_000), family="gaussian", formula="y ~ C(a)", constraints={"a[5]": {"min": 0}})
