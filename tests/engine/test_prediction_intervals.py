import numpy as np
import pytest

from glm_engine import InputError, fit
from tests.engine.prediction_coverage import coverage
from tests.engine.samples import LINKS, simulate

INTERVAL = {"include": ["prediction_interval"]}
OF_NUMBERS = [own for own in LINKS if own[0] not in ("perceptron", "bernoulli", "softmax", "ordinal", "dirichlet")]


@pytest.mark.parametrize("family", ["gaussian", "gamma", "beta"])
def test_twelve_rows_are_enough_to_keep_the_level(family):
    interval, quantiles = coverage(family, 12, 100)
    assert quantiles < 0.9 < 0.925 < interval < 0.975


@pytest.mark.parametrize(("family", "link"), OF_NUMBERS)
def test_it_holds_the_quantiles_and_tends_to_them(family, link):
    data, spec, _ = simulate(family, link, 2000)
    found = fit(data, **spec).predict(
        {name: own[:50] for name, own in data.items()}, quantiles=[0.1, 0.9], level=0.8, **INTERVAL
    )
    widening = (np.c_[found.prediction_lower, found.prediction_upper] - found.quantiles) * [-1, 1]
    assert widening.min() > -1e-9
    assert widening.mean() < 0.02 * np.diff(found.quantiles).mean()


def test_with_a_huge_exposure_it_is_the_interval_of_the_mean():
    data, spec, _ = simulate("poisson")
    model = fit(data | {"e": np.ones(300)}, **spec, exposure="e")
    found = model.predict(
        [{"a": 0, "b": 0, "g": "u", "e": e} for e in (1e8, 0)], include=["interval", "prediction_interval"]
    )
    assert np.c_[found.prediction_lower, found.prediction_upper] == pytest.approx(np.c_[found.lower, found.upper], 1e-4)


def test_a_new_group_adds_its_own_variance():
    random, group = np.random.default_rng(0), np.arange(400) % 40
    data = {"g": group, "y": random.normal(0, 3, 40)[group] + random.normal(size=400)}
    found = fit(data, family="gaussian", formula="y ~ (1 | g)").predict({"g": [0, 99]}, **INTERVAL)
    known, new = found.prediction_upper - found.prediction_lower
    assert known < 4.5 < 9 < new


def test_classes_have_none():
    data, spec, _ = simulate("bernoulli")
    with pytest.raises(InputError, match="one number"):
        fit(data, **spec).predict(data, **INTERVAL)
