"""How the descent loop is driven: plainly, on a working set, without a Hessian, or in from a boundary."""

from dataclasses import replace
from functools import partial

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.solvers.dual import dual_start, suits_dual
from glm_engine.solvers.gradient import batch_steps, row_steps
from glm_engine.solvers.hessian_free import HessianFree
from glm_engine.solvers.newton import Solution, newton
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import FirstOrder, Quadratic
from glm_engine.solvers.stopping import Control

# With more coefficients than this, a lasso's Hessian costs more than finding out which of them stay 0.
_SCREEN_ABOVE = 600
# With more coefficients than this, products with sparse columns are quicker than their Hessian.
_HESSIAN_FREE_ABOVE = 200
# Such a lasso usually ends within so many iterations. If not, the Hessian of up to so many coefficients is affordable.
_LASSO_ITERATIONS, _MOST_KEPT = 20, 2500
# The working set may double in each round, and starts from this many.
_LEAST_ENTERING = 50
# A coefficient whose gradient is this share of its lasso weight is likely to leave 0 once the others have moved.
_LIKELY_TO_ENTER = 0.9
# A ridge whose Hessian costs this many gradients is solved sooner by gradients alone.
_FIRST_ORDER_COST = 300
# The barrier's margins, as shares of the target's mean. Each optimum must be a good start for the next.
_MARGINS = (0.3, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10)
# An optimum inside the domain is reached within about so many iterations.
_INSIDE_ITERATIONS = 10
# How near to the edge, as a share of the typical η, a row raises the suspicion; and with the barrier, confirms it.
_NEAR_EDGE, _ON_EDGE = 1e-7, 1e-4


def solve(problem: Problem, start: Point, control: Control, is_fresh: bool = True) -> Solution:
    """`start.hessian` is used for as long as it pays; `is_fresh` says that it was formed at `start`."""
    family = problem.family
    if not (np.isfinite(family.edges).any() and np.isfinite([family.link.low, family.link.high]).any()):
        return _descend(problem, start, control, is_fresh)
    brief = replace(control, iterations=min(control.iterations, _INSIDE_ITERATIONS))
    found = _descend(problem, start, brief, is_fresh)
    if found.converged and not found.on_boundary and not _at_edge(problem, found.theta, _NEAR_EDGE):
        return found
    return _from_inside(problem, start.theta, control)


def starts_with_hessian(problem: Problem, control: Control) -> bool:
    return control.method == "newton" and not (
        _is_hessian_free(problem) or _is_screened(problem) or _is_too_wide(problem)
    )


def _descend(problem: Problem, point: Point, control: Control, is_fresh: bool) -> Solution:
    if control.method == "newton" and _is_hessian_free(problem):
        return _without_hessian(problem, point, control)
    if _is_screened(problem):
        return _on_working_set(problem, point, control)
    if starts_with_hessian(problem, control):
        return newton(problem, point, control, Quadratic(problem, point, control, is_fresh))
    guess = partial(row_steps, problem, control.seed) if control.method == "sgd" else partial(batch_steps, problem)
    strict = replace(control, stops_on_plateau=False, loosens_with_rows=False)
    if control.method != "newton":
        return newton(problem, point, strict, FirstOrder(problem, guess))
    found = newton(problem, point, replace(strict, iterations=5 * control.iterations), FirstOrder(problem, guess))
    return found if found.converged else newton(problem, found.point, control, Quadratic(problem, found.point, control))


def _without_hessian(problem: Problem, point: Point, control: Control) -> Solution:
    """Among nearly equal columns a weak lasso crawls. The Hessian of those that it has kept then finishes the job."""
    model, left = HessianFree(problem, control), control.iterations - _LASSO_ITERATIONS
    if suits_dual(problem, point):
        point = dual_start(problem, point, control)
    if left <= 0 or not problem.strengths.lasso.any():
        return newton(problem, point, control, model)
    found = newton(problem, point, replace(control, iterations=_LASSO_ITERATIONS), model)
    if found.converged:
        return found
    rest, kept = replace(control, iterations=left), np.count_nonzero(found.theta)
    if kept + problem.layout.coding.shape.coded * problem.family.predictors <= _MOST_KEPT:
        return _on_working_set(problem, found.point, rest)
    return newton(problem, found.point, rest, model)


