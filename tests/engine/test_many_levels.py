"""A sandwich over many absorbed levels is too small, unless each level lies within a cluster."""

import numpy as np
import pytest

from glm_engine import fit
from tests.engine.samples import column, findings


def panel(rows_a_worker, workers=3000):
    random, rows = np.random.default_rng(0), rows_a_worker * workers
    worker, x = np.arange(rows) // rows_a_worker, random.normal(size=rows)
    y = x + random.normal(size=workers)[worker] + random.normal(size=rows)
    return {"worker": worker, "team": worker // 3, "firm": random.integers(1000, size=rows), "x": x, "y": y}


def fitted(data, covariance):
    return fit(data, family="gaussian", formula="y ~ x | worker", covariance=covariance)


@pytest.mark.parametrize("covariance", ["robust", {"cluster": "firm"}])
def test_the_factor_that_the_finding_gives_mends_the_error(covariance):
    data = panel(2)
    model, right = fitted(data, covariance), column(fitted(data, "model"), "std_error")
    assert "1.41 times" in findings(model)["many_levels"].message
    assert 1.41 * column(model, "std_error") == pytest.approx(right, rel=0.06)


@pytest.mark.parametrize("cluster", ["worker", "team"])
def test_its_remedy_works(cluster):
    data = panel(2)
    model, right = fitted(data, {"cluster": cluster}), column(fitted(data, "model"), "std_error")
    assert "many_levels" not in findings(model)
    assert column(model, "std_error") == pytest.approx(right, rel=0.06)


def test_few_levels_are_no_finding():
    assert "many_levels" not in findings(fitted(panel(10, 600), {"cluster": "firm"}))
