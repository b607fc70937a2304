"""A first θ at which the loss is finite and, if possible, already low."""

from collections.abc import Iterator

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.hyperplane import hyperplane
from glm_engine.solvers.likelihood import Likelihood, Point
from glm_engine.solvers.rank import Rank, gram_of


def constant_start(likelihood: Likelihood) -> Array:
    """Intercepts that suit the target's moments, less what the offset already gives."""
    family, profile = likelihood.family, likelihood.rows.profile
    link, offset, shift = family.link, profile.offset, profile.offset.mean[0]
    if np.isfinite(link.low) or np.isfinite(link.high):
        shift = offset.low[0] if np.isfinite(link.low) else offset.high[0]
    elif link.name == "log" and offset.low[0] < offset.high[0]:
        shift = np.log(profile.exposure / profile.target.weight)
    table = likelihood.fixed.copy()
    table[: family.predictors, 0] = (
        family.start(profile.target.mean, profile.target.variance)[: family.predictors] - shift
    )
    return np.asarray(table[likelihood.index])


def best_start(likelihood: Likelihood, constant: Array, rank: Rank | None) -> Array:
    """The best of the constant and the least-squares guesses."""
    guesses = [constant, *(_least_squares(likelihood, rank) if rank else ())]
    if len(guesses) == 1:
        return constant
    trial = likelihood.on(rank.sample) if rank else likelihood
    return min(guesses, key=trial.loss)


def rough_point(likelihood: Likelihood, theta: Array, rank: Rank | None) -> Point:
    """With the Hessian that there would be if every row had the mean curvature, which costs one XᵀX at most."""

    def curvature(block: Block, eta: Predictors, found: Derivatives) -> Array:
        assert found.curvature is not None
        return found.curvature @ block.weight

    point, (predictor, column) = likelihood.at(theta, "expected", curvature, summed=False), likelihood.index
    if point.loss == np.inf:
        return point
    if rank:
        root = rank.factor.lower / rank.factor.scale[:, None]
        columns, gram = rank.order, root @ root.T / rank.sample.count
    else:
        columns = np.unique(column)
        gram = gram_of(likelihood.rows, columns) / likelihood.count
    at = columns.argsort()[np.sort(columns).searchsorted(column)]
    return point._replace(hessian=Hessian.dense(point.watched[np.ix_(predictor, predictor)] * gram[np.ix_(at, at)]))


def feasible_start(likelihood: Likelihood, constant: Array) -> Array:
    """For when no guess gives every row a valid mean."""
    if likelihood.at(constant).loss < np.inf:
        return constant
    family, target = likelihood.family, likelihood.rows.profile.target
    typical = family.start(target.mean, target.variance)[0]
    table, side = likelihood.fixed.copy(), np.sign(typical)
    theta = hyperplane(likelihood.rows, likelihood.free[0], lambda block: side, abs(typical) or 1, lambda: None)
    if theta is not None:
        table[0] = theta
        if likelihood.at(table[likelihood.index]).loss < np.inf:
            return np.asarray(table[likelihood.index])
    remedy = "Check the data for extreme values." if likelihood.free[0, 0] else "Keep the `intercept`."
    raise FitError(f"No coefficients give every row a valid mean under the {family.link.name} link. {remedy}")


def _least_squares(likelihood: Likelihood, rank: Rank) -> Iterator[Array]:
    """Regress a rough η on the columns: each row's own and, where there is no intercept to hold it, the mean's."""
    family, target, width = likelihood.family, likelihood.rows.profile.target, likelihood.rows.width
    typical = family.start(target.mean, target.variance)[: family.predictors, None]
    has_intercept = 0 in rank.order

    def products(block: Block) -> Array:
        own = family.guess(block.y, target.mean)
        guesses = [] if own is None else [own]
        if not has_intercept:
            guesses.append(typical * np.ones(len(block.weight)))
        total = np.zeros((len(guesses), family.predictors, width))
        for guess, into in zip(guesses, total, strict=True):
            block.add_transposed(guess if block.offset is None else guess - block.offset, into)
        return total

    for total in rank.sample.blocks.sum(products):
        table = likelihood.fixed.copy()
        table[: family.predictors, rank.order] = rank.factor.solve(total.T[rank.order]).T
        yield table[likelihood.index]
