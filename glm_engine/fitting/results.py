"""Put a fit and what is inferred from it together as a model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.constraints import Constraints, Rule
from glm_engine.design.encoder import Encoder
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.outcome import is_rate
from glm_engine.families.base import Family
from glm_engine.fitting.diagnosis import fit_findings, why_no_errors, why_no_intervals, why_no_updates
from glm_engine.fitting.estimate import Estimate
from glm_engine.fitting.totals import Baseline, Totals
from glm_engine.inference import findings
from glm_engine.inference.covariance import Covariance
from glm_engine.inference.degrees_of_freedom import Freedom, degrees_of_freedom
from glm_engine.inference.groups import RandomEffects, random_effects
from glm_engine.inference.smooths import smooth_findings
from glm_engine.inference.term_tests import Estimates, TermTests
from glm_engine.model.file import SHAPE_NAMES, Curvature, Memory, ModelFile
from glm_engine.model.model import Model
from glm_engine.model.summary import CrossValidation, Statistics
from glm_engine.selection.cross_validation import Curve
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import Problem
from glm_engine.spec import Limits
from glm_engine.stored import finite
from glm_engine.textbook.perceptron import Perceptron

_LOSSES_KEPT = 200
# Constraints leave a coefficient that they pin down this share of its standard error, through rounding.
_PINNED = 1e-7


def glm_model(
    encoder: Encoder, totals: Totals, estimate: Estimate, baseline: Baseline, limits: Limits, constraints: Constraints
) -> Model:
    spec, encoding, fit, family = encoder.spec, encoder.encoding, estimate.fit, estimate.fit.problem.family
    table, binding = family.present(fit.coefficients, spec.penalty is not None), list(constraints.binding(fit.binding))
    _meet_exactly(table[0], binding)
    freedom = _freedom(encoder, fit, limits)
    edf = freedom.total - family.holds_shape * fit.problem.layout.shapes
    df = totals.rows - edf
    dispersion = (fit.residuals.pearson / df if df > 0 else math.nan) if family.estimates_dispersion else 1.0

    no_errors, covariance = why_no_errors(encoder, fit, dispersion, df), None
    reported = ~encoding.marks(placed for placed in encoding.placed if not placed.term.needs_errors)
    if not no_errors:
        covariance = Covariance.of(fit, dispersion, spec.covariance != "model", len(encoder.clusters or ()), reported)
        if not np.isfinite(covariance.head).all():
            no_errors, covariance = "its covariance overflows", None
    estimates, df_test = _estimates(encoder, totals, fit, table, covariance), None
    if covariance and (encoder.clusters or family.estimates_dispersion):
        df_test = len(encoder.clusters) - 1 if encoder.clusters else max(int(df), 1)
    tested = None if spec.penalty else covariance

    log_likelihood = baseline.saturated - fit.point.loss / baseline.dispersion
    parameters = freedom.total + family.estimates_dispersion + (spec.power == "estimate")
    classes = encoder.classes or (encoder.target if family.target == "shares" else None)
    groups = _random_effects(encoder, estimate, freedom, dispersion, classes)
    found = [*totals.findings, *fit_findings(encoder, totals, estimate, table, df, log_likelihood), *groups.findings]
    found += smooth_findings(fit, encoding, freedom.by_entry) if freedom.by_entry is not None else ()
    summary = {
        "converged": fit.converged,
        "classes": classes,
        "parameters": _parameters(family, estimates) | ({"alpha": estimate.alpha} if spec.penalty else {}),
        "deviance": finite(max(fit.residuals.deviance, 0)) if family.has_deviance else None,
        "null_deviance": finite(baseline.null_deviance),
        "edf": _defined(edf),
        "df_residual": _defined(max(df, 0)),
        "dispersion": finite(dispersion),
        "log_likelihood": finite(log_likelihood),
        "aic": finite(2 * parameters - 2 * log_likelihood),
        "bic": finite(math.log(totals.rows) * parameters - 2 * log_likelihood),
        "test": None if tested is None else "t" if df_test else "z",
        "df_test": df_test,
        "ratio": family.ratios.get(family.link.name),
        "terms": TermTests(fit, encoding, _testable(estimates, binding), tested, freedom.by_entry, df_test).rows(),
        "constraints": _constraints(encoder, binding),
        "findings": sorted(found, key=lambda finding: finding.code != "separation"),
        "update_error": totals.update_error,
        "cross_validation": estimate.curve and _cross_validation(estimate.curve),
    }

    stored_size = np.count_nonzero(reported) * family.predictors * fit.problem.layout.factored
    is_stored = covariance is not None and stored_size <= limits.curvature**2
    no_updates, memory = why_no_updates(encoder, fit, totals.rows, limits), None
    if not no_updates:
        sums = {"loss": fit.point.loss, "pearson": finite(fit.residuals.pearson) or 0, "null": baseline.null}
        memory = _memory(encoder, fit.problem, totals, **sums)
    file = _file(
        encoder,
        totals,
        family,
        table,
        summary,
        estimate.losses,
        likelihood_dispersion=finite(baseline.dispersion),
        no_intervals=no_errors or why_no_intervals(encoder, is_stored, limits),
        no_updates=no_updates,
        memory=memory,
        std_errors=None
        if estimates.errors is None
        else finite(estimates.errors[listed_coefficients(encoding, spec, family)]),
        separated=fit.separation and fit.separation.probes.tolist(),
        random_effects=groups.variances,
        binding=_binding_columns(constraints, binding),
    )
    curvature = _curvature(fit, covariance if is_stored else None, reported, memory is not None, bool(spec.penalty))
    return Model(file, curvature)


def perceptron_model(
    encoder: Encoder, totals: Totals, problem: Problem, result: Perceptron, losses: list[float], rows: int
) -> Model:
    parameters, columns = result._asdict(), encoder.encoding.columns
    del parameters["theta"]
    summary = {
        "converged": not result.mistakes,
        "classes": encoder.classes,
        "parameters": parameters,
        "findings": [*findings.perceptron(result, len(losses), rows, columns, encoder.spec), *totals.findings],
    }
    more = {"no_intervals": "it is a perceptron", "memory": _memory(encoder, problem, totals)}
    return Model(_file(encoder, totals, problem.family, result.theta[None], summary, losses, **more), lambda: None)


def _file(
    encoder: Encoder,
    totals: Totals,
    family: Family,
    table: Array,
    summary: dict[str, Any],
    losses: list[float],
    **more: Any,
) -> ModelFile:
    kept = losses[:: -(-len(losses) // _LOSSES_KEPT) or 1]
    return ModelFile(
        spec=encoder.spec,
        summary=Statistics.model_validate(summary | {"rows": totals.rows, "iterations": len(losses), "losses": kept}),
        target=encoder.target,
        encoding=encoder.encoding,
        coefficients=table[: family.predictors].tolist(),
        shape=table[family.predictors :, 0].tolist(),
        is_rate=is_rate(encoder.spec),
        low=totals.low.tolist(),
        high=totals.high.tolist(),
        cell_weights=totals.column_weights[encoder.encoding.coded].tolist(),
        aliased=totals.aliased.tolist(),
        undetermined=totals.undetermined,
        **more,
    )


def _freedom(encoder: Encoder, fit: Fit, limits: Limits) -> Freedom:
    if encoder.spec.solver.learning_rate is None:
        return degrees_of_freedom(fit, limits.curvature)
    # The textbook rule also moves a softmax's first class, which adds nothing to what the model can fit.
    problem = fit.problem
    return Freedom(Problem.of(problem.rows, problem.family, problem.layout.free[0]).size, None)


def _estimates(encoder: Encoder, totals: Totals, fit: Fit, table: Array, covariance: Covariance | None) -> Estimates:
    spec, encoding, family = encoder.spec, encoder.encoding, fit.problem.family
    tested, chosen = np.zeros(table.shape, bool), encoding.marks([*encoding.listed_terms, *encoding.dense_terms])
    tested[listed_coefficients(encoding, spec, family)] = chosen[0] = True
    tested[:, ~fit.problem.layout.free.any(axis=0)] = False
    if spec.solver.learning_rate is not None:
        tested[:, totals.aliased] = False
    infinite = fit.separation.concerned if fit.separation else np.zeros(table.shape, bool)
    if covariance is None:
        return Estimates(table, tested, infinite, None, None, np.cumsum(chosen) - 1)
    root, errors = covariance.root(chosen, spec.penalty is not None)[0], np.full(table.shape, np.nan)
    errors[:, chosen] = np.sqrt(np.einsum("kcp,kcp->kc", root, root))
    errors[: family.predictors][~tested[: family.predictors]] = np.nan
    if fit.binding.any():
        typical = (
            fit.factorization.cholesky.scale
            * np.abs(covariance.head).max()
            / np.abs(fit.factorization.dense_root).max()
        )
        errors[errors < _PINNED * fit.problem.layout.scattered(np.pad(typical, (0, len(fit.theta) - len(typical))))] = (
            np.nan
        )
    return Estimates(table, tested, infinite, np.where(infinite, np.nan, errors), root, np.cumsum(chosen) - 1)


def _testable(estimates: Estimates, binding: list[Rule]) -> Estimates:
    """An estimate that has run into a constraint is not normally distributed, so its term has no Wald test."""
    held = estimates.infinite.copy()
    for rule in binding:
        held[0, rule.matrix.indices] = True
    errors = None if estimates.errors is None else np.where(held, np.nan, estimates.errors)
    return replace(estimates, infinite=held, errors=errors)


def _parameters(family: Family, estimates: Estimates) -> dict[str, Any]:
    """Those that `shape` does not hold and, by the delta method, the standard errors of those that it does."""
    shape = estimates.table[family.predictors :, 0]
    found = family.parameters(shape)
    if estimates.errors is not None and family.shapes and not family.holds_shape:
        for name, value in family.parameters(shape + 1e-6 * estimates.errors[family.predictors :, 0]).items():
            found[f"{name}_std_error"] = finite(np.subtract(value, found[name]) * 1e6)
    return {name: value for name, value in found.items() if name not in SHAPE_NAMES}


def _random_effects(
    encoder: Encoder, estimate: Estimate, freedom: Freedom, dispersion: float, classes: list[Any] | None
) -> RandomEffects:
    if estimate.smoothing is None:
        return RandomEffects([], [])
    labels = classes if classes and estimate.fit.problem.family.predictors > 1 else [None]
    variances = None if freedom.variances is None else freedom.variances * dispersion
    return random_effects(estimate.fit, encoder.encoding, estimate.smoothing, variances, labels)


def _cross_validation(curve: Curve) -> CrossValidation:
    deviance, errors = finite(curve.losses), finite(curve.errors)
    return CrossValidation(
        alphas=curve.alphas.tolist(), deviance=deviance, std_error=errors, nonzero=curve.nonzero.tolist()
    )


def _meet_exactly(coefficients: Array, binding: list[Rule]) -> None:
    """Rounding must not put a coefficient just past its bound, or one tied level just below the last."""
    for rule in binding:
        starts, columns, values = rule.matrix.indptr, rule.matrix.indices, rule.matrix.data
        for row in np.flatnonzero(np.diff(starts) == 1):
            coefficients[columns[starts[row]]] = rule.low[row] / values[starts[row]] + 0.0
        pairs = [
            own for own in map(slice, starts[:-1], starts[1:]) if own.stop - own.start == 2 and not values[own].sum()
        ]
        for own in pairs:
            coefficients[columns[own].max()] = coefficients[columns[own].min()]


def _constraints(encoder: Encoder, binding: list[Rule]) -> list[dict[str, Any]]:
    names = {rule.name for rule in binding}
    asked = (encoder.spec.constraints or {}).items()
    return [
        {"name": name, "binds": name in names or own.fixed is not None or own.ratio is not None} for name, own in asked
    ]


def _binding_columns(constraints: Constraints, binding: list[Rule]) -> dict[str, list[int]]:
    columns: dict[str, set[int]] = {"fixed": set(constraints.fixed)}
    for rule in binding:
        columns.setdefault(rule.kind, set()).update(rule.matrix.indices.tolist())
    return {kind: sorted(own) for kind, own in columns.items() if own}


def _memory(encoder: Encoder, problem: Problem, totals: Totals, **sums: Any) -> Memory:
    centre, dense = problem.layout.coding.centre, slice(1, encoder.encoding.coded.start)
    return Memory(
        free=np.flatnonzero(problem.layout.free).tolist(),
        centre=(np.zeros(problem.rows.width) if centre is None else centre)[dense].tolist(),
        spread=totals.spread.tolist(),
        weight=totals.weight,
        prior_weight=totals.prior_weight,
        drift=totals.drift and (totals.drift.missed.tolist(), totals.drift.lag.tolist(), totals.drift.excess),
        **sums,
    )


def _curvature(fit: Fit, covariance: Covariance | None, reported: Array, for_updates: bool, is_penalised: bool) -> Any:
    """A function that makes it, since a caller of the library may never ask for an interval or an update."""
    layout, point = fit.problem.layout, fit.point

    def make() -> Curvature | None:
        if covariance is None and not for_updates:
            return None
        root, shared = np.empty((0, 0, 0)), 0
        if covariance:
            root, shared = covariance.root(reported, is_penalised)
            if not reported.all():
                root, part = np.zeros((len(root), len(reported), root.shape[2])), root
                root[:, reported] = part
        if not for_updates or point.hessian is None:
            return Curvature.of(root, shared, np.empty(0), *(np.empty(0),) * 3)
        # An update lays θ out with no factor set apart.
        order = np.lexsort((layout.columns, layout.index[0], layout.index[0] < layout.predictors))
        rows, columns, entries = point.hessian.upper()
        pairs = np.sort(np.argsort(order)[[rows, columns]], axis=0)
        return Curvature.of(root, shared, point.gradient[order], *pairs, entries)

    return make


def _defined(df: float) -> float | None:
    """A whole count stays an integer."""
    return None if math.isnan(df) else df
