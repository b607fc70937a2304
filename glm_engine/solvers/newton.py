"""The one descent loop: take a step from a quadratic model, search along it, and stop on the decrement."""

import math
from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.base import Curvature
from glm_engine.solvers.control import Control, Objective, Penalty, Solution
from glm_engine.solvers.hessian import Inverse
from glm_engine.solvers.likelihood import Point
from glm_engine.solvers.quadratic import Quadratic

_SETTLED = 1e-11
_ROUNDING = 1e-8
# The last pass forms no Hessian of its own if the solver's is from where the decrement was this share of the loss,
# or if the first step left no more than this share of it, so that the loss is quadratic.
_RECENT = 1e-5
_EXACT_STEP = 1e-18
_MANY = 50
# A Hessian is kept while each decrement is below this share of the last, for each squared pass that a new one costs.
_PATIENCE = 0.01
# One that costs this many passes is kept for the second step, however the first went.
_SPARED_COST = 10
_MANY_ROWS = 100_000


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
    model = Quadratic(objective, point, penalty, fresh, first_order)
    stopping = _Stopping(objective, control, point.loss, may_stall=not (first_order or any(map(np.any, penalty))))
    # The dearer a Hessian is, the slower the progress that is put up with before it is formed anew.
    patience = min(_PATIENCE * (objective.cost - 1) ** 2, 0.25)
    # Where it is very dear, that is judged over two steps, and cheap ones make up the digits that Newton's would gain.
    thrifty, blocked, recent = not fresh and control.thrifty(objective, penalty), False, False
    stopping.tolerance /= 100 if thrifty else 1
    for iteration in range(control.iterations):
        step = model.step(point)
        stopping.observe(point.loss + penalty.at(point.theta), -_slope(point, point.theta, step, penalty))
        point = point._replace(hessian=model.hessian)
        recent = stopping.decrement < _RECENT * stopping.scale if model.fresh else recent
        if stopping.stalled(iteration) and not blocked:
            return Solution(point.theta, True, point)
        if stopping.close(model.magnitude(point.theta)) or (model.fresh and stopping.settled()):
            quadratic = fresh and iteration == 1 and stopping.ratio < _EXACT_STEP
            return Solution(point.theta if blocked else point.theta + step, True, point, blocked, recent, quadratic)
        # A Hessian that is costly, or that should not have changed, gets one chance to show that it is good already.
        spared = iteration == 0 and (objective.cost >= _SPARED_COST or objective.quadratic)
        slowness = stopping.ratio * min(stopping.last_ratio, 1) if thrifty else stopping.ratio
        refresh = not (first_order or spared) and slowness >= patience
        noise = _ROUNDING * (stopping.scale + model.magnitude(np.abs(point.theta) + 1))
        found, blocked = _search(objective, point, step, penalty, "observed" if refresh else None, noise)
        if found is None and model.fresh and not model.secants:
            return Solution(point.theta, stopping.decrement <= _ROUNDING * stopping.scale, point, blocked)
        if found is None or refresh:
            point = found or point._replace(hessian=None)
            model = Quadratic(objective, point, penalty, True, first_order)
        else:
            model.learn(point, found)
            point = found
    return Solution(point.theta, False, point._replace(hessian=model.hessian), blocked)


class _Stopping:
    """The three ways in which a descent can be over. The decrement is twice what the step expects to gain."""

    def __init__(self, objective: Objective, control: Control, first_loss: float, may_stall: bool) -> None:
        self.control, self.count, self.may_stall = control, objective.count, may_stall
        self.tolerance = control.tolerance
        self.floor = min(objective.least_scale, abs(first_loss))
        self.loss = self.decrement = self.ratio = math.inf

    def observe(self, loss: float, decrement: float) -> None:
        self.control.record(loss)
        previous = self.decrement if self.decrement > 0 else math.inf
        self.fall, self.loss, self.decrement, self.scale = self.loss - loss, loss, decrement, abs(loss) + self.floor
        self.last_ratio, self.ratio = self.ratio, abs(decrement) / min(previous, self.scale or 1)
        # The last step is still taken, and leaves about `ratio` of what it covers.
        self.left = abs(decrement) * (min(max(self.ratio, 1e-7), 1) if previous < math.inf else 1)

    def close(self, magnitude: float) -> bool:
        """θ is within the tolerance of the optimum, or within its own rounding."""
        unit = self.scale * max(1 / self.count, min(self.count / _MANY_ROWS, 1) * self.control.slack)
        return self.left <= self.tolerance**2 * unit or abs(self.decrement) <= 1e-29 * magnitude

    def settled(self) -> bool:
        """Newton's steps converge only linearly and the loss no longer moves, as under separation."""
        return self.ratio > 0.1 and self.decrement <= _SETTLED * self.scale and not self.control.patient

    def stalled(self, iteration: int) -> bool:
        """Far along a separating direction the Hessian is singular to rounding, and its steps only crawl."""
        overdue = min(iteration / (3 * _MANY if self.control.patient else _MANY), 4)
        return self.may_stall and overdue > 1 and self.fall <= _ROUNDING * self.scale * overdue**8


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
