import pytest

from tests.engine.interval_coverage import of_a_slope, of_means
from tests.engine.samples import FAMILIES
from tests.engine.term_simulations import coverage_of_bands, coverage_of_levels


@pytest.mark.parametrize("family", FAMILIES)
def test_intervals_of_the_mean_cover_95_percent(family):
    assert of_means(family, None, rows=200, runs=130) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize(("kind", "covariance"), [("overdispersed", "robust"), ("clustered", {"cluster": "c"})])
def test_sandwich_intervals_cover_where_the_models_do_not(kind, covariance):
    assert of_a_slope(kind, covariance, rows=500, runs=150) == pytest.approx(0.95, abs=0.045)
    assert of_a_slope(kind, "model", rows=500, runs=60) < 0.85


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_bands_and_the_intervals_of_groups_cover_95_percent(family):
    assert coverage_of_bands(family, runs=25) == pytest.approx(0.95, abs=0.03)
    assert coverage_of_levels(family, runs=25) == pytest.approx(0.95, abs=0.03)
