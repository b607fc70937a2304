"""HC1, HC3 and two-way clusters beside large factors, and the covariance as a matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from glm_engine import Files, InputError, fit
from glm_engine.design import size
from tests.engine.samples import column, simulate

KINDS = ["HC1", "HC3", {"cluster": ["firm", "year"]}, {"cluster": ["firm", "day"]}]


def sample(family="poisson"):
    data, _, _ = simulate(family, rows=600)
    random, steps = np.random.default_rng(2), np.arange(600)
    groups = {"firm": steps % 60, "year": random.integers(40, size=600), "day": steps // 60}
    return data | groups | {"h": random.choice(list("ABCDE"), 600), "b": data["b"] + random.normal(size=60)[steps % 60]}


@pytest.mark.parametrize("covariance", KINDS, ids=str)
def test_eliminating_or_absorbing_a_factor_changes_no_error(covariance, monkeypatch):
    options = {"family": "poisson", "covariance": covariance}
    plain = column(fit(sample(), formula="y ~ a + h", **options), "std_error")
    monkeypatch.setattr(size, "LARGE_LEVELS", 4)
    assert column(fit(sample(), formula="y ~ a | h", **options), "std_error") == pytest.approx(plain[1:2], 0.02)
    if isinstance(covariance, str):
        assert column(fit(sample(), formula="y ~ a + h", **options), "std_error") == pytest.approx(plain)


def test_two_way_clusters_take_the_fewer_for_their_tests():
    summary = fit(sample(), family="gaussian", formula="y ~ a", covariance={"cluster": ["firm", "day"]}).summary
    assert summary.df_test == 9
    assert [(finding.code, finding.columns) for finding in summary.findings] == [("few_clusters", ["day"])]


def test_clusters_within_clusters_add_nothing():
    data = sample() | {"trade": np.arange(600) % 30}
    one, two = (
        fit(data, family="poisson", formula="y ~ a", covariance={"cluster": c}) for c in ("trade", ["firm", "trade"])
    )
    assert column(two, "std_error") == pytest.approx(column(one, "std_error"))


def test_hc3_leaves_out_a_row_that_is_fitted_exactly():
    data = sample("gaussian")
    data["h"][0] = "Z"
    rest = {name: values[1:] for name, values in data.items()}
    one, two = (fit(own, family="gaussian", formula="y ~ a + h", covariance="HC3") for own in (data, rest))
    assert column(one, "std_error")[:-1] == pytest.approx(column(two, "std_error"))


def test_hc3_is_refused_for_classes():
    with pytest.raises(InputError, match="HC1"):
        fit(sample("softmax"), family="softmax", formula="y ~ a", covariance="HC3")


@pytest.mark.parametrize("family", ["poisson", "softmax"])
def test_the_matrix_is_the_same_with_a_factor_eliminated(family, monkeypatch):
    plain = fit(sample(family), family=family, formula="y ~ a * h + g").covariance()
    monkeypatch.setattr(size, "LARGE_LEVELS", 4)
    found = fit(sample(family), family=family, formula="y ~ a * h + g").covariance()
    assert (found["names"], found["classes"]) == (plain["names"], plain["classes"])
    np.testing.assert_allclose(found["matrix"], plain["matrix"], 1e-5, 1e-9)


def test_what_a_sandwich_does_not_store_is_null(monkeypatch):
    options = {"family": "poisson", "formula": "y ~ a + h", "covariance": "robust"}
    plain = np.array(fit(sample(), **options).covariance()["matrix"])
    monkeypatch.setattr(size, "LARGE_LEVELS", 4)
    found = np.array(fit(sample(), **options).covariance()["matrix"], float)
    assert np.isnan(found).sum() == 4 * 3
    np.testing.assert_allclose(np.where(np.isnan(found), plain, found), plain, 1e-5, 1e-9)


def test_a_part_of_the_matrix_and_its_refusals():
    model = fit(sample(), family="poisson", formula="y ~ a + I(2 * a) + b")
    whole, part = model.covariance(), model.covariance(["b", "a"])
    assert whole["matrix"][2] == [None] * 4
    assert part["names"] == ["a", "b"]
    assert part["matrix"][0][1] == pytest.approx(whole["matrix"][1][3])
    with pytest.raises(InputError, match="no coefficient 'c'"):
        model.covariance(["c"])
    with pytest.raises(InputError, match="lasso"):
        fit(sample(), family="poisson", formula="y ~ a", penalty={"alpha": 0.01, "l1_ratio": 1}).covariance()


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "HC3"},
        {"covariance": {"cluster": ["firm", "year"]}},
        {"tests": "likelihood"},
        {"penalty": {"alpha": "cv", "n_alphas": 3, "group": "firm"}},
    ],
    ids=str,
)
def test_streamed_rows_give_the_same_bounds(options, tmp_path):
    pq.write_table(pa.table(sample()), tmp_path / "rows.parquet", row_group_size=250)
    sources = sample(), Files([tmp_path / "rows.parquet"])
    held, streamed = (fit(rows, family="poisson", formula="y ~ a + g", **options) for rows in sources)
    assert column(streamed, "upper") == pytest.approx(column(held, "upper"), 1e-5)
