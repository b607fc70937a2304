"""Every two options together either work, or are refused by name before fitting."""

import json
from itertools import combinations_with_replacement

import numpy as np
import pytest

from glm_engine import InputError, Model, Spec, Table, check, describe_families, fit, update
from tests.engine.samples import simulate

OPTIONS = [
    {"link": "other"},
    {"intercept": False},
    {"formula": "a * g + ns(b, df=2)"},
    {"formula": "s(a, k=5) + b + g"},
    {"formula": "a + b + (1 | g) + (b | c)"},
    {"formula": "a + b | g + c"},
    {"constraints": {"a": {"monotone": "decreasing"}}},
    {"weights": "w"},
    {"offset": "o"},
    {"exposure": "e"},
    {"positive_class": 0},
    {"power": "estimate"},
    {"theta": 2},
    {"penalty": {"alpha": 0.01}},
    {"penalty": {"alpha": "cv", "l1_ratio": 1, "n_alphas": 3, "folds": 2}},
    {"firth": True},
    {"covariance": "robust"},
    {"covariance": {"cluster": "c"}},
    {"missing": "drop"},
    {"missing": "impute"},
    {"solver": {"method": "sgd"}},
    {"solver": {"method": "gd"}},
    {"solver": {"method": "sgd", "learning_rate": 0.001, "epochs": 2}},
]
FAMILIES = {family.name: family for family in describe_families()}


def request(name, options):
    link = FAMILIES[name].links[-1] if "link" in options and FAMILIES[name].links else None
    data, spec, _ = simulate("bernoulli" if name == "perceptron" else name, link, 150)
    if name == "perceptron":
        data["y"] = (data["a"] > 0) * 1
        data["a"] += data["y"] - 0.5
    steps = np.arange(150)
    data |= {"w": steps % 4, "o": steps / 3000, "e": 1 + steps / 900, "c": steps % 11, "b": data["b"] + 0.5}
    spec |= options | {"family": name, "link": link}
    if "formula" in options:
        target, _ = spec.pop("target"), spec.pop("features")
        spec["formula"] = f"{'cbind(y, y2, y3)' if name == 'dirichlet' else target} ~ {options['formula']}"
    return data, data | ({"a": np.where(steps == 1, np.nan, data["a"])} if "missing" in options else {}), spec


def refusal(action):
    try:
        action()
    except InputError as error:
        return error.detail
    return None


def names_a_term(reason, options):
    return "formula" in options and any(f"'{term}'" in reason for term in ("s(a)", "(1 | g)", "g"))


def check_pair(name, options):
    data, gappy, spec = request(name, options)
    if reason := refusal(lambda: check(Table.of(gappy), Spec.parse(spec))):
        assert any(field in reason for field in options) or names_a_term(reason, options), (options, reason)
        return
    model = Model.from_json(fit(gappy, **spec).to_json(with_curvature=True))
    assert model.summary.converged or name == "perceptron" or model.spec.solver.epochs, options
    assert np.isfinite(model.predict(data, include=["eta", "contributions"], unseen="average").mean).all(), options
    assert json.dumps(model.evaluate(data), allow_nan=False)
    reason = refusal(lambda: model.predict(data, include=["interval"]))
    assert reason is None or "no intervals" in reason or "no probabilities" in reason, (options, reason)
    reason = refusal(lambda: update(model, gappy))
    assert reason is None or "cannot be updated soundly" in reason, (options, reason)


PAIRS = [a | b for a, b in combinations_with_replacement(OPTIONS, 2) if a is b or a.keys() != b.keys()]


@pytest.mark.parametrize("name", FAMILIES)
def test_options_in_pairs(name):
    """To stay quick, each family takes every option alone and a quarter of the pairs."""
    for at, options in enumerate(PAIRS):
        if len(options) == 1 or at % 4 == list(FAMILIES).index(name) % 4:
            check_pair(name, options)


def test_perfectly_correlated_effects_converge():
    check_pair("gaussian", {"intercept": False, "formula": "a + b + (1 | g) + (b | c)"})


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("name", ["gaussian", "poisson", "ordinal"])
def test_a_penalty_leaves_smooths_and_random_effects_to_their_own(name, l1_ratio):
    data, _, _ = simulate(name, rows=600)
    alone = fit(data, family=name, formula="y ~ s(a) + (1 | g)")
    model = fit(data, family=name, formula="y ~ b + s(a) + (1 | g)", penalty={"alpha": 1e9, "l1_ratio": l1_ratio})
    assert model.predict(data).mean == pytest.approx(alone.predict(data).mean, rel=1e-3)
    assert model.summary.edf == pytest.approx(alone.summary.edf, abs=0.02)


@pytest.mark.parametrize("terms", ["s(a) + b", "a + (b | g)", "a + b | g"])
def test_counts_with_exposure_are_rates_with_weights(terms):
    data, _, _ = simulate("poisson", rows=600)
    data["e"] = np.random.default_rng(1).uniform(0.5, 2, 600)
    data |= {"rate": data["y"] / data["e"], "o": np.log(data["e"])}
    rates = fit(data, family="poisson", formula=f"rate ~ {terms}", weights="e").predict(data).mean
    for option in ({"exposure": "e"}, {"offset": "o"}):
        counts = fit(data, family="poisson", formula=f"y ~ {terms}", **option).predict(data).mean
        assert counts == pytest.approx(rates * data["e"], rel=1e-3)
