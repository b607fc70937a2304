"""The quadratic model from which each step is taken."""

from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.solvers.control import Objective, Penalty
from glm_engine.solvers.coordinates import lasso_step
from glm_engine.solvers.hessian import Hessian, Inverse
from glm_engine.solvers.likelihood import Point

_SECANTS = 30


class Quadratic:
    """A quadratic model of the loss: a Hessian, corrected by the gradients seen since it was formed (L-BFGS)."""

    def __init__(
        self,
        objective: Objective,
        point: Point,
        penalty: Penalty,
        fresh: bool,
        first_order: Callable[[Point], Inverse] | None,
    ) -> None:
        self.penalty, self.first_order, self.fresh = penalty, first_order, fresh or point.hessian is None
        self.secants: list[tuple[Array, Array, float]] = []
        self.hessian: Hessian | None = None
        self.diagonal = np.zeros(len(point.theta))
        if first_order:
            self.inverse = first_order(point)
            return
        hessian = point.hessian or objective.at(point.theta, "observed").hessian
        assert hessian is not None
        if (inverse := hessian.solver(penalty.ridge)) is None:
            # Far from the optimum the observed curvature need not be positive. The expected one always is.
            hessian, self.fresh = objective.at(point.theta, "expected").hessian or hessian, True
            inverse = hessian.solver(penalty.ridge) or Cholesky.forced(hessian.full() + np.diag(penalty.ridge)).solve
        self.hessian, self.inverse, self.diagonal = hessian, inverse, hessian.diagonal()
        self.matrix = hessian.full() + np.diag(penalty.ridge) if penalty.lasso.any() else None

    def magnitude(self, theta: Array) -> float:
        """The size of the terms whose rounding limits what can be gained."""
        return float(self.diagonal @ np.square(theta))

    def step(self, point: Point) -> Array:
        gradient = point.gradient + self.penalty.ridge * point.theta
        if self.hessian and self.matrix is not None:
            return lasso_step(self.matrix, gradient, point.theta, self.penalty.lasso)
        shares = []
        for moved, changed, product in reversed(self.secants):
            shares.append(moved @ gradient / product)
            gradient = gradient - shares[-1] * changed
        inverse = self.first_order(point) if self.first_order and self.secants else self.inverse
        step = inverse(gradient)
        if self.first_order and self.secants:
            _, changed, product = self.secants[-1]
            step *= product / abs(changed @ inverse(changed))
        for (moved, changed, product), share in zip(self.secants, reversed(shares), strict=True):
            step += (share - changed @ step / product) * moved
        return -step

    def learn(self, old: Point, new: Point) -> None:
        moved = new.theta - old.theta
        changed = new.gradient - old.gradient + self.penalty.ridge * moved
        self.fresh = self.first_order is not None
        if (product := float(moved @ changed)) > 0:
            self.secants = [*self.secants[1 - _SECANTS :], (moved, changed, product)]
