"""Gradient ascent a row at a time and in batches: the textbook rules, and steps for the self-tuning ones."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from glm_engine.blocks.block import Block, join
from glm_engine.blocks.compiling import inlined, kernel
from glm_engine.data.columns import Array, frozen
from glm_engine.errors import FitError
from glm_engine.families.base import Derivatives, Family
from glm_engine.solvers.control import Control, Penalty
from glm_engine.solvers.hessian import Inverse
from glm_engine.solvers.likelihood import Likelihood, Point, predictors
from glm_engine.spec import Solver

TEXTBOOK_EPOCHS = 100
_SHUFFLED_BLOCKS = 16
_DIVERGED = 100
_ONE = np.uint64(1)


def in_order(blocks: Iterable[Block], seed: tuple[int, int] | None) -> Iterator[Block]:
    """The rows as given or, with a seed, shuffled within windows that fit in memory."""
    if seed is None:
        yield from blocks
        return
    stream, random = iter(blocks), np.random.default_rng(seed)
    while window := list(islice(stream, _SHUFFLED_BLOCKS)):
        whole = join(window)
        whole = whole.with_dense(np.ascontiguousarray(whole.design.dense))  # A row is then fetched in one piece.
        yield from map(whole.take, np.array_split(random.permutation(len(whole.weight)), len(window)))


def textbook(likelihood: Likelihood, theta: Array, solver: Solver, control: Control) -> Array:
    """θ := θ + α · (the gradient of a row's log-likelihood, or its mean over all rows), exactly as written."""
    rate, family = solver.learning_rate or 0.0, likelihood.family
    point = first = likelihood.at(theta)
    if first.loss == np.inf:
        raise FitError(
            f"The textbook rule starts at θ = 0, which gives no valid mean under the {family.link.name} link. "
            "Leave `solver.learning_rate` out."
        )
    for epoch in range(solver.epochs or solver.max_iter or TEXTBOOK_EPOCHS):
        if solver.method == "gd":
            theta = theta - rate * point.gradient / likelihood.rows.profile.prior_weight
        else:
            seed = (solver.seed, epoch) if solver.shuffle else None
            task = partial(_epoch, family, likelihood.table(theta), rate * likelihood.free, seed)
            theta = likelihood.rows.blocks.in_turn(task)[likelihood.index]
        point = likelihood.at(theta)
        if point.loss == np.inf:
            break
        control.record(point.loss)
    if point.loss == np.inf or (family.form and point.loss > _DIVERGED * (abs(first.loss) + likelihood.least_scale)):
        raise FitError(
            f"The fit diverged at `solver.learning_rate` {rate:g}: the loss went from {first.loss:.4g} to "
            f"{f'{point.loss:.4g}' if point.loss < np.inf else 'overflow'}. "
            "Lower the rate, or leave it out to have the steps chosen."
        )
    return theta


def _epoch(family: Family, table: Array, rates: Array, seed: tuple[int, int] | None, blocks: Iterable[Block]) -> Array:
    """The family's formulas work on arrays, but each row's η depends on the rows before it.

    So a window of rows is walked with each slope expanded about a guess at that row's η, and the η met on the way are
    the next guess. This is Newton's method on the walk itself: once the guesses hold, the walk is the literal one.
    """
    window = 64
    for block in in_order(blocks, seed):
        start = 0
        while start < len(block.weight) and np.isfinite(table).all():
            part = block.take(slice(start, start + window))
            met = np.array(np.broadcast_arrays(*predictors(family, table, part)))
            for _ in range(6):
                guess, found = met, family.derive(part.y, met, "observed")
                moved, met = _walk(family, part, table, rates, guess, found, len(part.weight))
                wrong = ~(np.abs(met - guess) <= 1e-8 * (1 + np.abs(guess))).all(axis=0)
                if not wrong[1:].any():
                    break
            done = 1 + int(wrong[1:].argmax()) if wrong[1:].any() else len(wrong)
            table = moved if done == len(wrong) else _walk(family, part, table, rates, guess, found, done)[0]
            start, window = start + done, min(2 * done + 8, 4096)
    return table


def _walk(
    family: Family, block: Block, table: Array, rates: Array, guess: Array, found: Derivatives, rows: int
) -> tuple[Array, Array]:
    moved, met = table.copy(), np.zeros(guess.shape)
    if block.offset is not None:
        met[: family.predictors] = block.offset
    dense, codes, values = block.design
    dense, weight = frozen(np.ascontiguousarray(dense)), frozen(block.weight[:rows])
    slope, curvature = np.ascontiguousarray(found.slope), np.ascontiguousarray(found.curvature)
    walk(dense, codes, values, weight, guess, slope, curvature, family.predictors, rates, moved, met)
    return moved, met


@kernel
def walk(
    dense: Array,
    codes: Array,
    values: Array,
    weight: Array,
    guess: Array,
    slope: Array,
    curvature: Array,
    linear: int,
    rates: Array,
    table: Array,
    met: Array,
) -> None:
    """Step along each row's slope in turn, expanded about `guess`. Adds the η that each row meets to `met`."""
    for row in range(len(weight)):
        for k in range(len(table)):
            met[k, row] += row_times(dense, codes, values, row, table[k]) if k < linear else table[k, 0]
        for k in range(len(table)):
            here = slope[k, row]
            for other in range(len(table)):
                here += curvature[k, other, row] * (met[other, row] - guess[other, row])
            add_row(dense, codes, values, row, -weight[row] * here, rates[k], table[k])


@inlined
def row_times(dense: Array, codes: Array, values: Array, row: int, theta: Array) -> float:
    eta: float = theta[0]
    for column in range(np.uint64(dense.shape[1])):  # Unsigned, or the check for a negative index stops vectorising.
        eta += dense[row, column] * theta[_ONE + column]
    for slot in range(len(codes)):
        eta += theta[1 + dense.shape[1] + codes[slot, row]] * (values[slot, row] if slot < len(values) else 1.0)
    return eta


@inlined
def add_row(dense: Array, codes: Array, values: Array, row: int, step: float, rates: Array, theta: Array) -> None:
    theta[0] += step * rates[0]
    for column in range(np.uint64(dense.shape[1])):
        theta[_ONE + column] += step * rates[_ONE + column] * dense[row, column]
    for slot in range(len(codes)):
        at = 1 + dense.shape[1] + codes[slot, row]
        theta[at] += step * rates[at] * (values[slot, row] if slot < len(values) else 1.0)


def batch_steps(likelihood: Likelihood, penalty: Penalty, point: Point) -> Inverse:
    """The gradient on standardised columns."""
    family, rows = likelihood.family, likelihood.rows
    curvature = likelihood.total(
        point.theta, lambda block, eta: family.derive(block.y, eta, "expected").diagonal @ block.weight
    )
    share = np.append(np.ones(1 + rows.dense), rows.profile.cell_weights / rows.profile.target.weight)
    squares = (np.square(rows.spread) + np.square(rows.mean)) * share
    diagonal = np.outer(curvature, squares)[likelihood.index] + penalty.ridge
    return lambda gradient: gradient / np.maximum(diagonal, 1e-300)


def row_steps(likelihood: Likelihood, penalty: Penalty, seed: int, point: Point) -> Inverse:
    """One epoch of variance-reduced SGD: each row's gradient is corrected by the mean's, so no noise is left."""
    family, table, count = likelihood.family, likelihood.table(point.theta), likelihood.count
    rates = likelihood.spread_out(batch_steps(likelihood, penalty, point)(np.ones(likelihood.size)))

    def steepest(block: Block) -> float:
        found = family.derive(block.y, predictors(family, table, block), "expected")
        dense, codes, values = block.design
        lengths = block._replace(design=type(block.design)(dense * dense, codes, values * values)).times(rates)
        return float(((found.diagonal * lengths).sum(axis=0) * block.weight).max())

    # No row may overshoot on its own, and an epoch goes a few times as far as a batch step.
    rates *= min(1 / likelihood.rows.blocks.sum(steepest, max), 4)

    def epoch(drift: Array, blocks: Iterable[Block]) -> Array:
        moved, seen = np.zeros(table.shape), 0
        for block in in_order(blocks, (seed, 0)):
            found = family.derive(block.y, predictors(family, table, block), "expected")
            clock = (seen + np.arange(len(block.weight))) / count
            # The mean gradient's pull grows steadily, so it enters as a known shift of each row's η.
            guess = -np.array(np.broadcast_arrays(*predictors(family, drift, block, offset=False))) * clock
            still = found._replace(slope=np.zeros(guess.shape))
            moved = _walk(family, block._replace(offset=None), moved, rates, guess, still, len(clock))[0]
            seen += len(clock)
        return np.asarray(moved + drift)

    def inverse(gradient: Array) -> Array:
        task = partial(epoch, rates * likelihood.spread_out(gradient))
        return np.asarray(likelihood.rows.blocks.in_turn(task)[likelihood.index])

    return inverse
