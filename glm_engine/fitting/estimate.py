"""Find θ as the request asks: by the textbook rule, or at the optimum with whatever strengths must be chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.design.listing import coefficient_columns
from glm_engine.design.size import is_wide_walk
from glm_engine.errors import FitError, InputError
from glm_engine.families import FAMILIES
from glm_engine.families.base import Family, Predictors, Response
from glm_engine.fitting.problems import Problems
from glm_engine.inference.remedies import add_penalty, either, use_default_link
from glm_engine.selection.cross_validation import AlphaPath, alpha_grid, cross_validate
from glm_engine.selection.reml import Smoothing, reml
from glm_engine.solvers import start
from glm_engine.solvers.fit import Fit, refine
from glm_engine.solvers.newton import Solution
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import ITERATIONS, TOLERANCE, Control
from glm_engine.spec import Limits, Progress, SmoothingOptions, Spec
from glm_engine.textbook.rule import textbook

# In standard errors: enough for a family to judge a value of its own parameter by.
_ROUGH = 0.01
_EPOCHS = 5000
# A ridge with more coefficients than rows still gets its covariance up to this many, which takes a few milliseconds.
_FEW_COEFFICIENTS = 500


class Estimate(NamedTuple):
    fit: Fit
    losses: list[float]
    alpha: float | None = None
    path: AlphaPath | None = None
    smoothing: Smoothing | None = None


def control_for(spec: Spec, progress: Progress | None) -> Control:
    solver = spec.solver
    iterations = solver.epochs or solver.max_iter or (ITERATIONS if solver.method == "newton" else _EPOCHS)
    # Firth's optimum always exists, but its curvature is only close: slow progress is no sign of a settled loss.
    tolerance = solver.tol or TOLERANCE / (10 if spec.firth else 1)
    return Control(tolerance, iterations, progress, solver.method, solver.seed, stops_on_plateau=not spec.firth)


def by_textbook_rule(problems: Problems, rows: TrainingSet, control: Control) -> Estimate:
    """On the columns as they were given, and with none dropped."""
    encoder = problems.encoder
    columns = np.bincount(coefficient_columns(encoder.encoding, encoder.spec), minlength=rows.width) > 0
    problem = Problem.of(rows, encoder.family, columns, "rule")
    theta = textbook(problem, problem.layout.fixed[problem.layout.index], encoder.spec.solver, control)
    if is_wide_walk(encoder.encoding, encoder.spec, encoder.family.predictors):
        return Estimate(Fit.at(problem, theta, with_hessian=False), control.losses)
    fit = Fit.at(problem, theta)
    return Estimate(replace(fit, converged=fit.is_near_optimum(fit.newton_step())), control.losses)


def at_optimum(problems: Problems, control: Control, limits: Limits, near: Array | None = None) -> Estimate:
    """`near` are coefficients to start from: linear predictors × columns."""
    spec, family, rows = problems.encoder.spec, problems.encoder.family, problems.rows
    target, asked = rows.profile.target, spec.penalty
    on_edge = target.low[0] == target.high[0] and target.low[0] in family.edges
    if on_edge and (asked or family.estimates_dispersion or problems.encoder.encoding.penalties):
        raise InputError(
            f"The target is {target.low[0]:g} in every row, so even the intercept has no estimate. "
            "Add rows with another value."
        )
    fitter = _Fitter(problems, control, None if asked is None or asked.alpha == "cv" else float(asked.alpha))
    fitter.coefficients = near
    path = fitter.choose_alpha(family) if asked and asked.alpha == "cv" else None
    tuned = family.tuned(fitter.fit)
    path = fitter.choose_alpha(tuned) if path and tuned != family else path
    problem, solution = fitter.fit(tuned)
    # Only a fit whose every slope is under `penalty` can be judged without its Hessian.
    is_needed = not asked or fitter.smoothing or problem.inequalities or problems.rank
    is_affordable = problem.layout.factored <= min(limits.curvature, max(rows.count, _FEW_COEFFICIENTS))
    if problem.strengths.coupling is not None:
        # Perfectly correlated effects have huge strengths that cancel, so the gradient is too rough for a stricter try.
        control = replace(control, stops_on_plateau=False)
    fit = refine(problem, solution, control, with_hessian=bool(is_needed or is_affordable))
    require_converged(fit.converged, spec, control)
    return Estimate(fit, control.losses, fitter.alpha, path, fitter.smoothing)


class _Solved(NamedTuple):
    problem: Problem
    solution: Solution

    def total(self, read: Callable[[Response, Predictors, Array], Any]) -> Any:
        return self.problem.total(self.solution.theta, lambda block, eta: read(block.y, eta, block.weight))


@dataclass
class _Fitter:
    """A family may fit several times to settle a parameter of its own. Each fit starts from the last."""

    problems: Problems
    control: Control
    alpha: float | None
    smoothing: Smoothing | None = None
    coefficients: Array | None = None
    """Of the last fit: linear predictors × columns."""

    def fit(self, family: Family, rough: bool = False) -> _Solved:
        problem, encoding = self.problems.problem(family), self.problems.encoder.encoding
        if self.alpha is not None:
            strength = self.alpha * problem.rows.profile.prior_weight
            problem = problem.penalised(self.problems.elastic_net(problem).strengths(strength))
        theta, is_fresh = self._start(problem), True
        if encoding.penalties:
            problem, point = self._smoothed(problem, theta)
        else:
            point, is_fresh = self._first_point(problem, theta)
        control = replace(self.control, tolerance=_ROUGH, loosens_with_rows=False) if rough else self.control
        solution = solve(problem, point, control, is_fresh)
        require_converged(solution.converged, self.problems.encoder.spec, self.control)
        self.coefficients = problem.layout.table(solution.theta)[: family.predictors]
        return _Solved(problem, solution)

    def choose_alpha(self, family: Family) -> AlphaPath:
        problem = self.problems.problem(family)
        theta = self._flattened(problem)
        alphas = alpha_grid(problem, theta, self.problems.elastic_net(problem))
        if self.problems.encoder.encoding.penalties:
            # The other terms keep, in every fold, the strengths that REML gives them at a middling alpha.
            self.alpha = float(alphas[len(alphas) // 2])
            self.fit(family, rough=True)
            assert self.smoothing is not None
            problem = problem.penalised(self.smoothing.strengths)
        if family.holds_shape:
            is_shape = np.arange(problem.size) < problem.layout.shapes
            problem, theta = problem.holding(is_shape, theta), theta[~is_shape]
        theta = start.allowed_start(problem, theta)
        path = cross_validate(problem, theta, self.problems.elastic_net(problem), alphas, self.control)
        self.alpha = float(path.alphas[path.best])
        self.coefficients = problem.layout.table(path.theta)[: family.predictors]
        return path

    def _flattened(self, problem: Problem) -> Array:
        """θ under an overwhelming penalty: with only intercepts, shape parameters and absorbed levels fitted."""
        layout, encoding = problem.layout, self.problems.encoder.encoding
        null, table = problem.null(bool(layout.free[: layout.predictors, 0].any())), layout.fixed.copy()
        if flat := fit_null(null):
            table[:, :1] = np.where(layout.free[:, :1], null.layout.table(flat.theta), table[:, :1])
        theta = start.feasible_start(problem, table[layout.index])
        if encoding.spanning_terms:
            moves = encoding.marks(encoding.spanning_terms)[layout.columns] | (layout.columns == 0)
            levels = replace(problem, inequalities=None).holding(~moves, theta)
            theta[moves] = solve(levels, levels.at(theta[moves]), self.control.rough(_ROUGH)).theta
        return theta

    def _start(self, problem: Problem) -> Array:
        layout, encoding = problem.layout, self.problems.encoder.encoding
        if self.coefficients is not None:
            return np.asarray(np.vstack([self.coefficients, layout.fixed[layout.predictors :]])[layout.index])
        theta = start.constant_start(problem)
        if problem.family.quadratic and self.control.method == "newton":
            return theta
        theta = start.best_start(problem, theta, self.problems.rank)
        absorbed = encoding.spanning_terms
        return start.with_separated_levels(problem, theta, encoding.marks(absorbed)) if absorbed else theta

    def _first_point(self, problem: Problem, theta: Array) -> tuple[Point, bool]:
        problems, sample = self.problems, problem.rows
        if self.coefficients is None and problems.sample is not problems.rows:
            is_same = problem.family == problems.encoder.family
            sample = problems.sample if is_same else problems.sample.for_family(problem.family)
        theta = start.allowed_start(problem, theta)
        point, is_fresh = start.first_point(problem, sample, theta, problems.rank, self.control)
        if point.loss < np.inf:
            return point, is_fresh
        theta = start.feasible_start(problem, start.constant_start(problem))
        return problem.at(start.allowed_start(problem, theta)), True

    def _smoothed(self, problem: Problem, theta: Array) -> tuple[Problem, Point]:
        """REML chooses the strengths as if there were no inequalities, as is usual."""
        encoding, free = self.problems.encoder.encoding, replace(problem, inequalities=None)
        if (point := free.at(theta, "expected")).loss == np.inf:
            point = free.at(start.feasible_start(free, start.constant_start(free)), "expected")
        # The information's change with θ would need the absorbed levels' part of its inverse.
        drifts = not encoding.spanning_terms
        asked, last = self.problems.encoder.spec.smoothing or SmoothingOptions(), self.smoothing
        free, point, self.smoothing = reml(free, point, encoding.penalties, self.control, last, drifts, asked)
        if problem.inequalities is None:
            return free, point
        problem = problem.penalised(free.strengths)
        return problem, problem.at(start.allowed_start(problem, point.theta))


def fit_null(null: Problem) -> Solution | None:
    """None if the null model has no valid mean."""
    if (point := null.at(start.constant_start(null), "observed")).loss == np.inf:
        return None
    solution = solve(null, point, Control())
    return solution if solution.converged else None


def require_converged(converged: bool, spec: Spec, control: Control) -> None:
    """A caller who sets the epochs gets what they reach, marked as such. Any other fit converges or fails."""
    if converged or spec.solver.epochs:
        return
    done, newton = len(control.losses), control.method == "newton"
    if not FAMILIES[spec.family].has_deviance and not spec.solver.max_iter:
        shrink = "raise `penalty.alpha`" if spec.penalty else add_penalty(spec)
        raise FitError(
            "The fit did not converge: once the means can reproduce some rows, the precision grows without bound. "
            + either("use fewer terms", shrink)
        )
    if done >= control.iterations:
        remedy = "Raise `solver.max_iter`." if newton else 'Set `solver.method` to "newton".'
        if newton and not spec.solver.max_iter:
            remedy = "Its likelihood may have no maximum. " + either("raise `solver.max_iter`", add_penalty(spec))
        raise FitError(f"The fit did not converge in {done} {'iterations' if newton else 'epochs'}. {remedy}")
    raise FitError(
        f"The fit did not converge: after {done} iterations no step lowers the loss, though its gradient is not 0. "
        "The likelihood may have no maximum, as when the model fits exactly. "
        + either("use fewer terms", use_default_link(spec))
    )
