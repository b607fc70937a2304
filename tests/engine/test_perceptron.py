import numpy as np
import pytest

from glm_engine import InputError, fit, update
from tests.engine.samples import column, findings

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def separable(seed, rows=80, columns=3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    return x, (x @ random.normal(size=columns) > 0.3) * 1


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], ["no", "yes"]])
@pytest.mark.parametrize("epochs", [1, 4, 300])
def test_a_given_rate_applies_the_rule_literally(labels, epochs):
    x, y = separable(0)
    theta, updates = np.zeros(4), 0
    for _ in range(epochs):
        for row, target in zip(np.c_[np.ones(len(x)), x], y, strict=True):
            miss = target - (theta @ row >= 0)
            theta, updates = theta + 0.5 * miss * row, updates + abs(miss)
    model = fit(x, np.array(labels)[y], family="perceptron", solver={"learning_rate": 0.5, "epochs": epochs})
    assert column(model) == pytest.approx(theta, rel=1e-12)
    assert model.summary.parameters["updates"] == updates


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e9), ([1e-6, 1, 1e8], [5, -1e7, 1e12])])
@pytest.mark.parametrize("seed", range(4))
def test_separable_data_ends_with_no_mistakes(unit, shift, seed):
    x, y = separable(seed)
    x = x * unit + shift
    model = fit(x, y, family="perceptron")
    predicted, theta = model.predict(x), column(model)
    assert predicted.mean.tolist() == predicted.label.tolist() == y.tolist()
    assert predicted.signed_distance == pytest.approx((x @ theta[1:] + theta[0]) / np.linalg.norm(theta[1:]), rel=1e-3)
    assert 0 < model.summary.parameters["margin"] == pytest.approx(np.abs(predicted.signed_distance).min(), rel=1e-3)
    assert model.summary.converged


@pytest.mark.parametrize("far", [1e6, 1e12])
def test_a_linear_programme_finishes_what_the_rule_cannot(far):
    x, y = np.append(np.arange(1, 30), far)[:, None], [0] * 15 + [1] * 15
    model = fit(x, y, family="perceptron")
    assert model.predict(x).label.tolist() == y
    assert list(findings(model)) == ["linear_programme"]


def test_xor_keeps_the_best_theta_and_is_not_separable():
    model = fit(*XOR, family="perceptron")
    assert (model.predict(XOR[0]).label == XOR[1]).sum() == 3
    assert list(findings(model)) == ["not_separable"]


def test_xor_is_separable_with_an_interaction():
    assert fit(*XOR, family="perceptron", formula="y ~ x0 * x1").predict(XOR[0]).label.tolist() == XOR[1]


def test_noisy_labels_get_a_good_hyperplane():
    x, y = separable(1, 3000, 5)
    model = fit(x, y ^ (np.arange(3000) % 20 == 0), family="perceptron")
    assert (model.predict(x).label == y).mean() > 0.95
    assert "not_separable" in findings(model)


def test_an_update_continues_the_rule():
    (x, y), spec = separable(2), {"family": "perceptron", "solver": {"learning_rate": 1, "epochs": 1}}
    rest = {"x0": x[30:, 0], "x1": x[30:, 1], "x2": x[30:, 2], "y": y[30:]}
    continued, whole = update(fit(x[:30], y[:30], **spec), rest), fit(x, y, **spec)
    assert column(continued).tolist() == column(whole).tolist()
    assert continued.summary.parameters["updates"] == whole.summary.parameters["updates"]


@pytest.mark.parametrize("options", [{"include": ["variance"]}, {"include": ["interval"]}, {"quantiles": [0.5]}])
def test_it_offers_no_probabilities(options):
    with pytest.raises(InputError, match="no probabilities"):
        fit(*XOR, family="perceptron").predict(XOR[0], **options)
