"""What a model keeps of its fit, so that it can give intervals and be updated."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoder import Encoder
from glm_engine.design.size import is_wide_walk
from glm_engine.fitting.analysis import Analysis
from glm_engine.fitting.totals import Totals
from glm_engine.inference.covariance import Covariance
from glm_engine.model.file import Curvature, Memory
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import Problem

_NO_EXPANSION = (np.empty(0), np.empty(0), np.empty(0), np.empty(0))


def memory_of(encoder: Encoder, problem: Problem, totals: Totals, **sums: Any) -> Memory:
    if is_wide_walk(encoder.encoding, encoder.spec, problem.family.predictors):
        return Memory(free=[], centre=[], spread=[], weight=totals.weight, prior_weight=totals.prior_weight, **sums)
    centre, dense, drift = problem.layout.coding.centre, slice(1, encoder.encoding.coded.start), totals.drift
    return Memory(
        free=np.flatnonzero(problem.layout.free).tolist(),
        centre=(np.zeros(problem.rows.width) if centre is None else centre)[dense].tolist(),
        spread=totals.spread.tolist(),
        weight=totals.weight,
        prior_weight=totals.prior_weight,
        drift=drift and (drift.missed.tolist(), drift.lag.tolist(), drift.excess),
        **sums,
    )


def root_size(analysis: Analysis) -> int:
    """About how many numbers the covariance's root has."""
    layout = analysis.fit.problem.layout
    return layout.coding.width * layout.predictors * layout.factored


def curvature_of(analysis: Analysis, with_root: bool, for_updates: bool) -> Curvature | None:
    covariance = analysis.covariance if with_root else None
    if not (covariance or for_updates):
        return None
    root, shared = _root(analysis, covariance) if covariance else (np.empty((0, 0, 0)), 0)
    curvature = Curvature.of(root, shared, *(_expansion(analysis.fit) if for_updates else _NO_EXPANSION))
    if not (covariance and analysis.sandwich and analysis.reported.all()):
        return curvature
    model_based = Covariance.of(analysis.fit, analysis.dispersion, None, analysis.reported)
    return curvature._replace(model_root=_root(analysis, model_based)[0])


def _root(analysis: Analysis, covariance: Covariance) -> tuple[Array, int]:
    """With zeros for absorbed levels. A model that has those gives no intervals, but its other terms have bands."""
    reported = analysis.reported
    part, shared = covariance.root(reported, analysis.is_penalised)
    if reported.all():
        return part, shared
    root = np.zeros((len(part), len(reported), part.shape[2]))
    root[:, reported] = part
    return root, shared


def _expansion(fit: Fit) -> tuple[Array, Array, Array, Array]:
    """The gradient and the Hessian's upper triangle, in the order of an update, which sets no factor apart."""
    layout, point = fit.problem.layout, fit.point
    if point.hessian is None:  # The textbook rule goes on without one.
        return _NO_EXPANSION
    predictors, columns = layout.index
    order = np.lexsort((columns, predictors, predictors < layout.predictors))
    first, second, entries = point.hessian.upper()
    first, second = np.sort(np.argsort(order)[[first, second]], axis=0)
    return point.gradient[order], first, second, entries
