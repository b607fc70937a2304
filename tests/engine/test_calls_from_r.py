"""Calls as R's users write them. The answers are those of R 4.5.3, MASS and lme4 2.0-6 on these rows."""

import numpy as np
import pytest

from glm_engine import InputError, Model, fit
from glm_engine.terms.patterned import Patterned
from tests.engine.samples import column, findings


def noise(k):
    return (k * k * 37 + k * 11) % 101 / 50 - 1


def make_rows():
    i = np.arange(120)
    g, t, x = i // 8, i % 4, noise(i + 7)
    y = x + 2 * noise(g + 3) + noise(4 * g + t + 200) + noise(4 * g + t + 201) + noise(i + 40)
    return {"g": g, "h": i % 2, "t": t, "x": x, "y": y, "n": np.floor(np.exp(2 + x / 2 + noise(i + 40)))}


ROWS = make_rows()


def model_of(right, rows=ROWS, **more):
    return fit(rows, family="gaussian", formula=f"y ~ {right}", **more)


@pytest.mark.parametrize(
    ("right", "deviations", "fitted"),
    [
        ("1 | g", [1.10246], [-0.578672, -0.578672]),
        ("1 | g/h", [1.10246, 0], [-0.578672, -0.578672]),
        ("x + diag(x | g, hom = TRUE)", [0.878946] * 2, [0.0539663, -0.929465]),
        ("x + cs(0 + factor(t) | g)", [1.60485, 1.34838, 1.04203, 1.22551], [-0.430755, -1.19467]),
        ("x + cs(0 + factor(t) | g, hom = TRUE)", [1.28236] * 4, [-0.404732, -1.20775]),
        ("x + ar1(0 + factor(t) | g)", [1.32545] * 4, [-0.466924, -1.23791]),
        ("x + ar1(0 + factor(t) | g, hom = FALSE)", [1.53028, 1.29459, 1.0733, 1.24494], [-0.476825, -1.22347]),
    ],
)
def test_random_effects_are_lmers(right, deviations, fitted):
    model = Model.from_json(model_of(right).to_json())
    assert [effect.std_dev for effect in model.summary.random_effects] == pytest.approx(deviations, abs=1e-3)
    assert model.predict(ROWS).mean[:2] == pytest.approx(fitted, abs=1e-3)


@pytest.mark.parametrize("right", ["0 | g", "1 | g^h", "1 | g + h", "x | g", "1 + offset(x) | g"])
def test_what_only_fixest_would_write_is_absorbed(right):
    model = model_of(right)
    assert not model.summary.random_effects
    assert "lone_bar" not in findings(model)


def test_a_lone_bar_names_the_other_reading():
    assert "0 | g" in findings(model_of("1 | g"))["lone_bar"].message
    assert model_of("1 | cut(x + t, 3)").summary.random_effects


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("cs(x)", "expected `|`"),
        ("cs(x | g, TRUE)", "hom=TRUE"),
        ("ar1(x | g, hom = 2)", "TRUE or FALSE"),
        ("ar1(x | g,", "hom=TRUE"),
        ("us(x | g, hom = TRUE)", r"expected `\)`"),
        ("toep(x | g)", r"ar1\(\)"),
    ],
)
def test_other_covariances_are_refused(right, message):
    with pytest.raises(InputError, match=message):
        model_of(right)


@pytest.mark.parametrize("pattern", ["cs", "ar1"])
@pytest.mark.parametrize("weights", [np.eye(4), np.ones((1, 4))])
def test_a_patterns_slopes_match_finite_differences(pattern, weights):
    penalty, at = Patterned(np.arange(4)[None], weights, pattern), np.linspace(0.5, -1, len(weights) + 1)
    found = penalty.at(at)
    slopes = [(penalty.at(at + step).matrix - penalty.at(at - step).matrix) / 2e-6 for step in 1e-6 * np.eye(len(at))]
    assert found.slopes == pytest.approx(np.array(slopes), abs=1e-6)
    assert found.inverse @ found.matrix == pytest.approx(np.eye(4))
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(found.matrix).logabsdet)


@pytest.mark.parametrize(
    ("link", "answer"),
    [
        ("sqrt", [2.809204, 0.765597, 0.07520171, 0.1388148, 4.726089, 118.4689, 149.5348]),
        ("identity", [8.046257, 4.08069, 0.4378678, 0.7451106, 4.680469, 118.4501, 148.6526]),
    ],
)
def test_the_negative_binomials_links_are_glm_nbs(link, answer):
    model = fit(ROWS, family="negative_binomial", link=link, formula="n ~ x")
    summary = model.summary
    found = [*column(model), *column(model, "std_error"), summary.parameters["theta"]]
    assert [*found, summary.deviance, summary.null_deviance] == pytest.approx(answer, rel=1e-5)


@pytest.mark.parametrize("positions", ["1:4", "-(26:38)", "-c(6, 16)", "-3"])
def test_rows_by_position_are_told_the_condition(positions):
    with pytest.raises(InputError, match="not by position"):
        model_of("x", where=positions)


def test_poly_learns_from_incomplete_rows_too():
    rows = ROWS | {"y": np.where(ROWS["x"] > 0.5, np.nan, ROWS["y"])}
    answer = pytest.approx([-0.276434, 4.917136, -0.5371212], rel=1e-5)
    assert column(model_of("poly(x, 2)", rows, missing="drop")) == answer
    # A gap in the number itself, and rows that are not wanted, teach it nothing.
    further = {"x": np.array([np.nan, 9, 9]), "y": np.ones(3), "t": np.array([0, 0, 9]), "w": np.array([1.0, 0, 1])}
    rows = {name: np.append(rows.get(name, np.ones(120)), values) for name, values in further.items()}
    assert column(model_of("poly(x, 2)", rows, missing="drop", weights="w", where="t < 9")) == answer
