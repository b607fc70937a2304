"""Train a model from its first row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glm_engine.blocks.sampling import period_for
from glm_engine.blocks.training_set import encode_rows
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.constraints import learn_constraints
from glm_engine.design.encoder import Encoder, learn
from glm_engine.design.listing import coefficient_columns
from glm_engine.families.special import is_whole
from glm_engine.fitting.auto.search import search
from glm_engine.fitting.estimate import at_optimum, by_textbook_rule, control_for, fit_null
from glm_engine.fitting.problems import Problems, slots_for
from glm_engine.fitting.results import glm_model, perceptron_model
from glm_engine.fitting.totals import Baseline, Totals
from glm_engine.inference import findings
from glm_engine.inference.binding import Binding, require_determined
from glm_engine.inference.groups import singletons
from glm_engine.inference.many_levels import many_levels
from glm_engine.inference.undetermined import undetermined
from glm_engine.model.model import Model
from glm_engine.model.summary import Finding
from glm_engine.plan import Plan, roles
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.start import sample_of
from glm_engine.spec import Limits, Progress
from glm_engine.tariff.tallying import with_exposures
from glm_engine.textbook.perceptron import train_perceptron


def train_on(tables: Shards[Table], plan: Plan, limits: Limits, progress: Progress | None) -> Model:
    control = control_for(plan.spec, progress)
    encoder, census, tables = learn(tables, plan, limits)
    near = account = None
    if plan.auto:
        encoder, near, account = search(tables, census.rows, encoder, plan.auto, control, limits)
    spec, encoding, family = encoder.spec, encoder.encoding, encoder.family
    constraints = learn_constraints(tables, encoder, census)
    control.tick()
    slots = slots_for(encoder, constraints, census.rows)
    rows, drawn = encode_rows(tables, encoder, slots, family, period_for(census.rows) if family.has_likelihood else 0)
    found = [*findings.rows_dropped(census.dropped, set(encoding.columns) - set(roles(spec)))]
    found += [Finding(code=code, message=message, columns=[column]) for code, message, column in census.remarks]
    found += [*findings.similar_levels(encoding), *findings.missing_as_levels(encoding)]
    found += [*_covariance_findings(tables, encoder), *many_levels(rows, encoding, spec)]
    totals, columns = replace(Totals.of(rows, found), auto=account), coefficient_columns(encoding, spec)
    if not family.has_likelihood:
        problem = Problem.of(rows, family, np.bincount(columns, minlength=rows.width) > 0)
        result = train_perceptron(problem, np.zeros(rows.width), spec.solver, control)
        model = perceptron_model(encoder, totals, problem, result, control.losses, rows.count)
        return with_exposures(model, tables, rows.column_exposures)

    problems = Problems.of(encoder, constraints, rows, sample_of(rows, drawn, len(columns) * family.predictors))
    del drawn  # The sample has its own copy.
    if spec.solver.learning_rate is None:
        estimate = at_optimum(problems, control, limits, near)
    else:
        estimate = by_textbook_rule(problems, rows, control)
    fit = estimate.fit
    if rank := problems.rank:
        require_determined(Binding.of(constraints, fit), rank, encoding)
        found += [*findings.aliased(encoding, rank.aliased, spec), *singletons(encoding, rows.column_rows)]
        found += [] if spec.penalty else findings.thin_levels(encoding, rows.column_rows, rows.count, spec)
        coefficients = family.present(fit.coefficients, spec.penalty is not None)[: family.predictors]
        totals = replace(totals, aliased=rank.aliased, undetermined=undetermined(rank, encoding, coefficients))
    baseline = _baseline(fit, totals, plan.has_constant)
    model = glm_model(encoder, totals, estimate, baseline, limits, constraints, rank, control)
    return with_exposures(model, tables, rows.column_exposures)


def _covariance_findings(tables: Shards[Table], encoder: Encoder) -> Iterator[Finding]:
    covariance, weights = encoder.spec.covariance, encoder.spec.weights
    if clusters := encoder.groupings.clusters:
        fewest = min(clusters, key=lambda grouping: len(grouping.levels))
        yield from findings.few_clusters(fewest.column, len(fewest.levels))
    elif covariance != "model" and weights is not None:
        columns = tables.map(lambda table: table.numbers(weights))
        if columns.sum(lambda w: is_whole(w).all(), min) and columns.sum(np.max, max) > 1:
            yield findings.weights_as_counts(weights)


def _baseline(fit: Fit, totals: Totals, intercept: bool) -> Baseline:
    family = fit.problem.family
    dispersion = totals.likelihood_dispersion(family, fit.residuals.deviance)
    null = fit_null(fit.problem.null(intercept, fit.theta)) if family.has_deviance else None
    return Baseline.with_null(dispersion, fit.saturated(dispersion), fit, null)
