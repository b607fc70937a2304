"""A fit: θ, with the information there and a verdict on it. Once it is made, nothing moves θ."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families.base import Derivatives, Family, Predictors
from glm_engine.linalg.factorization import Factorization
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.firth import FirthProblem
from glm_engine.solvers.newton import Solution
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.separation import Separation, drifts, find_separation
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import TOLERANCE, Control

# How far from the optimum, in squared standard errors, the gradient rules may stop and still have converged.
_NEAR = 1e-4
# Below this pivot, rounding in the gradient costs θ several digits; and up to so many values, mending that is quick.
_COLLINEAR, _FEW_VALUES = 0.02, 10**5


class Residuals(NamedTuple):
    deviance: float
    pearson: float
    spread: float
    """Σ(r² − 1)² over the Pearson residuals."""
    saturated: float
    """The family's, where its dispersion is known in advance."""


@dataclass(frozen=True)
class Fit:
    problem: Problem
    point: Point
    """With the expected information, unless that is too large to keep."""
    residuals: Residuals
    converged: bool = False
    on_boundary: bool = False
    separation: Separation | None = None

    @staticmethod
    def at(problem: Problem, theta: Array, hessian: Hessian | None = None, with_hessian: bool = True) -> "Fit":
        """By one pass. It forms the information unless that is given, or not wanted."""
        watch = partial(_residuals, problem.family)
        point = problem.likelihood(theta, "expected", watch, summed=with_hessian and not hessian)
        if point.loss == np.inf:
            raise FitError("The fit ended where some row has no valid mean. Check the data for extreme values.")
        return Fit(problem, point._replace(hessian=hessian or point.hessian), Residuals(*point.watched))

    @property
    def theta(self) -> Array:
        return self.point.theta

    @property
    def coefficients(self) -> Array:
        """Predictors × the model's own columns."""
        return self.problem.layout.coding.restore(self.problem.layout.table(self.theta))

    @property
    def active(self) -> Array:
        """Marks the entries that no lasso has set to 0."""
        return np.asarray((self.theta != 0) | (self.problem.strengths.lasso == 0))

    @cached_property
    def binding(self) -> Array:
        """Marks the inequalities that θ has run into."""
        inequalities, hessian = self.problem.inequalities, self.point.hessian
        if inequalities is None or hessian is None:
            return np.zeros(0, bool)
        diagonal = hessian.diagonal() + self.problem.strengths.ridge
        unit = np.sqrt((abs(self.point.loss) + self.problem.least_scale) / self.problem.rows.count)
        return inequalities.binding(self.theta, np.where(diagonal > 0, np.minimum(unit * diagonal**-0.5, unit), 0))

    @cached_property
    def factorization(self) -> Factorization:
        """Of H + S over the active entries, with the binding constraints held."""
        assert self.point.hessian is not None
        factorization = self.problem.strengths.added_to(self.point.hessian).subset(self.active).forced()
        if not self.binding.any():
            return factorization
        rows = self.binding_rows[:, np.flatnonzero(self.active)[: factorization.dense_size]].toarray()
        return factorization.holding(rows[rows.any(axis=1)])

    @property
    def binding_rows(self) -> Any:
        assert self.problem.inequalities is not None
        return self.problem.inequalities.matrix[self.binding]

    def newton_step(self, gradient: Array | None = None) -> Array:
        strengths, step = self.problem.strengths, np.zeros(len(self.theta))
        gradient = (self.point.gradient if gradient is None else gradient) + strengths.gradient(self.theta)
        step[self.active] = -self.factorization.solve((gradient + strengths.lasso * np.sign(self.theta))[self.active])
        return step

    def is_near_optimum(self, step: Array) -> bool:
        assert self.point.hessian is not None
        problem, point = self.problem, self.point
        unit = (abs(point.loss) + 1e-6 * problem.least_scale) / problem.rows.count
        rounding = 1e-24 * (self.point.hessian.diagonal() @ np.square(self.theta))
        return bool(-step @ (point.gradient + problem.strengths.gradient(self.theta)) <= _NEAR * unit + rounding)

    def saturated(self, dispersion: float) -> float:
        """The log-likelihood of a perfect fit. An estimated dispersion costs a further pass."""
        rows, family = self.problem.rows, self.problem.family
        if not family.estimates_dispersion:
            return self.residuals.saturated
        return rows.blocks.sum(lambda block: family.saturated(block.y, block.weight, dispersion))


