"""The strengths of smooths and random effects that maximise Laplace's approximation to the marginal likelihood.

It alternates between θ at given strengths, and the strengths that are best for the quadratic model at that θ. That
model knows how the information changes with θ, so the two meet at the optimum of mgcv's `method="REML"`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import FitError, InputError
from glm_engine.selection.log_determinant import log_determinant_slope
from glm_engine.selection.priors import Priors
from glm_engine.selection.working_model import Candidate, WorkingModel
from glm_engine.solvers.line_search import line_search, slope
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import ROUNDING_OF_LOSS, Control
from glm_engine.solvers.strengths import Strengths
from glm_engine.spec import SmoothingOptions
from glm_engine.terms.penalties import TermPenalty

# What further rounds could still gain in log-likelihood. With many rows a round is dear, and the strengths are so well
# known that the second, a twentieth of their standard error, changes nothing that is reported.
_SETTLED, _SETTLED_ON_MANY_ROWS, _MANY_ROWS = 1e-6, 1e-3, 100_000
# If the rounds run out, a gain below this is still far inside the strengths' own uncertainty.
_ACCEPTABLE = 1e-2
_ROUNDS = 100
# Damping that never eased would stall the rounds. Easing it by less than it grew lets swings die down.
_RECOVERY = 1.5
# Where the loss is flat in a shape parameter, its step overshoots. The line search would not see that behind what the
# coefficients gain from new strengths.
_LONGEST_SHAPE_STEP = 2.0
# The tolerance for θ before the first round. A quadratic model from further off could mislead.
_ROUGH = 0.03
# A quadratic model whose optimum has less than this share of its first loss has lost that many digits.
_CANCELLED = 1e-6


class Smoothing(NamedTuple):
    priors: Priors
    parameters: Array
    dispersion: float
    """REML's own φ. The priors' covariance is φ S⁻¹. Before the first round it is 0."""

    @property
    def strengths(self) -> Strengths:
        return self.priors.strengths(self.priors.precisions(self.parameters))


def reml(
    problem: Problem,
    point: Point,
    penalties: list[TermPenalty],
    control: Control,
    last: Smoothing | None,
    follows_information: bool,
    asked: SmoothingOptions,
) -> tuple[Problem, Point, Smoothing]:
    """The problem with its strengths chosen, and a point near its optimum. It starts from the `last` choice, if any.

    Unless `follows_information`, the rounds overlook that the information changes with θ, as mgcv's `bam` does.
    """
    own, is_quadratic = problem.strengths, problem.family.quadratic
    if last is None or last.priors.size != problem.size:
        assert point.hessian is not None
        priors = Priors.of(penalties, problem.layout, point.hessian)
        last = Smoothing(priors, np.zeros(priors.bounds.shape[1]), 0.0)
    smoothing, problem = last._replace(dispersion=0.0), problem.penalised(own + last.strengths)
    is_exact, rounds = is_quadratic and not own.lasso.any(), _Rounds(problem.rows.count)
    if not is_exact:
        point = _near_optimum(problem, point, control)
    while True:
        model = _working_model(problem, point, own, smoothing, asked)
        first = model.at(smoothing.parameters)
        # In the first round θ is too rough for this to be worth a pass.
        if follows_information and not is_quadratic and rounds.gains:
            model.log_determinant_slope = log_determinant_slope(problem, point.theta, first.marginal, model.integrated)
        best = model.minimise(first)
        dispersion = model.dispersion(best)
        gain = model.criterion(first) - model.criterion(best) + _distance(model, best, problem) / dispersion
        rounds.add(gain, best.theta - point.theta)
        if rounds.share < 1:
            best = model.at(first.parameters + rounds.share * (best.parameters - first.parameters))
        tilt = _tilt(model, best, problem.layout.shapes)
        problem = problem.penalised(best.strengths if tilt is None else replace(best.strengths, tilt=tilt))
        smoothing = Smoothing(smoothing.priors, best.parameters, dispersion / asked.gamma)
        control.record(best.loss)
        if rounds.are_over() or (is_exact and best.loss > _CANCELLED * point.loss):
            return problem, point, smoothing
        point = _after_step(problem, point, control)


class _Rounds:
    """What each round has gained in the criterion."""

    def __init__(self, rows: int) -> None:
        self.gains: list[float] = []
        self.step: Array | None = None
        self.share = 1.0
        """Of the change in the strengths that is made."""
        self.least, self.tolerance = (3, _SETTLED) if rows < _MANY_ROWS else (2, _SETTLED_ON_MANY_ROWS)

    def add(self, gain: float, step: Array) -> None:
        # Late rounds that turn θ back and gain no less than the one before are swinging, and are damped.
        turns_back = self.step is not None and step @ self.step < 0
        is_swinging = len(self.gains) > 2 and gain >= self.gains[-1] and turns_back
        self.share = self.share / 2 if is_swinging else min(_RECOVERY * self.share, 1)
        self.step = step
        self.gains.append(gain)

    def are_over(self) -> bool:
        if len(self.gains) < self.least:
            return False
        before, gain = self.gains[-2:]
        # The gains shrink geometrically, so the next can be foreseen.
        if before <= 0 or gain * min(gain / before, 1) < self.tolerance:
            return True
        if len(self.gains) == _ROUNDS and not gain <= _ACCEPTABLE:
            raise FitError("REML did not settle on the strengths of the smooths and random effects. Use fewer of them.")
        return len(self.gains) == _ROUNDS


def _near_optimum(problem: Problem, point: Point, control: Control) -> Point:
    """With its Hessian."""
    solution = solve(problem, point, replace(control.rough(_ROUGH), loosens_with_rows=True))
    near = problem.at(solution.theta, "observed")
    return _convex(problem, near if near.hessian else problem.at(solution.point.theta, "observed"))


def _after_step(problem: Problem, point: Point, control: Control) -> Point:
    """One iteration of Newton's method, which is all that θ needs to follow the strengths."""
    model = Quadratic(problem, point, control)
    step = model.step(point)
    step /= max(np.abs(step[: problem.layout.shapes]).max(initial=0) / _LONGEST_SHAPE_STEP, 1)
    noise = ROUNDING_OF_LOSS * (abs(point.loss) + problem.least_scale)
    found = line_search(problem, point, step, -slope(problem, point, point.theta, step), "observed", noise).point
    return point if found is None else _convex(problem, found if found.hessian else problem.at(found.theta, "observed"))


