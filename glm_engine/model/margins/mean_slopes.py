"""How a family's means change with its predictors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.base import Family, Predictors
from glm_engine.families.special import expit


def _of_power(power: float) -> Callable[[Array], tuple[Array, Array]]:
    return lambda eta: (power * eta ** (power - 1), power * (power - 1) * eta ** (power - 2))


def _of_logit(eta: Array) -> tuple[Array, Array]:
    above, below = expit(eta), expit(-eta)
    return above * below, above * below * (below - above)


def _of_probit(eta: Array) -> tuple[Array, Array]:
    density = np.exp(-0.5 * eta * eta) / math.sqrt(2 * math.pi)
    return density, -eta * density


def _of_cloglog(eta: Array) -> tuple[Array, Array]:
    hazard = np.exp(np.minimum(eta, 300))
    density = hazard * np.exp(-hazard)
    return density, density * (1 - hazard)


# For each link, the mean's first and second derivatives in η.
_OF_LINK: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "identity": lambda eta: (np.ones_like(eta), np.zeros_like(eta)),
    "log": lambda eta: (mean := np.exp(eta), mean),
    "sqrt": _of_power(2),
    "inverse": _of_power(-1),
    "inverse_squared": _of_power(-0.5),
    "logit": _of_logit,
    "probit": _of_probit,
    "cloglog": _of_cloglog,
}


def mean_shape(family: Family) -> tuple[int, int]:
    """How many means a row has, and on how many predictors they depend."""
    return (family.classes,) * 2 if family.target in ("classes", "shares") else (1, 1)


def jacobian(family: Family, eta: Predictors) -> Array:
    """Means × predictors × rows."""
    if family.predictors > 1:
        mean = family.mean(eta).T
        return np.asarray(mean[:, None] * (np.eye(len(mean))[:, :, None] - mean))
    return np.asarray(_of_one_predictor(family, eta, order=0))


def jacobian_along(family: Family, eta: Predictors, change: Array) -> Array:
    """The derivative of `jacobian` as the linear predictors move by `change`, which is predictors × rows."""
    if family.predictors > 1:
        mean = family.mean(eta).T
        excess = change - (mean * change).sum(axis=0)
        return np.asarray(jacobian(family, eta) * excess[:, None] - mean[:, None] * mean * excess)
    return np.asarray(_of_one_predictor(family, eta, order=1) * change[0])


def _of_one_predictor(family: Family, eta: Predictors, order: int) -> Any:
    """The Jacobian or, at order 1, its derivative in η."""
    of_link = _OF_LINK[family.link.name]
    if family.target != "classes":
        return of_link(eta[0])[order][None, None]
    # An ordinal class's chance is F(ζ − η) at the threshold above it, less that at the one below.
    densities = (-1) ** order * of_link(np.array([threshold - eta[0] for threshold in eta[1:]]))[order]
    signs = np.eye(family.classes, family.shapes) - np.eye(family.classes, family.shapes, -1)
    by_threshold = signs[:, :, None] * densities
    return np.concatenate([-by_threshold.sum(axis=1, keepdims=True), by_threshold], axis=1)
