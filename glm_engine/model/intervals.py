"""Confidence intervals of the mean, made on the link scale."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.matrix import Design
from glm_engine.families.base import Family, Predictors
from glm_engine.families.special import critical_value, expit

_VALUES_AT_ONCE = 2**16


def interval(
    family: Family, design: Design, eta: Predictors, root: Array, level: float, df: int | None
) -> tuple[Array, Array]:
    """`root` is columns × predictors × rank. A bound that is infinite is NaN."""
    covariance, z = _covariance(design, root), critical_value(level, df)
    if family.target in ("classes", "shares"):
        centre, slopes = _logits(family, np.array(np.broadcast_arrays(*eta)))
        reach = z * np.sqrt(np.maximum((slopes * (covariance @ slopes)).sum(axis=1), 0))
        return expit(centre - reach), expit(centre + reach)
    link, reach = family.link, z * np.sqrt(covariance[:, 0, 0])
    ends = np.array([link.mean(np.clip(eta[0] + side * reach, link.low, link.high)) for side in (-1, 1)])
    mean = link.mean(eta[0])
    # Across a pole of the link the mean is unbounded, and both ends fall on one side of it.
    lower, upper = ends.min(axis=0), ends.max(axis=0)
    valid = (lower <= mean) & (mean <= upper)
    return np.where(valid & np.isfinite(lower), lower, np.nan), np.where(valid & np.isfinite(upper), upper, np.nan)


def _covariance(design: Design, root: Array) -> Array:
    """Rows × predictors × predictors."""
    rows, (columns, size, rank) = len(design.dense), root.shape
    flat, step = root.reshape(columns, size * rank), max(_VALUES_AT_ONCE // max(size * rank, 1), 64)
    covariance = np.empty((rows, size, size))
    for start in range(0, rows, step):
        part = design.take(slice(start, start + step)).times(flat).reshape(-1, size, rank)
        covariance[start : start + step] = part @ part.swapaxes(1, 2)
    return covariance


def _logits(family: Family, eta: Array) -> tuple[Array, Array]:
    """Each share's logit, and its slope in each predictor for the delta method."""

    def logits(moved: Array) -> Array:
        shares = np.maximum(family.mean(moved), 1e-300)
        others = shares @ (1 - np.eye(shares.shape[1]))
        return np.asarray(np.log(shares) - np.log(others))

    steps = 1e-5 * np.eye(len(eta))[:, :, None]
    return logits(eta), np.stack([(logits(eta + step) - logits(eta - step)) / 2e-5 for step in steps], axis=1)
