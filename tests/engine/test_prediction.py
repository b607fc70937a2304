import tracemalloc
from itertools import pairwise

import numpy as np
import orjson
import pytest
from scipy import stats

from glm_engine import InputError, PredictOptions, Table, fit, predict_together, thread_count
from tests.engine.samples import FAMILIES, LINKS, column, findings, rows_of, simulate

LEVELS = [0.01, 0.3, 0.5, 0.95]


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_contributions_sum_to_eta_and_intervals_nest_about_the_mean(family, link):
    data, spec, _ = simulate(family, link, 150)
    if family not in ("softmax", "dirichlet"):
        data["o"], spec["offset"] = data["b"] ** 2 / 50, "o"
    model = fit(data, **spec)
    wide, narrow = (model.predict(data, include=["eta", "contributions", "interval"], level=x) for x in (0.9, 0.5))
    assert sum(wide.contributions.values()) == pytest.approx(wide.eta)
    assert {"a", "b", "g"} <= wide.contributions.keys()
    assert (np.diff([wide.lower, narrow.lower, wide.mean, narrow.upper], axis=0) > 0).all()
    assert ((wide.upper > narrow.upper) | (narrow.upper == 1)).all()
    alone = model.predict(rows_of(data, [7]), include=["interval"], level=0.9)
    assert alone.upper[0] == pytest.approx(wide.upper[7])


# The distribution of y, from the mean, the dispersion, the parameters and the data.
LAWS = {
    "gaussian": lambda mean, phi, *_: stats.norm(mean, np.sqrt(phi)),
    "bernoulli": lambda mean, *_: stats.bernoulli(mean),
    "binomial": lambda mean, phi, more, data: stats.binom(data["n"], mean / data["n"]),
    "poisson": lambda mean, *_: stats.poisson(mean),
    "negative_binomial": lambda mean, phi, more, _: stats.nbinom(more["theta"], 1 / (1 + mean / more["theta"])),
    "gamma": lambda mean, phi, *_: stats.gamma(1 / phi, scale=mean * phi),
    "exponential": lambda mean, *_: stats.expon(scale=mean),
    "inverse_gaussian": lambda mean, phi, *_: stats.invgauss(mean * phi, scale=1 / phi),
    "beta": lambda mean, phi, more, _: stats.beta(mean * more["precision"], (1 - mean) * more["precision"]),
}


@pytest.mark.parametrize("family", LAWS)
def test_variance_and_quantiles_are_those_of_the_fitted_law(family):
    data, spec, _ = simulate(family, rows=100)
    model = fit(data, **spec)
    found = model.predict(data, include=["variance"], quantiles=LEVELS)
    law = LAWS[family](found.mean, model.summary.dispersion, model.summary.parameters, data)
    assert found.variance == pytest.approx(law.var())
    assert found.quantiles == pytest.approx(np.transpose([law.ppf(level) for level in LEVELS]))


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("exposure", [1e-3, 1, 1e4])
def test_tweedie_quantiles_invert_the_distribution(power, exposure):
    data, spec, _ = simulate("tweedie")
    model = fit(data | {"e": np.zeros(300)}, **spec, power=power, offset="e")
    found = model.predict(rows_of(data, [0]) | {"e": [np.log(exposure)]}, quantiles=LEVELS)
    mean, phi, counts = found.mean[0], model.summary.dispersion, np.arange(1, 20_000)[:, None]
    events = stats.poisson(mean ** (2 - power) / (phi * (2 - power)))
    amounts = stats.gamma(counts * (2 - power) / (power - 1), scale=phi * (power - 1) * mean ** (power - 1))
    below = events.pmf(0) + (events.pmf(counts) * amounts.cdf(found.quantiles[0])).sum(axis=0)
    assert below == pytest.approx(np.maximum(LEVELS, events.pmf(0)), abs=1e-7)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "softmax"])
def test_far_rows_get_finite_quantiles_in_order(family):
    data, spec, _ = simulate(family)
    model = fit(data, **spec)
    for a in (-900, -300, -60, -40, -25, -15, 15, 22, 25, 30, 40, 60, 200):
        found = model.predict(rows_of(data, [0]) | {"a": [a]}, quantiles=LEVELS).quantiles
        assert (np.diff(found, axis=1) >= 0).all(), (a, found)
        assert family not in ("bernoulli", "beta", "dirichlet") or found.max() <= 1


def test_ordinal_quantiles_are_classes_and_softmax_has_none():
    data = {"y": ["low"] * 2 + ["mid"] * 5 + ["high"] * 3, "x": [0] * 10}
    model = fit(data, family="ordinal", formula="y ~ 1", classes=["low", "mid", "high"])
    assert model.predict({"x": [0]}, quantiles=[0.1, 0.5, 0.8]).quantiles == [["low", "mid", "high"]]
    with pytest.raises(InputError, match="no order"):
        fit(data, family="softmax", formula="y ~ 1").predict(data, quantiles=[0.5])


