"""A model's summary, but for the coefficients, which the model works out from what it stores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from glm_engine.design.encoder import Encoder
from glm_engine.fitting.analysis import Analysis
from glm_engine.fitting.diagnosis import fit_findings
from glm_engine.fitting.totals import Baseline, Totals
from glm_engine.inference import findings
from glm_engine.inference.hypotheses import Hypotheses
from glm_engine.inference.likelihood import Likelihood
from glm_engine.inference.smooths import smooth_findings
from glm_engine.inference.term_tests import TermTests
from glm_engine.model.file import SHAPE_NAMES
from glm_engine.model.summary import ConstraintState, CrossValidation, Finding, Statistics
from glm_engine.stored import finite
from glm_engine.textbook.perceptron import PerceptronFit

_LOSSES_KEPT = 200
# In standard errors: the step of the difference quotient in the delta method.
_NUDGE = 1e-6


def glm_summary(analysis: Analysis, baseline: Baseline, likelihood: Likelihood | None) -> Statistics:
    spec, totals, fit, family = analysis.encoder.spec, analysis.totals, analysis.fit, analysis.family
    log_likelihood = baseline.saturated - fit.point.loss / baseline.dispersion
    parameter_count = analysis.freedom.total + family.estimates_dispersion + (spec.power == "estimate")
    # A ridge's estimates are biased towards 0, so a test against 0 would mislead.
    has_tests = analysis.covariance is not None and not analysis.is_penalised
    return _statistics(
        totals,
        analysis.estimate.losses,
        converged=fit.converged,
        classes=analysis.classes,
        parameters=_parameters(analysis),
        deviance=finite(max(fit.residuals.deviance, 0)) if family.has_deviance else None,
        null_deviance=finite(baseline.null_deviance),
        edf=_defined(analysis.edf),
        df_residual=_defined(max(analysis.df_residual, 0)),
        dispersion=finite(analysis.dispersion),
        log_likelihood=finite(log_likelihood),
        aic=finite(2 * parameter_count - 2 * log_likelihood),
        bic=finite(math.log(totals.rows) * parameter_count - 2 * log_likelihood),
        test=("t" if analysis.df_test else "z") if has_tests else None,
        df_test=analysis.df_test,
        ratio=family.ratios.get(family.link.name),
        terms=_terms(analysis, has_tests, likelihood),
        constraints=[
            ConstraintState(name=name, binds=name in analysis.binding.names) for name in spec.constraints or ()
        ],
        findings=_findings(analysis, log_likelihood),
        update_error=totals.update_error,
        auto=totals.auto,
        cross_validation=_cross_validation(analysis),
    )


def perceptron_summary(
    encoder: Encoder, totals: Totals, result: PerceptronFit, losses: list[float], rows: int
) -> Statistics:
    found = findings.perceptron(result, len(losses), rows, encoder.encoding.columns, encoder.spec)
    return _statistics(
        totals,
        losses,
        converged=not result.mistakes,
        classes=encoder.classes,
        parameters={name: value for name, value in result._asdict().items() if name != "theta"},
        findings=[*found, *totals.findings],
    )


def _statistics(totals: Totals, losses: list[float], **more: Any) -> Statistics:
    stride = max(math.ceil(len(losses) / _LOSSES_KEPT), 1)
    return Statistics(rows=totals.rows, iterations=len(losses), losses=losses[::stride], **more)


def _parameters(analysis: Analysis) -> dict[str, Any]:
    """Those that the model file's `shape` does not hold, and the standard errors of those that it does."""
    family, errors = analysis.family, analysis.estimates.errors
    shape = analysis.table[family.predictors :, 0]
    found = family.parameters(shape)
    if errors is not None and family.shapes and not family.holds_shape:
        for name, nudged in family.parameters(shape + _NUDGE * errors[family.predictors :, 0]).items():
            found[f"{name}_std_error"] = finite(np.subtract(nudged, found[name]) / _NUDGE)
    if errors is not None and found.get("theta") and analysis.fit.problem.layout.shapes:
        found["theta_std_error"] = finite(found["theta"] * _log_theta_error(analysis, errors[1, 0]))
    if analysis.is_penalised:
        found["alpha"] = analysis.estimate.alpha
    return {name: value for name, value in found.items() if name not in SHAPE_NAMES}


def _log_theta_error(analysis: Analysis, rough_error: float) -> float:
    """From the observed information at the fitted means, as MASS has it. The fit's own is only a rough stand-in."""
    fit, family = analysis.fit, analysis.family
    # That would need an update's earlier rows, and would ignore how the groups' effects and θ trade off.
    if fit.problem.rows.count < analysis.totals.rows or fit.problem.strengths.penalised.any():
        return math.nan
    observed = fit.problem.total(fit.theta, lambda b, eta: family.derive(b.y, eta, "observed").diagonal[1] @ b.weight)
    assert fit.point.hessian is not None
    return float(rough_error * fit.point.hessian.dense[0, 0] / observed if analysis.sandwich else observed**-0.5)


def _terms(analysis: Analysis, has_tests: bool, likelihood: Likelihood | None) -> list[dict[str, Any]]:
    estimates, undetermined = analysis.estimates, analysis.totals.undetermined
    untestable = estimates.infinite.copy()
    if analysis.binding.rules:
        # An estimate that has run into a constraint is no more normally distributed than an infinite one.
        untestable[0, analysis.binding.touched] = True
    if undetermined and not analysis.rank:
        # An update knows which columns take part in aliasing, but not what could stand in for them.
        untestable[:, np.abs(undetermined.probe) * analysis.totals.spread > 1] = True
    if estimates.errors is not None:
        estimates = replace(estimates, infinite=untestable, errors=np.where(untestable, np.nan, estimates.errors))
    covariance = analysis.covariance if has_tests else None
    encoding, freedom = analysis.encoder.encoding, analysis.freedom.by_entry
    # As in R's drop1, only the Gaussian's ratio is an F.
    df = None if likelihood and analysis.family.name != "gaussian" else analysis.df_test
    hypotheses = Hypotheses(encoding, estimates.tested, analysis.rank)
    return TermTests(analysis.fit, encoding, estimates, covariance, freedom, df, hypotheses, likelihood).rows()


def _findings(analysis: Analysis, log_likelihood: float) -> list[Finding]:
    encoder, totals, freedom = analysis.encoder, analysis.totals, analysis.freedom.by_entry
    found = [
        *totals.findings,
        *fit_findings(encoder, totals, analysis.estimate, analysis.table, analysis.df_residual, log_likelihood),
        *analysis.random_effects.findings,
    ]
    if freedom is not None:
        # A smooth that a constraint holds leaves patterns, or lies flat, whatever its basis and the other terms.
        of_smooths = smooth_findings(analysis.fit, encoder.encoding, freedom)
        held = {rule.name for rule in analysis.binding.rules}
        found += [finding for finding in of_smooths if held.isdisjoint(finding.columns)]
    return sorted(found, key=lambda finding: finding.code != "separation")


def _cross_validation(analysis: Analysis) -> CrossValidation | None:
    if (path := analysis.estimate.path) is None:
        return None
    return CrossValidation(
        alphas=path.alphas.tolist(),
        deviance=finite(path.losses),
        std_error=finite(path.errors),
        nonzero=path.nonzero.tolist(),
    )


def _defined(df: float) -> float | None:
    """A whole count stays an integer."""
    return None if math.isnan(df) else df
