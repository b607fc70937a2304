"""Confidence intervals of the mean, made on the link scale, and prediction intervals of a new outcome."""

from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.matrix import Design
from glm_engine.families.base import Family, Predictors
from glm_engine.families.special import critical_value, expit, two_sided_p
from glm_engine.model.summary import Statistics

# Between so many ways to share out the two errors, the best is missed by at most 0.5% of the interval's half-width.
_ANGLES = 9
# A quantile further out than this many standard deviations is lost in rounding, since its level is 1 − 10⁻¹².
_FARTHEST = 7.0


def interval(
    family: Family, design: Design, eta: Predictors, root: Array, level: float, df: int | None
) -> tuple[Array, Array]:
    """`root` is columns × predictors × rank. A bound that is infinite is NaN."""
    covariance, z = predictor_covariance(design, root), critical_value(level, df)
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


def prediction_interval(
    family: Family,
    summary: Statistics,
    eta: Predictors,
    error: Array,
    level: float,
    quantile: Callable[[float, Predictors], Array],
) -> tuple[Array, Array]:
    """`error` is η's standard error, and `quantile` gives those of y at a level, if the predictors were exact.

    A new y has two independent errors: its own, and that of η. On the normal scale they lie on a circle whose radius
    is the critical value, and each bound is the most extreme y on that circle.
    """
    radius = _radius(family, summary, level)
    if family.quadratic:
        reach = radius * np.sqrt(error * error + (summary.dispersion or 0))
        return eta[0] - reach, eta[0] + reach
    link, bounds = family.link, []
    rises = -1 if link.name.startswith("inverse") else 1
    for side in (-1, 1):
        candidates = []
        for angle in np.linspace(0, np.pi / 2, _ANGLES):
            own = min(radius * np.cos(angle), _FARTHEST)
            tail = float(two_sided_p(np.array(own), None)) / 2
            moved = np.clip(eta[0] + side * rises * radius * np.sin(angle) * error, link.low, link.high)
            # Across a pole of the link the mean is unbounded.
            moved = np.where((rises < 0) & (moved * eta[0] <= 0), np.nan, moved)
            candidates.append(side * quantile(tail if side < 0 else 1 - tail, [moved, *eta[1:]]))
        bounds.append(side * np.max(candidates, axis=0))
    return bounds[0], bounds[1]


def _radius(family: Family, summary: Statistics, level: float) -> float:
    """Student's t allows for an estimated spread. A maximum-likelihood one is also too small, by its lost freedom."""
    if not (family.shapes and summary.df_residual):
        return critical_value(level, summary.df_test)
    df = summary.df_test or max(int(summary.df_residual), 1)
    return critical_value(level, df) * float(np.sqrt(summary.rows / summary.df_residual))


def predictor_covariance(design: Design, root: Array) -> Array:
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