def test_an_unseen_level_is_refused_or_gets_the_weighted_average_effect():
    data, spec, _ = simulate("poisson")
    data |= {"g": np.char.add("zone ", data["g"]), "w": np.resize([1, 2, 7], 300)}
    model, rows = fit(data, **spec, weights="w"), {"a": [0, 0], "b": [0, 0], "g": ["zone u", "zoen v"]}
    with pytest.raises(InputError, match="Did you mean 'zone v'") as refusal:
        model.predict(rows)
    assert [fault[:2] for fault in refusal.value.faults] == [("g", 1)]
    intercept, _, _, v, w = column(model)
    found = model.predict(rows, unseen="average", include=["eta", "interval"])
    assert found.eta == pytest.approx([intercept, intercept + 0.2 * v + 0.7 * w])
    assert found.lower[1] < found.mean[1] < found.upper[1]


@pytest.mark.parametrize("empty", [("u", "p"), ("u", "q"), ("w", "p"), ("w", "q")])
def test_an_empty_interaction_cell_is_undetermined(empty):
    data, _, _ = simulate("gaussian")
    data["h"] = np.resize(list("pq"), 300)
    data = rows_of(data, (data["g"] != empty[0]) | (data["h"] != empty[1]))
    model, rows = fit(data, family="gaussian", formula="y ~ g * h"), {"g": ["v", empty[0]], "h": ["q", empty[1]]}
    with pytest.raises(InputError, match="unseen") as refusal:
        model.predict(rows)
    assert [fault.row for fault in refusal.value.faults] == [1]
    assert model.predict(rows, unseen="average").mean[1] == pytest.approx(data["y"].mean(), abs=0.5)
    assert model.predict(data, unseen="average").mean == pytest.approx(model.predict(data).mean)


def test_rows_outside_the_training_range_are_listed():
    data, spec, _ = simulate("gaussian")
    model = fit(data, **spec)
    assert model.predict(data).extrapolated is None
    found = model.predict({"a": [0, 2, -3], "b": [9, 0, 0], "g": list("uuu")})
    assert found.extrapolated == [{"column": "a", "rows": [1, 2]}, {"column": "b", "rows": [0]}]


@pytest.mark.parametrize(
    ("family", "link", "a"),
    [("poisson", "log", 1e4), ("bernoulli", "log", 50), ("gamma", "identity", -99), ("gamma", "inverse", -99)],
)
def test_an_impossible_mean_is_refused_by_column_and_row(family, link, a):
    data, spec, _ = simulate(family, link)
    with pytest.raises(InputError) as refusal:
        fit(data, **spec).predict({"a": [0, a], "b": [0, 0], "g": ["u", "u"]})
    assert [fault[:2] for fault in refusal.value.faults] == [("a", 1)]


@pytest.mark.parametrize(("family", "link"), [pair for pair in LINKS if pair[1] in ("logit", "probit", "cloglog")])
def test_far_rows_keep_finite_probabilities_and_intervals(family, link):
    data, spec, _ = simulate(family, link)
    rows = rows_of(data, slice(4)) | {"a": [-1e6, -60, 60, 1e6]}
    found = fit(data, **spec).predict(rows, include=["interval", "variance"])
    assert (np.diff([0 * found.mean, found.lower, found.mean, found.upper], axis=0) >= -1e-12).all()


def test_imputed_values_are_stored_and_no_row_is_dropped():
    data, spec, _ = simulate("gaussian", rows=60)
    gappy = data | {"a": [None] * 10 + data["a"][10:].tolist(), "g": data["g"][:50].tolist() + [None] * 10}
    filled = data | {"a": np.r_[[data["a"][10:].mean()] * 10, data["a"][10:]], "g": np.r_[data["g"][:50], ["z"] * 10]}
    model = fit(gappy, **spec, missing="impute")
    assert model.predict(gappy).mean == pytest.approx(fit(filled, **spec).predict(filled).mean)
    assert "null" in model.input_schema()["properties"]["a"]["type"]
    dropping = fit(gappy, **spec, missing="drop")
    assert (dropping.summary.rows, findings(dropping)["rows_dropped"].columns) == (40, ["a", "g"])
    with pytest.raises(InputError, match="'a'"):
        dropping.predict(gappy)


def test_exposure_scales_the_mean_and_is_required():
    data, spec, _ = simulate("poisson")
    model = fit(data | {"years": 1 + data["a"] ** 2}, **spec, exposure="years")
    rows = rows_of(data, [0, 0, 0])
    found = model.predict(rows | {"years": [1, 3, 0]}, include=["interval"], quantiles=[0.9])
    assert found.mean / found.mean[0] == pytest.approx([1, 3, 0])
    assert found.upper / found.upper[0] == pytest.approx([1, 3, 0])
    with pytest.raises(InputError, match="years"):
        model.predict(rows)


