"""Firth's bias reduction: the loss less ½ log det of the information."""

from dataclasses import dataclass

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.leverage import RowVariance
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Information, Predictors
from glm_engine.solvers.problem import Point, Problem

# Its curvature is only close, so it pays to keep that and let the secants mend it. A high cost has that effect.
_AS_IF_COST = 100.0


@dataclass(frozen=True)
class FirthProblem(Problem):
    @property
    def hessian_cost(self) -> float:
        return _AS_IF_COST

    def at(self, theta: Array, information: Information = None) -> Point:
        family, plain = self.family, self.likelihood(theta, "expected")
        factorization = plain.hessian and plain.hessian.factorization
        if not factorization or factorization.cholesky.jitter:
            return Point(theta, np.inf, theta, None)
        variance = RowVariance.of(factorization, self.layout, [0])

        def adjust(block: Block, eta: Predictors, found: Derivatives) -> int:
            assert found.curvature is not None
            leverage = found.curvature[0, 0] * variance.at(block)
            found.slope[0] -= 0.5 * leverage * family.skew(eta[0])
            found.curvature[0, 0] *= 1 + leverage * block.weight
            return 0

        adjusted = self.likelihood(theta, "expected", adjust)
        return adjusted._replace(loss=plain.loss - 0.5 * factorization.log_determinant())
