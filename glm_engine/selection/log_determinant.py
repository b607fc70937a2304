"""How ½ log |H + S| changes with θ. Laplace's approximation has this term, and a working model alone would miss it."""

from itertools import combinations

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.leverage import RowVariance
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.linalg.factorization import Factorization
from glm_engine.solvers.problem import Problem

# For the curvature's derivative by differences, which need only a few digits.
_NUDGE = 1e-6


def log_determinant_slope(problem: Problem, theta: Array, factorization: Factorization, moving: Array) -> Array | None:
    """Half of each row's covariance of its linear predictors, times its curvature's derivative in each predictor.

    The factorization is over the `moving` entries. None if a row lies too near the edge of the domain.
    """
    family, layout = problem.family, problem.layout.holding(~moving, theta)
    linear, active = family.predictors, layout.active.tolist()
    alone = {k: RowVariance.of(factorization, layout, [k]) for k in active}
    together = {pair: RowVariance.of(factorization, layout, list(pair)) for pair in combinations(active, 2)}
    # Under a link with an edge or a pole at 0, η has no natural unit.
    is_relative = family.link.bend is not None and not family.link.takes_zero

    def third_derivatives(block: Block, eta: Predictors, found: Derivatives) -> int:
        assert found.curvature is not None
        covariance = np.zeros((linear, linear, len(block.weight)))
        for k, variance in alone.items():
            covariance[k, k] = variance.at(block)
        for (one, two), of_sum in together.items():
            covariance[one, two] = of_sum.at(block) - covariance[one, one] - covariance[two, two]
        for at in range(len(eta)):
            nudge = _NUDGE * (np.abs(eta[at]) if is_relative else 1)
            nudged = [part + nudge if k == at else part for k, part in enumerate(eta)]
            curvature = family.derive(block.y, nudged if family.shapes else np.array(nudged), "observed").curvature
            assert curvature is not None
            change = curvature[:linear, :linear] - found.curvature[:linear, :linear]
            found.slope[at] = 0.5 * np.einsum("abn,abn->n", covariance, change) / nudge
        return 0

    point = problem.likelihood(theta, "observed", third_derivatives, summed=False)
    return point.gradient if point.loss < np.inf else None
