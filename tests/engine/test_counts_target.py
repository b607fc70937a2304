"""`cbind(successes, failures) ~`, against the same model with `trials`."""

import numpy as np
import pytest

from glm_engine import InputError, Model, fit, update
from tests.engine.samples import column, rows_of, simulate

DATA, WITH_TRIALS, _ = simulate("binomial")
DATA["f"] = DATA["n"] - DATA["y"]
FEATURES = {name: DATA[name] for name in "abg"}


def model_of(target="cbind(y, n - y)", data=DATA, right="a + b + g", **spec):
    return fit(data, **{"family": "binomial", "formula": f"{target} ~ {right}"} | spec)


@pytest.mark.parametrize("target", ["cbind(y, n - y)", "cbind(y, f)", "cbind(n - f, f)"])
def test_it_is_the_model_with_trials_but_predicts_a_probability(target):
    model, expected = model_of(target), fit(DATA, **WITH_TRIALS)
    for field in ("estimate", "std_error"):
        assert column(model, field) == pytest.approx(column(expected, field))
    assert model.summary.aic == pytest.approx(expected.summary.aic)
    assert model.predict(FEATURES).mean == pytest.approx(expected.predict(DATA).mean / DATA["n"])
    scores = model.evaluate(DATA)
    assert scores["deviance"] == pytest.approx(expected.summary.deviance)
    misses = np.abs(model.predict(FEATURES).mean - DATA["y"] / DATA["n"])
    assert scores["mae"] == pytest.approx(np.average(misses, weights=DATA["n"]))


def test_a_stored_model_is_updated():
    first, rest = rows_of(DATA, slice(200)), rows_of(DATA, slice(200, None))
    stored = Model.from_json(model_of(data=first).to_json(with_curvature=True), limits=None)
    assert column(update(stored, rest)) == pytest.approx(column(update(fit(first, **WITH_TRIALS), rest)))


def test_the_dot_leaves_out_the_counts_and_the_trials_may_be_a_feature():
    assert model_of(right=". - f").needs.columns == ["a", "b", "g"]
    assert model_of("cbind(n - f, f)", right="log(n)").needs.columns == ["n"]


def test_rows_with_no_trials_do_not_count_and_incomplete_ones_can_be_dropped():
    data = DATA | {"y": np.r_[0, np.nan, DATA["y"][2:]], "n": np.r_[0, DATA["n"][1:]]}
    expected = model_of(data=rows_of(DATA, slice(2, None)))
    assert column(model_of(data=data, missing="drop")) == pytest.approx(column(expected))
    with pytest.raises(InputError, match=r"'y'.*row 1.*drop"):
        model_of(data=data)


@pytest.mark.parametrize(
    ("target", "spec", "words"),
    [
        ("cbind(y, y - n)", {}, "whole number of failures, 0 or more"),
        ("cbind(y / n, f)", {}, "whole number of successes"),
        ("cbind(y, 10)", {}, "takes columns"),
        ("cbind(y, g)", {}, "'g'"),
        ("cbind(y, m - y)", {}, "'m'"),
        ("cbind(y, f, n)", {}, r"cbind\(successes, failures\)"),
        ("cbind(y, f)", {"trials": "n"}, "Leave `trials` out"),
        ("cbind(y, n - y)", {"family": "bernoulli"}, 'set `family` to "binomial"'),
    ],
)
def test_refusals_name_their_cause(target, spec, words):
    with pytest.raises(InputError, match=words):
        model_of(target, **spec)
