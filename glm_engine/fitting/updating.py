"""Learn from further rows, without the earlier ones."""

from dataclasses import replace

import numpy as np

from glm_engine.blocks.rows import Rows, encode_rows
from glm_engine.data.columns import Array
from glm_engine.design.outcome import Dropped
from glm_engine.design.reading import FurtherRows
from glm_engine.errors import FitError, InputError
from glm_engine.fitting.assembly import glm_model, perceptron_model
from glm_engine.fitting.conclusion import Conclusion, Residuals, last_pass
from glm_engine.fitting.estimate import Estimate, descent_for, require_converged
from glm_engine.fitting.evidence import Baseline, Seen, likelihood_dispersion
from glm_engine.inference.findings import rows_dropped
from glm_engine.inference.update_error import Drift
from glm_engine.model.file import Memory, ModelFile
from glm_engine.model.model import Model
from glm_engine.solvers.cholesky import Cholesky
from glm_engine.solvers.control import Control, Penalty, Solution
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.likelihood import Likelihood, Point
from glm_engine.solvers.newton import newton
from glm_engine.solvers.objectives import WithPrior
from glm_engine.solvers.path import penalty_at
from glm_engine.solvers.perceptron import train_perceptron
from glm_engine.solvers.stochastic import textbook
from glm_engine.spec import Limits, Progress

_STILL_TRUE = ("aliased", "similar_levels", "missing_as_level", "rows_dropped")
# In standard errors. Beyond it, an update is further from the refit than the refit is likely to be from the truth.
_MOST_ERROR = 1.0


def update_on(further: FurtherRows, model: Model, limits: Limits, progress: Progress | None) -> Model:
    tables, reading, count, dropped = further
    spec, family, memory = model.spec, model.file.family, model.file.memory
    assert memory is not None
    rows, _ = encode_rows(tables, reading, family, count)
    centre = np.array(memory.centre)
    table = _centred_table(model.file, centre)
    free = np.isin(np.arange(table.size), memory.free).reshape(table.shape)
    likelihood = Likelihood(rows.centred(centre), family, free, np.where(free, 0, table))
    descent, seen, theta = descent_for(spec, progress), _seen(model, memory, rows, dropped), table[likelihood.index]
    if family.form is None:
        result = train_perceptron(likelihood, table[0], spec.solver, descent.control)
        result = result._replace(updates=result.updates + int(model.summary.parameters.get("updates", 0)))
        return perceptron_model(reading, seen, likelihood, result, descent.control.losses, rows.count)

    alpha, solution = model.summary.parameters.get("alpha"), None
    if spec.solver.learning_rate is not None:
        theta = textbook(likelihood, theta, spec.solver, descent.control)
        point, residuals = last_pass(likelihood, theta, with_hessian=False)
        # The earlier rows' loss at the new θ is unknown, so the statistics that need it are left undefined.
        residuals = Residuals(np.nan, residuals.pearson * seen.rows / rows.count, np.nan, np.nan)
        conclusion = Conclusion(Estimate(likelihood, theta, descent, centre), point, residuals, converged=False)
        return glm_model(reading, seen, conclusion, Baseline(np.nan, np.nan, np.nan, None), limits.curvature)

    assert model.curvature is not None
    prior = Point(theta, memory.loss, model.curvature.gradient, Hessian.dense(model.curvature.hessian))
    objective, penalty = WithPrior(likelihood, prior), Penalty.none(likelihood.size)
    if spec.penalty:
        penalty = penalty_at(likelihood, spec.penalty, float(alpha or 0) * seen.prior_weight, seen.spread)
    exact = replace(descent.control, iterations=spec.solver.max_iter or Control.iterations)
    solution = require_converged(
        _solve(objective, penalty, exact), spec, replace(descent, control=exact, method="newton")
    )
    new, residuals = last_pass(likelihood, solution.theta)
    point = objective.added(new)
    rise = 2 * (point.loss - new.loss - memory.loss)
    earlier = np.nan if model.summary.deviance is None else model.summary.deviance
    deviance, pearson = earlier + rise + residuals.deviance, memory.pearson + rise + residuals.pearson
    residuals = Residuals(deviance, pearson, np.nan, residuals.saturated)
    assert point.hessian is not None
    if not family.quadratic:
        dispersion = pearson / max(seen.rows - likelihood.size, 1) if family.estimates_dispersion else 1
        missed, lag, excess = memory.drift or (0 * theta, 0 * theta, 0.0)
        drift, total = Drift(np.array(missed), np.array(lag), excess), point.hessian.full()
        drift = drift.after(likelihood, theta, solution.theta, model.curvature.hessian, total, model.summary.rows)
        seen = replace(seen, drift=drift, update_error=_checked(drift, total, solution.theta, penalty, dispersion))
    factor = None if spec.penalty else Cholesky.forced(point.hessian.full())
    fitted = Estimate(
        likelihood,
        solution.theta,
        descent,
        centre,
        None,
        alpha,
        None,
        solution,
        None,
        penalty if spec.penalty else None,
    )
    conclusion = Conclusion(fitted, point, residuals, solution.converged, factor)
    return glm_model(reading, seen, conclusion, _baseline(model, memory, conclusion, seen), limits.curvature)


