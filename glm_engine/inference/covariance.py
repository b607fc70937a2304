"""The covariance of θ, as a root R with R Rᵀ = Var[θ]. Variances made from a root keep twice the digits.

With penalties it is the Bayesian covariance, φ (H + S)⁻¹. The largest factor's levels are left out of R's columns: each
has a small square of its own instead, and no row or coefficient needs the covariance of two levels' squares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.linalg.levels import Blocks
from glm_engine.solvers.fit import Fit

# Of the largest eigenvalue. With few clusters, the others are exactly 0.
_ROUNDING = 1e-13
# A pass for one column of R costs about what one factor adds to a table of clusters × levels.
_COLUMNS_PER_SLOT = 1


class LevelCovariance(NamedTuple):
    rows: Array
    """The levels' rows of R."""
    own: Blocks
    """What is added to R Rᵀ within each level."""
    excess: Array | None = None
    """For a sandwich, N: between two levels, R Rᵀ is too large by N Nᵀ. No columns if even that is not all."""


@dataclass(frozen=True)
class Covariance:
    fit: Fit
    head: Array
    """The rows of R for the Hessian's dense block."""
    of_levels: Callable[[], LevelCovariance] | None

    @staticmethod
    def of(fit: Fit, dispersion: float, is_robust: bool, clusters: int, wanted: Array) -> "Covariance":
        """`wanted` marks the model's columns whose covariance is needed."""
        factorization = fit.factorization
        split, blocks, wanted = factorization.dense_size, factorization.blocks, wanted[fit.problem.layout.columns]
        blocks = blocks if wanted[split:].any() else None
        if is_robust:
            return _sandwich(fit, dispersion, clusters, wanted[:split], blocks)
        head = factorization.dense_root * np.sqrt(dispersion)

        def of_levels() -> LevelCovariance:
            assert blocks is not None
            return LevelCovariance(
                factorization.extended(head)[split:], Blocks(dispersion * blocks.inverse, blocks.free)
            )

        return Covariance(fit, head, of_levels if blocks else None)

    @cached_property
    def levels(self) -> LevelCovariance | None:
        return self.of_levels() if self.of_levels else None

    def root(self, chosen: Array, is_penalised: bool) -> tuple[Array, int]:
        """Predictors × the chosen columns × rank; and how many of the last columns of R hold the levels' own squares.

        All levels share those, which is right for any one row. The intercept and the dense columns must be chosen.
        """
        layout, family, split = self.fit.problem.layout, self.fit.problem.family, len(self.head)
        (predictor, column), place, root, shared = layout.index, np.cumsum(chosen) - 1, self.head, 0
        if chosen[column[split:]].any() and self.levels:
            values, vectors = np.linalg.eigh(self.levels.own.masked)
            own = (vectors * np.sqrt(np.maximum(values, 0))[:, None])[self.levels.own.free]
            root, shared = np.block([[root, np.zeros((split, own.shape[1]))], [self.levels.rows, own]]), own.shape[1]
        kept = np.flatnonzero(chosen[column[: len(root)]])
        table = np.zeros((len(layout.free), place[-1] + 1, root.shape[1]))
        table[predictor[kept], place[column[kept]]] = root if len(kept) == len(root) else root[kept]
        return family.present(layout.coding.restore(table, np.flatnonzero(chosen)), is_penalised), shared

    def wald_of_levels(self, entries: Array) -> float:
        """θᵀV⁻¹θ over these entries of the largest factor, by Woodbury's identity. NaN if V is unknown or singular."""
        assert self.levels is not None
        (rows, own, excess), layout, split = self.levels, self.fit.problem.layout, len(self.head)
        if layout.coding.remainders:
            # A remainder has taken a part of each level's coefficient, which is given back.
            rows = layout.coding.restore(layout.scattered(np.vstack([self.head, rows])))[layout.index][split:]
        kept = entries[split:]
        own, theta = own.subset(kept), self.fit.coefficients[layout.index][entries]
        if excess is not None:
            if not excess.shape[1]:
                return np.nan
            own = own.plus_outer(excess[kept])
        if own.dependent.any():
            return np.nan
        low_rank = rows[kept] if excess is None else np.hstack([rows[kept], excess[kept]])
        signs = np.where(np.arange(low_rank.shape[1]) < rows.shape[1], 1.0, -1.0)
        solved = own.solve(low_rank)
        pushed = theta @ solved
        return float(theta @ own.solve(theta) - pushed @ np.linalg.solve(np.diag(signs) + low_rank.T @ solved, pushed))


