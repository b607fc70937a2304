"""Where the variance is estimated, `exposure` gives the fit of the rate weighted by it. `offset` is R's."""

import numpy as np
import pytest

from glm_engine import fit, update
from tests.engine.samples import column, rows_of, simulate

STATISTICS = ["deviance", "null_deviance", "dispersion", "log_likelihood", "aic"]
REQUESTS = [
    ("tweedie", {}),
    ("tweedie", {"power": "estimate"}),
    ("tweedie", {"penalty": {"alpha": 0.01}}),
    ("tweedie", {"offset": "o", "covariance": "robust"}),
    ("gamma", {}),
    ("inverse_gaussian", {}),
    ("gaussian", {}),
]


def portfolio(family):
    data, spec, _ = simulate(family, "log")
    years, weight = np.random.default_rng(1).uniform(0.1, 1, (2, 300))
    more = {"years": years, "w": weight, "both": years * weight, "cost": data["y"] * years, "o": data["b"] ** 2}
    return data | more, spec


@pytest.mark.parametrize(("family", "more"), REQUESTS)
def test_exposure_gives_the_fit_of_the_weighted_rate(family, more):
    data, spec = portfolio(family)
    amount = fit(data, **spec | more | {"target": "cost", "exposure": "years", "weights": "w"})
    rate = fit(data, **spec | more, weights="both")
    for field in ("estimate", "std_error"):
        assert column(amount, field) == pytest.approx(column(rate, field), rel=1e-5, nan_ok=True)
    assert [amount.summary[name] for name in STATISTICS] == pytest.approx([rate.summary[name] for name in STATISTICS])
    for score in ("deviance", "mean_deviance", "log_likelihood", "gini"):
        assert amount.evaluate(data)[score] == pytest.approx(rate.evaluate(data)[score], rel=1e-5)
    amounts, rates = (model.predict(data, include=["variance"]) for model in (amount, rate))
    assert amounts.mean == pytest.approx(rates.mean * data["years"], rel=1e-5)
    assert amounts.variance == pytest.approx(rates.variance * data["years"], rel=1e-5)


def test_the_premiums_add_up_to_the_claims_also_after_an_update():
    data, _ = portfolio("tweedie")
    spec = {"family": "tweedie", "formula": "cost ~ 1", "exposure": "years"}
    assert fit(data, **spec).predict(data).mean.sum() == pytest.approx(data["cost"].sum())
    updated = update(fit(rows_of(data, slice(150)), **spec), rows_of(data, slice(150, None)))
    assert updated.predict(data).mean.sum() == pytest.approx(data["cost"].sum(), rel=1e-3)


def test_no_exposure_is_no_claim():
    data, _ = portfolio("tweedie")
    model = fit(data, family="tweedie", formula="cost ~ 1", exposure="years")
    found = model.predict({"years": [0]}, include=["variance"], quantiles=[0.9])
    assert (found.mean[0], found.variance[0], found.quantiles[0, 0]) == (0, 0, 0)


def test_an_offset_is_not_a_weight():
    data, _ = portfolio("tweedie")
    model = fit(data | {"o": np.log(data["years"])}, family="tweedie", formula="cost ~ 1", offset="o")
    root = np.sqrt(data["years"])
    assert np.exp(column(model)[0]) == pytest.approx((data["cost"] / root).sum() / root.sum())
