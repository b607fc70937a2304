"""Effective degrees of freedom: the diagonal of (H + S)⁻¹ H, over the coefficients that a lasso left in."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.data.columns import Array
from glm_engine.linalg.cholesky import Cholesky, threads_for
from glm_engine.linalg.factorization import Factorization
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import Problem, predictors

# Where no inverse is known the trace is sampled, and is then off by about √(edf / 8) at most.
_PROBES = 16


class Freedom(NamedTuple):
    total: float
    """NaN if it is not known."""
    by_entry: Array | None
    """Of θ, if the total is the sum of known parts."""
    variances: Array | None = None
    """The diagonal of (H + S)⁻¹ at the penalised entries, which is found on the way."""


def degrees_of_freedom(fit: Fit, widest: int) -> Freedom:
    """No dense matrix of more than `widest` rows is formed for it."""
    problem, active, strengths = fit.problem, fit.active, fit.problem.strengths
    by_entry = active * 1.0
    if fit.point.hessian is None:
        if not strengths.ridge[active].any():
            return Freedom(int(by_entry.sum()), by_entry)
        part = problem.holding(~active, fit.theta)
        if part.family.predictors == 1 and part.rows.count < part.layout.ordinary and part.rows.count <= widest:
            return Freedom(_by_rows(part, fit.theta[active]), None)
        if part.layout.ordinary > widest or (hessian := part.likelihood(fit.theta[active], "expected").hessian) is None:
            return Freedom(math.nan, None)
        point = fit.point._replace(theta=fit.theta[active], hessian=hessian)
        return Freedom(degrees_of_freedom(replace(fit, problem=part, point=point), widest).total, None)

    strengths, positions, variances = strengths.subset(active), np.flatnonzero(active), np.zeros(len(active))
    redundant = 0 if problem.strengths.penalised[-1:].any() else fit.point.hessian.redundancy[0]
    if not (strengths.ridge.any() or fit.binding.any()):
        return Freedom(int(by_entry.sum()) - redundant, by_entry)
    factorization = fit.factorization
    by_entry[positions[: factorization.dense_size]] -= factorization.freedom_lost()
    if not len(penalised := np.flatnonzero(strengths.ridge)):
        return Freedom(round(by_entry.sum()) - redundant, by_entry)
    if penalised[-1] >= factorization.dense_size and not factorization.blocks:
        return Freedom(max(by_entry.sum() - _sampled_shrinkage(factorization, strengths.ridge), 0.0), None)
    variances[positions[penalised]] = factorization.inverse_at(penalised, penalised)
    by_entry -= variances * problem.strengths.ridge
    if strengths.coupling is not None:
        entries = strengths.coupling.tocoo()
        shrinkage = entries.data * factorization.inverse_at(entries.row, entries.col)
        by_entry[positions] -= np.bincount(entries.row, shrinkage, len(positions))
    return Freedom(max(float(by_entry.sum()) - redundant, 0.0), by_entry, variances)


def _sampled_shrinkage(factorization: Factorization, ridge: Array) -> float:
    """tr((H + S)⁻¹ S), by Hutchinson's estimator."""
    probes = np.random.default_rng(0).choice([-1, 1], (len(ridge), _PROBES)) * np.sqrt(ridge)[:, None]
    return float(np.sum(probes * factorization.solve(probes)) / _PROBES)


def _by_rows(problem: Problem, theta: Array) -> float:
    """With more columns than rows, the same trace comes from the rows × rows matrix W½ X S⁻¹ Xᵀ W½."""
    family, coding, ridge = problem.family, problem.layout.coding, problem.strengths.ridge
    block: Block = join(problem.rows.blocks.collect(lambda block: block))
    eta = predictors(family, problem.coefficients(theta), block)
    root_weight = np.sqrt(family.derive(block.y, eta, "expected").diagonal[0] * block.weight)
    inverse = problem.layout.scattered(np.where(ridge > 0, 1 / ridge, 0))[0]
    if block.design.is_sparse:
        numbers, coded = np.empty((len(block.weight), 0)), block.design.sparse(coding.shape.width) @ coding.matrix
    else:
        numbers = block.design.dense * np.sqrt(inverse[coding.dense_columns])
        coded = block.design._replace(dense=numbers[:, :0]).sparse(1 + coding.shape.coded)[:, 1:]
        coded = coded @ coding.matrix[coding.shape.first_coded :]
    with threads_for(len(numbers)):
        kernel = numbers @ numbers.T + ((coded * inverse) @ coded.T).toarray()
    kernel *= root_weight * root_weight[:, None]
    if problem.layout.free[0, 0]:
        # The intercept is not penalised, so what it can fit is projected out.
        unit = root_weight / np.linalg.norm(root_weight)
        kernel -= np.outer(kernel @ unit, unit)
        kernel -= np.outer(unit, unit @ kernel)
    root = Cholesky.forced(kernel + np.eye(len(kernel))).root()
    return float(np.count_nonzero(ridge == 0) + len(kernel) - np.square(root).sum())
