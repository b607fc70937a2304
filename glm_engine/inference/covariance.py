"""The covariance of θ, as a root R with R Rᵀ = Var[θ]. Variances made from a root keep twice the digits.

With penalties it is the Bayesian covariance, φ (H + S)⁻¹. The largest factor's levels are left out of R's columns: each
has a small square of its own instead, and no row or coefficient needs the covariance of two levels' squares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.blocks.block import Block
from glm_engine.blocks.leverage import RowVariance
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.linalg.levels import Blocks
from glm_engine.solvers.fit import Fit

# Of the largest eigenvalue. With few clusters, the others are exactly 0.
_ROUNDING = 1e-13
# A pass for one column of R costs about what one factor adds to a table of clusters × levels.
_COLUMNS_PER_SLOT = 1
# Of a standard error: a coefficient that some others predict more closely makes their covariance singular.
_SINGULAR = 1e-6
# A row whose leverage is this near to 1 is fitted exactly, and has no residual to enlarge.
_FITTED_EXACTLY = 1e-8


class Sandwich(NamedTuple):
    """How the variance of the score is estimated from the rows. With the defaults, that is HC0."""

    clusters: tuple[int, ...] = ()
    """How many there are, in one way of clustering or in each of two."""
    factor: float = 1.0
    """HC1's rows over residual degrees of freedom."""
    by_leverage: bool = False
    """HC3 divides each row's score by 1 less its leverage."""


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
    def of(fit: Fit, dispersion: float, sandwich: Sandwich | None, wanted: Array) -> "Covariance":
        """`wanted` marks the model's columns whose covariance is needed."""
        factorization = fit.factorization
        split, blocks, wanted = factorization.dense_size, factorization.blocks, wanted[fit.problem.layout.columns]
        blocks = blocks if wanted[split:].any() else None
        if sandwich:
            return _sandwich(fit, dispersion, sandwich, wanted[:split], blocks)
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

    def inverse_form(self, positions: Array, vectors: Array) -> Array | None:
        """Uᵀ V⁻¹ U for the covariance V of the slopes at these places in θ. None if V is unknown or singular."""
        order = np.argsort(positions)
        positions, vectors = positions[order], vectors[order]
        dense = int(positions.searchsorted(len(self.head)))
        rows, count = self._slopes_root[positions], vectors.shape[1]
        form, targets, among = np.zeros((count, count)), vectors[:dense], rows[:dense] @ rows[:dense].T
        if dense < len(positions):
            # The levels first, and then the others given the levels.
            across = rows[dense:] @ rows[:dense].T
            if (both := self._of_levels(positions[dense:], np.hstack([vectors[dense:], across]))) is None:
                return None
            form, targets = both[:count, :count], targets - both[count:, :count]
            among = among - both[count:, count:]
        cholesky = Cholesky.of(among, jitters=(0.0,)) if dense else None
        if cholesky is None or cholesky.least_pivot < _SINGULAR:
            return None if dense else form
        return np.asarray(form + targets.T @ cholesky.solve(targets))

    def _of_levels(self, positions: Array, vectors: Array) -> Array | None:
        """The same within the largest factor, by Woodbury's identity."""
        assert self.levels is not None
        (_, own, excess), rows = self.levels, self._slopes_root[positions]
        kept = np.bincount(positions - len(self.head), minlength=own.size) > 0
        own = own.subset(kept)
        if excess is not None:
            if not excess.shape[1]:
                return None
            own = own.plus_outer(excess[kept])
        if own.dependent.any():
            return None
        low_rank = rows if excess is None else np.hstack([rows, excess[kept]])
        signs = np.where(np.arange(low_rank.shape[1]) < rows.shape[1], 1.0, -1.0)
        solved = own.solve(low_rank)
        pushed, inner = solved.T @ vectors, np.diag(signs) + low_rank.T @ solved
        return np.asarray(vectors.T @ own.solve(vectors) - pushed.T @ np.linalg.solve(inner, pushed))

    @cached_property
    def _slopes_root(self) -> Array:
        """R for the model's own coefficients, but for the intercept, which centring moves."""
        layout = self.fit.problem.layout
        root = np.vstack([self.head, self.levels.rows]) if self.levels else self.head
        if not layout.coding.remainders:
            return root
        # A remainder has taken a part of each other coefficient, which is given back.
        whole = np.pad(root, ((0, layout.size - len(root)), (0, 0)))
        return np.asarray(layout.coding.restore(layout.scattered(whole))[layout.index])


class _Meat(NamedTuple):
    """M, the variance of the score, as far as it is needed."""

    inner: Array
    """Rᵀ M R"""
    pushed: Array | None
    """M R"""
    matrix: Any
    """Sparse: M among the levels."""

    def plus(self, other: "_Meat", sign: float = 1) -> "_Meat":
        """A part that only one of them has is not needed."""
        pushed, matrix = (
            None if one is None or two is None else one + sign * two
            for one, two in zip(self[1:], other[1:], strict=True)
        )
        return _Meat(self.inner + sign * other.inner, pushed, matrix)