def _from_inside(problem: Problem, theta: Array, control: Control) -> Solution:
    """Where the optimum is on the domain's boundary, a line search stalls at the first wall that it meets.

    Moving the target off its edge by a margin adds a logarithmic barrier, which then fades as the margin does.
    """
    hessian = None
    for margin in _MARGINS:
        inside = problem.on(problem.rows.for_family(problem.family, margin * _typical(problem)))
        point = inside.at(theta)
        if hessian:
            # A step on the last margin's Hessian follows the optimum, where one on its own would hit the wall.
            point, once = point._replace(hessian=hessian), Control(iterations=1)
            point = newton(inside, point, once, Quadratic(inside, point, once, False)).point._replace(hessian=None)
        found = _descend(inside, point, control, True)
        theta, hessian = found.point.theta, found.point.hessian
    on_boundary = _at_edge(problem, theta, _ON_EDGE)
    return found._replace(theta=theta if on_boundary else found.theta, on_boundary=on_boundary)


def _on_working_set(problem: Problem, point: Point, control: Control) -> Solution:
    """Most coefficients of a wide lasso stay 0. Fit those that may not, and let in any whose gradient objects."""
    lasso, found = problem.strengths.lasso, None
    chosen = (point.theta != 0) | (lasso == 0)
    while True:
        pressure = np.where(chosen, 0, np.abs(point.gradient) / np.maximum(lasso, 1e-300))
        if found and not (found.converged and (pressure > 1 + 1e-9).any()):
            return Solution(point.theta, found.converged, point, found.on_boundary)
        entering = np.argsort(-pressure)[: max(_LEAST_ENTERING, np.count_nonzero(chosen))]
        chosen[entering[pressure[entering] > _LIKELY_TO_ENTER]] = True
        part = problem.holding(~chosen, point.theta)
        first = point._replace(theta=point.theta[chosen], gradient=point.gradient[chosen], hessian=None)
        found = newton(part, first, control, Quadratic(part, first, control))
        theta = np.zeros(problem.size)
        theta[chosen] = found.theta
        point = problem.at(theta)


def _typical(problem: Problem) -> float:
    """The target's mean, against which nearness to an edge is measured, so that its unit does not matter."""
    return float(problem.rows.profile.target.mean[0]) or 1e-10


def _at_edge(problem: Problem, theta: Array, within: float) -> bool:
    near = within * (abs(problem.family.link.eta(_typical(problem))) or 1)
    return bool(problem.total(theta, lambda _, eta: np.count_nonzero(np.abs(eta[0]) < near)))


def _is_hessian_free(problem: Problem) -> bool:
    """It takes an elastic net on every slope, and blocks that hold the model's own columns."""
    strengths, layout = problem.strengths, problem.layout
    if not problem.rows.is_sparse or problem.size <= _HESSIAN_FREE_ABOVE or type(problem) is not Problem:
        return False
    is_plain = layout.coding.lookup is None and strengths.coupling is None and not problem.inequalities
    return is_plain and bool((strengths.penalised | (layout.columns == 0)).all())


def _is_screened(problem: Problem) -> bool:
    return problem.size > _SCREEN_ABOVE and bool(problem.strengths.lasso.any()) and not problem.inequalities


def _is_too_wide(problem: Problem) -> bool:
    """Only a ridge on every slope keeps the problem well enough conditioned for gradients."""
    strengths, layout = problem.strengths, problem.layout
    is_ridge = not strengths.lasso.any() and strengths.ridge.any() and strengths.ridge[layout.columns > 0].all()
    return bool(
        is_ridge and problem.hessian_cost > _FIRST_ORDER_COST and not (layout.coding.large or problem.inequalities)
    )
