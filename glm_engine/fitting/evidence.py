"""What a summary needs from the rows, whether they were seen in this fit or in one that it updates."""

import math
from dataclasses import dataclass, field

import numpy as np

from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.families.base import Family
from glm_engine.fitting.conclusion import Conclusion
from glm_engine.inference.update_error import Drift
from glm_engine.model.file import Expansion, Undetermined
from glm_engine.model.summary import Finding
from glm_engine.solvers.control import Solution


@dataclass(frozen=True)
class Seen:
    """All the rows that a model has learned from, in this fit and in those it updates."""

    rows: int
    weight: float
    prior_weight: float
    low: Array
    high: Array
    cell_weights: Array
    spread: Array
    findings: list[Finding]
    aliased: Array = field(default_factory=lambda: np.empty(0, np.intp))
    undetermined: Undetermined | None = None
    drift: Drift | None = None
    update_error: float | None = None

    @staticmethod
    def of(rows: Rows, found: list[Finding]) -> "Seen":
        profile, numbers = rows.profile, rows.profile.numbers
        weights = profile.target.weight, profile.prior_weight
        return Seen(rows.count, *weights, numbers.low, numbers.high, profile.cell_weights, rows.spread, found)


@dataclass(frozen=True)
class Baseline:
    """What the log-likelihood and the null deviance need beyond the last pass."""

    dispersion: float
    saturated: float
    null_deviance: float
    null: Expansion | None

    @staticmethod
    def with_null(dispersion: float, saturated: float, conclusion: Conclusion, null: Solution | None) -> "Baseline":
        if not (null and null.point.hessian):
            return Baseline(dispersion, saturated, math.nan, None)
        loss = null.point.loss + 0.5 * float(null.point.gradient @ (null.theta - null.point.theta))
        # The deviance differs from twice the loss by a constant of the target alone.
        null_deviance = max(conclusion.residuals.deviance - 2 * conclusion.point.loss + 2 * loss, 0)
        expansion = Expansion(theta=null.theta.tolist(), loss=loss, hessian=null.point.hessian.full().tolist())
        return Baseline(dispersion, saturated, null_deviance, expansion)


def likelihood_dispersion(family: Family, deviance: float, seen: Seen) -> float:
    observations = family.observations(seen.rows, seen.weight)
    return np.float64(max(deviance, 0) / observations if family.estimates_dispersion else 1)