def _sandwich(fit: Fit, dispersion: float, sandwich: Sandwich, wanted: Array, blocks: Blocks | None) -> Covariance:
    """A⁻¹ (M + φ S) A⁻¹ for A = H + S."""
    factorization, strengths = fit.factorization, fit.problem.strengths
    head, split = factorization.dense_root, factorization.dense_size
    if blocks is None and not wanted.all():
        head = head @ np.linalg.qr(head[wanted].T).Q
    root = factorization.extended(head)
    inner, pushed, matrix = _meat(fit, root, sandwich, blocks is not None)
    prior, clusters = dispersion * strengths.matrix, sandwich.clusters
    inner = inner + root.T @ (prior @ root)
    values, vectors = np.linalg.eigh(_semidefinite(inner, head[wanted]) if len(clusters) > 1 else inner)
    sizes = np.sqrt(np.where(values > _ROUNDING * values.max(initial=0), values, 0))

    def of_levels() -> LevelCovariance:
        assert blocks is not None
        assert pushed is not None
        across = blocks.solve((pushed + prior @ root)[split:]) @ (vectors / np.where(sizes > 0, sizes, np.inf))
        squares = blocks.squares_of(matrix + prior[split:, split:])
        own = Blocks(blocks.inverse @ squares @ blocks.inverse, blocks.free).plus_outer(across, -1)
        return LevelCovariance(root[split:] @ (vectors * sizes) + across, own, across[:, :0] if clusters else across)

    return Covariance(fit, head @ (vectors * sizes), of_levels if blocks else None)


def _meat(fit: Fit, root: Array, sandwich: Sandwich, with_levels: bool) -> _Meat:
    """In two ways it is the sum of each way's, less that of the cells in which they meet, which both have counted."""
    if not sandwich.clusters:
        return _by_row(fit, root, sandwich)
    first, *others = (
        _by_cluster(fit, root, partial(_cluster_codes, way), count, with_levels)
        for way, count in enumerate(sandwich.clusters)
    )
    if not others:
        return first

    def cell_numbers(block: Block) -> Array:
        return np.asarray(np.ravel_multi_index([_cluster_codes(way, block) for way in (0, 1)], sandwich.clusters))

    rows = fit.problem.rows
    cells = np.unique(np.concatenate(rows.blocks.collect(lambda block: np.unique(cell_numbers(block)))))
    if len(cells) == rows.count:  # As in a panel, with one row for each firm and year.
        shared = _by_row(fit, root, Sandwich(factor=rows.count / (rows.count - 1)))
    else:
        shared = _by_cluster(fit, root, lambda block: cells.searchsorted(cell_numbers(block)), len(cells), with_levels)
    return first.plus(others[0]).plus(shared, -1)


def _semidefinite(inner: Array, head: Array) -> Array:
    """A difference of two covariances may have negative eigenvalues. As in sandwich and fixest, they become 0."""
    if np.linalg.eigvalsh(inner).min(initial=0) >= -_ROUNDING * np.abs(inner).max(initial=0):
        return inner
    values, vectors = np.linalg.eigh(head @ inner @ head.T)
    sizes = np.maximum(np.linalg.norm(head, axis=1, keepdims=True), 1e-300)
    lift = np.linalg.lstsq(head / sizes, vectors * np.sqrt(np.maximum(-values, 0)) / sizes)[0]
    return np.asarray(inner + lift @ lift.T)


def _cluster_codes(way: int, block: Block) -> Array:
    assert block.clusters is not None
    return np.asarray(block.clusters[way])


def _by_row(fit: Fit, root: Array, sandwich: Sandwich) -> _Meat:
    variance = RowVariance.of(fit.factorization, fit.problem.layout, [0]) if sandwich.by_leverage else None

    def square_scores(block: Block, eta: Predictors, found: Derivatives) -> int:
        assert found.curvature is not None
        weight = block.weight * sandwich.factor
        if variance is not None:
            left = 1 - block.weight * found.curvature[0, 0] * variance.at(block)
            weight = np.where(left > _FITTED_EXACTLY, weight / np.square(left), 0)
        found.curvature[:] = found.slope[:, None] * found.slope * weight
        return 0

    meat, split = fit.problem.likelihood(fit.theta, "expected", square_scores).hessian, fit.factorization.dense_size
    assert meat is not None
    pushed = meat @ root
    return _Meat(root.T @ pushed, pushed, meat.border[split:, split:] if fit.factorization.blocks else None)


def _by_cluster(fit: Fit, root: Array, codes_of: Callable[[Block], Array], clusters: int, with_levels: bool) -> _Meat:
    """HC0 over the clusters' summed scores, times G / (G − 1)."""
    problem, layout, split = fit.problem, fit.problem.layout, fit.factorization.dense_size
    if not with_levels and root.shape[1] <= _COLUMNS_PER_SLOT * len(layout.coding.slot_sizes):
        return _clustered_through(fit, root, codes_of, clusters)
    family, width = problem.family, layout.coding.shape.width

    def scores(block: Block, eta: Predictors) -> Any:
        design, rows = block.design.sparse(width), np.arange(len(block.weight))
        slopes, codes = family.derive(block.y, eta).slope * block.weight, codes_of(block)
        by_cluster = [sparse.csr_array((slope, (codes, rows)), (clusters, len(rows))) for slope in slopes]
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


def _clustered_through(fit: Fit, root: Array, codes_of: Callable[[Block], Array], clusters: int) -> _Meat:
    """Each row's score is multiplied by R before it is summed, so no table of clusters × levels is formed."""
    family, changes = fit.problem.family, [fit.problem.changes(column) for column in root.T]

    def projected(block: Block, eta: Predictors) -> Array:
        slopes, sums = family.derive(block.y, eta).slope * block.weight, np.empty((len(changes), clusters))
        codes = codes_of(block)
        for change, into in zip(changes, sums, strict=True):
            into[:] = np.bincount(codes, (slopes * block.times(change)).sum(axis=0), clusters)
        return sums

    totals = fit.problem.total(fit.theta, projected)
    return _Meat(clusters / (clusters - 1) * totals @ totals.T, None, None)
