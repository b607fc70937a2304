"""Smooths, random effects and absorbed factors on odd data, and their findings. tests/reference has R's answers."""

import numpy as np
import pytest

from glm_engine import InputError, fit
from tests.engine.samples import findings
from tests.engine.term_simulations import SCENES, outcome, rate_of_finding, sample_of, waves

ROWS = 120
RANDOM = np.random.default_rng(0)
X, Z = RANDOM.random((2, ROWS))
GROUP = np.arange(ROWS) % 10
Y = np.sin(6 * X) + RANDOM.normal(size=10)[GROUP] + RANDOM.normal(0, 0.3, ROWS)
DATA = {"y": Y, "x": X, "z": Z, "g": GROUP, "h": np.resize(list("abc"), ROWS), "id": np.arange(ROWS)}
DATA |= {"pair": np.arange(ROWS) // 2, "one": np.ones(ROWS)}


def model_of(right, family="gaussian", **columns):
    return fit(DATA | columns, family=family, formula=f"y ~ {right}")


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("s(one)", "needs 3 distinct values, but has 1"),
        ("s(g, k=11)", "Set `k` to 10"),
        ("s(h)", "'h' must hold numbers"),
        ("s(x, k=5.5)", "whole number from 3"),
        ("s(x, k=5, k=6)", "given twice"),
        ("te(x, z, k=c(3, 4, 5))", "one for each margin"),
        ("te(x, z, k=30)", "product of `k`"),
        ("s(x, bs=cr)", "in quotes"),
        ('s(x, bs="ad")', "one of 'tp', 'cr', 'cc'"),
        ('s(g, bs="re", fx=TRUE)', "columns and no more"),
        ("s(x, knots=c(0, 1))", "`knots` needs a `bs`"),
        ('s(x, bs="cc", knots=c(0, 0.5))', "Widen `knots`"),
        ("s(x, 2 * x)", "on one line"),
        ("s(x, by=C(id))", "at most 100 levels"),
        ("s(x) * h", "cannot be crossed"),
        ("s(x) + s(x, k=5)", "same effect"),
        ("(1 | g) + (x | g)", r"same effect.*\(0 \+ x \| g\)"),
        ('(1 | g) + s(g, bs="re")', "same effect"),
        ("(1 | g + h)", "crossed groups"),
        ("x || g", "in parentheses"),
        ("(1 | one)", "two groups"),
        ("(1 | id)", "120 coefficients for 120 rows"),
        ("(x | pair)", "120 coefficients for 120 rows"),
        ("(one | g)", "'one' is constant"),
        ("(x + I(2 * x) | g)", "follows from"),
        ("(I(x + 1e9) | g)", "subtract a typical value"),
        ("C(g) + (1 | g)", "not as both"),
        ("(1 | g) | g", "not as both"),
        ("x | g * h", "only factors"),
        ("x | g[z]", "Varying slopes"),
    ],
)
def test_refusals_name_their_cause(right, words):
    with pytest.raises(InputError, match=words):
        model_of(right)


def test_an_ordinal_fit_settles_on_perfectly_correlated_effects():
    model = model_of("x + (x | g)", "ordinal", y=np.digitize(Y, [-0.5, 0.5]))
    assert "perfectly correlated" in findings(model)["zero_variance"].message


def test_a_variance_of_zero_is_found_beside_a_theta_that_few_counts_hardly_tell():
    random = np.random.default_rng(0)
    (x, z), group = random.random((2, 60)), np.arange(60) % 10
    y, _, spec = outcome("negative_binomial", np.sin(6 * x) + 0 * random.normal(size=10)[group], random)
    model = fit({"y": y, "x": x, "z": z, "g": group}, formula="y ~ x + z + (x + z | g)", **spec)
    assert "zero_variance" in findings(model)
    assert 1 < model.summary.parameters["theta"] < 10


def test_counts_may_have_a_group_for_each_row():
    counts = np.random.default_rng(1).poisson(np.exp(2 + Y))
    assert model_of("(1 | id)", "poisson", y=counts).summary.random_effects[0].std_dev == pytest.approx(
        Y.std(), rel=0.1
    )


@pytest.mark.parametrize("right", ["s(x)", "te(x, z)", "x + (x | g)", "x | g"])
@pytest.mark.parametrize(("x_unit", "x_origin", "y_unit"), [(1e100, 0, 1e-100), (1e-100, 0, 1e100), (1, 2000, 1)])
def test_units_and_origins_change_nothing(right, x_unit, x_origin, y_unit):
    changed = {"x": X * x_unit + x_origin, "y": Y * y_unit}
    model, expected = model_of(right, **changed), model_of(right)
    assert model.predict(DATA | changed).mean / y_unit == pytest.approx(expected.predict(DATA).mean, abs=2e-3)
    assert findings(model).keys() == findings(expected).keys()


def test_a_smooth_of_a_time_is_that_of_its_days():
    days = (X * 900).astype(int)
    dated = model_of("s(x)", x=np.datetime64("2020-01-01") + days)
    assert dated.summary.deviance == pytest.approx(model_of("s(x)", x=days).summary.deviance)


