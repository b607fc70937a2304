"""Backtracking: shorten a step until the loss falls."""

import math
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.base import Information
from glm_engine.solvers.problem import Point, Problem

# Armijo's condition: a step must gain this share of what its slope promises.
_SUFFICIENT_DECREASE = 1e-4
# A step that so many halvings do not mend is off by orders of magnitude, so it is then cut tenfold.
_HALVINGS = 8
_ATTEMPTS = 60


class LineSearch(NamedTuple):
    point: Point | None
    """None if no length lowers the loss."""
    left_domain: bool
    """Whether a longer step gave some row no valid mean."""


def objective(problem: Problem, point: Point) -> float:
    return point.loss + problem.strengths.value(point.theta)


def slope(problem: Problem, point: Point, start: Array, step: Array) -> float:
    """The objective's slope at `point`, along the step from `start`."""
    smooth = (point.gradient + problem.strengths.gradient(point.theta)) @ step
    return float(smooth + problem.strengths.lasso @ (np.abs(start + step) - np.abs(start)))


def line_search(
    problem: Problem, point: Point, step: Array, decrement: float, information: Information, noise: float
) -> LineSearch:
    """The full step is tried with that `information`. `noise` is the rounding in the loss."""
    start, length, left_domain = objective(problem, point), 1.0, False
    for attempt in range(_ATTEMPTS if decrement > 0 else 0):
        theta = point.theta + length * step
        if np.array_equal(theta, point.theta):
            break
        trial = problem.at(theta, None if attempt else information)
        if trial.loss == math.inf:
            left_domain = True
        elif objective(problem, trial) <= start - _SUFFICIENT_DECREASE * length * decrement:
            return LineSearch(trial, left_domain)
        elif decrement <= noise and abs(slope(problem, trial, point.theta, step)) <= 0.5 * decrement:
            # Near the optimum rounding hides the fall in the loss, but not the fall in its slope.
            return LineSearch(trial, left_domain)
        length *= 0.5 if attempt < _HALVINGS else 0.1
    return LineSearch(None, left_domain)
