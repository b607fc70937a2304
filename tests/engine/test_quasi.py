"""The quasi families, and the targets that R's binomial takes."""

import numpy as np
import pytest

from glm_engine import InputError, Model, fit, update
from tests.engine.samples import column, simulate

DATA, WITH_TRIALS, _ = simulate("binomial")
DATA |= {"left": np.where(DATA["y"] > 2, "yes", "no"), "flag": (DATA["y"] > 2) * 1}


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_quasi_fit_has_the_same_estimates_and_errors_scaled_by_pearsons_dispersion(family):
    data, spec, _ = simulate(family)
    model, plain = fit(data, **spec | {"family": f"quasi{family}"}), fit(data, **spec)
    expected = plain.predict(data, include=["variance"])
    dispersion = (np.square(data["y"] - expected.mean) / expected.variance).sum() / plain.summary.df_residual
    summary = model.summary
    assert (summary.dispersion, summary.deviance) == pytest.approx((dispersion, plain.summary.deviance))
    assert column(model) == pytest.approx(column(plain))
    assert column(model, "std_error") == pytest.approx(column(plain, "std_error") * dispersion**0.5)
    assert (summary.test, summary.log_likelihood, summary.aic) == ("t", None, None)
    stored = Model.from_json(model.to_json(with_curvature=True))
    assert stored.predict(data, include=["variance"]).variance == pytest.approx(expected.variance * dispersion)
    assert stored.evaluate(data)["deviance"] == pytest.approx(summary.deviance)
    assert column(update(stored, data)) == pytest.approx(column(model))
    with pytest.raises(InputError, match="no distribution"):
        model.predict(data, quantiles=[0.5])


def test_proportions_with_weights_are_counts_with_trials():
    model, expected = fit(DATA, family="binomial", formula="y / n ~ a + b + g", weights="n"), fit(DATA, **WITH_TRIALS)
    assert column(model, "std_error") == pytest.approx(column(expected, "std_error"))
    assert model.summary.aic == pytest.approx(expected.summary.aic)
    assert model.predict(DATA).mean == pytest.approx(expected.predict(DATA).mean / DATA["n"])


@pytest.mark.parametrize("target", ["left", "flag", "y > 2", 'left == "yes"', "factor(flag)"])
@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
def test_two_classes_need_no_trials(family, target):
    model, expected = (
        fit(DATA, family=family, formula=f"{target} ~ a"),
        fit(DATA, family="bernoulli", formula="left ~ a"),
    )
    assert column(model) == pytest.approx(column(expected))
    assert model.spec.family == {"binomial": "bernoulli"}.get(family, family)
    assert Model.from_json(model.to_json()).evaluate(DATA)["deviance"] == pytest.approx(expected.summary.deviance)
