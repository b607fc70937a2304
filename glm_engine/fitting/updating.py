"""Learn from further rows, without the earlier ones."""

from dataclasses import replace

import numpy as np

from glm_engine.blocks.training_set import TrainingSet, encode_rows
from glm_engine.data.columns import Array
from glm_engine.design.constraints import UNCONSTRAINED
from glm_engine.design.encoder import FurtherRows
from glm_engine.design.listing import coefficient_columns
from glm_engine.design.outcome import Dropped
from glm_engine.design.size import is_wide_walk
from glm_engine.design.slots import Roles, Slots
from glm_engine.errors import FitError, InputError
from glm_engine.fitting.estimate import Estimate, control_for, require_converged
from glm_engine.fitting.results import glm_model, perceptron_model
from glm_engine.fitting.totals import Baseline, Totals
from glm_engine.inference.findings import rows_dropped
from glm_engine.inference.update_error import Drift
from glm_engine.linalg.hessian import Hessian
from glm_engine.model.file import Memory, ModelFile
from glm_engine.model.model import Model
from glm_engine.selection.cross_validation import ElasticNet
from glm_engine.solvers.fit import Fit, Residuals
from glm_engine.solvers.newton import Solution, newton
from glm_engine.solvers.prior import ProblemWithPrior
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.stopping import ITERATIONS, Control
from glm_engine.solvers.strengths import Strengths
from glm_engine.spec import Limits, Progress
from glm_engine.tariff.tallying import with_further_exposures
from glm_engine.textbook.perceptron import train_perceptron
from glm_engine.textbook.rule import textbook

_STILL_TRUE = ("aliased", "similar_levels", "missing_as_level", "rows_dropped")
# In standard errors. Beyond it, an update is further from the refit than the refit is likely to be from the truth.
_MOST_ERROR = 1.0


def update_on(further: FurtherRows, model: Model, limits: Limits, progress: Progress | None) -> Model:
    tables, encoder, count, *_ = further
    spec, family, encoding = model.spec, model.file.family, model.file.encoding
    # The stored Hessian is dense, so no factor is set apart.
    merge = family.has_likelihood and spec.solver.learning_rate is None
    slots = Slots.planned(encoding, count, Roles({placed.start for placed in encoding.placed}, set(), 1, merge))
    rows, _ = encode_rows(tables, encoder, slots, family)
    updated = _updated(model, further, rows, limits, progress)
    return with_further_exposures(updated, model, tables, rows.column_exposures)


def _updated(model: Model, further: FurtherRows, rows: TrainingSet, limits: Limits, progress: Progress | None) -> Model:
    encoder, dropped = further.encoder, further.dropped
    spec, family, memory, encoding = model.spec, model.file.family, model.file.memory, model.file.encoding
    assert memory is not None
    centre = np.pad(memory.centre, (1, encoding.width - 1 - len(memory.centre)))
    table = _centred_table(model.file, centre)
    free = np.isin(np.arange(table.size), memory.free).reshape(table.shape)
    if is_wide_walk(encoding, spec, family.predictors):
        columns = np.bincount(coefficient_columns(encoding, spec), minlength=encoding.width) > 0
        free, _ = Problem.table_of(rows, family, columns, "rule")
    problem = Problem.laid_out(rows.centred(centre), family, free, np.where(free, 0, table))
    control, totals = control_for(spec, progress), _totals(model, memory, rows, dropped)
    theta = table[problem.layout.index]
    if not family.has_likelihood:
        result = train_perceptron(problem, table[0], spec.solver, control)
        result = result._replace(updates=result.updates + int(model.summary.parameters.get("updates", 0)))
        return perceptron_model(encoder, totals, problem, result, control.losses, rows.count)

    if spec.solver.learning_rate is not None:
        fit = Fit.at(problem, textbook(problem, theta, spec.solver, control), with_hessian=False)
        # The earlier rows' loss at the new θ is unknown, so the statistics that need it are left undefined.
        residuals = Residuals(np.nan, fit.residuals.pearson * totals.rows / rows.count, np.nan, np.nan)
        estimate = Estimate(replace(fit, residuals=residuals), control.losses)
        unknown = Baseline(np.nan, np.nan, np.nan, None)
        return glm_model(encoder, totals, estimate, unknown, limits, UNCONSTRAINED)

    alpha = model.summary.parameters.get("alpha")
    if spec.penalty:
        net = ElasticNet.of(problem, spec.penalty, encoding.marks(encoding.listed_terms), totals.spread)
        problem = problem.penalised(net.strengths(float(alpha or 0) * totals.prior_weight))
    control = replace(control, iterations=spec.solver.max_iter or ITERATIONS, method="newton")
    fit, totals = _with_earlier_rows(problem, theta, model, totals, control)
    baseline = _baseline(model, memory, fit, totals)
    return glm_model(encoder, totals, Estimate(fit, control.losses, alpha), baseline, limits, UNCONSTRAINED)