def _convex(problem: Problem, point: Point) -> Point:
    """Where the observed information is not positive, the expected one stands in."""
    assert point.hessian is not None
    return point if problem.strengths.added_to(point.hessian).factorization else problem.at(point.theta, "expected")


def _working_model(
    problem: Problem, point: Point, own: Strengths, smoothing: Smoothing, asked: SmoothingOptions
) -> WorkingModel:
    priors = smoothing.priors
    family, rows, is_shape = problem.family, problem.rows, np.arange(problem.size) < problem.layout.shapes
    moving = ~is_shape & ((point.theta != 0) | (own.lasso == 0))
    integrated = moving if asked.method == "REML" else moving & (problem.strengths.ridge > 0)
    if not family.estimates_dispersion:
        return WorkingModel(point, own, priors, moving, integrated, asked.gamma, None)
    dispersion = smoothing.dispersion or 2 * point.loss / rows.count
    count = rows.blocks.sum(lambda block: family.dispersion_count(block.y, block.weight, dispersion))
    unpenalised = int(np.count_nonzero(moving & (problem.strengths.ridge == 0)))
    unpenalised -= point.hessian.redundancy[0] if point.hessian and not own.ridge[-1] else 0
    if min(count / asked.gamma, rows.count) <= unpenalised:
        remedy = "Add rows, or lower `smoothing.gamma`." if asked.gamma > 1 else "Add rows."
        raise InputError(f"There are too few rows for {unpenalised} coefficients, a dispersion and REML. {remedy}")
    free_observations = count / asked.gamma - (unpenalised if asked.method == "REML" else 0)
    return WorkingModel(point, own, priors, moving, integrated, asked.gamma, free_observations)


def _distance(model: WorkingModel, best: Candidate, problem: Problem) -> float:
    """What θ and the shape parameters could still gain at the best strengths, roughly."""
    point, shapes = model.point, problem.layout.shapes
    assert point.hessian is not None
    step = best.theta - point.theta
    # Without S: where that is all but infinite, the slightest turn of a correlation would count as a long way.
    gain = 0.5 * step @ (point.hessian @ step)
    if (tilt := _tilt(model, best, shapes)) is not None:
        gain += 0.5 * np.sum(np.square(point.gradient + tilt)[:shapes] / np.abs(point.hessian.diagonal()[:shapes]))
    return float(gain)


def _tilt(model: WorkingModel, best: Candidate, shapes: int) -> Array | None:
    """The derivative of ½ log |H + S| in each shape parameter, with the coefficients following it."""
    if model.log_determinant_slope is None or not shapes:
        return None
    assert model.point.hessian is not None
    direct = model.log_determinant_slope
    total = direct - model.point.hessian @ model.solve(best.factorization, direct)
    return np.where(np.arange(len(total)) < shapes, model.gamma * total, 0)
