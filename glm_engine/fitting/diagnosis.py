"""What a fit cannot offer and why, and the findings that follow from its fit."""

import math

from glm_engine.data.columns import Array
from glm_engine.design.encoder import Encoder
from glm_engine.errors import quote
from glm_engine.fitting.estimate import Estimate
from glm_engine.fitting.totals import Totals
from glm_engine.inference import findings
from glm_engine.inference.separation import separation_finding
from glm_engine.model.summary import Finding
from glm_engine.solvers.fit import Fit
from glm_engine.spec import Limits

# The textbook rule drops no column. Below this pivot, one is a combination of the others.
_ALIASED = 1e-5


def why_no_errors(encoder: Encoder, fit: Fit, dispersion: float, df: float) -> str | None:
    spec, large = encoder.spec, fit.problem.layout.coding.large
    if spec.penalty and spec.penalty.l1_ratio:
        return "the lasso in its `penalty` chose its coefficients, so no interval about them keeps its level"
    if not fit.converged:
        return "its solver stopped short of the optimum"
    if fit.point.hessian is None or (large and large.iterative and fit.problem.strengths.ridge[-1]):
        return "it has too many coefficients for their covariance to be worked out"
    if fit.on_boundary:
        return "its optimum lies on a boundary, where no standard error is valid"
    if not math.isfinite(dispersion) or (df <= 0 and spec.covariance != "model"):
        return "it has no residual degrees of freedom"
    if spec.solver.learning_rate is not None and fit.factorization.cholesky.least_pivot < _ALIASED:
        return "the textbook rule keeps coefficients that the data cannot tell apart"
    return None


def why_no_intervals(encoder: Encoder, keeps_root: bool) -> str | None:
    """Of a model that has standard errors."""
    if absorbed := encoder.encoding.spanning_terms:
        return f"the effects of {quote(absorbed[0].name)} are absorbed, and so have no standard errors"
    return None if keeps_root else "its covariance is too large to store"


def why_no_updates(encoder: Encoder, fit: Fit, rows: int, limits: Limits) -> str | None:
    spec, encoding, problem = encoder.spec, encoder.encoding, fit.problem
    parameters = problem.family.parameters(problem.layout.table(fit.theta)[problem.family.predictors :, 0])
    seeks_optimum = spec.solver.learning_rate is None
    is_wide = fit.point.hessian is None or (spec.penalty and problem.size > rows)
    reasons = [
        (encoding.penalties, "REML needs every row to choose the strengths of its smooths and random effects anew"),
        (any(term.has_knots for term in encoding.terms), "auto() needs every row to choose its terms anew"),
        (encoding.spanning_terms, "it keeps no curvature for its absorbed factors"),
        (spec.constraints, "the curvature does not describe an optimum under `constraints`"),
        (spec.covariance != "model", "robust and clustered errors need every row's residual at the new estimate"),
        (spec.tests == "likelihood", "its likelihood-ratio `tests` fit every row again"),
        (spec.firth, "Firth's correction needs every row's leverage at the new estimate"),
        (fit.separation, "under separation the curvature has forgotten the rows that were predicted perfectly"),
        (fit.on_boundary, "its optimum lies on a boundary, which the curvature does not describe"),
        (seeks_optimum and not fit.converged, "it stopped short of the optimum"),
        (seeks_optimum and is_wide, "it has more coefficients than its curvature can pin down"),
        (parameters.get("theta", 0) is None, "its θ is infinite, and new rows could not move it"),
        (problem.layout.coding.remainders, "its columns are too nearly collinear"),
        (seeks_optimum and problem.size > limits.curvature, f"it has more than {limits.curvature} coefficients"),
    ]
    return next((reason for applies, reason in reasons if applies), None)


def fit_findings(
    encoder: Encoder, totals: Totals, estimate: Estimate, table: Array, df: float, log_likelihood: float
) -> list[Finding]:
    spec, fit, found = encoder.spec, estimate.fit, []
    family, target = fit.problem.family, encoder.target[0]
    if fit.separation:
        found.append(separation_finding(fit.separation, table, fit.problem, encoder.encoding, encoder.classes, spec))
    if fit.on_boundary:
        found.append(findings.boundary(spec))
    if not fit.converged:
        found.append(findings.not_converged(len(estimate.losses), spec))
    # A row with several classes or shares pins down one coefficient for each.
    if df + totals.rows * max(family.classes - 2, 0) <= 0 and not spec.penalty:
        found.append(findings.saturated(totals.rows, encoder.encoding.columns, spec))
    if family.parameters(table[family.predictors :, 0]).get("theta", 0) is None:
        found.append(findings.poisson_limit(target, spec))
    is_plain_glm = spec.covariance == "model" and not (spec.penalty or encoder.encoding.penalties)
    if spec.theta and is_plain_glm:
        found.append(findings.given_theta(target))
    escaped = fit.separation.rows if fit.separation else 0
    if family.fixed_variance and df > escaped and fit.converged:
        residuals = fit.residuals
        # Whole counts with weights may be frequency tables, whose rows stand for many observations each.
        whole = math.isfinite(log_likelihood)
        counted = max(df, totals.prior_weight - totals.rows + df) if whole else df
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
