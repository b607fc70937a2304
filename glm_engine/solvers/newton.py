"""The one descent loop: take a step from a quadratic model, search along it, and stop on the decrement."""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.solvers.line_search import line_search, objective, slope
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.stopping import ROUNDING_OF_LOSS, Control, Stopping


class Solution(NamedTuple):
    theta: Array
    converged: bool
    point: Point
    """The last point evaluated, one short step before θ, with the last Hessian formed."""
    on_boundary: bool = False
    """Whether the last full step left the family's domain."""
    hessian_is_near: bool = False
    """Whether that Hessian was formed so near θ that it can stand for θ's own."""


def newton(problem: Problem, point: Point, control: Control, model: Quadratic) -> Solution:
    stopping = Stopping(problem, control, point.loss, control.tolerance * model.tightening)
    on_boundary = False
    for iteration in range(control.iterations):
        step = model.step(point)
        decrement = -slope(problem, point, point.theta, step)
        stopping.observe(objective(problem, point), decrement)
        point = point._replace(hessian=model.hessian)
        model.observe(stopping)

        if model.may_crawl and stopping.crawling(iteration) and not on_boundary:
            return Solution(point.theta, True, point)
        if stopping.converged(model.magnitude(point.theta)) or (model.is_fresh and stopping.on_plateau()):
            return Solution(point.theta if on_boundary else point.theta + step, True, point, on_boundary, model.is_near)

        renew = model.is_too_slow(stopping, iteration)
        noise = ROUNDING_OF_LOSS * (stopping.scale + model.magnitude(np.abs(point.theta) + 1))
        found, on_boundary = line_search(problem, point, step, decrement, "observed" if renew else None, noise)
        if found is None and model.is_exact:
            return Solution(point.theta, stopping.within_rounding(), point, on_boundary)
        if found is None or renew:
            point = found or point._replace(hessian=None)
            model.renew(point)
        else:
            model.add_secant(point, found)
            point = found
    return Solution(point.theta, False, point._replace(hessian=model.hessian), on_boundary)
