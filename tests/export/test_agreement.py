"""Each format, in each runtime, gives `predict`'s mean, and nothing where `predict` refuses the row."""

from functools import cache

import numpy as np
import pytest

from glm_engine import fit
from tests.export import samples
from tests.export.runtimes import assert_same, predicted


@cache
def _expected(name):
    model = samples.model(name)
    data = samples.trial_rows(model.needs.columns)
    return model, data, predicted(model, data)


@pytest.mark.parametrize("name", samples.SPECS)
def test_every_family_link_and_term(exported, name):
    model, data, expected = _expected(name)
    assert np.isfinite(expected[:30]).all()
    assert np.isnan(expected).any()
    found = exported(model, data)
    # A million units from its knots, a thin plate is a small difference of huge numbers, in `predict` too.
    far = np.abs(expected) > 1e5 if name.startswith("thin plate") else np.zeros(len(expected), bool)
    assert_same(found[~far], expected[~far])
    np.testing.assert_allclose(found[far], expected[far], rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("bernoulli", "logit"),
        ("bernoulli", "probit"),
        ("bernoulli", "cloglog"),
        ("ordinal", "probit"),
        ("poisson", "log"),
    ],
)
def test_far_tails_keep_their_digits(exported, family, link):
    target = {"bernoulli": "left", "ordinal": "grade", "poisson": "count"}[family]
    model = fit(samples.training(), family=family, link=link, formula=f"{target} ~ 1", offset="shift")
    data = {"shift": [*np.linspace(-42, 42, 337).tolist(), -1e100, -800.0, -690.0, 690.0, 705.0, 800.0, 1e100]}
    assert_same(exported(model, data), predicted(model, data))


def test_an_empty_cell_has_no_mean(exported):
    found = exported(samples.model("empty cell"), {"region": ["east", "east"], "town": ["small", "large"]})
    assert np.isnan(found).tolist() == [False, True]


def test_an_unseen_group_has_no_effect_but_a_missing_one_has_no_mean(exported):
    model = samples.model("random intercepts")
    data = {"x": [1.0] * 3, "shop": ["new", None, "new"], "zone": [99, 99, None], "years": [1.0] * 3}
    fixed = sum(row.estimate for row in model.summary.coefficients)
    assert_same(exported(model, data), np.array([np.exp(fixed), np.nan, np.nan]))


def test_a_combination_that_was_not_absorbed_has_no_mean(exported):
    data = {"x": [1.0] * 2, "region": ["east"] * 2, "town": ["small", "large"], "age": [30] * 2, "zone": [1] * 2}
    assert np.isnan(exported(samples.model("absorbed cells"), data)).tolist() == [False, True]


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, shift)",
        "s(x, shift, years, k=12) + s(x, bs='gp', m=4, k=4)",
        "s(x, shift, bs='gp', m=c(1, 0.5), k=5) + s(years, bs='gp', m=c(-2, 1, 1.5), k=3)",
    ],
)
def test_a_radial_basis_at_its_knots(exported, terms):
    model = fit(samples.training(40), family="gaussian", formula=f"wavy ~ {terms}")
    data = {name: samples.training(40)[name][:20] for name in model.needs.columns}
    assert_same(exported(model, data), model.predict(data).mean)


def test_trials_must_be_whole(exported):
    model, data = samples.model("binomial-logit"), {"x": [1.0] * 4, "region": ["east"] * 4}
    data["tries"] = [3.0, 2.5, 3.00000001, 0.0]
    found = exported(model, data)
    assert np.isnan(found).tolist() == [False, True, False, False]
    assert_same(found, predicted(model, data))


def test_constants_near_zero_and_one_keep_their_digits(exported):
    data = samples.training()
    model = fit(
        data, family="gaussian", formula="cost ~ I(x * 1.00000002) + I((shift + 1e-50) * 1e50) + I(age / 0.99999998)"
    )
    rows = {"x": [1e6, 1.0, 1.0], "shift": [0.0, 0.0, 0.0], "age": [1.0, 1e6, 1.0]}
    assert_same(exported(model, rows), predicted(model, rows))


def test_names_and_levels_stay_text(exported):
    levels = ["it's", '"', "'); DROP TABLE data; --", "a\\", "\\'", "%s", "{0}", "?", "a\nb", " a", "A", "a", "NULL"]
    levels += ["7", "07", "7.0", "Genève", "日本", "/*", "$$"]
    names = ['say "x"', "select", "mean", "data", "glm_1", "t1", "a.b", "é; --", "{0}"]
    random = np.random.default_rng(0)
    data = {"it's": levels * 3} | {name: random.normal(size=60).tolist() for name in names}
    model = fit(data | {"y": np.arange(60) % 7}, family="softmax", target="y", penalty={"alpha": 1})
    data["it's"][-3:] = ["Gene\u0300ve", "it''s", "a "]
    expected = predicted(model, data)
    assert np.isnan(expected[:, 0]).nonzero()[0].tolist() == [58, 59]
    assert_same(exported(model, data), expected)


def test_over_a_thousand_terms(exported):
    matrix = np.random.default_rng(0).integers(-3, 4, (20, 1100))
    model = fit(matrix, np.arange(20) % 2, family="bernoulli", penalty={"alpha": 1})
    data = {f"x{at}": column.tolist() for at, column in enumerate(matrix[:3].T)}
    assert_same(exported(model, data), model.predict(matrix[:3]).mean)


def test_thousands_of_levels(exported):
    levels = [f"level {at}" for at in range(3000)]
    model = fit({"f": levels, "y": np.arange(3000) % 5}, family="poisson", formula="y ~ f", penalty={"alpha": 0.001})
    data = {"f": [*levels[::333], "other"]}
    assert_same(exported(model, data), predicted(model, data))


@pytest.mark.parametrize("seed", range(12))
def test_deep_expressions(exported, seed):
    random = np.random.default_rng(seed)
    wraps = [
        "sqrt({})",
        "log(1 + {})",
        "exp(-{})",
        "abs({})",
        "(x / {})",
        "({} / 3)",
        "({}^0.7)",
        "(0.5^{})",
        "(x + {})",
    ]
    wraps = wraps if seed >= len(wraps) else wraps[seed : seed + 1]
    text = "x"
    for _ in range(12):
        text = random.choice(wraps).format(text)
    model = fit(
        samples.training(),
        family="bernoulli",
        link="probit",
        formula=f"left ~ poly({text} + shift, 8):region",
        penalty={"alpha": 0.1},
    )
    data = {"x": [0.6, 1.0, 1.9, None], "shift": [0.1] * 4, "region": ["east"] * 4}
    assert_same(exported(model, data), predicted(model, data))
