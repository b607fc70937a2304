"""A remedy is offered just where it would work: the table holds each complaint with all that it offers.

A remedy that changes the request is followed, and must give a fit without that complaint. One that is not listed for a
request must not be offered to it.
"""

import numpy as np
import pytest

from glm_engine import EngineError, InputError, fit, update
from tests.engine.samples import findings

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, 200)
DATA = {
    "x": X,
    "twice": 2 * X,
    "gappy": np.where(np.arange(200) < 5, np.nan, X + 2),
    "g": np.resize(list("uvw"), 200),
    "thin": np.array(["z", *np.resize(list("uv"), 199)]),
    "years": RANDOM.uniform(0.5, 1, 200),
    "times": np.resize([1, 2, 5], 200),
    "n": np.full(200, 10),
    "y": RANDOM.poisson(3, 200),
    "wide": RANDOM.negative_binomial(1, 0.2, 200),
    "narrow": RANDOM.binomial(10, 0.8, 200),
    "wait": RANDOM.gamma(0.3, 1, 200),
    "coin": RANDOM.integers(0, 2, 200),
    "split": (X > 0) * 1,
    "steep": RANDOM.poisson(np.exp(3 * X)),
}
DATA |= {"rate": DATA["wide"] / 1.5, "waits": DATA["wait"] * DATA["coin"], "share": DATA["narrow"] / 10}

LEAVE_OUT = None
# Each phrase, and the change to the request that it asks for.
REMEDIES = {
    "add a `penalty`": {"penalty": {"alpha": 0.1}},
    "set `firth` to true": {"firth": True},
    'set `covariance` to "robust"': {"covariance": "robust"},
    'set `family` to "negative_binomial"': {"family": "negative_binomial"},
    'set `family` to "poisson"': {"family": "poisson"},
    'set `family` to "gamma"': {"family": "gamma"},
    'set `family` to "bernoulli",': {"family": "bernoulli"},
    'set `family` to "bernoulli" and leave `solver`': {"family": "bernoulli", "solver": LEAVE_OUT},
    'set `link` to "log"': {"link": "log"},
    'set `link` to "logit"': {"link": "logit"},
    'set `missing` to "impute"': {"missing": "impute"},
    'set `missing` to "drop"': {"missing": "drop"},
    "raise `solver.epochs`": {"solver": {"method": "gd", "epochs": 1000}},
    "raise `solver.max_iter`": {"solver": {"max_iter": 100}},
    ", or leave `solver` out": {"solver": LEAVE_OUT},
    ". leave `solver` out": {"solver": LEAVE_OUT},
    'set `solver.method` to "newton"': {"solver": {"method": "newton"}},
    'set `solver.method` to "sgd"': {"solver": {"method": "sgd", "epochs": 100}},
    "leave `firth` out": {"firth": LEAVE_OUT},
    "leave `weights` out": {"weights": LEAVE_OUT},
    "leave the rate out": {"solver": {"method": "gd"}},
    "keep the `intercept`": {"intercept": LEAVE_OUT},
}
PENALTY, FIRTH, ROBUST = "add a `penalty`", "set `firth` to true", 'set `covariance` to "robust"'
OTHER_FAMILY = 'set `family` to "negative_binomial"'
RULE = {"method": "gd", "learning_rate": 0.01, "epochs": 2}

