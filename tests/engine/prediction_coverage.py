"""How often a 95% prediction interval holds a new outcome: python -m tests.engine.prediction_coverage"""

import numpy as np

from glm_engine import fit
from tests.engine.samples import simulate

FAMILIES = ["gaussian", "gamma", "inverse_gaussian", "tweedie", "beta", "poisson", "negative_binomial", "binomial"]
NEW_ROWS = 200


def coverage(family, rows, fits):
    """Of the interval, and of the quantiles that take the estimates as exact. Each fit has three coefficients."""
    covered = []
    for seed in range(fits):
        data, spec, _ = simulate(family, rows=rows, seed=seed)
        new, _, _ = simulate(family, rows=NEW_ROWS, seed=fits + seed)
        model = fit(data, **spec | {"features": ["a", "b"]})
        found = model.predict(new, include=["prediction_interval"], quantiles=[0.025, 0.975])
        pairs = [(found.prediction_lower, found.prediction_upper), found.quantiles.T]
        covered.append([np.mean(~(new["y"] < lower) & ~(new["y"] > upper)) for lower, upper in pairs])
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    for name in FAMILIES:
        print(name, *(f"{rows} rows: {np.round(100 * coverage(name, rows, 400), 1)}" for rows in (12, 100)), flush=True)
