"""Put what was estimated and concluded together as a model."""

import math
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.outcome import is_rate
from glm_engine.design.reading import Reading
from glm_engine.families.base import Family
from glm_engine.fitting.caveats import fit_findings, why_no_errors, why_no_updates
from glm_engine.fitting.conclusion import Conclusion, covariance_root
from glm_engine.fitting.evidence import Baseline, Seen
from glm_engine.inference import findings
from glm_engine.inference.edf import effective_df
from glm_engine.inference.tables import Coefficients
from glm_engine.model.file import Curvature, Memory, ModelFile, listed_coefficients
from glm_engine.model.model import Model
from glm_engine.model.summary import CrossValidation, Statistics
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.likelihood import Likelihood
from glm_engine.solvers.perceptron import Perceptron
from glm_engine.stored import finite

_LOSSES_KEPT = 200


def glm_model(reading: Reading, seen: Seen, conclusion: Conclusion, baseline: Baseline, widest: int) -> Model:
    spec, encoding, estimate, point = reading.spec, reading.encoding, conclusion.estimate, conclusion.point
    likelihood, family, separation = estimate.likelihood, estimate.likelihood.family, conclusion.separation
    table = family.present(likelihood.rows.restore(likelihood.table(estimate.theta)), spec.penalty is not None)
    listed = listed_coefficients(encoding, spec, family)
    count = _parameter_count(conclusion, listed, seen, widest)
    edf = count - family.holds_shape * int(likelihood.free[family.predictors :].sum())
    df = seen.rows - edf
    dispersion = (conclusion.residuals.pearson / df if df > 0 else math.nan) if family.estimates_dispersion else 1.0
    no_errors = why_no_errors(reading, conclusion, dispersion, df)
    root = None if no_errors else covariance_root(conclusion, spec, dispersion, len(reading.clusters or ()))
    if root is not None and not np.isfinite(root).all():
        root, no_errors = None, "its covariance overflows"
    aliased = seen.aliased if estimate.solution else seen.aliased[:0]
    infinite = separation.concerned if separation else np.zeros(table.shape, bool)
    df_test = None
    if root is not None and (reading.clusters or family.estimates_dispersion):
        df_test = len(reading.clusters) - 1 if reading.clusters else int(df)
    coefficients = Coefficients(table, listed, aliased, root, infinite, df_test)
    log_likelihood = baseline.saturated - point.loss / baseline.dispersion
    fitted: float = count + family.estimates_dispersion + (spec.power == "estimate")
    ratio, curve = family.ratios.get(family.link.name), estimate.curve
    classes = reading.classes or (reading.target if family.target == "shares" else None)
    found = [*seen.findings, *fit_findings(reading, seen, conclusion, table, df, log_likelihood)]
    summary = {
        "converged": conclusion.converged,
        "classes": classes,
        "parameters": coefficients.parameters(family) | ({"alpha": estimate.alpha} if spec.penalty else {}),
        "deviance": finite(max(conclusion.residuals.deviance, 0)) if family.has_deviance else None,
        "null_deviance": finite(baseline.null_deviance),
        "edf": _defined(edf),
        "df_residual": _defined(max(df, 0)),
        "dispersion": finite(dispersion),
        "log_likelihood": finite(log_likelihood),
        "aic": finite(2 * fitted - 2 * log_likelihood),
        "bic": finite(math.log(seen.rows) * fitted - 2 * log_likelihood),
        "test": None if no_errors else "t" if df_test else "z",
        "df_test": df_test,
        "ratio": ratio,
        "terms": coefficients.terms(encoding),
        "findings": sorted(found, key=lambda finding: finding.code != "separation"),
        "update_error": seen.update_error,
        "cross_validation": curve
        and CrossValidation(
            alphas=curve.alphas.tolist(),
            deviance=finite(curve.losses),
            std_error=finite(curve.errors),
            nonzero=curve.nonzero.tolist(),
        ),
    }
    too_wide = f"it has more than {widest} coefficients" if likelihood.size > widest else None
    no_updates = why_no_updates(reading, conclusion) or (too_wide if estimate.solution else None)
    memory = None
    if not no_updates:
        sums = {"loss": point.loss, "pearson": finite(conclusion.residuals.pearson) or 0, "null": baseline.null}
        memory = _memory(likelihood, estimate.centre, seen, **sums)
    file = _file(
        reading, seen, family, table, summary, estimate.descent.control.losses,
        likelihood_dispersion=finite(baseline.dispersion), no_intervals=no_errors or too_wide,
        no_updates=no_updates, memory=memory, std_errors=coefficients.std_errors(),
        separated=separation and separation.probes.tolist(),
    )  # fmt: skip
    if too_wide or point.hessian is None:
        return Model(file, lambda: None)
    gradient, hessian = (point.gradient, point.hessian) if memory else (np.empty(0), Hessian.dense(np.empty((0, 0))))
    return Model(file, lambda: Curvature.of(root, gradient, *hessian.upper()))


def perceptron_model(
    reading: Reading, seen: Seen, likelihood: Likelihood, result: Perceptron, losses: list[float], rows: int
) -> Model:
    family, table, encoding = likelihood.family, result.theta[None], reading.encoding
    parameters = result._asdict()
    del parameters["theta"]
    summary = {
        "converged": not result.mistakes,
        "classes": reading.classes,
        "parameters": parameters,
        "findings": [*findings.perceptron(result, len(losses), rows, encoding.columns, reading.spec), *seen.findings],
    }
    memory = _memory(likelihood, np.zeros(encoding.dense_width), seen)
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
        summary=Statistics.model_validate(summary | {"rows": seen.rows, "iterations": len(losses), "losses": kept}),
        target=reading.target,
        encoding=reading.encoding,
        coefficients=table[: family.predictors].tolist(),
        shape=table[family.predictors :, 0].tolist(),
        is_rate=is_rate(reading.spec),
        low=seen.low.tolist(),
        high=seen.high.tolist(),
        cell_weights=seen.cell_weights.tolist(),
        aliased=seen.aliased.tolist(),
        undetermined=seen.undetermined,
        **more,
    )


def _memory(likelihood: Likelihood, centre: Array, seen: Seen, **sums: Any) -> Memory:
    return Memory(
        free=np.flatnonzero(likelihood.free).tolist(),
        centre=centre.tolist(),
        spread=seen.spread.tolist(),
        weight=seen.weight,
        prior_weight=seen.prior_weight,
        drift=seen.drift and (seen.drift.missed.tolist(), seen.drift.lag.tolist(), seen.drift.excess),
        **sums,
    )


def _parameter_count(conclusion: Conclusion, listed: tuple[Array, Array], seen: Seen, widest: int) -> float:
    """A threshold that the intercept stands in for is not free, but the intercept is not listed."""
    estimate, (_, columns) = conclusion.estimate, listed
    likelihood, linear = estimate.likelihood, estimate.likelihood.family.predictors
    if estimate.penalty:
        return effective_df(likelihood, estimate.theta, estimate.penalty, conclusion.point.hessian, widest)
    standing_in = linear == 1 and likelihood.free[0, 0] and 0 not in columns
    return int(np.count_nonzero(~np.isin(columns, seen.aliased)) + likelihood.free[linear:].sum() + standing_in)


def _defined(df: float) -> float | None:
    """A whole count stays an integer."""
    return None if math.isnan(df) else df
