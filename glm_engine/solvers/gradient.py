"""Steps from gradients alone, a row at a time and in batches."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from glm_engine.blocks.block import Block, join
from glm_engine.blocks.sparse import Entries
from glm_engine.data.columns import Array, frozen
from glm_engine.families.base import Derivatives, Family
from glm_engine.linalg.compiling import inlined, kernel
from glm_engine.solvers.problem import Point, Problem, predictors
from glm_engine.solvers.quadratic import Inverse

# So many blocks are held at once to be shuffled together.
_SHUFFLED_BLOCKS = 16
_ONE = np.uint64(1)


def in_order(blocks: Iterable[Block], seed: tuple[int, int] | None) -> Iterator[Block]:
    """The rows as given or, with a seed, shuffled within windows that fit in memory."""
    if seed is None:
        yield from blocks
        return
    stream, random = iter(blocks), np.random.default_rng(seed)
    while window := list(islice(stream, _SHUFFLED_BLOCKS)):
        whole = join(window)
        if not whole.design.is_sparse:
            whole = whole.with_dense(np.ascontiguousarray(whole.design.dense))  # A row is then fetched in one piece.
        yield from map(whole.take, np.array_split(random.permutation(len(whole.weight)), len(window)))


def walk_block(
    family: Family, block: Block, table: Array, rates: Array, guess: Array, found: Derivatives, rows: int
) -> tuple[Array, Array]:
    moved, met = table.copy(), np.zeros(guess.shape)
    if block.offset is not None:
        met[: family.predictors] = block.offset
    dense, codes, values = block.design
    dense = Entries.of(dense) if block.design.is_sparse else frozen(np.ascontiguousarray(dense))
    weight = frozen(block.weight[:rows])
    slope, curvature = np.ascontiguousarray(found.slope), np.ascontiguousarray(found.curvature)
    walk(dense, codes, values, weight, guess, slope, curvature, family.predictors, rates, moved, met)
    return moved, met


@kernel
def walk(
    dense: Array | Entries,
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
def row_times(dense: Any, codes: Array, values: Array, row: int, theta: Array) -> float:
    eta: float = theta[0]
    for place in _places(dense, row):
        column, value = _entry(dense, row, place)
        eta += value * theta[_ONE + column]
    for slot in range(len(codes)):
        eta += theta[1 + dense.shape[1] + codes[slot, row]] * (values[slot, row] if slot < len(values) else 1.0)
    return eta


@inlined
def add_row(dense: Any, codes: Array, values: Array, row: int, step: float, rates: Array, theta: Array) -> None:
    theta[0] += step * rates[0]
    for place in _places(dense, row):
        column, value = _entry(dense, row, place)
        theta[_ONE + column] += step * rates[_ONE + column] * value
    for slot in range(len(codes)):
        at = 1 + dense.shape[1] + codes[slot, row]
        theta[at] += step * rates[at] * (values[slot, row] if slot < len(values) else 1.0)


def _places(matrix: Any, row: int) -> Any:
    """Of a row's entries, in an array or in `Entries`. It exists only in compiled loops."""


def _entry(matrix: Any, row: int, place: int) -> Any:
    """The column and the value at such a place."""


@overload(_places, inline="always")
def _places_by_type(matrix, row):  # type: ignore[no-untyped-def]
    if isinstance(matrix, types.Array):
        # Unsigned, or the check for a negative index stops vectorising.
        return lambda matrix, row: range(np.uint64(matrix.shape[1]))
    return lambda matrix, row: range(matrix.starts[row], matrix.starts[row + 1])


@overload(_entry, inline="always")
def _entry_by_type(matrix, row, place):  # type: ignore[no-untyped-def]
    if isinstance(matrix, types.Array):
        return lambda matrix, row, place: (place, matrix[row, place])
    return lambda matrix, row, place: (matrix.indices[place], matrix.values[place])


def batch_steps(problem: Problem, point: Point) -> Inverse:
    """The gradient on standardised columns."""
    family, rows = problem.family, problem.rows
    curvature = problem.total(
        point.theta, lambda block, eta: family.derive(block.y, eta, "expected").diagonal @ block.weight
    )
    share = rows.column_weights / rows.profile.target.weight
    squares = (np.square(rows.scales.spread) + np.square(rows.scales.mean)) * share
    diagonal = np.outer(curvature, squares)[problem.layout.index] + problem.strengths.ridge
    return lambda gradient: gradient / np.maximum(diagonal, 1e-300)


def row_steps(problem: Problem, seed: int, point: Point) -> Inverse:
    """One epoch of variance-reduced SGD: each row's gradient is corrected by the mean's, so no noise is left."""
    family, table, count = problem.family, problem.coefficients(point.theta), problem.rows.count
    rates = problem.changes(batch_steps(problem, point)(np.ones(problem.size)))

    def steepest(block: Block) -> float:
        found = family.derive(block.y, predictors(family, table, block), "expected")
        lengths = block.squared().times(rates)
        return float(((found.diagonal * lengths).sum(axis=0) * block.weight).max())

    # No row may overshoot on its own, and an epoch goes a few times as far as a batch step.
    rates *= min(1 / problem.rows.blocks.sum(steepest, max), 4)

    def epoch(drift: Array, blocks: Iterable[Block]) -> Array:
        moved, seen = np.zeros(table.shape), 0
        for block in in_order(blocks, (seed, 0)):
            found = family.derive(block.y, predictors(family, table, block), "expected")
            clock = (seen + np.arange(len(block.weight))) / count
            # The mean gradient's pull grows steadily, so it enters as a known shift of each row's η.
            guess = -np.array(np.broadcast_arrays(*predictors(family, drift, block, offset=False))) * clock
            still = found._replace(slope=np.zeros(guess.shape))
            moved = walk_block(family, block._replace(offset=None), moved, rates, guess, still, len(clock))[0]
            seen += len(clock)
        return np.asarray(moved + drift)

    def inverse(gradient: Array) -> Array:
        task = partial(epoch, rates * problem.changes(gradient))
        return np.asarray(problem.layout.coding.fold(problem.rows.blocks.in_turn(task))[problem.layout.index])

    return inverse