# The family, formula and options; a finding's code or words of an error; and the remedies.
COMPLAINTS = [
    ("poisson", "wide ~ x", {}, "overdispersion", [ROBUST, OTHER_FAMILY]),
    ("poisson", "wide ~ x", {"covariance": "robust"}, "overdispersion", [OTHER_FAMILY]),
    ("poisson", "wide ~ x", {"covariance": {"cluster": "g"}}, "overdispersion", [OTHER_FAMILY]),
    ("poisson", "wide ~ x", {"penalty": {"alpha": 0.1}}, "overdispersion", [OTHER_FAMILY]),
    ("poisson", "wide ~ x", {"firth": True}, "overdispersion", [ROBUST]),
    ("poisson", "wide ~ x", {"link": "sqrt"}, "overdispersion", [ROBUST, OTHER_FAMILY]),
    ("poisson", "rate ~ x", {}, "overdispersion", [ROBUST]),
    ("poisson", "narrow ~ x", {}, "underdispersion", [ROBUST]),
    ("exponential", "wait ~ x", {}, "overdispersion", [ROBUST, 'set `family` to "gamma"']),
    ("exponential", "waits ~ x", {}, "overdispersion", [ROBUST]),
    ("negative_binomial", "narrow ~ x", {}, "underdispersion", ['set `family` to "poisson"', ROBUST]),
    ("negative_binomial", "narrow ~ x", {"covariance": "robust"}, "underdispersion", ['set `family` to "poisson"']),
    ("bernoulli", "split ~ x", {}, "separation", [FIRTH, PENALTY]),
    ("bernoulli", "split ~ x", {"link": "probit"}, "separation", [PENALTY]),
    ("bernoulli", "split ~ x", {"covariance": "robust"}, "separation", [FIRTH]),
    ("softmax", "split ~ x", {}, "separation", [PENALTY]),
    ("poisson", "y ~ x + twice", {}, "aliased", [PENALTY]),
    ("poisson", "y ~ x + twice", {"firth": True}, "aliased", []),
    ("poisson", "y ~ x + twice", {"solver": RULE}, "aliased", []),
    ("gaussian", "y ~ thin", {}, "thin_level", [PENALTY]),
    ("gaussian", "y ~ thin", {"covariance": "robust"}, "thin_level", []),
    ("poisson", "steep ~ x", {"link": "identity"}, "boundary", ['set `link` to "log"']),
    ("gaussian", "y ~ gappy", {"missing": "drop"}, "rows_dropped", ['set `missing` to "impute"']),
    ("gaussian", "gappy ~ x", {"missing": "drop"}, "rows_dropped", []),
    ("gaussian", "y ~ x", {"missing": "drop", "weights": "gappy"}, "rows_dropped", []),
    ("gaussian", "y ~ x", {"covariance": "robust", "weights": "times"}, "weights_as_counts", ["leave `weights` out"]),
    ("poisson", "steep ~ x", {"solver": RULE}, "not_converged", [". leave `solver` out"]),
    (
        *("poisson", "steep ~ x + g", {"solver": {"method": "gd", "epochs": 1}}, "not_converged"),
        ["raise `solver.epochs`", ", or leave `solver` out"],
    ),
    ("perceptron", "coin ~ x", {}, "not_separable", ['set `family` to "bernoulli",']),
    (
        *("perceptron", "coin ~ x", {"solver": {"epochs": 3}}, "not_separable"),
        ['set `family` to "bernoulli" and leave `solver`'],
    ),
    ("gaussian", "gappy ~ x", {}, "is empty", ['set `missing` to "drop"']),
    ("poisson", "steep ~ x", {"solver": {"max_iter": 1}}, "did not converge", ["raise `solver.max_iter`"]),
    (
        *("poisson", "steep ~ x + g", {"solver": {"method": "gd", "max_iter": 1}}, "did not converge"),
        ['set `solver.method` to "newton"'],
    ),
    ("gaussian", "y ~ x", {"exposure": "years"}, "needs the log link", ['set `link` to "log"']),
    ("beta", "years ~ x", {"exposure": "n"}, "needs the log link", []),
    ("poisson", "y ~ x", {"solver": {"epochs": 100}}, "Newton's method has no", ['set `solver.method` to "sgd"']),
    ("poisson", "y ~ x", {"solver": {"epochs": 100}, "firth": True}, "Newton's method has no", []),
    (
        *("bernoulli", "coin ~ x", {"firth": True, "link": "probit"}, "only under the canonical"),
        ["leave `firth` out", 'set `link` to "logit"'],
    ),
    ("poisson", "y ~ x", {"solver": RULE, "penalty": {"alpha": 1}}, "applied literally", ["leave the rate out"]),
    ("ordinal", "y ~ x", {"intercept": False}, "thresholds", ["keep the `intercept`"]),
    ("poisson", "y ~ x", {"intercept": False, "link": "identity"}, "No coefficients", ["keep the `intercept`"]),
]


def complaint_of(request, kind):
    """The message of the finding with this code, or of the error that the request meets."""
    try:
        found = findings(fit(DATA, **{field: value for field, value in request.items() if value is not LEAVE_OUT}))
    except EngineError as error:
        return error.detail, True
    return (found[kind].message if kind in found else None), False


@pytest.mark.parametrize(("family", "formula", "options", "kind", "remedies"), COMPLAINTS)
def test_each_remedy_that_is_offered_works(family, formula, options, kind, remedies):
    request = {"family": family, "formula": formula} | options
    message, refused = complaint_of(request, kind)
    assert kind in message if refused else message
    assert [phrase for phrase in REMEDIES if phrase in message.lower()] == sorted(remedies, key=list(REMEDIES).index)
    for phrase in remedies:
        after, refused = complaint_of(request | REMEDIES[phrase], kind)
        assert not refused, after
        # A dispersion that the errors allow for is still worth knowing of, but the remedy is not offered again.
        assert after is None or ("dispersion" in kind and phrase not in after.lower())


def test_proportions_with_trials_are_refused_until_they_are_counts():
    request = {"family": "binomial", "formula": "share ~ x", "trials": "n"}
    with pytest.raises(InputError, match=r"'share' must hold whole numbers.*multiply them by the trials"):
        fit(DATA, **request)
    counted = fit(DATA | {"share": DATA["share"] * DATA["n"]}, **request)
    weighted = fit(DATA | {"one": np.ones(200)}, **request | {"trials": "one", "weights": "n"})
    assert counted.summary.deviance == pytest.approx(weighted.summary.deviance)


def test_an_update_is_not_told_of_an_option_that_it_lacks():
    model = fit(DATA, family="poisson", formula="y ~ x + g")
    with pytest.raises(InputError, match=r"'g', row 0.*'Lead To Gold'.*all the rows together") as refusal:
        update(model, DATA | {"g": ["Lead To Gold"] * 200})
    assert "unseen" not in refusal.value.detail
    with pytest.raises(InputError, match="'x'") as refusal:
        update(model, DATA | {"x": ["Up To Ten"] * 200})
    assert "all the rows" not in refusal.value.detail


def test_an_unknown_field_gets_a_like_name_or_the_list():
    with pytest.raises(InputError, match="Did you mean 'weights'"):
        fit(DATA, family="poisson", formula="y ~ x", weight="n")
    with pytest.raises(InputError, match=r"no field 'subset'\. The fields are .*'offset'"):
        fit(DATA, family="poisson", formula="y ~ x", subset="n")
