"""An absorbed factor gives the fit of the same factor written as a term, however its levels are solved for."""

import numpy as np
import pytest

from glm_engine import fit
from tests.engine.samples import draw, findings

ROWS = 900
PATHS = {
    "dense": {},
    "eliminated": {"size.LARGE_LEVELS": 4},
    "sparse partners": {"size.LARGE_LEVELS": 4, "slots._PARTNER_LEVELS": 2, "slots._CELLS_PER_ROW": 0},
    "conjugate gradients": {"size.LARGE_LEVELS": 4, "slots._PARTNER_LEVELS": 2, "slots._FACTORED_LEVELS": 0},
}
DESIGNS = {
    "one": ("x + g", ["a"]),
    "three": ("x", ["a", "b", "c"]),
    "nested": ("x", ["nest", "a", "b"]),
    "disconnected": ("x", ["a", "island", "b"]),
    "beside columns that they determine": ("x + I(a^2) + C(nest) + C(c)", ["a", "b"]),
    "with singletons": ("x", ["lone", "b"]),
}
REQUESTS = {
    "gaussian": {"weights": "w"},
    "poisson": {"exposure": "w", "covariance": {"cluster": "cluster"}},
    "negative_binomial": {"offset": "w", "covariance": "robust"},
    "ordinal": {},
    "softmax": {},
}


def sample(family):
    random = np.random.default_rng(0)
    a, b, c, cluster = (random.integers(size, size=ROWS) for size in (30, 12, 6, 35))
    data = {"a": a, "b": b, "c": c, "cluster": cluster, "x": random.normal(size=ROWS), "w": random.uniform(1, 2, ROWS)}
    data |= {"nest": a // 5, "island": a // 10 * 4 + random.integers(4, size=ROWS), "cohort": b - c}
    data |= {"lone": np.where(np.arange(ROWS) < 2, 100 + np.arange(ROWS), a), "g": random.choice(list("uvw"), ROWS)}
    t = 0.4 * data["x"] + np.sin(a) / 3 + np.cos(b) / 3
    if family in ("ordinal", "softmax"):
        return data | {"y": np.digitize(t + random.logistic(size=ROWS), [-0.6, 0.6])}
    return data | {"y": draw(family, np.exp(t + 2), random)}


@pytest.fixture(params=PATHS)
def take_path(request, monkeypatch):
    def take():
        for name, value in PATHS[request.param].items():
            monkeypatch.setattr(f"glm_engine.design.{name}", value)
        return request.param

    return take


def as_terms(data, terms, factors, **spec):
    return fit(data, formula=f"y ~ {' + '.join(f'C({name})' for name in factors)} + {terms}", **spec)


def absorbed(data, terms, factors, **spec):
    return fit(data, formula=f"y ~ {terms} | {' + '.join(factors)}", **spec)


def statistics(model):
    slope = next(row for row in model.summary.coefficients if row.name == "x")
    fields = ("df_residual", "deviance", "null_deviance", "aic")
    return [slope.estimate, slope.std_error, *(model.summary[field] for field in fields)]


@pytest.mark.parametrize(
    ("design", "family"),
    [(design, "gaussian") for design in DESIGNS] + list(zip(DESIGNS, reversed(REQUESTS), strict=False))[:4],
)
def test_the_fit_is_that_of_ordinary_terms(take_path, design, family):
    data, spec = sample(family), REQUESTS[family] | {"family": family}
    plain = as_terms(data, *DESIGNS[design], **spec)
    take_path()
    model = absorbed(data, *DESIGNS[design], **spec)
    assert statistics(model) == pytest.approx(statistics(plain), rel=1e-6)
    assert model.predict(data).mean == pytest.approx(plain.predict(data).mean, rel=1e-5, abs=1e-6)


def test_a_relation_among_three_factors_can_only_cost_a_degree_of_freedom(take_path):
    data, factors = sample("gaussian"), ["a", "b", "c", "cohort"]
    plain = as_terms(data, "x", factors, family="gaussian")
    missed = take_path() == "conjugate gradients"
    model = absorbed(data, "x", factors, family="gaussian")
    assert model.summary.df_residual == plain.summary.df_residual - missed
    assert model.summary.deviance == pytest.approx(plain.summary.deviance, rel=1e-9)


def test_lone_and_separated_levels_are_named(take_path):
    data = sample("poisson")
    data["y"] *= (data["lone"] != 7) & (data["b"] != 3)
    rest = {name: values[(data["lone"] != 7) & (data["b"] != 3)] for name, values in data.items()}
    plain = as_terms(rest, "x", ["lone", "b"], family="poisson")
    take_path()
    model = absorbed(data, "x", ["lone", "b"], family="poisson")
    assert findings(model)["singleton_level"].levels == ["lone[100]", "lone[101]"]
    assert {"lone[7]", "b[3]"} <= set(findings(model)["separation"].levels)
    assert statistics(model)[:2] == pytest.approx(statistics(plain)[:2], rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_penalty_leaves_them_alone(take_path, l1_ratio):
    data = sample("gaussian")
    alone = absorbed(data, "1", ["a", "b"], family="gaussian")
    take_path()
    model = absorbed(data, "x + g", ["a", "b"], family="gaussian", penalty={"alpha": 1e9, "l1_ratio": l1_ratio})
    assert model.predict(data).mean == pytest.approx(alone.predict(data).mean, rel=1e-6)
    assert model.summary.edf == pytest.approx(alone.summary.edf, rel=1e-6)


def test_cross_validation_does_not_depend_on_the_height_of_the_levels(take_path):
    data, penalty = sample("gaussian"), {"alpha": "cv", "l1_ratio": 1, "n_alphas": 5, "folds": 2}
    take_path()
    raised = data | {"y": data["y"] + 1000 + data["lone"]}
    low, high = (absorbed(own, "x + g", ["lone", "b"], family="gaussian", penalty=penalty) for own in (data, raised))
    assert high.summary.cross_validation.alphas == pytest.approx(low.summary.cross_validation.alphas, rel=1e-4)
    assert high.summary.cross_validation.deviance == pytest.approx(low.summary.cross_validation.deviance, rel=1e-2)
