import numpy as np
import pytest

from glm_engine import EngineError, InputError, Limits, Spec, Table, check, fit, train
from tests.engine.samples import FAMILIES, LINKS, simulate


def spoiled(family, name, value):
    data, spec, _ = simulate(family, rows=40)
    data = {key: values.tolist() for key, values in data.items()} | {"w": [1] * 40, "e": [1.0] * 40, "c": [1, 2] * 20}
    data[name][0], data[name][17] = (0 if name == "w" else data[name][0]), value
    more = {"weights": "w", "covariance": {"cluster": "c"}} | ({"exposure": "e"} if name == "e" else {})
    return data, spec | more


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        *[(family, "y", value) for family in FAMILIES for value in (None, float("nan"), float("inf"), "7")],
        *[("gaussian", name, value) for name in "awe" for value in (None, float("-inf"), "7", [1])],
        *[(family, "y", -1) for family in ("poisson", "binomial", "exponential", "tweedie", "negative_binomial")],
        *[(family, "y", 0) for family in ("gamma", "inverse_gaussian", "beta", "dirichlet")],
        *[("beta", "y", 1), ("dirichlet", "y", 0.999), ("binomial", "y", 99), ("negative_binomial", "y", 1.5)],
        *[("binomial", "n", -1), ("binomial", "n", 20.5), ("poisson", "e", 0), ("poisson", "e", -1)],
        *[("poisson", "w", -1), ("poisson", "g", None), ("poisson", "g", 3), ("poisson", "c", None)],
    ],
)
def test_a_bad_cell_is_refused_by_column_and_row_before_fitting(family, name, value):
    data, spec = spoiled(family, name, value)
    spec |= {"link": "log"} if name == "e" else {}
    for attempt in (lambda: fit(data, **spec), lambda: check(Table.of(data), Spec.parse(spec))):
        with pytest.raises(InputError) as refusal:
            attempt()
        assert [fault[:2] for fault in refusal.value.faults] == [(name, 17)]


@pytest.mark.parametrize(
    ("data", "spec", "words"),
    [
        ({"x": [1, 2], "y": [1]}, {}, "'y'"),
        ({"x": [], "y": []}, {}, "no rows"),
        ({"x": [1, 2], "Y": [1, 2]}, {}, "Did you mean 'Y'"),
        ({"x": [1, 2], "y": [1, 1]}, {"family": "softmax"}, "one class"),
        ({"x": [1, 2, 3], "y": [1, 2, 3]}, {"family": "bernoulli"}, "softmax"),
        ({"x": [1, 2], "y": ["a", "b"]}, {"family": "ordinal"}, "`classes`"),
        ({"x": [1, 2], "y": ["a", "b"]}, {"family": "bernoulli", "positive_class": "c"}, "positive_class"),
        ({"x": [1, 2], "y": [1, 2], "w": [0, 0]}, {"weights": "w"}, "weight of 0"),
        ({"x": [1, 2], "y": [0, 0]}, {"family": "tweedie"}, "0 in every row"),
        ({"x": [1, 1e300], "y": [1, 2]}, {}, "Rescale"),
        ({"who": [f"p{at}" for at in range(30)], "y": [1, 2] * 15}, {}, "looks like an id"),
        ({"x": [1, 2], "y": [1, 2]}, {"wieghts": "x"}, "Did you mean 'weights'"),
        ({"x": [1, 2], "y": [1, 2]}, {"link": "logit"}, "identity"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(data, spec, words):
    with pytest.raises(InputError, match=words):
        fit(data, **{"family": "gaussian", "target": "y"} | spec)


@pytest.mark.parametrize("limit", ["rows", "columns", "levels", "coefficients", "classes"])
def test_each_limit_holds(limit):
    data, spec, _ = simulate("softmax")
    with pytest.raises(InputError, match="limit"):
        train(data, Spec.parse(spec), Limits(**{limit: 2}))


def test_many_bad_cells_make_a_short_error():
    with pytest.raises(InputError) as refusal:
        fit({"y": -np.ones(10_000)}, family="poisson", target="y")
    assert (len(refusal.value.faults), len(refusal.value.detail) < 300) == (20, True)


def degenerate(family, seed):
    """A few rows of constant, repeated, tiny and huge values."""
    random = np.random.default_rng(seed)
    rows, link = random.choice([1, 2, 3, 4, 8]), random.choice([link for name, link in LINKS if name == family])
    data, spec, _ = simulate(family, str(link), rows, seed)
    for name in ("a", "b"):
        data[name] = [data[name], 0 * data[name], data["a"], data[name] * 1e100, data[name].round()][random.integers(5)]
    if family != "dirichlet" and random.random() < 0.3:
        data["y"] = np.full(rows, data["y"][0])
    more = [{}, {}, {"intercept": False}, {"covariance": "robust"}, {"penalty": {"alpha": 0.1, "l1_ratio": 0.5}}]
    return data, spec | more[random.integers(5)] | {"features": spec["features"][: random.integers(4)]}


def causes_of_no_model(family, data, spec):
    """What may rightly be said against these rows."""
    if spec.get("intercept") is False:
        yield from ["nothing to fit"] * (not spec["features"]) + ["keep the `intercept`"] * (family == "ordinal")
    if "y" in data and len(set(data["y"])) == 1:
        yield from ("one class only", "is 0 in every row", "may have no maximum")
    if family in ("beta", "dirichlet"):  # Their likelihood has no maximum once the means reproduce the rows.
        yield "the precision grows without bound"


@pytest.mark.parametrize("family", FAMILIES)
def test_degenerate_data_gives_a_finite_model_unless_it_has_none(family):
    for seed in range(15):
        data, spec = degenerate(family, seed)
        try:
            model = fit(data, **spec)
        except EngineError as error:
            reason = error.detail
        else:
            reason = None
        if reason:
            assert any(cause in reason for cause in causes_of_no_model(family, data, spec)), (seed, reason)
            continue
        assert np.isfinite(model.predict(data).mean).all(), seed
        assert model.evaluate(data)["rows"] == model.summary.rows


def test_a_column_of_x_that_has_a_role_is_not_also_a_feature():
    features = {"x": [1.0, 2, 3, 4, 5], "years": [1, 2, 1, 2, 3]}
    model = fit(features, y=[1, 3, 2, 6, 9], family="poisson", exposure="years")
    assert [row.name for row in model.summary.coefficients] == ["(intercept)", "x"]