@pytest.mark.parametrize(
    ("slopes", "names"),
    [
        ("h", "(intercept) h[b] h[c]"),
        ("0 + h", "h[a] h[b] h[c]"),
        ("0 + h:x", "h[a]:x h[b]:x h[c]:x"),
        ("x + x:h", "(intercept) x x:h[b] x:h[c]"),
    ],
)
def test_slopes_are_coded_as_in_r(slopes, names):
    summary = model_of(f"({slopes} | g)").summary
    assert [effect.term for effect in summary.random_effects] == names.split()
    assert summary.terms[0].df == 10 * len(names.split())


def test_a_smooths_test_has_at_least_its_edf_beside_perfectly_correlated_effects():
    model = model_of("s(x) + (z | g)", y=Y + 2 * (Z - 0.5) * (GROUP % 2) + 2 * np.cos(6 * X))
    smooth = model.summary.terms[0]
    assert smooth.edf <= smooth.df < smooth.edf + 1.5


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("code", SCENES)
def test_a_finding_is_raised_where_it_is_called_for_and_not_elsewhere(code, family):
    called_for, sound = SCENES[code]
    # Where a variance is 0, its estimate is so only a little more than half of the time.
    assert rate_of_finding(code, called_for, family, runs=10) >= (0.3 if code == "zero_variance" else 0.9)
    assert rate_of_finding(code, sound, family, runs=10) == 0


@pytest.mark.parametrize("basis", ["tp", "cr", "cc"])
def test_a_larger_k_mends_a_small_basis(basis):
    data, spec = sample_of(waves(6), "gaussian", seed=0)
    small, large = (fit(data, **spec | {"formula": f'y ~ s(x, bs="{basis}", k={k})'}) for k in (10, 40))
    assert "small_basis" in findings(small)
    assert not findings(large)


def test_many_rows_alone_do_not_make_a_basis_too_small():
    data, spec = sample_of(waves(0.5), "gaussian", seed=0, rows=20_000)
    assert not findings(fit(data, **spec))


def test_a_surface_that_needs_all_its_columns_has_a_small_basis():
    y = np.sin(5 * X) * np.sin(5 * Z) + np.square(X + Z) ** 2 + Y / 100
    assert "small_basis" in findings(model_of("te(x, z, k=4)", y=y))
    assert "small_basis" not in findings(model_of("te(x, z, k=10)", y=y))


def test_a_smooth_with_no_rival_has_no_concurvity_whatever_provides_the_constant():
    counts = np.random.default_rng(1).poisson(np.exp(8 * X - 4))
    assert "concurvity" not in findings(model_of("s(x) | h", "poisson", y=counts))
    assert "concurvity" not in findings(model_of("s(x)", "ordinal", y=np.digitize(8 * X + Y, [6, 7])))


def test_an_exact_fit_has_no_pattern_and_no_meaningful_variance():
    assert not findings(model_of("s(x)", y=2 * X + 1))
    assert "standard deviations" in findings(model_of("x + (1 | g)", y=X + GROUP))["saturated"].message


def test_two_names_for_the_same_groups_are_found():
    assert "same groups" in findings(model_of("(1 | g/z)", z=GROUP % 2))["aliased"].message
    assert "aliased" not in findings(model_of("(1 | g) + (1 | z)", z=np.arange(ROWS) // 12))


def test_lone_rows_of_an_absorbed_factor_are_named_and_change_no_estimate():
    lone = np.r_[98, 99, GROUP[2:]]
    model = model_of("x | g", g=lone)
    rest = fit({name: values[2:] for name, values in DATA.items()}, family="gaussian", formula="y ~ x | g")
    assert findings(model)["singleton_level"].levels == ["g[98]", "g[99]"]
    assert not findings(rest)
    assert not findings(model_of("x + (1 | g)", g=lone))
    for field in ("estimate", "std_error"):
        assert model.summary.coefficients[0][field] == pytest.approx(rest.summary.coefficients[0][field])


# mgcv's REML gave these.
@pytest.mark.parametrize(
    ("term", "edf", "means"),
    [
        ('s(x, bs="ps")', 6.994, [0.617, -0.0616, 2.0789]),
        ('s(x, bs="ps", k=15, m=c(1, 1))', 12.152, [0.6893, -0.0341, 2.6521]),
        ('s(x, bs="ps", m=3)', 5.896, [0.6585, -0.0577, 2.3745]),
        ('s(x, bs="cp", k=-1, fx=FALSE)', 6.514, [0.6478, -0.0621, 0.6705]),
    ],
)
def test_p_splines_are_mgcvs(term, edf, means):
    row = np.arange(1.0, 121)
    x = row * 37 % 120 / 120
    data = {"x": x, "y": np.sin(2 * np.pi * x) + x * x + 0.4 * np.sin(row**2)}
    model = fit(data, family="gaussian", formula=f"y ~ {term}")
    assert model.summary.edf == pytest.approx(edf, abs=0.01)
    assert model.predict({"x": [0.1, 0.55, 1.1]}).mean == pytest.approx(means, abs=0.001)
