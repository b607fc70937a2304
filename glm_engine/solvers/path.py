"""Penalty strengths, and their choice by cross-validation along a warm-started path."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from glm_engine import spec
from glm_engine.blocks.block import Block, join
from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families.base import Family
from glm_engine.solvers.control import Control, Penalty
from glm_engine.solvers.descent import Descent
from glm_engine.solvers.likelihood import Likelihood, Point

# A fold's fit needs to be good only to a small part of a standard error.
_FOLD_TOLERANCE = 0.03


class Curve(NamedTuple):
    alphas: Array
    losses: Array
    """Twice the held-out loss for each unit of weight: the mean deviance."""
    errors: Array
    nonzero: Array
    best: int
    theta: Array
    """The folds' mean at the best alpha."""


def penalty_at(likelihood: Likelihood, asked: spec.Penalty, strength: float, spread: Array) -> Penalty:
    """`strength` is alpha times the total weight."""
    column = likelihood.index[1]
    scale = (spread[column] if asked.standardize else 1.0) * (column > 0)
    return Penalty(strength * asked.l1_ratio * scale, strength * (1 - asked.l1_ratio) * np.square(scale))


def cross_validate(likelihood: Likelihood, start: Array, asked: spec.Penalty, descent: Descent) -> Curve:
    rows, family = likelihood.rows, likelihood.family
    alphas = _alphas(likelihood, start, asked)
    folded = rows.blocks.map(partial(_with_folds, family, _earlier(rows, family), asked.folds, descent.seed))
    shares, losses = np.zeros(asked.folds), np.full((asked.folds, len(alphas)), np.inf)
    thetas = np.zeros((asked.folds, len(alphas), likelihood.size))
    for fold in range(asked.folds):
        inside, outside = (folded.expand(partial(_part, fold, own)) for own in (True, False))
        held, kept = (likelihood.on(rows.of_blocks(part)) for part in (inside.compact(asked.folds + 1, join), outside))
        held_weight = held.rows.blocks.sum(lambda block: block.weight.sum())
        shares[fold] = held_weight / rows.profile.target.weight
        strengths = alphas * rows.profile.prior_weight * (1 - shares[fold])
        for at, theta in enumerate(_path(kept, start, strengths, asked, descent)):
            losses[fold, at] = 2 * held.loss(theta) / (rows.profile.prior_weight * shares[fold])
            thetas[fold, at] = theta
            descent.control.tick(fold=fold + 1, alpha=float(alphas[at]))
            if _overfits(losses[fold, : at + 1]):
                break
        del inside, outside, held, kept  # Or two folds' copies of the rows would be held at once.
    mean = shares @ losses
    if not np.isfinite(mean).any():
        raise FitError(
            "Cross-validation failed: at every alpha, some held-out row has no valid mean. "
            "Set `penalty.alpha` to a number."
        )
    errors, best = np.sqrt(shares @ np.square(losses - mean) / (asked.folds - 1)), int(mean.argmin())
    nonzero = np.count_nonzero(thetas[:, :, likelihood.index[1] > 0], axis=2).mean(axis=0)
    return Curve(alphas, mean, errors, nonzero, best, thetas[:, best].mean(axis=0))


def _alphas(likelihood: Likelihood, null: Array, asked: spec.Penalty) -> Array:
    """From where the penalty flattens every coefficient, down to where it hardly matters."""
    family, rows = likelihood.family, likelihood.rows
    unit = penalty_at(
        likelihood, asked.model_copy(update={"l1_ratio": 1}), rows.profile.prior_weight, rows.spread
    ).lasso
    penalised, depth = unit > 0, 1e-4 if likelihood.count > likelihood.size else 1e-2
    if not penalised.any():
        return np.ones(1)
    if asked.l1_ratio > 0:
        steepest = np.max(np.abs(likelihood.at(null).gradient[penalised]) / unit[penalised]) or 1.0
        return np.geomspace(steepest / max(asked.l1_ratio, 1e-3), steepest * depth, asked.n_alphas)
    # A ridge competes with the curvature, not the gradient, so this range does not depend on the target's units.
    curvature = likelihood.total(null, lambda b, eta: family.derive(b.y, eta, "expected").diagonal[0] @ b.weight)
    sizes = curvature / rows.profile.prior_weight * (np.ones(1) if asked.standardize else np.square(rows.spread[1:]))
    return np.geomspace(
        sizes.max() * 1e2 * max(likelihood.size / likelihood.count, 1), sizes.min() * depth / 10, asked.n_alphas
    )


def _path(
    likelihood: Likelihood, start: Array, strengths: Array, asked: spec.Penalty, descent: Descent
) -> Iterator[Array]:
    """Each fit starts from the last one's point, whose gradient and Hessian are still good. A failure ends the path."""
    point: Point = likelihood.at(start)
    for strength in strengths:
        quiet = replace(descent, control=Control(_FOLD_TOLERANCE, descent.control.iterations, slack=False))
        penalty = penalty_at(likelihood, asked, strength, likelihood.rows.spread)
        try:
            found = quiet.solve(likelihood, point, penalty, fresh=False)
        except FitError:
            return
        if not found.converged:
            return
        yield found.theta
        point = found.point


def _overfits(losses: Array) -> bool:
    """Whether the held-out loss has long been rising, and is far above even the flat model's. Going on costs most."""
    rising = len(losses) > 4 and (np.diff(losses[-5:]) > 0).all()
    return bool(rising and losses[-1] > losses[0] + abs(losses[0]) + abs(losses.min()))


def _part(fold: int, own: bool, folded: tuple[Block, Array]) -> Iterator[Block]:
    block, folds = folded
    return block.where((folds == fold) == own)


def _strata(family: Family, block: Block) -> Array:
    return block.y[0].astype(np.intp) if "classes" in family.target else np.zeros(len(block.weight), np.intp)


def _earlier(rows: Rows, family: Family) -> dict[int, Array]:
    """For each block, how many rows of each class come before it, with the classes laid end to end."""
    counts = rows.blocks.collect(lambda b: (b.first, np.bincount(_strata(family, b), minlength=max(family.classes, 1))))
    totals = np.sum([count for _, count in counts], axis=0)
    before = accumulate((count for _, count in counts), initial=np.cumsum(totals) - totals)
    return {first: count for (first, _), count in zip(counts, before, strict=False)}


def _with_folds(family: Family, earlier: dict[int, Array], folds: int, seed: int, block: Block) -> tuple[Block, Array]:
    """Each run of `folds` rows of a class is dealt over the folds, from a seeded random one on.

    So folds are even and stratified, and do not depend on how the rows are sharded.
    """
    strata = _strata(family, block)
    rank = np.empty(len(strata), np.intp)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        rank[members] = earlier[block.first][stratum] + np.arange(len(members))
    mixed = (rank // folds).astype(np.uint64) + np.uint64(seed << 32)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(multiplier)
    return block, ((rank + (mixed >> np.uint64(33)).astype(np.intp)) % folds).astype(np.uint8)
