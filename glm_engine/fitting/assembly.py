"""Put what was estimated and concluded together as a model."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.rows import Rows
from glm_engine.design.training import Reading
from glm_engine.families.base import Family
from glm_engine.fitting.conclusion import Conclusion, covariance_root
from glm_engine.fitting.estimate import coefficient_columns, marks
from glm_engine.inference import findings
from glm_engine.inference.separation import separation_finding
from glm_engine.inference.tables import Coefficients
from glm_engine.model.file import Curvature, Expansion, Memory, ModelFile, Undetermined
from glm_engine.model.model import Model
from glm_engine.model.summary import CrossValidation, Finding, Summary
from glm_engine.solvers.likelihood import Likelihood
from glm_engine.solvers.newton import Solution
from glm_engine.solvers.perceptron import Perceptron
from glm_engine.stored import finite

_LOSSES_KEPT = 200


@dataclass(frozen=True)
class Seen:
    """All the rows that a model has learned from, in this fit and in those it updates."""

    rows: int
    weight: float
    prior_weight: float
    low: Array
    high: Array
    cell_weights: Array
    spread: Array
    findings: list[Finding]
    aliased: Array = field(default_factory=lambda: np.empty(0, np.intp))
    undetermined: Undetermined | None = None

    @staticmethod
    def of(rows: Rows, found: list[Finding]) -> "Seen":
        profile, numbers = rows.profile, rows.profile.numbers
        weights = profile.target.weight, profile.prior_weight
        return Seen(rows.count, *weights, numbers.low, numbers.high, profile.cell_weights, rows.spread, found)


@dataclass(frozen=True)
class Baseline:
    """What the log-likelihood and the null deviance need beyond the last pass."""

    dispersion: float
    saturated: float
    null_deviance: float
    null: Expansion | None

    @staticmethod
    def with_null(dispersion: float, saturated: float, conclusion: Conclusion, null: Solution | None) -> "Baseline":
        if not (null and null.point.hessian):
            return Baseline(dispersion, saturated, math.nan, None)
        loss = null.point.loss + 0.5 * float(null.point.gradient @ (null.theta - null.point.theta))
        # The deviance differs from twice the loss by a constant of the target alone.
        null_deviance = max(conclusion.residuals.deviance - 2 * conclusion.point.loss + 2 * loss, 0)
        expansion = Expansion(theta=null.theta.tolist(), loss=loss, hessian=null.point.hessian.full().tolist())
        return Baseline(dispersion, saturated, null_deviance, expansion)


def likelihood_dispersion(family: Family, deviance: float, seen: Seen) -> float:
    observations = family.observations(seen.rows, seen.weight)
    return np.float64(max(deviance, 0) / observations if family.estimates_dispersion else 1)


def glm_model(reading: Reading, seen: Seen, conclusion: Conclusion, baseline: Baseline, widest: int) -> Model:
    spec, encoding, estimate, point = reading.spec, reading.encoding, conclusion.estimate, conclusion.point
    likelihood, family, separation = estimate.likelihood, estimate.likelihood.family, conclusion.separation
    table = family.present(likelihood.rows.restore(likelihood.table(estimate.theta)), spec.penalty is not None)
    listed = _listed(reading, family)
    count = _parameter_count(likelihood, listed, table, seen, spec.penalty is not None)
    df = seen.rows - count + family.holds_shape * int(likelihood.free[family.predictors :].sum())
    dispersion = (conclusion.residuals.pearson / df if df > 0 else math.nan) if family.estimates_dispersion else 1.0
    no_errors = _no_errors(reading, conclusion, dispersion, df)
    root = None if no_errors else covariance_root(conclusion, spec, dispersion, len(reading.clusters or ()))
    if root is not None and not np.isfinite(root).all():
        root, no_errors = None, "its covariance overflows"
    aliased = seen.aliased if estimate.solution else seen.aliased[:0]
    infinite = separation.concerned if separation else np.zeros(table.shape, bool)
    coefficients = Coefficients(table, listed, aliased, root, infinite, df if family.estimates_dispersion else None)
    log_likelihood = baseline.saturated - point.loss / baseline.dispersion
    fitted: float = count + family.estimates_dispersion + (spec.power == "estimate")
    if spec.penalty and spec.penalty.l1_ratio < 1:
        fitted = math.nan  # A ridge shrinks every coefficient, so their number is not the degrees of freedom.
    ratio, curve = family.ratios.get(family.link.name), estimate.curve
    classes = reading.classes or (reading.target if family.target == "shares" else None)
    found = [*seen.findings, *_fit_findings(reading, seen, conclusion, table, df, log_likelihood)]
    summary = {
        "converged": conclusion.converged,
        "classes": classes,
        "parameters": coefficients.parameters(family) | ({"alpha": estimate.alpha} if spec.penalty else {}),
        "deviance": finite(max(conclusion.residuals.deviance, 0)) if family.has_deviance else None,
        "null_deviance": finite(baseline.null_deviance),
        "df_residual": max(df, 0),
        "dispersion": finite(dispersion),
        "log_likelihood": finite(log_likelihood),
        "aic": finite(2 * fitted - 2 * log_likelihood),
        "bic": finite(math.log(seen.rows) * fitted - 2 * log_likelihood),
        "test": None if no_errors else "t" if family.estimates_dispersion else "z",
        "ratio": ratio,
        "coefficients": coefficients.rows(
            encoding, classes if family.predictors > 1 and classes else [None], bool(ratio)
        ),
        "terms": coefficients.terms(encoding),
        "findings": sorted(found, key=lambda finding: finding.code != "separation"),
        "cross_validation": curve
        and CrossValidation(
            alphas=curve.alphas.tolist(),
            deviance=finite(curve.losses),
            std_error=finite(curve.errors),
            nonzero=curve.nonzero.tolist(),
        ),
    }
    too_wide = f"it has more than {widest} coefficients" if likelihood.size > widest else None
    no_updates = _no_updates(reading, conclusion) or (too_wide if estimate.solution else None)
    memory = None
    if not no_updates:
        sums = {"loss": point.loss, "pearson": finite(conclusion.residuals.pearson) or 0, "null": baseline.null}
        memory = _memory(likelihood, estimate.theta, estimate.centre, seen, **sums)
    file = _file(
        reading, seen, family, table, summary, estimate.descent.control.losses,
        likelihood_dispersion=finite(baseline.dispersion), no_intervals=no_errors or too_wide,
        no_updates=no_updates, memory=memory,
    )  # fmt: skip
    if too_wide or point.hessian is None:
        return Model(file, lambda: None)
    gradient, hessian = (point.gradient, point.hessian) if memory else (np.empty(0), None)
    return Model(file, lambda: Curvature.of(root, gradient, hessian.full() if hessian else np.empty((0, 0))))


def perceptron_model(
    reading: Reading, seen: Seen, likelihood: Likelihood, result: Perceptron, losses: list[float], rows: int
) -> Model:
    family, table, encoding = likelihood.family, result.theta[None], reading.encoding
    coefficients = Coefficients(table, likelihood.free, seen.aliased, None, likelihood.free, None)
    parameters = result._asdict()
    del parameters["theta"]
    summary = {
        "converged": not result.mistakes,
        "classes": reading.classes,
        "parameters": parameters,
        "coefficients": coefficients.rows(encoding, [None], ratios=False),
        "findings": [*findings.perceptron(result, len(losses), rows, encoding.columns), *seen.findings],
    }
    memory = _memory(likelihood, result.theta[likelihood.free[0]], np.zeros(encoding.dense_width), seen)
    file = _file(reading, seen, family, table, summary, losses, no_intervals="it is a perceptron", memory=memory)
    return Model(file, lambda: None)


def _file(
    reading: Reading,
    seen: Seen,
    family: Family,
    table: Array,
    summary: dict[str, Any],
    losses: list[float],
    **more: Any,
) -> ModelFile:
    kept = losses[:: -(-len(losses) // _LOSSES_KEPT) or 1]
    return ModelFile(
        spec=reading.spec,
        summary=Summary.model_validate(summary | {"rows": seen.rows, "iterations": len(losses), "losses": kept}),
        target=reading.target,
        encoding=reading.encoding,
        coefficients=table[: family.predictors].tolist(),
        shape=table[family.predictors :, 0].tolist(),
        low=seen.low.tolist(),
        high=seen.high.tolist(),
        cell_weights=seen.cell_weights.tolist(),
        aliased=seen.aliased.tolist(),
        undetermined=seen.undetermined,
        **more,
    )


def _memory(likelihood: Likelihood, theta: Array, centre: Array, seen: Seen, **sums: Any) -> Memory:
    return Memory(
        table=likelihood.table(theta).tolist(),
        free=np.flatnonzero(likelihood.free).tolist(),
        centre=centre.tolist(),
        spread=seen.spread.tolist(),
        weight=seen.weight,
        prior_weight=seen.prior_weight,
        **sums,
    )


def _listed(reading: Reading, family: Family) -> Array:
    """The coefficients that the summary shows: all but those that the family's presentation always makes 0."""
    width = reading.encoding.width
    distinct = 2.0 ** np.linspace(0, 1, family.predictors + family.shapes)[:, None]
    shown = family.present(
        distinct * marks(coefficient_columns(reading.encoding, reading.spec), width), bool(reading.spec.penalty)
    )
    shown[family.predictors :] = 0
    return np.asarray(shown != 0)


