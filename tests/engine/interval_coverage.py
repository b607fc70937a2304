"""How often 95% intervals hold the truth, by simulation."""

import numpy as np
from scipy.special import expit

from glm_engine import fit
from tests.engine.samples import column, rows_of, simulate


def of_means(family, link, rows, runs):
    """Over the first ten rows of each sample."""
    held = []
    for seed in range(runs):
        data, spec, truth = simulate(family, link, rows, seed)
        found = fit(data, **spec).predict(rows_of(data, slice(10)), include=["interval"])
        held.append(~(truth[:10] < found.lower) & ~(found.upper < truth[:10]))
    return float(np.mean(held))


def of_a_slope(kind, covariance, rows, runs):
    """Where the family's variance is wrong: counts that are overdispersed, or outcomes alike within clusters."""
    held = []
    for seed in range(runs):
        random, cluster = np.random.default_rng(seed), np.arange(rows) // 5
        x = random.normal(size=rows)
        if kind == "overdispersed":
            family, y = "poisson", random.poisson(np.exp(1 + x / 2) * random.gamma(2, 0.5, rows))
        else:
            family, y = "bernoulli", (random.random(rows)[cluster] < expit((x := x[cluster]) / 2)) * 1
        model = fit({"x": x, "y": y, "c": cluster}, family=family, formula="y ~ x", covariance=covariance)
        held.append(column(model, "lower")[1] < 0.5 < column(model, "upper")[1])
    return float(np.mean(held))
