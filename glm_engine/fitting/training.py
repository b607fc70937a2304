"""Train a model from its first row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glm_engine.blocks.rows import encode_rows
from glm_engine.blocks.sampling import period_for
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.reading import Reading, learn
from glm_engine.families.special import is_whole
from glm_engine.fitting.assembly import glm_model, perceptron_model
from glm_engine.fitting.conclusion import Conclusion, conclude
from glm_engine.fitting.estimate import descent_for, estimate, fit_null, flat_start, marks
from glm_engine.fitting.evidence import Baseline, Seen, likelihood_dispersion
from glm_engine.inference import findings
from glm_engine.inference.undetermined import undetermined
from glm_engine.model.file import coefficient_columns
from glm_engine.model.model import Model
from glm_engine.model.summary import Finding
from glm_engine.plan import Plan, roles
from glm_engine.solvers.descent import sample_of
from glm_engine.solvers.likelihood import Likelihood
from glm_engine.solvers.perceptron import train_perceptron
from glm_engine.spec import Cluster, Limits, Progress, Spec


def train_on(tables: Shards[Table], plan: Plan, limits: Limits, progress: Progress | None) -> Model:
    descent = descent_for(plan.spec, progress)
    reading, census, tables = learn(tables, plan, limits)
    spec, encoding, family = reading.spec, reading.encoding, reading.family
    descent.control.tick()
    rows, drawn = encode_rows(tables, reading, family, census.rows, period_for(census.rows) if family.form else 0)
    found = [*findings.rows_dropped(census.dropped, set(encoding.columns) - set(roles(spec)))]
    found += [*findings.similar_levels(encoding), *findings.missing_as_levels(encoding)]
    found += _covariance_findings(tables, reading)
    if family.form is None:
        likelihood = Likelihood.of(rows, family, marks(coefficient_columns(encoding, spec), rows.width))
        result = train_perceptron(likelihood, np.zeros(rows.width), spec.solver, descent.control)
        return perceptron_model(reading, Seen.of(rows, found), likelihood, result, descent.control.losses, rows.count)

    sample = sample_of(rows, drawn, len(coefficient_columns(encoding, spec)) * family.predictors)
    del drawn  # The sample has its own copy.
    fitted = estimate(rows, sample, family, encoding, spec, descent)
    conclusion = conclude(fitted, spec, fitted.likelihood.size <= min(limits.curvature, rows.count))
    fitted, seen = conclusion.estimate, Seen.of(rows, found)
    if rank := fitted.rank:
        found += findings.aliased(encoding, rank.aliased, spec)
        found += findings.thin_levels(encoding, rows.profile.cell_rows, rows.count, spec)
        table = fitted.likelihood.rows.restore(fitted.likelihood.table(fitted.theta))
        coefficients = family.present(table, False)[: family.predictors]
        seen = replace(seen, aliased=rank.aliased, undetermined=undetermined(rank, rows, coefficients))
    return glm_model(reading, seen, conclusion, _baseline(conclusion, seen, spec), limits.curvature)


def _covariance_findings(tables: Shards[Table], reading: Reading) -> Iterator[Finding]:
    covariance, weights = reading.spec.covariance, reading.spec.weights
    if isinstance(covariance, Cluster):
        yield from findings.few_clusters(covariance.cluster, len(reading.clusters or ()))
    elif covariance == "robust" and weights is not None:
        columns = tables.map(lambda table: table.numbers(weights))
        if columns.sum(lambda w: is_whole(w).all(), min) and columns.sum(np.max, max) > 1:
            yield findings.weights_as_counts(weights)


def _baseline(conclusion: Conclusion, seen: Seen, spec: Spec) -> Baseline:
    fitted = conclusion.estimate
    likelihood, family = fitted.likelihood, fitted.likelihood.family
    dispersion = likelihood_dispersion(family, conclusion.residuals.deviance, seen)
    saturated = conclusion.saturated(dispersion)
    start = None if spec.firth else flat_start(fitted)
    null = fit_null(likelihood.null(spec.intercept, fitted.theta), start) if family.has_deviance else None
    return Baseline.with_null(dispersion, saturated, conclusion, null)
