"""The field `smoothing`, and mgcv's further ways to write a term. R's answers are in tests/reference/terms."""

import numpy as np
import pytest

from glm_engine import InputError, Model, fit


def make_rows(count=240):
    random = np.random.default_rng(3)
    x, z, w = random.uniform(size=(3, count))
    g, h = random.integers(6, size=count), random.integers(4, size=count)
    y = (
        np.sin(5 * x)
        + random.normal(size=6)[g] * (1 + z)
        + random.normal(size=(6, 4))[g, h]
        + random.normal(size=count) / 3
    )
    labels = {"g": [f"g{at}" for at in g], "h": [f"h{at}" for at in h]}
    return {"x": x, "z": z, "w": w, "code": g, "y": y, "n": random.poisson(np.exp(1 + x))} | labels


ROWS = make_rows()


def model_of(right, **more):
    return fit(ROWS, family="gaussian", formula=f"y ~ {right}", **more)


def codes(model):
    return [finding.code for finding in model.summary.findings]


@pytest.mark.parametrize(
    ("written", "same"),
    [
        ('s(g, h, bs="re")', "(1 | g:h)"),
        ('s(g, z, bs="re")', "(0 + z | g)"),
        ('s(z, factor(code), bs="re")', "(0 + z | g)"),
        ('s(x, bs="cr", k=3, fx=TRUE, knots=seq(0, 1, length=3))', "ns(x, knots=c(0.5), Boundary.knots=c(0, 1))"),
        ("s(x, pc=0.3)", "s(x)"),
    ],
)
def test_two_spellings_predict_alike(written, same):
    assert model_of(written).predict(ROWS).mean == pytest.approx(model_of(same).predict(ROWS).mean, abs=1e-3)


def test_a_smooth_is_zero_at_its_point():
    model = model_of("s(x, pc=0.3)")
    assert model.predict({"x": [0.3]}).mean[0] == pytest.approx(model.summary.coefficients[0].estimate)


def test_maximum_likelihood_has_the_closed_form_of_a_balanced_design():
    y = np.random.default_rng(1).normal(size=(8, 5)) + np.arange(8)[:, None]
    rows = {"y": y.ravel(), "g": np.repeat(np.arange(8), 5)}
    summary = fit(rows, family="gaussian", formula="y ~ (1 | g)", smoothing={"method": "ML"}).summary
    within = y.var(axis=1, ddof=1).mean()
    assert summary.dispersion == pytest.approx(within, rel=1e-3)
    assert summary.random_effects[0].std_dev ** 2 == pytest.approx(y.mean(axis=1).var() - within / 5, rel=1e-3)


def test_maximum_likelihood_takes_many_crossed_groups():
    random = np.random.default_rng(2)
    a, b = random.integers(400, size=4000), random.integers(150, size=4000)
    rows = {
        "a": a,
        "b": b,
        "y": random.poisson(np.exp(random.normal(size=400)[a] / 2 + random.normal(size=150)[b] / 3)),
    }
    for formula in ("y ~ (1 | a)", "y ~ (1 | a) + (1 | b)"):
        by_reml, by_ml = (
            fit(rows, family="poisson", formula=formula, smoothing={"method": method}).summary.random_effects[0].std_dev
            for method in ("REML", "ML")
        )
        assert 0.99 * by_reml < by_ml < by_reml


@pytest.mark.parametrize(
    ("right", "more"),
    [("s(x) + s(w)", {"smoothing": {"select": True}}), ('s(x) + s(w, bs="ts")', {}), ('s(x) + s(w, bs="cs")', {})],
)
def test_a_needless_smooth_shrinks_below_a_line(right, more):
    model = fit(ROWS, family="poisson", formula=f"n ~ {right}", **more)
    needed, needless = model.summary.terms
    assert needless.edf < 0.8 < needed.edf


@pytest.mark.parametrize("right", ["s(x, k=5, fx=TRUE)", 's(x, g, bs="fs", k=4, m=1)', "t2(x, z, k=3)"])
def test_a_saved_model_predicts_the_same(right):
    model = model_of(right)
    assert Model.from_json(model.to_json()).predict(ROWS).mean == pytest.approx(model.predict(ROWS).mean)


