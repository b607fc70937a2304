"""The one descent loop: take a step from a quadratic model, search along it, and stop on the decrement."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.base import Curvature
from glm_engine.solvers.coordinates import lasso_step
from glm_engine.solvers.hessian import Cholesky, Hessian
from glm_engine.solvers.likelihood import Point

Progress = Callable[[dict[str, Any]], None]
Inverse = Callable[[Array], Array]
_SECANTS = 30
_SETTLED = 1e-11
_STALLED, _MANY = 1e-8, 50


class Objective(Protocol):
    @property
    def cost(self) -> float: ...
    @property
    def count(self) -> int: ...
    @property
    def least_scale(self) -> float: ...
    def at(self, theta: Array, curvature: Curvature = None) -> Point: ...


class Penalty(NamedTuple):
    """Σ lasso · |θ| + Σ ridge · θ² / 2"""

    lasso: Array
    ridge: Array

    @staticmethod
    def none(size: int) -> "Penalty":
        return Penalty(np.zeros(size), np.zeros(size))

    def at(self, theta: Array) -> float:
        return float(self.lasso @ np.abs(theta) + 0.5 * (self.ridge * theta) @ theta)


@dataclass
class Control:
    """When to stop, and the record of the iterations so far."""

    tolerance: float = 1e-6
    """How far from the optimum θ may end, in standard errors."""
    iterations: int = 200
    progress: Progress | None = None
    patient: bool = False
    """Go on even when the loss has settled."""
    slack: float = 0.01
    """With many rows, θ may instead end within a tenth of `tolerance` in units of the residuals."""
    losses: list[float] = field(default_factory=list)

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        self.tick()

    def tick(self, **more: float) -> None:
        """Report, and so give the caller a chance to cancel."""
        if self.progress:
            self.progress({"iteration": len(self.losses), "loss": self.losses[-1] if self.losses else None, **more})


class Solution(NamedTuple):
    theta: Array
    converged: bool
    point: Point
    """The last point evaluated, one short step before θ, with the last Hessian formed."""
    blocked: bool = False
    """Whether the last full step left the family's domain."""
    quadratic: bool = False
    """Whether one Newton step gained all there was, so that the Hessian does not depend on θ."""


def newton(
    objective: Objective,
    point: Point,
    penalty: Penalty,
    control: Control,
    fresh: bool = True,
    first_order: Callable[[Point], Inverse] | None = None,
) -> Solution:
    """`point.hessian` is used for as long as it pays; `fresh` says that it was formed at `point`.

    With `first_order`, that guess at H⁻¹ takes the Hessian's place.
    """
    floor = min(objective.least_scale, abs(point.loss))
    patience = min(0.01 * (objective.cost - 1) ** 2, 0.25)
    model, previous, blocked = _Model(objective, point, penalty, fresh, first_order), math.inf, False
    first, loss, may_stall = False, math.inf, not (first_order or penalty.ridge.any() or penalty.lasso.any())
    for iteration in range(control.iterations):
        before, loss = loss, point.loss + penalty.at(point.theta)
        control.record(loss)
        step = model.step(point)
        decrement = -_slope(point, point.theta, step, penalty)
        scale = abs(loss) + floor
        unit, ratio = scale / objective.count, abs(decrement) / min(previous, scale or 1)
        # The step is still taken, and leaves about `ratio` of what it covers.
        left = abs(decrement) * (min(max(ratio, 1e-7), 1) if previous < math.inf else 1)
        close = left <= control.tolerance**2 * max(unit, scale * control.slack) or abs(
            decrement
        ) <= 1e-29 * model.magnitude(point.theta)
        settled = model.fresh and ratio > 0.1 and decrement <= _SETTLED * scale and not control.patient
        overdue = min(iteration / (3 * _MANY if control.patient else _MANY), 4)
        if may_stall and overdue > 1 and before - loss <= _STALLED * scale * overdue**8 and not blocked:
            # Far along a separating direction the Hessian is singular to rounding, and its steps only crawl.
            return Solution(point.theta, True, point._replace(hessian=model.hessian))
        if close or settled:
            theta = point.theta if blocked else point.theta + step
            return Solution(
                theta, True, point._replace(hessian=model.hessian), blocked, close and ratio < 1e-18 and first
            )
        first = fresh and previous == math.inf
        # A costly Hessian gets one chance to show that it is good already, as it is for a quadratic loss.
        refresh = not first_order and ratio >= patience and (previous < math.inf or objective.cost < 10)
        noise = 1e-8 * (scale + model.magnitude(np.abs(point.theta) + 1))
        found, blocked = _search(objective, point, step, penalty, "observed" if refresh else None, noise)
        if found is None and model.fresh and not model.secants:
            return Solution(point.theta, decrement <= 1e-8 * scale, point._replace(hessian=model.hessian), blocked)
        if found is None or refresh:
            point = found or point._replace(hessian=None)
            model = _Model(objective, point, penalty, True, first_order)
        else:
            model.learn(point, found)
            point = found
        previous = decrement if decrement > 0 else math.inf
    return Solution(point.theta, False, point._replace(hessian=model.hessian), blocked)


def _slope(point: Point, start: Array, step: Array, penalty: Penalty) -> float:
    """The penalised loss's slope at `point`, along the step from `start`."""
    smooth = (point.gradient + penalty.ridge * point.theta) @ step
    return float(smooth + penalty.lasso @ (np.abs(start + step) - np.abs(start)))


def _search(
    objective: Objective, point: Point, step: Array, penalty: Penalty, curvature: Curvature, noise: float
) -> tuple[Point | None, bool]:
    """Shorten the step until the loss falls. Also says whether the full step left the domain."""
    loss, decrement = point.loss + penalty.at(point.theta), -_slope(point, point.theta, step, penalty)
    length, blocked = 1.0, False
    for attempt in range(60 if decrement > 0 else 0):
        theta = point.theta + length * step
        if np.array_equal(theta, point.theta):
            break
        trial = objective.at(theta, None if attempt else curvature)
        if trial.loss == math.inf:
            blocked = True
        elif trial.loss + penalty.at(theta) <= loss - 1e-4 * length * decrement or (
            # Near the optimum rounding hides the fall in the loss, but not the fall in its slope.
            decrement <= noise and abs(_slope(trial, point.theta, step, penalty)) <= 0.5 * decrement
        ):
            return trial, blocked
        length *= 0.5 if attempt < 8 else 0.1
    return None, blocked


class _Model:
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