def _parameter_count(likelihood: Likelihood, listed: Array, table: Array, seen: Seen, penalised: bool) -> int:
    """A threshold that the intercept stands in for is not free, but the intercept is not listed."""
    if penalised:
        return int(np.count_nonzero(likelihood.free & ((table != 0) | (np.arange(table.shape[1]) == 0))))
    linear = likelihood.family.predictors
    standing_in = linear == 1 and likelihood.free[0, 0] and not listed[0, 0]
    return int(listed.sum() - listed[:, seen.aliased].sum() + likelihood.free[linear:].sum() + standing_in)


def _no_errors(reading: Reading, conclusion: Conclusion, dispersion: float, df: int) -> str | None:
    estimate = conclusion.estimate
    if reading.spec.penalty:
        return "a `penalty` biases the estimates, so no interval about them keeps its level"
    if not conclusion.converged:
        return "its solver stopped short of the optimum"
    if estimate.solution and estimate.solution.blocked:
        return "its optimum lies on a boundary, where no standard error is valid"
    if not math.isfinite(dispersion) or (df <= 0 and reading.spec.covariance != "model"):
        return "it has no residual degrees of freedom"
    if not estimate.solution and conclusion.factor and conclusion.factor.lower.diagonal().min() < 1e-5:
        return "the textbook rule keeps coefficients that the data cannot tell apart"
    return None


