"""How often the intervals of smooths and random effects hold the truth, and their findings are raised."""

import numpy as np
from scipy.special import expit

from glm_engine import fit
from tests.engine.samples import draw, findings

FAMILIES = ["gaussian", "bernoulli", "poisson", "negative_binomial", "gamma", "tweedie", "beta"]


def outcome(family, eta, random):
    """The target, its mean, and the fields that fit it."""
    link = {"gaussian": "identity", "bernoulli": "logit", "beta": "logit"}.get(family, "log")
    mean = {"identity": lambda eta: eta, "logit": expit, "log": np.exp}[link](eta)
    return draw(family, mean, random), mean, {"family": family, "link": link}


def two_curves(random, rows):
    x, z = random.random((2, rows))
    return {"x": x, "z": z}, np.sin(2 * np.pi * x) + np.exp(-20 * np.square(z - 0.4))


def coverage_of_bands(family, runs, rows=500):
    """Across the function: the share of all rows whose true mean lies in its 95% interval."""
    held = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        data, eta = two_curves(random, rows)
        data["y"], truth, spec = outcome(family, eta, random)
        found = fit(data, formula="y ~ s(x) + s(z)", **spec).predict(data, include=["interval"])
        held.append((found.lower < truth) & (truth < found.upper))
    return float(np.mean(held))


def coverage_of_levels(family, runs, rows=500, groups=40):
    """The share of the groups whose true effect lies within 1.96 standard errors of its estimate."""
    held = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        data, truth = {"x": random.random(rows), "g": np.arange(rows) % groups}, random.normal(0, 0.8, groups)
        data["y"], _, spec = outcome(family, data["x"] + truth[data["g"]], random)
        levels = fit(data, formula="y ~ x + (1 | g)", **spec).summary.random_effects[0].levels
        held += [abs(level.effect - truth[level.level]) < 1.96 * level.std_error for level in levels]
    return float(np.mean(held))


def size_of_test(family, runs, rows=500):
    """How often a smooth that has no effect gets a p-value below 0.05."""
    rejected = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        data, eta = two_curves(random, rows)
        data["y"], _, spec = outcome(family, eta, random)
        model = fit(data | {"w": random.random(rows)}, formula="y ~ s(x) + s(z) + s(w)", **spec)
        rejected.append(model.summary.terms[-1].p_value < 0.05)
    return float(np.mean(rejected))


def waves(count):
    def scene(random, rows):
        x = random.random(rows)
        return {"x": x}, np.sin(2 * np.pi * count * x), "y ~ s(x)"

    return scene


def twins(noise):
    """z is a curve of x, and so much noise."""

    def scene(random, rows):
        x = random.random(rows)
        z = np.square(2 * x - 1) + random.normal(0, noise, rows)
        return {"x": x, "z": z}, np.sin(2 * np.pi * x) + np.sin(2 * z), "y ~ s(x) + s(z)"

    return scene


def groups(spread):
    def scene(random, rows):
        g = np.arange(rows) % 40
        return {"g": g}, random.normal(0, spread, 40)[g], "y ~ (1 | g)"

    return scene


# finding → a scene that calls for it, and one that does not
SCENES = {
    "small_basis": (waves(6), waves(1)),
    "concurvity": (twins(0.02), twins(0.5)),
    "zero_variance": (groups(0), groups(0.8)),
}


def sample_of(scene, family, seed, rows=500):
    random = np.random.default_rng(seed)
    data, eta, formula = scene(random, rows)
    y, _, spec = outcome(family, eta, random)
    return data | {"y": y}, spec | {"formula": formula}


def rate_of_finding(code, scene, family, runs, rows=500):
    samples = (sample_of(scene, family, seed, rows) for seed in range(runs))
    return float(np.mean([code in findings(fit(data, **spec)) for data, spec in samples]))
