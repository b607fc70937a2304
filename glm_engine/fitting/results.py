"""Put a fit and what is inferred from it together as a model."""

from functools import partial
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.constraints import Constraints
from glm_engine.design.encoder import Encoder
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.outcome import is_rate
from glm_engine.families.base import Family
from glm_engine.fitting.analysis import Analysis
from glm_engine.fitting.diagnosis import why_no_intervals, why_no_updates
from glm_engine.fitting.estimate import Estimate
from glm_engine.fitting.keeping import curvature_of, memory_of, root_size
from glm_engine.fitting.summarising import glm_summary, perceptron_summary
from glm_engine.fitting.totals import Baseline, Totals
from glm_engine.inference.likelihood import Likelihood
from glm_engine.model.coefficients import LEVEL
from glm_engine.model.file import ModelFile
from glm_engine.model.model import Model
from glm_engine.model.summary import Statistics
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.rank import Rank
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Limits
from glm_engine.stored import finite
from glm_engine.textbook.perceptron import PerceptronFit


def glm_model(
    encoder: Encoder,
    totals: Totals,
    estimate: Estimate,
    baseline: Baseline,
    limits: Limits,
    constraints: Constraints,
    rank: Rank | None = None,
    control: Control | None = None,
) -> Model:
    """`rank` tells the tests what is aliased, and `control` lets their refits be cancelled."""
    analysis = Analysis.of(encoder, totals, estimate, constraints, limits, rank)
    likelihood = analysis.likelihood(control or Control())
    fit, family, errors = estimate.fit, analysis.family, analysis.estimates.errors
    listed = listed_coefficients(encoder.encoding, encoder.spec, family)

    keeps_root = root_size(analysis) <= limits.curvature**2
    no_intervals = analysis.no_errors or why_no_intervals(encoder, keeps_root)
    no_updates, memory = why_no_updates(encoder, fit, totals.rows, limits), None
    if not no_updates:
        sums = {"loss": fit.point.loss, "pearson": finite(fit.residuals.pearson) or 0, "null": baseline.null}
        memory = memory_of(encoder, fit.problem, totals, **sums)
    file = _file(
        encoder,
        totals,
        family,
        analysis.table,
        summary=glm_summary(analysis, baseline, likelihood),
        profile_intervals=_profile_intervals(analysis, likelihood, listed),
        std_errors=None if errors is None else finite(errors[listed]),
        random_effects=analysis.random_effects.variances,
        binding=analysis.binding.columns,
        separated=fit.separation and fit.separation.probes.tolist(),
        likelihood_dispersion=finite(baseline.dispersion),
        no_intervals=no_intervals,
        no_updates=no_updates,
        memory=memory,
    )
    # It is made on first use, since a caller of the library may never ask for an interval or an update.
    curvature = partial(curvature_of, analysis, with_root=keeps_root, for_updates=not no_updates)
    return Model(file, curvature)


def _profile_intervals(analysis: Analysis, likelihood: Likelihood | None, listed: tuple[Array, Array]) -> Any:
    """None for least squares, whose profile is Wald's parabola, and whose t intervals are exact."""
    if likelihood is None or analysis.family.quadratic:
        return None
    is_estimated = analysis.estimates.tested[listed]
    bounds = np.full((len(is_estimated), 2), np.nan)
    if is_estimated.any():
        bounds[is_estimated] = likelihood.intervals((listed[0][is_estimated], listed[1][is_estimated]), LEVEL)
    return finite(bounds)


def perceptron_model(
    encoder: Encoder, totals: Totals, problem: Problem, result: PerceptronFit, losses: list[float], rows: int
) -> Model:
    file = _file(
        encoder,
        totals,
        problem.family,
        result.theta[None],
        summary=perceptron_summary(encoder, totals, result, losses, rows),
        no_intervals="it is a perceptron",
        memory=memory_of(encoder, problem, totals),
    )
    return Model(file, lambda: None)


def _file(
    encoder: Encoder, totals: Totals, family: Family, table: Array, summary: Statistics, **more: Any
) -> ModelFile:
    return ModelFile(
        spec=encoder.spec,
        summary=summary,
        target=encoder.target,
        encoding=encoder.encoding,
        coefficients=table[: family.predictors]
        if encoder.encoding.sparse_terms
        else table[: family.predictors].tolist(),
        shape=table[family.predictors :, 0].tolist(),
        is_rate=is_rate(encoder.spec),
        low=totals.low.tolist(),
        high=totals.high.tolist(),
        cell_weights=totals.column_weights[encoder.encoding.coded].tolist(),
        aliased=totals.aliased.tolist(),
        undetermined=totals.undetermined,
        **more,
    )