def refine(problem: Problem, solution: Solution, control: Control, with_hessian: bool = True) -> Fit:
    """Check where a descent stopped, by a last pass. Go on if it stopped early, and else take the step that is left."""
    family, strengths = problem.family, problem.strengths
    # A pure lasso has no standard errors, so any Hessian from near θ will do for it.
    is_lasso = strengths.lasso.any() and not strengths.ridge.any()
    known = solution.point.hessian if family.quadratic or (is_lasso and solution.hessian_is_near) else None
    fit = Fit.at(problem, solution.theta, known, with_hessian)
    fit = replace(fit, converged=solution.converged, on_boundary=solution.on_boundary)
    can_run_off = (~strengths.penalised & (problem.layout.columns > 0)).any() or not strengths.penalised.any()
    if fit.point.hessian is None or isinstance(problem, FirthProblem) or not can_run_off:
        return fit

    step = fit.newton_step()
    drifting = drifts(problem, step, fit.factorization)
    if drifting and solution.converged:
        held = fit.binding_rows.T @ fit.binding_rows if fit.binding.any() else None
        if separation := find_separation(problem, fit.theta, step, held):
            return replace(fit, separation=separation)
        if control.stops_on_plateau and not solution.on_boundary:
            # A far-out row can hide the others' curvature, so that the loss seems to settle before it has.
            strict = replace(control, stops_on_plateau=False, tolerance=control.tolerance**2)
            return refine(problem, solve(problem, fit.point._replace(hessian=None), strict), strict)
    if solution.on_boundary:
        return fit
    if control.method != "newton" and control.tolerance == TOLERANCE:
        fit = replace(fit, converged=fit.is_near_optimum(step))
    is_safe = (family.link.name == family.canonical or not drifting) and not (
        strengths.lasso.any() or fit.binding.any()
    )
    return _after_last_step(fit, step) if fit.converged and is_safe else fit


def _after_last_step(fit: Fit, step: Array) -> Fit:
    """The last pass yields one more step for free. It is too short to change the statistics."""
    problem, point = fit.problem, fit.point
    if fit.factorization.cholesky.least_pivot < _COLLINEAR and problem.rows.count * problem.size < _FEW_VALUES:
        step = fit.newton_step(_precise_gradient(problem, fit.theta))
    theta = fit.theta + step
    return replace(fit, point=point._replace(theta=theta, gradient=-problem.strengths.gradient(theta)))


def _precise_gradient(problem: Problem, theta: Array) -> Array:
    """Summed in extended precision: among collinear columns, large residuals cancel and take θ's digits along."""
    family, coding = problem.family, problem.layout.coding

    def gradient(block: Block, eta: Predictors) -> Any:
        slopes = family.derive(block.y, eta).slope * block.weight
        return slopes.astype(np.longdouble) @ block.design.sparse(coding.shape.width)

    return np.asarray(coding.fold(problem.total(theta, gradient))[problem.layout.index], np.float64)


def _residuals(family: Family, block: Block, eta: Predictors, found: Derivatives) -> Array:
    deviance = block.weight @ family.deviance(block.y, eta, found.loss)
    saturated = np.nan if family.estimates_dispersion else family.saturated(block.y, block.weight, 1.0)
    if not (family.estimates_dispersion or family.fixed_variance):
        return np.array([deviance, 0, 0, saturated])
    squares = family.pearson(block.y, eta, found) * block.weight
    return np.array([deviance, total := squares.sum(), squares @ squares - 2 * total + len(squares), saturated])