def _no_updates(reading: Reading, conclusion: Conclusion) -> str | None:
    spec, estimate = reading.spec, conclusion.estimate
    solution, likelihood = estimate.solution, estimate.likelihood
    parameters = likelihood.family.parameters(likelihood.table(estimate.theta)[likelihood.family.predictors :, 0])
    reasons = [
        (spec.covariance != "model", "robust and clustered errors need every row's residual at the new estimate"),
        (spec.firth, "Firth's correction needs every row's leverage at the new estimate"),
        (conclusion.separation, "under separation the curvature has forgotten the rows that were predicted perfectly"),
        (solution and solution.blocked, "its optimum lies on a boundary, which the curvature does not describe"),
        (solution and not conclusion.converged, "it stopped short of the optimum"),
        (solution and conclusion.point.hessian is None, "it has more coefficients than its curvature can pin down"),
        (parameters.get("theta", 0) is None, "its θ is infinite, and new rows could not move it"),
        (likelihood.rows.width > reading.encoding.width, "its columns are too nearly collinear"),
    ]
    return next((reason for applies, reason in reasons if applies), None)


def _fit_findings(
    reading: Reading, seen: Seen, conclusion: Conclusion, table: Array, df: int, log_likelihood: float
) -> list[Finding]:
    spec, estimate, found = reading.spec, conclusion.estimate, []
    likelihood, family, target = estimate.likelihood, estimate.likelihood.family, reading.target[0]
    if conclusion.separation:
        found.append(separation_finding(conclusion.separation, table, likelihood, reading.encoding, reading.classes))
    if estimate.solution and estimate.solution.blocked:
        found.append(findings.boundary(family))
    if not conclusion.converged:
        found.append(findings.not_converged(len(estimate.descent.control.losses)))
    # A row with several classes or shares pins down one coefficient for each.
    if df + seen.rows * max(family.classes - 2, 0) <= 0 and not spec.penalty:
        found.append(findings.saturated(seen.rows, reading.encoding.columns))
    if family.parameters(table[family.predictors :, 0]).get("theta", 0) is None:
        found.append(findings.poisson_limit(target))
    escaped = conclusion.separation.rows if conclusion.separation else 0
    if family.too_dispersed and df > escaped and conclusion.converged:
        residuals = conclusion.residuals
        # Whole counts with weights may be frequency tables, whose rows stand for many observations each.
        counted = max(df, seen.prior_weight - seen.rows + df) if math.isfinite(log_likelihood) else df
        # Rows that are predicted perfectly have no residual, which is no sign of too little variance.
        free = counted if residuals.pearson > df else df - escaped
        found += [
            finding
            for finding in findings.dispersion(
                family, target, residuals.pearson, residuals.spread, residuals.deviance, free
            )
            if (finding.code == "overdispersion") == (residuals.pearson > df)
        ]
    return found
