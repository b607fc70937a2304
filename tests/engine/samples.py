"""Seeded data from every family and link, with known means."""

import numpy as np
from scipy import special

from glm_engine import describe_families

# A quasi family has no distribution to draw from.
LINKS = [(family.name, link) for family in describe_families() for link in family.links if "quasi" not in family.name]
FAMILIES = list(dict(LINKS))
DEFAULT_LINKS = {family.name: family.default_link for family in describe_families()}

_MEANS = {
    "identity": lambda t: 4 + t,
    "log": lambda t: np.exp(0.5 + t),
    "inverse": lambda t: 1 / (1 + t / 3),
    "inverse_squared": lambda t: (1 + t / 3) ** -0.5,
    "sqrt": lambda t: (2.5 + t) ** 2,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda t: -np.expm1(-np.exp(t - 0.4)),
}


def simulate(family, link=None, rows=300, seed=0):
    """The data, the request that fits it, and each row's true mean."""
    if family.startswith("quasi"):
        data, spec, mean = simulate(family.removeprefix("quasi"), link, rows, seed)
        return data, spec | {"family": family}, mean
    random, link = np.random.default_rng(seed), link or DEFAULT_LINKS[family]
    data = {"a": random.uniform(-1, 1, rows), "b": random.uniform(-1, 1, rows), "g": np.resize(list("uvw"), rows)}
    t = 0.8 * data["a"] - 0.4 * data["b"] + 0.3 * (data["g"] == "v")
    spec = {"family": family, "link": link, "target": "y", "features": ["a", "b", "g"]}
    mean = np.exp(t / 2 - 1.2) if link == "log" and family in ("bernoulli", "binomial") else _MEANS[link](t)
    if family == "binomial":
        data["n"], spec["trials"] = random.integers(1, 12, rows), "n"
        return data | {"y": random.binomial(data["n"], mean)}, spec, mean * data["n"]
    if family == "dirichlet":
        alpha = np.exp(1 + np.c_[0 * t, t, 0.3 - t / 2])
        parts, spec["target"] = random.gamma(alpha), ["y", "y2", "y3"]
        return (
            data | dict(zip(spec["target"], parts.T / parts.sum(1), strict=True)),
            spec,
            alpha / alpha.sum(1)[:, None],
        )
    if family == "softmax":
        mean = special.softmax(np.c_[0 * t, t, 0.3 - t / 2], axis=1)
    elif family == "ordinal":
        mean = np.diff(_MEANS[link](np.array([-np.inf, -0.5, 0.6, np.inf]) - t[:, None]))
    return data | {"y": draw(family, mean, random)}, spec, mean


def draw(family, mean, random):
    if mean.ndim == 2:
        return (random.random((len(mean), 1)) > mean.cumsum(1)).sum(1)
    return {
        "gaussian": lambda: random.normal(mean, 0.3),
        "bernoulli": lambda: random.binomial(1, mean),
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.negative_binomial(2, 2 / (2 + mean)),
        "gamma": lambda: random.gamma(5, mean / 5),
        "exponential": lambda: random.exponential(mean),
        "inverse_gaussian": lambda: random.wald(mean, 8),
        "tweedie": lambda: random.gamma(random.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2),
        "beta": lambda: random.beta(20 * mean, 20 * (1 - mean)),
    }[family]()


def rows_of(data, chosen):
    return {name: np.asarray(column)[chosen] for name, column in data.items()}


def design(data):
    """The matrix of the simulated model, intercept first."""
    return np.c_[np.ones(len(data["a"])), data["a"], data["b"], data["g"] == "v", data["g"] == "w"]


def column(model, field="estimate"):
    return np.array([coefficient[field] for coefficient in model.summary.coefficients], float)


def findings(model):
    return {finding.code: finding for finding in model.summary.findings}
