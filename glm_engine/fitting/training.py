"""Train a model from its first row."""

from dataclasses import replace

import numpy as np

from glm_engine.blocks.rows import encode_rows
from glm_engine.blocks.sampling import period_for
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.reading import learn
from glm_engine.fitting.assembly import glm_model, perceptron_model
from glm_engine.fitting.conclusion import Conclusion, conclude
from glm_engine.fitting.estimate import coefficient_columns, descent_for, estimate, fit_null, flat_start, marks
from glm_engine.fitting.evidence import Baseline, Seen, likelihood_dispersion
from glm_engine.inference import findings
from glm_engine.inference.undetermined import undetermined
from glm_engine.model.model import Model
from glm_engine.plan import Plan
from glm_engine.solvers.descent import sample_of
from glm_engine.solvers.likelihood import Likelihood
from glm_engine.solvers.perceptron import train_perceptron
from glm_engine.spec import Limits, Progress, Spec


def train_on(tables: Shards[Table], plan: Plan, limits: Limits, progress: Progress | None) -> Model:
    descent = descent_for(plan.spec, progress)
    reading, census, tables = learn(tables, plan, limits)
    spec, encoding, family = reading.spec, reading.encoding, reading.family
    descent.control.tick()
    rows, drawn = encode_rows(tables, reading, family, census.rows, period_for(census.rows) if family.form else 0)
    found = [*findings.rows_dropped(census.dropped), *findings.similar_levels(encoding)]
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
        found += findings.aliased(encoding, rank.aliased, dropped=fitted.solution is not None)
        found += findings.thin_levels(encoding, rows.profile.cell_rows, rows.count)
        table = fitted.likelihood.rows.restore(fitted.likelihood.table(fitted.theta))
        coefficients = family.present(table, False)[: family.predictors]
        seen = replace(seen, aliased=rank.aliased, undetermined=undetermined(rank, rows, coefficients))
    return glm_model(reading, seen, conclusion, _baseline(conclusion, seen, spec), limits.curvature)


def _baseline(conclusion: Conclusion, seen: Seen, spec: Spec) -> Baseline:
    fitted = conclusion.estimate
    likelihood, family = fitted.likelihood, fitted.likelihood.family
    dispersion = likelihood_dispersion(family, conclusion.residuals.deviance, seen)
    saturated = conclusion.saturated(dispersion)
    start = None if spec.firth else flat_start(fitted)
    null = fit_null(likelihood.null(spec.intercept, fitted.theta), start) if family.has_deviance else None
    return Baseline.with_null(dispersion, saturated, conclusion, null)
