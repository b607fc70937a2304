"""The last pass over a fit, and what follows from it: statistics, covariance and the verdict on convergence."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families.base import Derivatives, Family, Predictors
from glm_engine.fitting.estimate import Estimate, require_converged
from glm_engine.inference.covariance import sandwich_root
from glm_engine.inference.separation import Separation, drifts, find_separation
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.solvers.control import Penalty
from glm_engine.solvers.likelihood import Likelihood, Point
from glm_engine.spec import Spec

# How far from the optimum, in squared standard errors, the gradient rules may stop and still have converged.
_NEAR = 1e-4
_COLLINEAR = 0.02
_SMALL = 10**5


class Residuals(NamedTuple):
    deviance: float
    pearson: float
    spread: float
    """Σ(r² − 1)² over the Pearson residuals."""
    saturated: float
    """The family's, where its dispersion is known in advance."""


@dataclass(frozen=True)
class Conclusion:
    estimate: Estimate
    point: Point
    """With the expected information, unless that is too large to keep."""
    residuals: Residuals
    converged: bool
    factor: Cholesky | None = None
    separation: Separation | None = None

    def saturated(self, dispersion: float) -> float:
        """The log-likelihood of a perfect fit. An estimated dispersion costs a further pass."""
        rows, family = self.estimate.likelihood.rows, self.estimate.likelihood.family
        if not family.estimates_dispersion:
            return self.residuals.saturated
        return rows.blocks.sum(lambda block: family.saturated(block.y, block.weight, dispersion))


def last_pass(likelihood: Likelihood, theta: Array, with_hessian: bool = True) -> tuple[Point, Residuals]:
    point = likelihood.at(theta, "expected", partial(_residuals, likelihood.family), with_hessian)
    if point.loss == np.inf:
        raise FitError("The fit ended where some row has no valid mean. Check the data for extreme values.")
    return point, Residuals(*point.watched)


def conclude(estimate: Estimate, spec: Spec, with_hessian: bool) -> Conclusion:
    likelihood, solution = estimate.likelihood, estimate.solution
    canonical = spec.link == likelihood.family.canonical
    # The solver's Hessian is the observed one. Under other links, a ridge's degrees of freedom need the expected one.
    serves = spec.penalty and (canonical or spec.penalty.l1_ratio == 1)
    good = solution and ((solution.quadratic and canonical) or (solution.recent and serves))
    known = solution.point.hessian if solution and good else None
    point, residuals = last_pass(likelihood, estimate.theta, (with_hessian or not spec.penalty) and not known)
    point = point._replace(hessian=known or point.hessian)
    if spec.penalty or point.hessian is None:
        return Conclusion(estimate, point, residuals, bool(solution and solution.converged))
    factor = Cholesky.forced(point.hessian.full())
    step, separation = -factor.solve(point.gradient), None
    if solution and solution.converged and not spec.firth and drifts(likelihood, step, factor):
        separation = find_separation(likelihood, estimate.theta, step)
        control = estimate.descent.control
        if not (separation or solution.blocked or control.patient):
            # A far-out row can hide the others' curvature, so that the loss seems to settle before it has.
            descent = replace(estimate.descent, control=replace(control, patient=True, tolerance=control.tolerance**2))
            further = descent.solve(likelihood, point._replace(hessian=None), Penalty.none(likelihood.size))
            further = require_converged(further, spec, descent)
            return conclude(replace(estimate, theta=further.theta, solution=further, descent=descent), spec, True)
    unit = (abs(point.loss) + 1e-6 * likelihood.least_scale) / likelihood.count
    rounding = 1e-24 * (point.hessian.diagonal() @ np.square(estimate.theta))
    converged = -(step @ point.gradient) <= _NEAR * unit + rounding
    if solution and (spec.solver.method == "newton" or separation or solution.blocked or spec.solver.tol):
        converged = solution.converged
    elif solution:
        require_converged(solution._replace(converged=converged), spec, estimate.descent)
    safe = not separation and (canonical or not drifts(likelihood, step, factor))
    if solution and converged and safe and not (spec.firth or solution.blocked):
        # The last pass yields one more step for free. It is too short to change the statistics.
        if factor.lower.diagonal().min(initial=1) < _COLLINEAR and likelihood.count * likelihood.size < _SMALL:
            step = -factor.solve(_precise_gradient(likelihood, estimate.theta))
        estimate, point = replace(estimate, theta=estimate.theta + step), point._replace(gradient=0 * step)
    return Conclusion(estimate, point, residuals, bool(converged), factor, separation)


def covariance_root(conclusion: Conclusion, spec: Spec, dispersion: float, clusters: int | None) -> Array:
    """Predictors × the encoding's columns × rank."""
    likelihood, theta, factor = conclusion.estimate.likelihood, conclusion.estimate.theta, conclusion.factor
    assert factor is not None
    if likelihood.family.holds_shape:
        # The expected information has no terms across the two, so the coefficients' factor is a corner of the whole.
        held = likelihood.holding_shape(theta)
        shapes = likelihood.size - held.size
        likelihood, theta, factor = (
            held,
            theta[shapes:],
            Cholesky(factor.lower[shapes:, shapes:], factor.scale[shapes:]),
        )
    root = factor.root()
    if spec.covariance == "model":
        root *= np.sqrt(dispersion)
    else:
        root = sandwich_root(likelihood, theta, root, clusters)
    return likelihood.family.present(likelihood.rows.restore(likelihood.spread_out(root)), False)


def _precise_gradient(likelihood: Likelihood, theta: Array) -> Array:
    """Summed in extended precision: among collinear columns, large residuals cancel and take θ's digits along."""

    def gradient(block: Block, eta: Predictors) -> Any:
        slopes = likelihood.family.derive(block.y, eta).slope * block.weight
        return slopes.astype(np.longdouble) @ block.design.sparse(likelihood.rows.width)

    return np.asarray(likelihood.total(theta, gradient)[likelihood.index], np.float64)


def _residuals(family: Family, block: Block, eta: Predictors, found: Derivatives) -> Array:
    deviance = block.weight @ family.deviance(block.y, eta, found.loss)
    saturated = np.nan if family.estimates_dispersion else family.saturated(block.y, block.weight, 1.0)
    if not (family.estimates_dispersion or family.fixed_variance):
        return np.array([deviance, 0, 0, saturated])
    squares = family.pearson(block.y, eta, found) * block.weight
    return np.array([deviance, total := squares.sum(), squares @ squares - 2 * total + len(squares), saturated])
