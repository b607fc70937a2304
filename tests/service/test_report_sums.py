"""What the charts are drawn from: the aggregates and the effects."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glm_engine import Files, Table, fit
from glm_engine.report import effects
from glm_engine.report.aggregates import Aggregates
from glm_engine.report.bins import FEWEST_ROWS, searcher
from glm_engine.report.features import strengths_of
from glm_engine.report.sample import sample
from glm_engine.report.scales import Space
from service.pages.report import aggregate
from tests.service.report_cases import CASES, COLUMNS, DATA


def fitted(data, **spec):
    model = fit(data, **spec)
    return model, Aggregates.from_bytes(aggregate(model, Table.of(data)))


def test_sums_by_level_are_exact_over_many_blocks():
    random = np.random.default_rng(0)
    rows = random.integers(len(DATA["x"]), size=70_000)
    data = {name: COLUMNS[name][rows] for name in ("count", "x", "group", "years", "trials")}
    model, kept = fitted(data, family="poisson", formula="count ~ x + group", exposure="years", weights="trials")
    bins, mean, weight = kept.by_feature["group"], model.predict(data).mean, data["trials"]
    for at, level in enumerate(["north", "south", "west"]):
        own = data["group"] == level
        exposure = weight[own] @ data["years"][own]
        assert (bins.rows[at], bins.weight[at]) == pytest.approx((own.sum(), exposure))
        assert bins.actual[0, at] == pytest.approx(weight[own] @ data["count"][own] / exposure)
        assert bins.expected[0, at] == pytest.approx(weight[own] @ mean[own] / exposure)
        assert bins.error[0, at] == pytest.approx(np.sqrt(weight[own] @ mean[own]) / exposure)
    assert 2 * kept.areas[0] - 1 == pytest.approx(model.evaluate(data)["gini"], abs=1e-4)


@pytest.mark.parametrize(
    "spec",
    [
        {"family": "poisson", "formula": "count ~ x", "exposure": "years"},
        {"family": "binomial", "formula": "successes ~ x + z + group", "trials": "trials"},
        {"family": "negative_binomial", "formula": "spread ~ x"},
        {"family": "gamma", "formula": "amount ~ x"},
        {"family": "ordinal", "formula": "grade ~ x + z + group"},
    ],
)
def test_a_true_models_binned_residuals_are_standard(spec):
    _, kept = fitted(DATA, **spec)
    residuals = np.concatenate([(bins.actual - bins.expected) / bins.error for bins in kept.by_score], axis=1)
    assert 0.8 < residuals.std() < 1.25


def test_softmax_scores_agree_with_evaluate():
    model, kept = fitted(**CASES["softmax"][0])
    scores = model.evaluate(DATA)
    assert kept.confusion == scores["confusion_matrix"]
    assert np.mean(kept.areas) == pytest.approx(scores["auc"])


@pytest.mark.parametrize("seed", range(40))
def test_no_group_is_small_and_no_rows_value_is_kept(seed):
    random = np.random.default_rng(seed)
    count = random.choice([4, 9, 10, 11, 17, 60, 400])
    a, y = random.lognormal(0, random.uniform(0.1, 3), (2, count))
    b = (
        random.normal(size=count)
        if seed % 2
        else [f"level{at}" for at in random.geometric(0.3, count).clip(0, count // 2)]
    )
    data = {"a": a, "b": b, "y": y if seed % 4 < 2 else np.arange(count) % 2}
    spec = {"family": "gaussian" if seed % 4 < 2 else "bernoulli", "target": "y", "penalty": {"alpha": 0.1}}
    model, kept = fitted(data, **spec)
    groups = [*kept.by_feature.values(), *kept.by_score]
    sizes = np.concatenate([[group[1] for group in kept.clusters], *(bins.rows for bins in groups)])
    assert bool(sizes.any()) == (count >= 2 * FEWEST_ROWS)
    assert sizes[sizes > 0].min(initial=FEWEST_ROWS) >= FEWEST_ROWS
    assert not kept.clusters or not 0 < count - sum(group[1] for group in kept.clusters) < FEWEST_ROWS
    scales = [scale.values(np.array([scale.start, scale.base, scale.stop])) for scale in kept.scales.values()]
    numbers = [np.ravel(kept.clusters), *scales, *(np.append(bins.edges, bins.sums) for bins in groups)]
    values = np.concatenate([a, y, model.predict(data).mean])
    assert not np.isclose(np.concatenate(numbers)[:, None], values, rtol=1e-11, atol=0).any()


@pytest.mark.parametrize("seed", range(10))
def test_the_quick_search_is_exact(seed):
    random = np.random.default_rng(seed)
    values = random.lognormal(0, 1 + seed, 5000) - seed
    edges = np.unique(values[: 2**seed])
    np.testing.assert_array_equal(searcher(edges, 4096)(values), edges.searchsorted(values))


def test_a_failure_loses_only_the_aggregates(caplog):
    assert aggregate(fit(DATA, family="poisson", formula="count ~ x"), Table.of({"x": [1.0]})) is None
    assert "unexpected error" in caplog.text


def write(folder, table, files, group_rows):
    paths, rows = [folder / f"{at}.parquet" for at in range(files)], table.num_rows // files
    for at, path in enumerate(paths):
        pq.write_table(table.slice(at * rows, rows), path, row_group_size=group_rows)
    return Files(paths)


def test_files_give_the_same_sums_as_a_table(tmp_path):
    model, expected = fitted(DATA, family="gamma", formula="amount ~ x + group")
    kept = Aggregates.from_bytes(aggregate(model, write(tmp_path, pa.table(DATA), 3, 70)))
    assert (kept.rows, kept.complete) == (600, True)
    for name, bins in expected.by_feature.items():
        np.testing.assert_allclose(kept.by_feature[name].sums, bins.sums)


def test_the_sums_of_files_leave_out_the_rows_that_the_fit_held_out(tmp_path):
    files = write(tmp_path, pa.table(DATA), 3, 70)
    model = fit(files, family="poisson", formula="count ~ x", holdout={"fraction": 0.25})
    (bins,) = Aggregates.from_bytes(aggregate(model, files)).by_score
    assert bins.rows.sum() == 450
    assert (bins.actual @ bins.weight)[0] == pytest.approx(sum(DATA["count"]) - model.summary.holdout.actual)


@pytest.mark.parametrize(("files", "group_rows"), [(0, 0), (1, 60_000), (4, 1000), (300, 200)])
def test_a_sample_is_bounded_and_evenly_spread(tmp_path, files, group_rows):
    table = pa.table({"row": np.arange(60_000)})
    tables, complete = sample(write(tmp_path, table, files, group_rows) if files else Table.of(table), ["row"], 3000)
    rows = np.concatenate([part["row"] for part in tables])
    assert not complete
    assert 2700 < len(rows) <= 3000
    for tenth in (rows // 6000, rows % 10):
        np.testing.assert_allclose(np.bincount(tenth) / len(rows), 0.1, atol=0.02)


def effect(model, **positions):
    space = Space.of(model, {})
    rows = space.rows({name: np.array(values, float) for name, values in positions.items()})
    return rows, effects.effect(model, rows, list(positions), [0])


def test_a_levels_effect_is_its_coefficient_with_its_interval():
    model = fit(DATA, family="gamma", formula="amount ~ group + bs(x, df=5)")
    _, found = effect(model, group=[0, 1, 2])
    listed = model.summary.coefficients[1:3]
    assert found.estimate[0] == pytest.approx([row.estimate for row in listed])
    assert found.reach[0] == pytest.approx([row.upper - row.estimate for row in listed])


def test_an_interactions_effect_is_a_difference_of_predictions():
    model = fit(DATA, family="poisson", formula="count ~ ns(x, df=3) * group + z", exposure="years")
    rows, found = effect(model, x=[5, 1, 7, 9], group=[0, 0, 1, 2])
    mean = model.predict(rows).mean
    assert np.exp(found.estimate[0]) == pytest.approx(mean[1:] / mean[0])


@pytest.mark.parametrize(
    ("terms", "positions"),
    [
        ("s(x, by=group) + group", {"x": [5, 1, 7, 9], "group": [0, 0, 1, 2]}),
        ("te(x, z) + s(years)", {"x": [5, 1, 7], "z": [0, 1, -1]}),
        ("s(x) + (x | many)", {"x": [5, 1, 7], "many": [0, 3, 5]}),
        ("s(x) | group + kind", {"x": [5, 1, 7]}),
    ],
)
def test_a_smooths_effect_is_a_difference_of_predictions(terms, positions):
    model = fit(DATA, family="gaussian", formula=f"real ~ {terms}")
    rows, found = effect(model, **positions)
    mean = model.predict(rows).mean
    assert found.estimate[0] == pytest.approx(mean[1:] - mean[0])
    assert (found.reach > 0).all()


def test_a_features_effect_is_that_of_an_unseen_group():
    model = fit(DATA, family="gaussian", formula="by_branch ~ s(x) + (x | many)")
    mean = model.predict({"x": [5, 1, 9], "many": [99] * 3}).mean
    assert effect(model, x=[5, 1, 9])[1].estimate[0] == pytest.approx(mean[1:] - mean[0])


def test_an_effect_is_drawn_although_the_first_absorbed_levels_never_meet():
    data = DATA | {"side": ["b" if name == "north" else "a" for name in DATA["group"]]}
    model = fit(data, family="gaussian", formula="real ~ z | group:side")
    assert effect(model, z=[0, 1])[1].estimate[0] == pytest.approx([model.summary.coefficients[0].estimate])


def test_the_levels_that_are_drawn_differ_as_their_predictions_do():
    model = fit(DATA, family="gaussian", formula="by_branch ~ (1 | many) | group")
    random, absorbed = effects.level_effects(model)
    mean = model.predict({"many": [*random.labels, 99], "group": ["north"] * 13}).mean
    assert random.estimate == pytest.approx(mean[:-1] - mean[-1])
    mean = model.predict({"many": [0] * 3, "group": list(absorbed.labels)}).mean
    assert np.diff(absorbed.estimate) == pytest.approx(np.diff(mean))


@pytest.mark.parametrize("penalty", [None, {"alpha": 0.01}])
def test_a_smooth_that_matters_is_stronger_than_terms_that_do_not(penalty):
    model = fit(DATA, family="poisson", formula="spread ~ kind + s(z) + s(x) + te(years, trials)", penalty=penalty)
    strengths = strengths_of(model)
    assert max(strengths, key=strengths.get) == ("x",)


def test_what_the_data_does_not_determine_has_no_effect_or_no_interval():
    model = fit(DATA, family="gaussian", formula="real ~ group * sparse + cut(x, [2, 2.00001])")
    assert np.isnan(effect(model, group=[0, 1, 2, 2], sparse=[0, 1, 0, 1])[1].estimate).tolist() == [[0, 0, 1]]
    assert np.isnan(effect(model, x=[5, 1, 2.000005])[1].estimate).tolist() == [[0, 1]]
    _, found = effect(fit(DATA, family="poisson", formula="none_in_west ~ group"), group=[0, 1, 2])
    assert found.unbounded.tolist() == np.isnan(found.reach).tolist() == [[False, True]]


def test_neither_the_server_nor_a_worker_loads_the_plotting_library():
    code = "import sys, service.http.api, service.jobs.worker; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