def _centred_table(file: ModelFile, centre: Array) -> Array:
    """θ as the solver holds it: predictors and shapes × centred columns."""
    table = np.pad(file.coefficients, ((0, len(file.shape)), (0, 0)))
    table[len(file.coefficients) :, 0] = file.shape
    table[:, 0] += table[:, 1 : 1 + len(centre)] @ centre
    return table


def _checked(drift: Drift, total: Array, theta: Array, penalty: Penalty, dispersion: float) -> float:
    """The update's error. A model that fits exactly has no standard error, and is measured against rounding."""
    error = drift.in_standard_errors(total, theta, penalty, max(dispersion, 1e-20))
    if not error <= _MOST_ERROR:
        gap = f"about {error:.3g} standard errors" if np.isfinite(error) else "far"
        raise InputError(
            f"The new rows differ so much from the earlier ones that an update would end {gap} from a fit of them all. "
            "Train on all the rows together, or on the new ones alone."
        )
    return error


def _solve(objective: WithPrior, penalty: Penalty, control: Control) -> Solution:
    if (point := objective.at(objective.prior.theta, "observed")).loss == np.inf:
        raise FitError("The model gives some of the new rows no valid mean, so it cannot start there. Train anew.")
    return newton(objective, point, penalty, control)


def _seen(model: Model, memory: Memory, rows: Rows, dropped: Dropped) -> Seen:
    file, new = model.file, Seen.of(rows, list(rows_dropped(dropped)))
    return Seen(
        model.summary.rows + new.rows,
        memory.weight + new.weight,
        memory.prior_weight + new.prior_weight,
        np.minimum(file.low, new.low),
        np.maximum(file.high, new.high),
        file.cell_weights + new.cell_weights,
        np.array(memory.spread),
        [finding for finding in model.summary.findings if finding.code in _STILL_TRUE] + new.findings,
        np.array(file.aliased, np.intp),
        file.undetermined,
    )


def _baseline(model: Model, memory: Memory, conclusion: Conclusion, seen: Seen) -> Baseline:
    fitted, summary = conclusion.estimate, model.summary
    likelihood, family = fitted.likelihood, fitted.likelihood.family
    dispersion = likelihood_dispersion(family, conclusion.residuals.deviance, seen)
    saturated = conclusion.saturated(dispersion)
    before = model.file.likelihood_dispersion
    if summary.log_likelihood is None or not before:
        saturated = np.nan
    else:
        # The earlier rows' share moves with φ as −½ log φ each: exactly so for the Gaussian, else nearly.
        saturated += summary.log_likelihood + memory.loss / before
        saturated -= 0.5 * family.observations(summary.rows, memory.weight) * np.log(dispersion / before)
    null = likelihood.null(model.spec.intercept, fitted.theta)
    if memory.null is None or len(memory.null.theta) != null.size:
        return Baseline(dispersion, saturated, np.nan, None)
    theta, hessian = np.array(memory.null.theta), np.reshape(memory.null.hessian, (null.size, null.size))
    prior = Point(theta, memory.null.loss, 0 * theta, Hessian.dense(hessian))
    solution = _solve(WithPrior(null, prior), Penalty.none(null.size), Control())
    return Baseline.with_null(dispersion, saturated, conclusion, solution)
