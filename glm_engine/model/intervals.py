"""Confidence intervals of the mean, made on the link scale."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.matrix import Design
from glm_engine.families.base import Family, Predictors
from glm_engine.families.special import critical_value, expit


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
    columns, size, rank = root.shape
    roots = design.times(root.reshape(columns, size * rank)).reshape(len(design.dense), size, rank)
    return np.asarray(roots @ roots.swapaxes(1, 2))


def _logits(family: Family, eta: Array) -> tuple[Array, Array]:
    """Each share's logit, and its slope in each predictor for the delta method."""
    all_but_one = 1 - np.eye(family.classes)

    def logits(moved: Array) -> Array:
        shares = np.maximum(family.mean(moved), 1e-300)
        return np.asarray(np.log(shares) - np.log(shares @ all_but_one))

    steps = 1e-5 * np.eye(len(eta))[:, :, None]
    return logits(eta), np.stack([(logits(eta + step) - logits(eta - step)) / 2e-5 for step in steps], axis=1)