def test_an_unpenalised_smooth_may_be_aliased_whole():
    aliased = model_of("h + s(x, k=4, fx=TRUE) + s(x, by=h, k=4, fx=TRUE)")
    assert [term.df for term in aliased.summary.terms] == pytest.approx([3, 3, 3, 3, 3, 0])
    assert aliased.summary.deviance == pytest.approx(model_of("h + s(x, by=h, k=4, fx=TRUE)").summary.deviance)


def test_findings_say_where_r_would_differ():
    assert "curve_for_first_level" in codes(model_of("h + s(x, k=4) + s(x, by=h, k=4)"))
    assert "curve_for_first_level" not in codes(model_of("h + s(x, by=h, k=4)"))
    for theta in (2, None):
        model = fit(ROWS, family="negative_binomial", formula="n ~ x", theta=theta)
        assert ("given_theta" in codes(model)) == (theta == 2)


@pytest.mark.parametrize(
    ("right", "smoothing", "words"),
    [
        ("x", {"select": True}, "there are none"),
        ("s(x, fx=TRUE)", {"gamma": 2}, "there are none"),
        ("s(x) | g", {"method": "ML"}, "absorbed levels"),
        ("s(x) + s(z) + s(w)", {"gamma": 100}, "lower `smoothing.gamma`"),
        ("s(x)", {"gamma": 0}, "smoothing.gamma"),
        ("s(x, id=1) + s(z, id=1, k=5)", None, "the same `id`"),
        ("s(x, id=1) + s(z, id=1, by=w)", None, "only some are multiplied"),
        ("s(x, id=c(1, 2))", None, "one number or name"),
        ('s(x, z, bs="re")', None, r"factor\(g\)"),
        ('s(x, bs="fs")', None, "a number and then a factor"),
        ('s(x, g, bs="fs", fx=TRUE)', None, "no `fx` or `pc`"),
        ('te(x, z, bs="cs")', None, "smoothing.select"),
        ("te(x, z, pc=c(0, 0))", None, "`pc` is the point"),
        ("s(x, pc=1e9)", None, "too far from the data"),
        ('s(x, bs=c("fs"))', None, "a number and then a factor"),
        ("s(x, fx=1)", None, "TRUE or FALSE"),
        ('s(x, bs="cr", m=1)', None, "no `m` but 2"),
        ("s(x, m=5)", None, "up to 4"),
        ('s(x, bs="bs", m=c(3, 2, 1))', None, "one penalty"),
        ('s(x, z, bs="ds", m=c(1, 0))', None, "sum must be above 1"),
        ('s(x, bs="gp", m=5, k=40)', None, "Lower `k`"),
        ('s(x / 1e200, z / 1e200, bs="gp")', None, "Rescale its numbers"),
        ("s(x, z, x > z)", None, "too few values"),
        ("te(x, z, w, d=c(2, 2))", None, "must sum to 3"),
        ('te(x, z, bs="tp", m=list(c(2, 0), 2))', None, "its flat part"),
        ('t2(x, z, w, bs="tp", m=4, full=TRUE)', None, "over 100 parts"),
        ('s(x, z, bs="sz")', None, "a number and a factor"),
        ('s(x, g, bs="fs", xt=list(bs="cr"))', None, "no `xt`"),
        ('s(x, bs="ps", knots=c(0, 0.5, 1))', None, "the two ends or all 14"),
        ('s(x, bs="cr", knots=c(0, 0.5, 1))', None, "as many as `k`, 10"),
        ('s(x, bs="cc", k=4, knots=c(0, 0.6, 0.5, 1))', None, "rising numbers"),
        ('s(x, bs="cc", knots=seq(0, 1, by=0.1))', None, "expected `length`"),
    ],
)
def test_refusals_name_their_cause(right, smoothing, words):
    with pytest.raises(InputError, match=words):
        model_of(right, smoothing=smoothing)
