"""The strengths of smooths and random effects that maximise Laplace's approximation to the marginal likelihood.

It alternates between θ at given strengths, and the strengths that are best for the quadratic model at that θ. That
model knows how the information changes with θ, so the two meet at the optimum of mgcv's `method="REML"`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.leverage import RowVariance
from glm_engine.data.columns import Array
from glm_engine.errors import FitError, InputError
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.linalg.factorization import Factorization
from glm_engine.selection.priors import Priors
from glm_engine.selection.working_model import Trial, WorkingModel
from glm_engine.solvers.line_search import line_search, slope
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import ROUNDING_OF_LOSS, Control
from glm_engine.solvers.strengths import Strengths
from glm_engine.terms.penalties import TermPenalty

# What further rounds could still gain in log-likelihood. With many rows a round is dear, and the strengths are so well
# known that the second, a twentieth of their standard error, changes nothing that is reported.
_SETTLED, _SETTLED_ON_MANY_ROWS, _MANY_ROWS = 1e-6, 1e-3, 100_000
# If the rounds run out, a gain below this is still far inside the strengths' own uncertainty.
_ACCEPTABLE = 1e-2
_ROUNDS = 100
# The tolerance for θ before the first round. A quadratic model from further off could mislead.
_ROUGH = 0.03
# A quadratic model whose optimum has less than this share of its first loss has lost that many digits.
_CANCELLED = 1e-6
# For the curvature's derivative by differences, which need only a few digits.
_NUDGE = 1e-6


class Smoothing(NamedTuple):
    priors: Priors
    parameters: Array
    dispersion: float
    """REML's own φ. The priors' covariance is φ S⁻¹."""

    @property
    def strengths(self) -> Strengths:
        return self.priors.strengths(self.priors.precisions(self.parameters))


def reml(
    problem: Problem, point: Point, penalties: list[TermPenalty], control: Control, last: Smoothing | None, drifts: bool
) -> tuple[Problem, Point, Smoothing]:
    """The problem with its strengths chosen, and a point near its optimum.

    Unless `drifts`, the information is taken as fixed in each round.
    """
    family, own = problem.family, problem.strengths
    assert point.hessian is not None
    last = last if last and last.priors.size == problem.size else None
    priors = last.priors if last else Priors.of(penalties, problem.layout, point.hessian)
    parameters = last.parameters if last else np.zeros(priors.bounds.shape[1])
    problem = problem.penalised(own + priors.strengths(priors.precisions(parameters)))
    is_exact = family.quadratic and not own.lasso.any()
    drifts = drifts and family.predictors == 1 and not family.quadratic
    settled = _SETTLED if problem.rows.count < _MANY_ROWS else _SETTLED_ON_MANY_ROWS
    dispersion, gain, share = 1.0, np.inf, 1.0
    for round_ in range(_ROUNDS):
        if round_ or not is_exact:
            point = _after_step(problem, point, control) if round_ else _near_optimum(problem, point, control)
        model = _working_model(problem, point, own, priors, dispersion if round_ else None)
        first = model.at(parameters)
        if drifts and round_:
            model.drift = _drift(problem, point.theta, first.factorization, model.moving)
        best = model.minimise(first)
        before, dispersion = gain, model.dispersion(best)
        gain = model.criterion(first) - model.criterion(best) + _distance(model, best, problem) / dispersion
        # Rounds that gain no less than the one before are swinging, and are damped.
        share = share / 2 if gain >= before and round_ > 2 else share
        best = best if share == 1 else model.at(parameters + share * (best.parameters - parameters))
        parameters, tilt = best.parameters, _tilt(model, best, problem.layout.shapes)
        problem = problem.penalised(best.strengths if tilt is None else replace(best.strengths, tilt=tilt))
        control.record(best.loss)
        # The gains shrink geometrically, so the next is foreseen.
        is_settled = round_ > 0 and gain * min(gain / before, 1) < settled if before > 0 else True
        if is_settled or (is_exact and best.loss > _CANCELLED * point.loss):
            break
    else:
        if gain > _ACCEPTABLE:
            raise FitError("REML did not settle on the strengths of the smooths and random effects. Use fewer of them.")
    return problem, point, Smoothing(priors, parameters, dispersion)


def _near_optimum(problem: Problem, point: Point, control: Control) -> Point:
    """With its Hessian."""
    solution = solve(problem, point, replace(control.rough(_ROUGH), loosens_with_rows=True))
    near = problem.at(solution.theta, "observed")
    return _convex(problem, near if near.hessian else problem.at(solution.point.theta, "observed"))


def _after_step(problem: Problem, point: Point, control: Control) -> Point:
    """One iteration of Newton's method, which is all that θ needs to follow the strengths."""
    model = Quadratic(problem, point, control)
    step = model.step(point)
    noise = ROUNDING_OF_LOSS * (abs(point.loss) + problem.least_scale)
    found = line_search(problem, point, step, -slope(problem, point, point.theta, step), "observed", noise).point
    return point if found is None else _convex(problem, found if found.hessian else problem.at(found.theta, "observed"))


