import numpy as np
import pytest

from glm_engine import InputError, Model, fit, update
from tests.engine.samples import LINKS, column, design, draw, rows_of, simulate

STATISTICS = ["rows", "deviance", "null_deviance", "df_residual", "dispersion", "log_likelihood", "aic", "bic"]


def in_parts(data, spec, *ends):
    model = fit(rows_of(data, slice(ends[0])), **spec)
    for start, stop in zip(ends, [*ends[1:], None], strict=True):
        model = update(Model.from_json(model.to_json(with_curvature=True)), rows_of(data, slice(start, stop)))
    return model


@pytest.mark.parametrize("formula", ["y ~ a + b + g", "y ~ a * g + I(b^2) - 1", "y ~ t + a + I(2*a)"])
@pytest.mark.parametrize("more", [{}, {"weights": "w", "offset": "o"}])
def test_the_gaussian_is_updated_exactly(formula, more):
    data, _, _ = simulate("gaussian")
    data |= {"w": np.arange(300) % 4, "o": data["b"] ** 3, "t": 1.7e9 + np.arange(300)}
    spec = {"family": "gaussian", "formula": formula, **more}
    updated, whole = in_parts(data, spec, 40, 43, 120), fit(data, **spec)
    for field in ("estimate", "std_error", "p_value"):
        assert column(updated, field) == pytest.approx(column(whole, field), rel=1e-7, nan_ok=True)
    assert [updated.summary[name] for name in STATISTICS] == pytest.approx([whole.summary[name] for name in STATISTICS])
    ours, theirs = (model.predict(data, include=["interval"]) for model in (updated, whole))
    assert ours.upper == pytest.approx(theirs.upper)
    assert ours.extrapolated == theirs.extrapolated


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_other_families_land_close_to_a_full_refit(family, link):
    data, spec, _ = simulate(family, link, 4000)
    updated, whole = in_parts(data, spec, 2000), fit(data, **spec)
    assert (column(updated) - column(whole)) / column(whole, "std_error") == pytest.approx(0, abs=0.15)
    assert column(updated, "std_error") == pytest.approx(column(whole, "std_error"), rel=0.03)
    ours, theirs = (np.array([model.summary[name] for name in STATISTICS], float) for model in (updated, whole))
    assert ours == pytest.approx(theirs, rel=0.03, nan_ok=True)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_penalty_keeps_its_strength(l1_ratio):
    data, spec, _ = simulate("gaussian")
    spec["penalty"] = {"alpha": 0.05, "l1_ratio": l1_ratio, "standardize": False}
    assert column(in_parts(data, spec, 100)) == pytest.approx(column(fit(data, **spec)), abs=1e-7)


@pytest.mark.parametrize("method", ["sgd", "gd"])
def test_a_self_tuned_gradient_fit_remembers_its_rows(method):
    data, spec, _ = simulate("gaussian")
    updated = in_parts(data, spec | {"solver": {"method": method}}, 290)
    assert column(updated) == pytest.approx(column(fit(data, **spec)), abs=1e-6)


def test_an_infinite_theta_is_not_carried_over_to_new_rows():
    model = fit({"y": [3, 4, 5] * 10}, family="negative_binomial", target="y")
    with pytest.raises(InputError, match="infinite"):
        update(model, {"y": [0, 50] * 10})


def test_the_old_model_stays_as_it_is_and_one_class_is_enough():
    data, spec, _ = simulate("bernoulli")
    model = fit(data, **spec)
    before = model.to_json(with_curvature=True)
    assert column(update(model, rows_of(data, data["y"] == 1)))[0] > column(model)[0]
    assert model.to_json(with_curvature=True) == before


@pytest.mark.parametrize(
    ("more", "changed", "reason"),
    [
        ({"firth": True}, {}, "Firth"),
        ({"covariance": "robust"}, {}, "robust"),
        ({"features": ["a", "copy"]}, {}, "separation"),
        ({}, {"g": ["z"] * 300}, "all the rows together"),
        ({}, {"y": [2] * 300}, "classes"),
        ({"features": ["a", "twice"]}, {"twice": [0.5] * 300}, "cannot determine"),
    ],
)
def test_an_unsound_update_is_refused_with_the_reason(more, changed, reason):
    data, spec, _ = simulate("bernoulli")
    data |= {"copy": data["y"], "twice": 2 * data["a"]}
    model = fit(data, **spec | more)
    with pytest.raises(InputError, match=reason):
        update(model, data | changed)


def drifting(family, factor, rows):
    """2,000 rows, and then some whose mean is so many times as large."""
    data, spec, mean = simulate(family, rows=2000 + rows)
    data["y"][2000:] = draw(family, factor * mean[2000:], np.random.default_rng(1))
    return data, spec


@pytest.mark.parametrize(
    ("family", "factor", "rows", "step"),
    [("poisson", 1.3, 2000, 2000), ("poisson", 1.5, 1000, 100), ("gamma", 1.3, 2000, 2000), ("tweedie", 3, 2000, 2000)],
)
def test_an_update_knows_its_gap_to_a_refit(family, factor, rows, step):
    data, spec = drifting(family, factor, rows)
    updated, whole = in_parts(data, spec, *range(2000, 2000 + rows, step)), fit(data, **spec)
    gap, found = column(updated) - column(whole), whole.predict(data, include=["variance"])
    information = design(data).T @ (design(data) * (found.mean**2 / found.variance)[:, None])
    largest = np.abs([gap / column(whole, "std_error"), information @ gap / np.sqrt(information.diagonal())]).max()
    assert largest > 0.1
    assert updated.summary.update_error == pytest.approx(largest, rel=0.2)


@pytest.mark.parametrize("step", [2000, 20])
@pytest.mark.parametrize("more", [{}, {"penalty": {"alpha": 1e-3, "l1_ratio": 0.5}}])
def test_an_update_after_a_rate_has_tripled_is_refused_even_in_small_steps(step, more):
    data, spec = drifting("poisson", 3, 2000)
    with pytest.raises(InputError, match=r"standard errors from a fit of them all\. Train on all the rows"):
        in_parts(data, spec | more, *range(2000, 4000, step))
