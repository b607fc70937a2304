"""A likelihood with something added: Firth's penalty, or what earlier rows taught."""

from dataclasses import dataclass

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import Curvature, Derivatives, Predictors
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.likelihood import Likelihood, Point


@dataclass(frozen=True)
class _Added:
    likelihood: Likelihood

    @property
    def cost(self) -> float:
        return self.likelihood.cost

    @property
    def count(self) -> int:
        return self.likelihood.count

    @property
    def least_scale(self) -> float:
        return self.likelihood.least_scale

    @property
    def quadratic(self) -> bool:
        return self.likelihood.quadratic


class Firth(_Added):
    """The loss less ½ log det of the information."""

    @property
    def cost(self) -> float:
        """The curvature below is only close, so it pays to keep it and let the secants mend it."""
        return 100.0

    def at(self, theta: Array, curvature: Curvature = None) -> Point:
        likelihood, family = self.likelihood, self.likelihood.family
        plain = likelihood.at(theta, "expected")
        if plain.hessian is None or (factor := Cholesky.of(plain.hessian.full(), jitters=(0.0,))) is None:
            return Point(theta, np.inf, theta, None)
        root = likelihood.spread_out(factor.root())[0]

        def adjust(block: Block, eta: Predictors, found: Derivatives) -> int:
            assert found.curvature is not None
            variance = sum(
                np.square(block.times(root.T[at : at + 64])).sum(axis=0) for at in range(0, root.shape[1], 64)
            )
            leverage = found.curvature[0, 0] * variance
            found.slope[0] -= 0.5 * leverage * family.skew(eta[0])
            found.curvature[0, 0] *= 1 + leverage * block.weight
            return 0

        return likelihood.at(theta, "expected", adjust)._replace(loss=plain.loss - 0.5 * factor.log_determinant())


@dataclass(frozen=True)
class WithPrior(_Added):
    """The loss plus the earlier rows' loss, expanded to second order about `prior.theta`."""

    prior: Point

    def earlier(self, theta: Array) -> Point:
        assert self.prior.hessian is not None
        moved = theta - self.prior.theta
        change = self.prior.hessian.full() @ moved
        loss = self.prior.loss + float((self.prior.gradient + 0.5 * change) @ moved)
        return Point(theta, loss, self.prior.gradient + change, self.prior.hessian)

    def added(self, point: Point) -> Point:
        earlier = self.earlier(point.theta)
        assert earlier.hessian is not None
        hessian = point.hessian and Hessian.dense(point.hessian.full() + earlier.hessian.full())
        return Point(point.theta, point.loss + earlier.loss, point.gradient + earlier.gradient, hessian, point.watched)

    def at(self, theta: Array, curvature: Curvature = None) -> Point:
        return self.added(self.likelihood.at(theta, curvature))
