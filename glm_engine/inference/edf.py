"""The effective degrees of freedom of a penalised fit: tr((H + S)⁻¹ H), over the coefficients that a lasso left in."""

import math

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.data.columns import Array
from glm_engine.solvers.cholesky import Cholesky, threads_for
from glm_engine.solvers.control import Penalty
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.likelihood import Likelihood, predictors

# Crossed large factors with more levels than this take longer to invert than to fit, so their trace is sampled.
_EXACT_CROSSED = 2000
# Its standard error is at most √(2 edf / probes). That dwarfs what conjugate gradients leave of a rough solution.
_PROBES = 4
_ROUGHLY = 1e-5


def effective_df(likelihood: Likelihood, theta: Array, penalty: Penalty, hessian: Hessian | None, widest: int) -> float:
    """NaN if it would take a dense matrix of more than `widest` rows."""
    active = (theta != 0) | (penalty.lasso == 0)
    ridge = penalty.ridge[active]
    if not ridge.any():
        return len(ridge)
    if hessian is None:
        part = likelihood.only(active)
        dense_size = part.size - sum(part.large)
        if part.family.predictors == 1 and part.count < dense_size and part.count <= widest:
            return _by_rows(part, theta[active], ridge)
        if dense_size > widest or (hessian := part.at(theta[active], "expected").hessian) is None:
            return math.nan
    elif not active.all():
        hessian = Hessian.dense(hessian.full()[np.ix_(active, active)])
    return max(len(ridge) - _shrinkage(hessian, ridge), 0.0)


def _shrinkage(hessian: Hessian, ridge: Array) -> float:
    """tr((H + S)⁻¹ S)"""
    if hessian.among is not None:
        if len(ridge) > _EXACT_CROSSED:
            return _sampled_shrinkage(hessian, ridge)
        hessian = Hessian.dense(hessian.full())
    # One large factor's diagonal block is eliminated, as in the solver.
    size = len(hessian.rest)
    lead = hessian.lead + ridge[size:]
    scaled = hessian.cross / lead[:, None]
    root = Cholesky.forced(hessian.rest + np.diag(ridge[:size]) - hessian.cross.T @ scaled).root()
    diagonal = np.append(np.square(root).sum(axis=1), 1 / lead + np.square(scaled @ root).sum(axis=1))
    return float(ridge @ diagonal)


def _sampled_shrinkage(hessian: Hessian, ridge: Array) -> float:
    """By Hutchinson's estimator."""
    if (solve := hessian.solver(ridge, _ROUGHLY)) is None:
        return math.nan
    probes = np.random.default_rng(0).choice([-1, 1], (_PROBES, len(ridge))) * np.sqrt(ridge)
    return float(np.mean([probe @ solve(probe) for probe in probes]))


def _by_rows(likelihood: Likelihood, theta: Array, ridge: Array) -> float:
    """With more columns than rows, the same trace comes from the rows × rows matrix W½ X S⁻¹ Xᵀ W½."""
    family, rows = likelihood.family, likelihood.rows
    block: Block = join(rows.blocks.collect(lambda block: block))
    eta = predictors(family, likelihood.table(theta), block)
    root_weight = np.sqrt(family.derive(block.y, eta, "expected").diagonal[0] * block.weight)
    inverse = likelihood.spread_out(np.where(ridge > 0, 1 / ridge, 0))[0]
    numbers = block.design.dense * np.sqrt(inverse[1 : 1 + rows.dense])
    coded = block.design._replace(dense=numbers[:, :0]).sparse(rows.width - rows.dense)[:, 1:]
    with threads_for(len(numbers)):
        kernel = numbers @ numbers.T + ((coded * inverse[1 + rows.dense :]) @ coded.T).toarray()
    kernel *= root_weight * root_weight[:, None]
    if likelihood.free[0, 0]:
        # The intercept is not penalised, so what it can fit is projected out.
        unit = root_weight / np.linalg.norm(root_weight)
        kernel -= np.outer(kernel @ unit, unit)
        kernel -= np.outer(unit, unit @ kernel)
    root = Cholesky.forced(kernel + np.eye(len(kernel))).root()
    return float(np.count_nonzero(ridge == 0) + len(kernel) - np.square(root).sum())