def test_the_positive_class_can_be_chosen():
    data = {"y": ["churn", "stay", "stay", "stay"]}
    last, chosen = (fit(data, family="bernoulli", target="y", positive_class=c).predict(data) for c in (None, "churn"))
    assert (last.mean[0], chosen.mean[0]) == pytest.approx((0.75, 0.25))
    assert last.label == chosen.label == ["stay"] * 4


def test_a_separated_model_gives_no_false_certainty():
    data = {"g": list("uuuuvvvv"), "y": [0, 1, 0, 1, 0, 0, 0, 0]}
    found = fit(data, family="bernoulli", target="y").predict({"g": ["u", "v"]}, include=["interval"])
    assert found.upper == pytest.approx([1 / (1 + np.exp(-stats.norm.ppf(0.975))), 1], abs=1e-4)


def as_json(prediction):
    return orjson.dumps(prediction.fields(), option=orjson.OPT_SERIALIZE_NUMPY)


@pytest.mark.parametrize(("family", "link"), [*LINKS, ("perceptron", None)])
def test_company_changes_no_digit(family, link):
    data, spec, _ = simulate("bernoulli" if family == "perceptron" else family, link, 200)
    rng = np.random.default_rng(1)
    extra = {f"z{at}": rng.normal(size=200) / 9 for at in range(19)}
    data |= extra
    model = fit(data, **spec | {"family": family, "features": [*spec["features"], *extra]})
    options = PredictOptions(include=["eta", "contributions"] + ["variance"] * (family != "perceptron"))
    data["z3"][[1, 20, 22]] = data["z3"].max() + 1e-6
    ends = np.cumsum([0, 1, 1, 3, 1, 8, 17, 1, 32, 2, 1])
    parts = [rows_of(data, slice(*pair)) for pair in pairwise(ends)]
    tables = [Table.of({name: cells.tolist() for name, cells in part.items()}) for part in parts]
    together = predict_together(model, tables, options)
    assert list(map(as_json, together)) == [as_json(model.predict(table, options)) for table in tables]
    assert any(part.extrapolated for part in together)


def test_company_changes_no_digit_with_many_classes_splines_and_interactions():
    rng = np.random.default_rng(2)
    data = {"a": rng.normal(size=900), "b": rng.uniform(1, 2, 900), "g": rng.choice(list("uvw"), 900)}
    formula = "y ~ bs(a, df=9):g + poly(b, 2) * a + log(b) + cut(a, [0, 1])"
    model = fit(data | {"y": rng.integers(11, size=900)}, family="softmax", formula=formula, penalty={"alpha": 0.01})
    options = PredictOptions(include=["eta", "contributions", "variance"])
    tables = [Table.of([{name: cells[row].item() for name, cells in data.items()}]) for row in range(70)]
    together = predict_together(model, tables, options)
    assert list(map(as_json, together)) == [as_json(model.predict(table, options)) for table in tables]


@pytest.mark.parametrize("odd", [{"a": "text"}, {"a": None}, {"a": 1e6}, {"g": "unseen"}, {"g": 1}, {"g": None}])
def test_a_table_at_fault_is_not_predicted_in_company(odd):
    data, spec, _ = simulate("poisson")
    model, row = fit(data, **spec), {"a": 0, "b": 0, "g": "u"}
    assert predict_together(model, [Table.of([row]), Table.of([row | odd])], PredictOptions()) is None


@pytest.mark.parametrize(
    ("family", "formula", "include", "rows"),
    [("gaussian", "y ~ bs(a, df=40):bs(b, df=40)", [], 20_000), ("softmax", "y ~ a", ["interval"], 3000)],
)
def test_memory_is_bounded_whatever_the_model(family, formula, include, rows):
    rng = np.random.default_rng(3)
    data = {"a": rng.normal(size=rows), "b": rng.normal(size=rows), "y": rng.integers(50, size=rows)}
    penalty = None if include else {"alpha": 1}
    model = fit(rows_of(data, slice(1500)), family=family, formula=formula, penalty=penalty)
    first = model.predict(rows_of(data, slice(5)), include=include)
    tracemalloc.start()
    try:
        whole = model.predict(data, include=include)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**25 * (thread_count() + 1)
    assert (whole.mean[:5] == first.mean).all()
    outside = (data["a"] < data["a"][:1500].min()) | (data["a"] > data["a"][:1500].max())
    assert {"column": "a", "rows": np.flatnonzero(outside).tolist()} in whole.extrapolated