def _with_earlier_rows(
    problem: Problem, theta: Array, model: Model, totals: Totals, control: Control
) -> tuple[Fit, Totals]:
    memory, curvature, family = model.file.memory, model.curvature, problem.family
    assert memory is not None
    assert curvature is not None
    earlier = curvature.hessian
    whole = ProblemWithPrior.after(problem, Point(theta, memory.loss, curvature.gradient, Hessian(earlier)))
    solution = _solve(whole, control)
    require_converged(solution.converged, model.spec, control)
    new = Fit.at(problem, solution.theta)
    point = whole.with_earlier(new.point)
    rise = 2 * (point.loss - new.point.loss - memory.loss)
    deviance = (np.nan if model.summary.deviance is None else model.summary.deviance) + rise + new.residuals.deviance
    pearson = memory.pearson + rise + new.residuals.pearson
    assert point.hessian is not None
    if not family.quadratic:
        dispersion = pearson / max(totals.rows - problem.size, 1) if family.estimates_dispersion else 1
        missed, lag, excess = memory.drift or (0 * theta, 0 * theta, 0.0)
        drift, total = Drift(np.array(missed), np.array(lag), excess), point.hessian.dense
        drift = drift.after(problem, theta, solution.theta, earlier, total, model.summary.rows)
        error = _checked(drift, total, solution.theta, problem.strengths, dispersion)
        totals = replace(totals, drift=drift, update_error=error)
    residuals = Residuals(deviance, pearson, np.nan, new.residuals.saturated)
    return Fit(problem, point, residuals, solution.converged), totals


def _centred_table(file: ModelFile, centre: Array) -> Array:
    """θ as the solver holds it: predictors and shapes × centred columns."""
    table = np.pad(file.coefficients, ((0, len(file.shape)), (0, 0)))
    table[len(file.coefficients) :, 0] = file.shape
    table[:, 0] += table @ centre
    return table


def _checked(drift: Drift, total: Array, theta: Array, strengths: Strengths, dispersion: float) -> float:
    """The update's error. A model that fits exactly has no standard error, and is measured against rounding."""
    error = drift.in_standard_errors(total, theta, strengths, max(dispersion, 1e-20))
    if not error <= _MOST_ERROR:
        gap = f"about {error:.3g} standard errors" if np.isfinite(error) else "far"
        raise InputError(
            f"The new rows differ so much from the earlier ones that an update would end {gap} from a fit of them all. "
            "Train on all the rows together, or on the new ones alone."
        )
    return error


def _solve(problem: ProblemWithPrior, control: Control) -> Solution:
    if (point := problem.at(problem.prior.theta, "observed")).loss == np.inf:
        raise FitError("The model gives some of the new rows no valid mean, so it cannot start there. Train anew.")
    return newton(problem, point, control, Quadratic(problem, point, control))


def _totals(model: Model, memory: Memory, rows: TrainingSet, dropped: Dropped) -> Totals:
    file, new = model.file, Totals.of(rows, list(rows_dropped(dropped)))
    return Totals(
        model.summary.rows + new.rows,
        memory.weight + new.weight,
        memory.prior_weight + new.prior_weight,
        np.minimum(file.low, new.low),
        np.maximum(file.high, new.high),
        file.column_weights + new.column_weights,
        np.array(memory.spread),
        [finding for finding in model.summary.findings if finding.code in _STILL_TRUE] + new.findings,
        np.array(file.aliased, np.intp),
        file.undetermined,
    )


def _baseline(model: Model, memory: Memory, fit: Fit, totals: Totals) -> Baseline:
    summary, family = model.summary, fit.problem.family
    dispersion = totals.likelihood_dispersion(family, fit.residuals.deviance)
    saturated = fit.saturated(dispersion)
    before = model.file.likelihood_dispersion
    if summary.log_likelihood is None or not before:
        saturated = np.nan
    else:
        # The earlier rows' share moves with φ as −½ log φ each: exactly so for the Gaussian, else nearly.
        saturated += summary.log_likelihood + memory.loss / before
        saturated -= 0.5 * family.observations(summary.rows, memory.weight) * np.log(dispersion / before)
    null = fit.problem.null(model.spec.intercept, fit.theta)
    if memory.null is None or len(memory.null.theta) != null.size:
        return Baseline(dispersion, saturated, np.nan, None)
    theta, hessian = np.array(memory.null.theta), np.reshape(memory.null.hessian, (null.size, null.size))
    prior = Point(theta, memory.null.loss, 0 * theta, Hessian(hessian))
    solution = _solve(ProblemWithPrior.after(null, prior), Control())
    return Baseline.with_null(dispersion, saturated, fit, solution)
