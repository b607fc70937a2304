"""Tweedie's quantiles against the plain sum over every number of events."""

import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

from glm_engine import InputError
from glm_engine.families import tweedie_quantiles
from glm_engine.families.tweedie_quantiles import unit_quantiles

LEVELS = np.array([1e-6, 0.05, 0.5, 0.95, 0.999])
SHAPES = [(2 - power) / (power - 1) for power in (1.0001, 1.01, 1.05, 1.5, 1.9, 1.99)]


def cdf(x, events, shape):
    counts = np.arange(1, events + 12 * np.sqrt(events) + 30)[:, None]
    return np.exp(-events) + (stats.poisson.pmf(counts, events) * special.gammainc(counts * shape, x)).sum(axis=0)


def scattered(count):
    return np.exp(np.random.default_rng(0).uniform(-5, 7, count))


@pytest.mark.parametrize("shape", SHAPES)
def test_quantiles_invert_the_distribution(shape):
    events = np.r_[scattered(25), -np.log(0.5) + np.array([1e-9, 1e-3])]
    for mean, found in zip(events, unit_quantiles(LEVELS, events, shape), strict=True):
        assert (cdf(found * (1 + 1e-10) + 1e-299, mean, shape) >= LEVELS * (1 - 1e-11)).all()
        assert (cdf(found * (1 - 1e-10), mean, shape) <= LEVELS * (1 + 1e-11))[found > 0].all()


@pytest.mark.parametrize("shape", [0.1, 1, 20])
def test_the_polynomials_agree_with_solving_each_row(shape, monkeypatch):
    read_off = unit_quantiles(LEVELS, scattered(100), shape)
    monkeypatch.setattr(tweedie_quantiles, "_PANEL_WIDTHS", ())
    np.testing.assert_allclose(read_off, unit_quantiles(LEVELS, scattered(100), shape), rtol=1e-11)


@pytest.mark.parametrize("shape", [1, 99])
def test_a_row_s_last_digit_does_not_depend_on_the_others(shape):
    events = scattered(60)
    together = unit_quantiles(LEVELS, events, shape)
    for row in range(0, 60, 12):
        assert (unit_quantiles(LEVELS, events[[row]], shape) == together[row]).all()


@pytest.mark.parametrize("shape", [1e-9, 1, 29, 1e12])
def test_any_number_of_events_takes_little_memory(shape):
    events = np.logspace(11, 15, 10)
    unit_quantiles(LEVELS, events[:1], shape)  # Imports SciPy's parts.
    tracemalloc.start()
    found = unit_quantiles(np.array([0.5]), events, shape)[:, 0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx(events * shape, rel=0.01)
    assert peak < 50 * 2**20


def test_a_level_that_rounding_hides_is_refused():
    assert (np.diff(unit_quantiles(np.array([1e-12, 0.5, 1 - 1e-12]), np.logspace(2, 16, 4), 1.0)) > 0).all()
    with pytest.raises(InputError, match="Give levels from"):
        unit_quantiles(np.array([1 - 1e-15]), np.ones(1), 1.0)