def _convex(problem: Problem, point: Point) -> Point:
    """Where the observed information is not positive, the expected one stands in."""
    assert point.hessian is not None
    return point if problem.strengths.added_to(point.hessian).factorization else problem.at(point.theta, "expected")


def _working_model(problem: Problem, point: Point, own: Strengths, priors: Priors, last: float | None) -> WorkingModel:
    family, rows, is_shape = problem.family, problem.rows, np.arange(problem.size) < problem.layout.shapes
    moving = ~is_shape & ((point.theta != 0) | (own.lasso == 0))
    if not family.estimates_dispersion:
        return WorkingModel(point, own, priors, moving, None)
    dispersion = last or 2 * point.loss / rows.count
    count = rows.blocks.sum(lambda block: family.dispersion_count(block.y, block.weight, dispersion))
    unpenalised = int(np.count_nonzero(moving & (problem.strengths.ridge == 0)))
    unpenalised -= point.hessian.redundancy[0] if point.hessian and not own.ridge[-1] else 0
    if min(count, rows.count) <= unpenalised:
        raise InputError(f"There are too few rows for {unpenalised} coefficients, a dispersion and REML. Add rows.")
    return WorkingModel(point, own, priors, moving, count - unpenalised)


def _distance(model: WorkingModel, best: Trial, problem: Problem) -> float:
    """What θ and the shape parameters could still gain at the best strengths, roughly."""
    point, shapes = model.point, problem.layout.shapes
    assert point.hessian is not None
    step = best.theta - point.theta
    gain = 0.5 * step @ (point.hessian @ step + best.strengths.times(step))
    if (tilt := _tilt(model, best, shapes)) is not None:
        gain += 0.5 * np.sum(np.square(point.gradient + tilt)[:shapes] / np.abs(point.hessian.diagonal()[:shapes]))
    return float(gain)


def _drift(problem: Problem, theta: Array, factorization: Factorization, moving: Array) -> Array | None:
    """The gradient of ½ log |H + S| in θ: half of each row's xᵀ(H + S)⁻¹x times its curvature's derivative."""
    family, variance = problem.family, RowVariance.of(factorization, problem.layout.holding(~moving, theta))

    def third_derivatives(block: Block, eta: Predictors, found: Derivatives) -> int:
        assert found.curvature is not None
        half = 0.5 * variance.at(block)
        for at in range(len(eta)):
            nudge = _NUDGE * (np.abs(eta[at]) if family.link.bend and not family.link.takes_zero else 1)
            nudged = [part + nudge if k == at else part for k, part in enumerate(eta)]
            change = family.derive(block.y, nudged, "observed").diagonal[0] - found.curvature[0, 0]
            found.slope[at] = half * change / nudge
        return 0

    point = problem.likelihood(theta, "observed", third_derivatives, summed=False)
    return point.gradient if point.loss < np.inf else None


def _tilt(model: WorkingModel, best: Trial, shapes: int) -> Array | None:
    """The derivative of ½ log |H + S| in each shape parameter, with the coefficients following it."""
    if model.drift is None or not shapes:
        return None
    assert model.point.hessian is not None
    total = model.drift - model.point.hessian @ model.solve(best.factorization, model.drift)
    return np.where(np.arange(len(total)) < shapes, total, 0)
