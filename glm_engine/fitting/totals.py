"""What a summary needs from the rows, whether they were seen in this fit or in one that it updates."""

import math
from dataclasses import dataclass, field

import numpy as np

from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.families.base import Family
from glm_engine.inference.update_error import Drift
from glm_engine.model.file import Expansion, Undetermined
from glm_engine.model.search import Search
from glm_engine.model.summary import Finding
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.newton import Solution


@dataclass(frozen=True)
class Totals:
    """Over all the rows that a model has learned from."""

    rows: int
    weight: float
    prior_weight: float
    low: Array
    high: Array
    column_weights: Array
    spread: Array
    findings: list[Finding]
    aliased: Array = field(default_factory=lambda: np.empty(0, np.intp))
    undetermined: Undetermined | None = None
    drift: Drift | None = None
    update_error: float | None = None
    auto: Search | None = None

    @staticmethod
    def of(rows: TrainingSet, found: list[Finding]) -> "Totals":
        profile, numbers = rows.profile, rows.profile.numbers
        weights = profile.target.weight, profile.prior_weight
        return Totals(rows.count, *weights, numbers.low, numbers.high, rows.column_weights, rows.given.spread, found)

    def likelihood_dispersion(self, family: Family, deviance: float) -> float:
        observations = family.observations(self.rows, self.weight)
        return np.float64(max(deviance, 0) / observations if family.estimates_dispersion else 1)


@dataclass(frozen=True)
class Baseline:
    """What the log-likelihood and the null deviance need beyond the last pass."""

    dispersion: float
    saturated: float
    null_deviance: float
    null: Expansion | None

    @staticmethod
    def with_null(dispersion: float, saturated: float, fit: Fit, null: Solution | None) -> "Baseline":
        if not (null and null.point.hessian):
            return Baseline(dispersion, saturated, math.nan, None)
        loss = null.point.loss + 0.5 * float(null.point.gradient @ (null.theta - null.point.theta))
        # The deviance differs from twice the loss by a constant of the target alone.
        null_deviance = max(fit.residuals.deviance - 2 * fit.point.loss + 2 * loss, 0)
        expansion = Expansion(theta=null.theta.tolist(), loss=loss, hessian=null.point.hessian.dense.tolist())
        return Baseline(dispersion, saturated, null_deviance, expansion)
