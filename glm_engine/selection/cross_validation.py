"""Penalty strengths, and their choice by cross-validation along a warm-started path."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.selection.folds import with_folds
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import Control
from glm_engine.solvers.strengths import Strengths
from glm_engine.spec import Penalty

# A fold's fit needs to be good only to a small part of a standard error.
_FOLD_TOLERANCE = 0.03
# Sparse fits slow down most as the penalty fades. So their path ends sooner: once it has gained this share of the flat
# model's loss, and then lost this share of that gain again.
_CLEAR_GAIN, _LOST_AGAIN = 0.05, 0.1


class AlphaPath(NamedTuple):
    alphas: Array
    losses: Array
    """Twice the held-out loss for each unit of weight: the mean deviance."""
    errors: Array
    nonzero: Array
    best: int
    theta: Array
    """The folds' mean at the best alpha."""


class ElasticNet(NamedTuple):
    """The request's `penalty`, over θ."""

    asked: Penalty
    units: Array
    """In which each entry is measured; 0 for one that is left alone."""

    @staticmethod
    def of(problem: Problem, asked: Penalty, penalised: Array, spread: Array) -> "ElasticNet":
        """The last two run over the model's columns."""
        units = (spread if asked.standardize else 1.0) * penalised
        return ElasticNet(asked, units[problem.layout.columns])

    def strengths(self, strength: float) -> Strengths:
        """`strength` is alpha times the total weight."""
        share = self.asked.l1_ratio
        return Strengths(strength * share * self.units, strength * (1 - share) * np.square(self.units))


def cross_validate(problem: Problem, start: Array, net: ElasticNet, alphas: Array, control: Control) -> AlphaPath:
    """The problem's own strengths stay as they are."""
    rows, family, asked = problem.rows, problem.family, net.asked
    folded = with_folds(rows, family, asked.folds, control.seed)
    shares, losses = np.zeros(asked.folds), np.full((asked.folds, len(alphas)), np.inf)
    thetas, nonzero = np.zeros((len(alphas), problem.size)), np.zeros(len(alphas))
    for fold in range(asked.folds):
        inside, outside = (folded.expand(partial(_part, fold, own)) for own in (True, False))
        held, kept = (problem.on(rows.of_blocks(part)) for part in (inside.compact(asked.folds + 1, join), outside))
        held_weight = held.rows.blocks.sum(lambda block: block.weight.sum())
        shares[fold] = held_weight / rows.profile.target.weight
        strengths = alphas * rows.profile.prior_weight * (1 - shares[fold])
        for at, theta in enumerate(_path(kept, start, strengths, net, control)):
            losses[fold, at] = 2 * held.loss(theta) / (rows.profile.prior_weight * shares[fold])
            thetas[at] += theta
            nonzero[at] += np.count_nonzero(theta[net.units > 0])
            control.tick(fold=fold + 1, alpha=float(alphas[at]))
            if _overfits(losses[fold, : at + 1], rows.is_sparse):
                break
        del inside, outside, held, kept  # Or two folds' copies of the rows would be held at once.
    mean = shares @ losses
    if not np.isfinite(mean).any():
        raise FitError(
            "Cross-validation failed: at every alpha, some held-out row has no valid mean. "
            "Set `penalty.alpha` to a number."
        )
    errors, best = np.sqrt(shares @ np.square(losses - mean) / (asked.folds - 1)), int(mean.argmin())
    return AlphaPath(alphas, mean, errors, nonzero / asked.folds, best, thetas[best] / asked.folds)


def alpha_grid(problem: Problem, null: Array, net: ElasticNet) -> Array:
    """From where the penalty flattens every coefficient, down to where it hardly matters."""
    family, rows, asked = problem.family, problem.rows, net.asked
    # Words are not scaled, so the rare ones need a far weaker penalty than the commonest.
    penalised, depth = net.units > 0, 1e-4 if rows.count > problem.size or rows.has_words else 1e-2
    if not penalised.any():
        return np.ones(1)
    if asked.l1_ratio > 0:
        pulls = np.abs(problem.at(null).gradient[penalised]) / (rows.profile.prior_weight * net.units[penalised])
        steepest = pulls.max() or 1.0
        return np.geomspace(steepest / max(asked.l1_ratio, 1e-3), steepest * depth, asked.n_alphas)
    # A ridge competes with the curvature, not the gradient, so this range does not depend on the target's units.
    curvature = problem.total(null, lambda b, eta: family.derive(b.y, eta, "expected").diagonal[0] @ b.weight)
    spread = rows.scales.spread[problem.layout.columns[penalised]]
    sizes = curvature / rows.profile.prior_weight * np.square(spread / net.units[penalised])
    highest = sizes.max() * 1e2 * max(problem.size / rows.count, 1)
    return np.geomspace(highest, sizes.min() * depth / 10, asked.n_alphas)


def _path(problem: Problem, start: Array, strengths: Array, net: ElasticNet, control: Control) -> Iterator[Array]:
    """Each fit starts from the last one's point, whose gradient and Hessian are still good. A failure ends the path."""
    point = problem.at(start)
    for strength in strengths:
        here = problem.penalised(problem.strengths + net.strengths(strength))
        try:
            found = solve(here, point, Control(_FOLD_TOLERANCE, control.iterations, loosens_with_rows=False), False)
        except FitError:
            return
        if not found.converged:
            return
        yield found.theta
        point = found.point


def _overfits(losses: Array, is_sparse: bool) -> bool:
    """Whether the held-out loss has long been rising, and is far above even the flat model's. Going on costs most."""
    rising = len(losses) > 4 and (np.diff(losses[-5:]) > 0).all()
    gain = losses[0] - losses.min()
    has_turned = is_sparse and gain > _CLEAR_GAIN * abs(losses[0]) and losses[-1] - losses.min() > _LOST_AGAIN * gain
    return bool(rising and (has_turned or losses[-1] > losses[0] + abs(losses[0]) + abs(losses.min())))


def _part(fold: int, own: bool, folded: tuple[Block, Array]) -> Iterator[Block]:
    block, folds = folded
    return block.where((folds == fold) == own)
