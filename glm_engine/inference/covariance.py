"""The covariance of θ, as a root R with R Rᵀ = Var[θ]. Variances made from a root keep twice the digits."""

from typing import Any

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.solvers.likelihood import Likelihood


def sandwich_root(likelihood: Likelihood, theta: Array, root: Array, clusters: int | None) -> Array:
    """HC0 or, with clusters, HC0 × G / (G − 1). `root` is that of the inverse information."""
    meat = _clustered(likelihood, theta, clusters) if clusters else _by_row(likelihood, theta)
    values, vectors = np.linalg.eigh(root.T @ meat @ root)
    return np.asarray(root @ (vectors * np.sqrt(np.where(values > 1e-13 * values.max(), values, 0))))


def _by_row(likelihood: Likelihood, theta: Array) -> Array:
    def square_scores(block: Block, eta: Predictors, found: Derivatives) -> int:
        assert found.curvature is not None
        found.curvature[:] = found.slope[:, None] * found.slope * block.weight
        return 0

    meat = likelihood.at(theta, "expected", square_scores).hessian
    assert meat is not None
    return meat.full()


def _clustered(likelihood: Likelihood, theta: Array, clusters: int) -> Array:
    from scipy.sparse import csr_array, hstack

    family, width = likelihood.family, likelihood.rows.width

    def scores(block: Block, eta: Predictors) -> Any:
        design, rows = block.design.sparse(width), np.arange(len(block.weight))
        slopes = family.derive(block.y, eta).slope * block.weight
        sums = [csr_array((slope, (block.clusters, rows)), (clusters, len(rows))) @ design for slope in slopes]
        return hstack(sums, "csr")

    totals = likelihood.total(theta, scores)[:, np.ravel_multi_index(likelihood.index, likelihood.free.shape)]
    return np.asarray((totals.T @ totals).toarray() * clusters / (clusters - 1))
