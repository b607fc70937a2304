"""Results that must not depend on how the same facts are written down."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from glm_engine import Model, fit
from tests.engine.samples import FAMILIES, LINKS, column, findings, rows_of, simulate

SCALED = [pair for pair in LINKS if pair[0] in ("gaussian", "gamma", "exponential", "inverse_gaussian", "tweedie")]


@pytest.mark.parametrize(("family", "link"), LINKS)
@pytest.mark.parametrize(("unit", "shift"), [(1e9, 0), (1e-12, 0), (1e3, 1.7e9), (1, 25)])
def test_a_columns_unit_and_origin(family, link, unit, shift):
    data, spec, _ = simulate(family, link, 120)
    moved = data | {"a": data["a"] * unit + shift}
    plain, model = fit(data, **spec), fit(moved, **spec)
    assert model.predict(moved).mean == pytest.approx(plain.predict(data).mean, rel=1e-6)
    slopes = [c.name != "(intercept)" for c in plain.summary.coefficients]
    assert column(model, "statistic")[slopes] == pytest.approx(column(plain, "statistic")[slopes], abs=1e-5)
    assert findings(model).keys() == findings(plain).keys()


@pytest.mark.parametrize(("family", "link"), [*SCALED, ("poisson", "log"), ("poisson", "identity")])
@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1e12])
def test_the_targets_unit(family, link, unit):
    data, spec, _ = simulate(family, link, 120)
    plain, model = fit(data, **spec), fit(data | {"y": data["y"] * unit}, **spec)
    assert model.predict(data).mean / unit == pytest.approx(plain.predict(data).mean, rel=1e-6)
    assert model.summary.deviance / model.summary.null_deviance == pytest.approx(
        plain.summary.deviance / plain.summary.null_deviance
    )
    assert not findings(model).keys() & {"separation", "boundary"}


def test_the_gaussian_targets_origin():
    data, spec, _ = simulate("gaussian")
    plain, model = fit(data, **spec), fit(data | {"y": data["y"] + 1e9}, **spec)
    assert column(model)[1:] == pytest.approx(column(plain)[1:], abs=1e-6)
    assert model.summary.null_deviance == pytest.approx(plain.summary.null_deviance, rel=1e-6)


@pytest.mark.parametrize(("family", "link"), LINKS)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_weights_act_as_repeated_rows_in_any_unit(family, link, unit):
    data, spec, _ = simulate(family, link, 120)
    times = np.random.default_rng(1).integers(0, 4, 120)
    repeated = fit(rows_of(data, np.repeat(np.arange(120), times)), **spec)
    weighted = fit(data | {"w": times * unit}, **spec, weights="w")
    assert column(weighted) == pytest.approx(column(repeated), abs=1e-6)
    assert weighted.summary.rows == np.count_nonzero(times)
    if repeated.summary.deviance is not None:
        assert weighted.summary.deviance / unit == pytest.approx(repeated.summary.deviance, rel=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_model_answers_alike(family):
    data, spec, _ = simulate(family, rows=90)
    model = fit(data, **spec)
    loaded, include = Model.from_json(model.to_json(), model.curvature_bytes), ["interval", "variance"]
    np.testing.assert_equal(
        loaded.predict(data, include=include).fields(), model.predict(data, include=include).fields()
    )
    assert fit(data, **model.spec.model_dump()).summary == loaded.summary == model.summary


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d).to_dict("records")])
def test_the_kind_of_table(kind):
    data, spec, _ = simulate("poisson", rows=60)
    assert column(fit(kind(data), **spec)) == pytest.approx(column(fit(data, **spec)), rel=1e-12)


@pytest.mark.parametrize(("family", "link"), LINKS)
def test_the_order_of_rows_in_data_large_enough_to_be_sampled(family, link):
    data, spec, _ = simulate(family, link, 66_000)
    plain, ordered = fit(data, **spec), fit(rows_of(data, np.lexsort([data["a"], data["y"]])), **spec)
    assert (column(ordered) - column(plain)) / column(plain, "std_error") == pytest.approx(0, abs=1e-4)


def test_one_hot_targets_are_labels():
    data, _, _ = simulate("softmax")
    x = np.c_[data["a"], data["b"]]
    one_hot = fit(x, np.eye(3)[data["y"]], family="softmax")
    labelled = fit(x, data["y"], family="softmax")
    assert one_hot.summary.model_dump(exclude={"data_hash"}) == labelled.summary.model_dump(exclude={"data_hash"})
