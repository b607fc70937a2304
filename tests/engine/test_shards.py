"""The same fit comes out of a table in memory, Parquet files and a Dask cluster."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import Client, get_task_stream
from distributed.stealing import fast_tasks

from glm_engine import Files, FitError, InputError, Spec, fit, train, update
from glm_engine.data import cluster as cluster_module
from glm_engine.data.shards import InMemory
from glm_engine.design import quantiles
from tests.engine.cluster import cluster, free_address

ROWS = 3000
REQUESTS = {
    "splines": {"family": "poisson", "formula": "count ~ bs(x, df=5) + poly(z, 2) + region", "exposure": "years"},
    "interaction": {"family": "gamma", "formula": "amount ~ region * x + cut(z, [0, 1])", "weights": "years"},
    "expressions": {
        "family": "quasipoisson",
        "formula": 'pmin(count, 9) ~ cut(x, 3) + scale(z):(region == "S") + is.na(gappy) + factor(grade %/% 2)',
        "where": 'region != "E" & years > quantile(years, 0.1)',
        "weights": "years / mean(years)",
    },
    "aliased": {"family": "gaussian", "formula": "amount ~ x + z + I(x + z) + stamp"},
    "collinear": {"family": "gaussian", "formula": "amount ~ I(x + 50) + I((x + 50)^2) + I((x + 50)^3)"},
    "separation": {"family": "bernoulli", "formula": "rare ~ x + region"},
    "firth": {"family": "bernoulli", "formula": "rare ~ x + region", "firth": True},
    "boundary": {"family": "poisson", "link": "identity", "formula": "count ~ x + z"},
    "robust": {"family": "negative_binomial", "formula": "count ~ x + region", "covariance": "robust"},
    "clustered": {"family": "poisson", "formula": "count ~ x", "covariance": {"cluster": "policy"}},
    "softmax": {"family": "softmax", "formula": "grade ~ ns(x, df=3) + gappy", "missing": "impute"},
    "ordinal": {"family": "ordinal", "formula": "grade ~ x + gappy", "missing": "drop"},
    "beta": {"family": "beta", "formula": "share ~ x + region"},
    "dirichlet": {"family": "dirichlet", "formula": "cbind(share, rest) ~ x"},
    "binomial": {"family": "binomial", "link": "probit", "formula": "grade ~ x", "trials": "three"},
    "tweedie": {"family": "tweedie", "formula": "paid ~ x + region", "power": 1.4},
    "ridge": {"family": "inverse_gaussian", "formula": "amount ~ x + region", "penalty": {"alpha": 0.01}},
    "cv": {
        "family": "softmax",
        "formula": "grade ~ x + z",
        "penalty": {"alpha": "cv", "l1_ratio": 0.5, "n_alphas": 4, "folds": 2},
    },
    "smooths": {"family": "poisson", "formula": "count ~ s(x) + s(z, by=region, k=5) + region", "exposure": "years"},
    "surface": {"family": "ordinal", "formula": "grade ~ te(x, years) + (1 | bonus)", "covariance": "robust"},
    "random effects": {"family": "gamma", "formula": "varied ~ z + (z | plant) + (1 | firm)", "weights": "years"},
    "absorbed": {
        "family": "gaussian",
        "formula": "amount ~ x + region | firm + plant",
        "offset": "z",
        "covariance": {"cluster": "policy"},
    },
    "large factor": {"family": "gamma", "formula": "amount ~ x + C(firm) + C(policy)", "covariance": "robust"},
    "constraints": {
        "family": "poisson",
        "formula": "count ~ bs(z, df=5) + region + x",
        "constraints": {"z": {"monotone": "increasing"}, "region": {"monotone": "decreasing"}, "x": {"max": 0.9}},
    },
    "sgd": {
        "family": "poisson",
        "formula": "count ~ x",
        "solver": {"method": "sgd", "learning_rate": 1e-3, "epochs": 2},
    },
    "perceptron": {"family": "perceptron", "formula": "rare ~ x + z", "solver": {"learning_rate": 1, "epochs": 3}},
}


@pytest.fixture(scope="module")
def table():
    """Sorted by region, so that no shard holds every level."""
    random = np.random.default_rng(0)
    x, z, share = random.normal(size=ROWS), random.normal(size=ROWS), random.beta(2, 3, ROWS)
    region, count = np.sort(random.choice(list("NESW"), ROWS)), random.negative_binomial(3, 3 / (3 + np.exp(x)))
    amount = random.gamma(4, np.exp(x / 3))
    columns = {"x": x, "z": z, "region": region, "count": count, "amount": amount, "paid": count * amount}
    columns |= {"years": random.uniform(0.1, 2, ROWS), "stamp": 1.7e9 + np.arange(ROWS), "three": 3}
    columns |= {"rare": (random.random(ROWS) < 0.3) & (region != "S"), "policy": random.integers(0, 200, ROWS)}
    columns |= {"grade": np.digitize(x + random.logistic(size=ROWS), [-1, 1]), "share": share, "rest": 1 - share}
    columns |= {"firm": random.permutation(np.arange(ROWS) % 600), "plant": np.arange(ROWS) % 50}
    columns |= {"bonus": np.digitize(x + random.normal(size=ROWS), np.linspace(-2, 2, 9))}
    firm, plant = columns["firm"], columns["plant"]
    columns |= {"varied": amount * np.exp(np.sin(firm) / 2 + np.sin(plant) / 3 + np.cos(plant) * z / 3)}
    return pd.DataFrame(columns | {"gappy": np.where(np.arange(ROWS) < 500, np.nan, z)})


@pytest.fixture(scope="module")
def paths(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for start in range(0, ROWS, 1000):
        table[start : start + 1000].to_parquet(folder / f"{start:04}.parquet", row_group_size=400)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def scheduler():
    with cluster(workers=2) as (address, _):
        yield address


def assert_same(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want.keys() - {"losses", "iterations"}:
            assert_same(got[key], want[key])
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(want, rel=1e-8, abs=1e-9) if isinstance(want, float) else want)


def settled(model):
    """Under separation, the coefficients that have no standard error are wherever the loss happened to settle."""
    summary = model.summary.model_dump()
    if any(finding.code == "separation" for finding in model.summary.findings):
        summary["coefficients"] = [row for row in summary["coefficients"] if row["std_error"] is not None]
    return summary


@pytest.mark.parametrize("name", REQUESTS)
def test_files_and_a_cluster_give_the_local_fit(name, table, paths, scheduler):
    local = fit(table, **REQUESTS[name])
    for files in (Files(paths), Files(paths, scheduler)):
        assert_same(settled(fit(files, **REQUESTS[name])), settled(local))


def test_a_dask_data_frame_is_fitted_where_it_lies(table, scheduler):
    with Client(scheduler):
        model = fit(dd.from_pandas(table, npartitions=5), **REQUESTS["splines"])
    assert_same(settled(model), settled(fit(table, **REQUESTS["splines"])))


def test_no_pass_is_a_task_that_an_idle_worker_may_steal(paths, scheduler):
    with Client(scheduler), get_task_stream() as stream:
        fit(Files(paths, scheduler), **REQUESTS["ridge"])
    names = [key_split(task["key"]) for task in stream.data]
    assert set(names) - fast_tasks <= {"lambda"}, "only the reading of the files may move"
    assert len(names) > 10


def test_the_warm_start_on_a_sample_does_not_depend_on_the_shards(tmp_path, scheduler):
    random = np.random.default_rng(1)
    large = pd.DataFrame(random.normal(size=(100_000, 3)), columns=list("abc"))
    large = large.assign(f=random.choice(list("uvw"), len(large)), g=random.choice(list("pq"), len(large)))
    large["y"] = random.poisson(np.exp(large.a / 2))
    large.to_parquet(tmp_path / "large.parquet", row_group_size=23_456)
    local = settled(fit(large, family="poisson", target="y"))
    for address in (None, scheduler):
        assert_same(settled(fit(Files([tmp_path / "large.parquet"], address), family="poisson", target="y")), local)


def test_files_update_and_score_a_model(table, paths):
    model = fit(table, family="gaussian", formula="amount ~ x + region")
    assert_same(settled(update(model, Files(paths))), settled(update(model, table)))
    assert_same(model.evaluate(Files(paths)), model.evaluate(table))


def test_a_bad_cell_is_named_by_its_row_in_the_whole(table, tmp_path, scheduler):
    table.assign(amount=table.amount.where(table.index != 2345, -1)).to_parquet(tmp_path / "a", row_group_size=400)
    for address in (None, scheduler):
        with pytest.raises(InputError) as refusal:
            fit(Files([tmp_path / "a"], address), family="gamma", formula="amount ~ x")
        assert [fault[:2] for fault in refusal.value.faults] == [("amount", 2345)]


def test_a_file_that_lacks_a_column_or_is_not_parquet_is_named(table, paths, tmp_path):
    table.drop(columns="x").to_parquet(tmp_path / "short.parquet")
    (tmp_path / "text.parquet").write_text("x,y")
    for name in ("short.parquet", "text.parquet"):
        with pytest.raises(InputError, match=name):
            fit(Files([*paths, tmp_path / name]), family="gamma", formula="amount ~ x")


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_knots_are_exact_when_the_values_are_too_many_to_gather(decimals, monkeypatch):
    monkeypatch.setattr(quantiles, "_SKETCH", 300)
    values, levels = np.random.default_rng(2).gamma(1, size=5001).round(decimals), np.linspace(0.001, 0.999, 9)
    found = quantiles.quantiles(InMemory(np.array_split(values, 7)), len(values), levels)
    assert found == pytest.approx(np.quantile(values, levels), abs=1e-12)


def test_a_worker_killed_in_mid_fit_costs_only_time(table, paths):
    with cluster(workers=2) as (address, workers):

        def kill(progress):
            if progress["iteration"] == 2:
                workers[0].kill()

        model = train(Files(paths, address), Spec.parse(REQUESTS["splines"]), progress=kill)
        assert workers[0].poll() is not None
    assert_same(settled(model), settled(fit(table, **REQUESTS["splines"])))


def test_progress_can_cancel_a_fit_on_the_cluster(paths, scheduler):
    def cancel(progress):
        if progress["iteration"]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Files(paths, scheduler), Spec.parse(REQUESTS["beta"]), progress=cancel)


def test_an_unreachable_scheduler_fails_the_fit_and_is_named(paths, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.5)
    address = free_address()
    with pytest.raises(FitError, match=address):
        fit(Files(paths, address), **REQUESTS["beta"])