class _Meat(NamedTuple):
    """M, the variance of the score, as far as it is needed."""

    inner: Array
    """Rᵀ M R"""
    pushed: Array | None
    """M R"""
    matrix: Any
    """Sparse: M among the levels."""


def _sandwich(fit: Fit, dispersion: float, clusters: int, wanted: Array, blocks: Blocks | None) -> Covariance:
    """A⁻¹ (M + φ S) A⁻¹ for A = H + S: HC0 or, with clusters, HC0 × G / (G − 1)."""
    factorization, strengths = fit.factorization, fit.problem.strengths
    head, split = factorization.dense_root, factorization.dense_size
    if blocks is None and not wanted.all():
        head = head @ np.linalg.qr(head[wanted].T).Q
    root = factorization.extended(head)
    inner, pushed, matrix = _by_cluster(fit, root, clusters, blocks is not None) if clusters else _by_row(fit, root)
    prior = dispersion * strengths.matrix
    values, vectors = np.linalg.eigh(inner + root.T @ (prior @ root))
    sizes = np.sqrt(np.where(values > _ROUNDING * values.max(initial=0), values, 0))

    def of_levels() -> LevelCovariance:
        assert blocks is not None
        assert pushed is not None
        across = blocks.solve((pushed + prior @ root)[split:]) @ (vectors / np.where(sizes > 0, sizes, np.inf))
        squares = blocks.squares_of(matrix + prior[split:, split:])
        own = Blocks(blocks.inverse @ squares @ blocks.inverse, blocks.free).plus_outer(across, -1)
        return LevelCovariance(root[split:] @ (vectors * sizes) + across, own, across[:, :0] if clusters else across)

    return Covariance(fit, head @ (vectors * sizes), of_levels if blocks else None)


def _by_row(fit: Fit, root: Array) -> _Meat:
    def square_scores(block: Block, eta: Predictors, found: Derivatives) -> int:
        assert found.curvature is not None
        found.curvature[:] = found.slope[:, None] * found.slope * block.weight
        return 0

    meat, split = fit.problem.likelihood(fit.theta, "expected", square_scores).hessian, fit.factorization.dense_size
    assert meat is not None
    pushed = meat @ root
    return _Meat(root.T @ pushed, pushed, meat.border[split:, split:] if fit.factorization.blocks else None)


def _by_cluster(fit: Fit, root: Array, clusters: int, with_levels: bool) -> _Meat:
    problem, layout, split = fit.problem, fit.problem.layout, fit.factorization.dense_size
    if not with_levels and root.shape[1] <= _COLUMNS_PER_SLOT * len(layout.coding.slot_sizes):
        return _clustered_through(fit, root, clusters)
    family, width = problem.family, layout.coding.shape.width

    def scores(block: Block, eta: Predictors) -> Any:
        design, rows = block.design.sparse(width), np.arange(len(block.weight))
        slopes = family.derive(block.y, eta).slope * block.weight
        by_cluster = [sparse.csr_array((slope, (block.clusters[0], rows)), (clusters, len(rows))) for slope in slopes]
        return sparse.hstack([own @ design for own in by_cluster], "csr")

    to_table = sparse.block_diag([layout.coding.matrix] * len(layout.free), "csc")
    to_theta = to_table[:, np.ravel_multi_index(layout.index, layout.free.shape)]
    totals = (problem.total(fit.theta, scores) @ to_theta).tocsc() * np.sqrt(clusters / (clusters - 1))
    pushed, matrix = totals.T @ (totals @ root), None
    if with_levels and (blocks := fit.factorization.blocks):
        first, second = blocks.pairs
        entries = (totals[:, split + first] * totals[:, split + second]).sum(axis=0)
        matrix = sparse.csr_array((entries, blocks.pairs), (blocks.size,) * 2)
    return _Meat(root.T @ pushed, pushed, matrix)


def _clustered_through(fit: Fit, root: Array, clusters: int) -> _Meat:
    """Each row's score is multiplied by R before it is summed, so no table of clusters × levels is formed."""
    family, changes = fit.problem.family, [fit.problem.changes(column) for column in root.T]

    def projected(block: Block, eta: Predictors) -> Array:
        assert block.clusters is not None
        slopes, sums = family.derive(block.y, eta).slope * block.weight, np.empty((len(changes), clusters))
        for change, into in zip(changes, sums, strict=True):
            into[:] = np.bincount(block.clusters[0], (slopes * block.times(change)).sum(axis=0), clusters)
        return sums

    totals = fit.problem.total(fit.theta, projected)
    return _Meat(clusters / (clusters - 1) * totals @ totals.T, None, None)
