"""Estimates that run off to infinity.

At a true optimum the next Newton step is nothing. Under separation the loss settles while the step stays large, so a
healthy fit is cleared at no cost. Otherwise the rows that are escaping are left out, and whatever the remaining rows
cannot determine has no finite estimate. If they determine everything, the suspect was only a far-out point.
"""

from typing import Any, NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import ESCAPE, Derivatives, Predictors
from glm_engine.linalg.factorization import Factorization
from glm_engine.solvers.problem import Problem, predictors
from glm_engine.solvers.rank import TAKES_PART, null_mixes

# A pivot this small leaves the step too uncertain to clear the fit.
_FLAT = 1e-5
# A direction of unit size leaves a row alone if it moves it less than this, plus this share of the terms that it sums.
_UNMOVED, _ROUNDING = 1e-6, 1e-12


class Separation(NamedTuple):
    concerned: Array
    """Predictors × the model's columns: which have no finite estimate."""
    by_level: Array
    """Predictors × the model's columns: how much the rows at each level still pin down."""
    anchored: Array
    """The same over all rows."""
    rows: int
    probes: Array
    """As `ModelFile.separated`."""


def drifts(problem: Problem, step: Array, factorization: Factorization) -> bool:
    """Whether the step could move some row's predictor by much."""
    layout, large = problem.layout, problem.layout.coding.large
    ordinary, levels = np.split(np.abs(step) * problem.rows.scales.reach[layout.columns], [layout.ordinary])
    moved = ordinary.sum() + (levels.max(initial=0) * (len(large.lead) + len(large.partners)) if large else 0)
    return bool(moved > ESCAPE or factorization.cholesky.least_pivot < _FLAT)


def find_separation(problem: Problem, theta: Array, step: Array, binding: Any) -> Separation | None:
    """`binding` holds the rows of the constraints that θ has run into."""
    family, rows, layout = problem.family, problem.rows, problem.layout
    coefficients, moves = problem.coefficients(theta), problem.changes(step)

    def anchors(block: Block) -> Array:
        eta, moved = predictors(family, coefficients, block), predictors(family, moves, block, offset=False)
        return family.anchors(block.y, eta, moved)

    def pin(block: Block, eta: Predictors, found: Derivatives) -> Array:
        assert found.curvature is not None
        held = anchors(block)
        found.curvature[:] = held / block.weight
        linear = np.diagonal(held)[:, : family.predictors]
        return np.append(linear.sum(axis=0), np.count_nonzero(~linear.any(axis=1)))

    point = problem.likelihood(theta, "expected", pin)
    assert point.hessian is not None
    # A penalty keeps a coefficient finite, and so does a constraint that it has run into.
    gram = point.hessian.plus(problem.strengths.penalised * (1 + point.hessian.diagonal()), binding)
    if not (loose := gram.redundant()).any():
        return None
    spread = rows.scales.spread[layout.columns]
    directions = gram.null_vectors(loose, null_mixes(loose, len(gram.dense), spread))
    directions /= (np.abs(directions) * spread[:, None]).max(axis=0)
    directions = family.present(layout.coding.restore(layout.scattered(directions)), False)
    sizes = np.abs(directions) * rows.given.reach[:, None]
    concerned = (sizes > TAKES_PART * sizes.max(axis=(0, 1))).any(axis=2)
    by_level = [rows.level_sums(lambda block, k=k: anchors(block)[k, k]) for k in range(family.predictors)]  # type: ignore[misc]
    anchored, escaped = point.watched[:-1], int(point.watched[-1])
    return Separation(concerned, np.array(by_level), anchored, escaped, _probes(problem, directions))


def _probes(problem: Problem, directions: Array) -> Array:
    """A row is unaffected if every direction is 0 on it. A random mix of them tests all at once."""
    linear = problem.family.predictors
    mix = directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[2])
    # An ordinal row is moved against each threshold.
    probes = mix[:linear] - mix[linear:] if problem.family.shapes else mix
    probes = probes[probes.any(axis=1)]
    return np.asarray(probes / (_UNMOVED + _ROUNDING * (np.abs(probes) @ problem.rows.given.reach))[:, None])
