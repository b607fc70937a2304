"""What a fit cannot offer and why, and the findings that follow from its conclusion."""

import math

from glm_engine.data.columns import Array
from glm_engine.design.reading import Reading
from glm_engine.fitting.conclusion import Conclusion
from glm_engine.fitting.evidence import Seen
from glm_engine.inference import findings
from glm_engine.inference.separation import separation_finding
from glm_engine.model.summary import Finding


def why_no_errors(reading: Reading, conclusion: Conclusion, dispersion: float, df: float) -> str | None:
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


def why_no_updates(reading: Reading, conclusion: Conclusion) -> str | None:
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


def fit_findings(
    reading: Reading, seen: Seen, conclusion: Conclusion, table: Array, df: float, log_likelihood: float
) -> list[Finding]:
    spec, estimate, found = reading.spec, conclusion.estimate, []
    likelihood, family, target = estimate.likelihood, estimate.likelihood.family, reading.target[0]
    if conclusion.separation:
        found.append(
            separation_finding(conclusion.separation, table, likelihood, reading.encoding, reading.classes, spec)
        )
    if estimate.solution and estimate.solution.blocked:
        found.append(findings.boundary(spec))
    if not conclusion.converged:
        found.append(findings.not_converged(len(estimate.descent.control.losses), spec))
    # A row with several classes or shares pins down one coefficient for each.
    if df + seen.rows * max(family.classes - 2, 0) <= 0 and not spec.penalty:
        found.append(findings.saturated(seen.rows, reading.encoding.columns, spec))
    if family.parameters(table[family.predictors :, 0]).get("theta", 0) is None:
        found.append(findings.poisson_limit(target, spec))
    escaped = conclusion.separation.rows if conclusion.separation else 0
    if family.fixed_variance and df > escaped and conclusion.converged:
        residuals = conclusion.residuals
        # Whole counts with weights may be frequency tables, whose rows stand for many observations each.
        whole = math.isfinite(log_likelihood)
        counted = max(df, seen.prior_weight - seen.rows + df) if whole else df
        # Rows that are predicted perfectly have no residual, which is no sign of too little variance.
        free = counted if residuals.pearson > df else df - escaped
        found += [
            finding
            for finding in findings.dispersion(
                spec, target, residuals.pearson, residuals.spread, residuals.deviance, free, whole
            )
            if (finding.code == "overdispersion") == (residuals.pearson > df)
        ]
    return found
