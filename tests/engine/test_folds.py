"""Folds that keep groups whole."""

import numpy as np
import pytest

from glm_engine import InputError, fit
from glm_engine.selection import cross_validation
from tests.engine.samples import rows_of

FEATURES = [f"x{at}" for at in range(20)]


def patients(seed=0):
    """Forty patients of ten rows each. Nothing but the patient tells the outcome."""
    random, patient = np.random.default_rng(seed), np.repeat(np.arange(40), 10)
    columns = {name: random.normal(size=40)[patient] + random.normal(0, 0.1, 400) for name in [*FEATURES, "y"]}
    return columns | {"patient": patient}


def chosen(data, **options):
    request = {"family": "gaussian", "target": "y", "features": FEATURES} | options
    model = fit(data, **request | {"penalty": {"alpha": "cv", "n_alphas": 12} | options.get("penalty", {})})
    return model, model.summary.parameters["alpha"]


def test_noise_within_groups_is_not_mistaken_for_signal():
    leaky, leaky_alpha = chosen(patients())
    model, alpha = chosen(patients(), penalty={"group": "patient"})
    assert alpha > 30 * leaky_alpha
    assert model.evaluate(patients(1))["rmse"] < leaky.evaluate(patients(1))["rmse"]
    assert chosen(patients(), covariance={"cluster": "patient"})[1] == alpha
    shuffled = rows_of(patients(), np.random.default_rng(0).permutation(400))
    curve = chosen(shuffled, penalty={"group": "patient"})[0].summary.cross_validation.deviance
    assert curve[:5] == pytest.approx(model.summary.cross_validation.deviance[:5], 1e-3)


def test_groups_are_whole_and_folds_even_in_each_class(monkeypatch):
    data, dealt, with_folds = patients(), [], cross_validation.with_folds
    data["y"] = (data["patient"] % 4 == 0) * 1
    monkeypatch.setattr(cross_validation, "with_folds", lambda *given: dealt.append(with_folds(*given)) or dealt[0])
    chosen(data, family="bernoulli", penalty={"group": "patient"})
    folds = np.concatenate(dealt[0].collect(lambda pair: pair[1]))
    assert (folds.reshape(40, 10) == folds[::10, None]).all()
    assert np.bincount(folds).tolist() == [80] * 5
    assert np.bincount(folds, data["y"]).tolist() == [20] * 5


def test_the_group_is_no_feature_and_is_needed_only_for_the_fit():
    data = patients()
    model, _ = chosen(data, features=None, penalty={"group": "patient"})
    assert model.spec.features == FEATURES
    del data["patient"]
    assert model.evaluate(data)["rows"] == 400


def test_too_few_groups_and_missing_ones_are_refused():
    with pytest.raises(InputError, match="only 3 groups"):
        chosen(patients() | {"patient": np.arange(400) % 3}, penalty={"group": "patient"})
    with pytest.raises(InputError, match="must name a group"):
        chosen(patients() | {"patient": [None, *range(399)]}, penalty={"group": "patient"})
