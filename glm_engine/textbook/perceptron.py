"""The perceptron: h(x) = 1 where θᵀx ≥ 0, and θ := θ + α(y − h(x))x."""

from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.sparse import Entries
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array, frozen
from glm_engine.errors import FitError
from glm_engine.linalg.compiling import kernel
from glm_engine.solvers.gradient import add_row, in_order, row_times
from glm_engine.solvers.hyperplane import hyperplane
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Solver
from glm_engine.textbook.rule import TEXTBOOK_EPOCHS, textbook

# The self-tuning rule also corrects a row this close to the hyperplane, so that rounding cannot flip it later.
_CLEARANCE = 1e-6
# Up to this many rows visited, θ is scored after each.
_ROWS_WATCHED = 100
# About a second of the rule. The linear programme is then the quicker way.
_VALUES_VISITED = 10**8
# With more sparse columns than this the programme can take hours, so the rule alone gets ten times as long.
_MOST_PROGRAMME_COLUMNS = 2000


class PerceptronFit(NamedTuple):
    theta: Array
    updates: int
    mistakes: int
    margin: float | None
    found_by: Literal["rule", "linear_programme"]
    separable: bool | None


def train_perceptron(problem: Problem, theta: Array, solver: Solver, control: Control) -> PerceptronFit:
    """`theta` is the start, over all columns. The blocks must have the model's own."""
    rows, columns = problem.rows, problem.layout.free[0]
    if solver.learning_rate is None:
        return _self_tuning(rows, columns, theta, solver, control)
    if solver.method == "gd":
        theta = problem.layout.table(textbook(problem, theta[columns], solver, control))[0]
        return _result(rows, theta, int(np.count_nonzero(control.losses)))
    updates = 0
    for epoch in range(solver.epochs or solver.max_iter or TEXTBOOK_EPOCHS):
        seed = (solver.seed, epoch) if solver.shuffle else None
        theta, made = rows.blocks.in_turn(partial(_epoch, theta, solver.learning_rate * columns, 0.0, seed))
        control.record(made)
        updates += made
        if not made:
            break
    return _result(rows, theta, updates)


def _self_tuning(rows: TrainingSet, columns: Array, theta: Array, solver: Solver, control: Control) -> PerceptronFit:
    """The rule on standardised columns, keeping the best θ; then, if need be, the linear programme."""
    centre, spread = rows.scales.mean * columns[0], rows.scales.spread
    if rows.is_sparse:  # By their tiny standard deviations, the rarest columns would take the largest steps.
        spread = np.where(rows.scales.mean != 0, spread, np.maximum(spread, rows.scales.reach))
    centred, rates = rows.centred(centre), columns / np.square(spread)
    rates *= rows.count / rows.profile.prior_weight
    theta = np.append(theta[0] + centre @ theta, theta[1:])
    best, least, total, updates = theta, _score(centred, theta)[0], np.zeros(rows.width), 0
    has_programme = not rows.is_sparse or rows.coding.shape.dense <= _MOST_PROGRAMME_COLUMNS
    epochs = min(max(_VALUES_VISITED * (1 if has_programme else 10) // _values_in_epoch(rows), 5), 1000)
    for epoch in range(solver.epochs or solver.max_iter or epochs):
        seed, watched = (solver.seed, epoch), (epoch + 1) * rows.count <= _ROWS_WATCHED
        met = centred.blocks.in_turn(partial(_on_the_way, theta, rates, seed)) if watched else []
        theta, made = centred.blocks.in_turn(partial(_epoch, theta, rates, _CLEARANCE, seed))
        updates += made
        if not made:
            best = theta
            control.record(0)
            break
        total += theta
        for candidate in (*met, theta, total / (epoch + 1)):
            if (wrong := _score(centred, candidate)[0]) < least:
                best, least = candidate, wrong
        control.record(made)
    result = _result(rows, centred.coding.restore(best[None])[0], updates)
    if not has_programme or (not result.mistakes and (result.margin is None or result.margin > 0)):
        return result
    found = hyperplane(rows, columns, lambda block: 2 * block.y[0] - 1, None, control.tick)
    if found is None:
        return result._replace(separable=not result.mistakes)
    return _result(rows, found, updates)._replace(found_by="linear_programme")


def _values_in_epoch(rows: TrainingSet) -> int:
    """A row's own work counts as 20 values."""
    others, columns = rows.count * (20 + len(rows.coding.slot_sizes)), rows.coding.shape.dense
    return others + (columns + rows.entries if rows.is_sparse else rows.count * columns)


def _result(rows: TrainingSet, theta: Array, updates: int) -> PerceptronFit:
    _, mistakes, nearest = _score(rows, theta)
    length = float(np.linalg.norm(theta[1:]))
    if not np.isfinite([length, nearest]).all():
        raise FitError("The fit diverged: θ overflowed. Lower `solver.learning_rate`.")
    return PerceptronFit(
        theta, updates, int(mistakes), nearest / length if length else None, "rule", not mistakes or None
    )


def _score(rows: TrainingSet, theta: Array) -> tuple[float, float, float]:
    """The weight and the number of the rows that θ gets wrong, and the least y · θᵀx for labels ±1."""

    def score(block: Block) -> tuple[float, float, float]:
        eta = block.times(theta[None])[0]
        wrong = (eta >= 0) != block.y[0]
        return block.weight @ wrong, int(np.count_nonzero(wrong)), float(np.min((2 * block.y[0] - 1) * eta))

    return rows.blocks.sum(score, lambda a, b: (a[0] + b[0], a[1] + b[1], min(a[2], b[2])))


def _epoch(
    theta: Array, rates: Array, clearance: float, seed: tuple[int, int] | None, blocks: Iterable[Block]
) -> tuple[Array, int]:
    theta, updates = theta.copy(), 0
    for block in in_order(blocks, seed):
        dense, codes, values = block.design
        numbers = Entries.of(dense) if block.design.is_sparse else frozen(dense)
        updates += correct(numbers, codes, values, frozen(block.y[0]), frozen(block.weight), clearance, rates, theta)
    return theta, updates


def _on_the_way(theta: Array, rates: Array, seed: tuple[int, int], blocks: Iterable[Block]) -> list[Array]:
    """θ after each row of an epoch. On few rows the updates can cancel, as on XOR, and leave the best θ behind."""
    met = [theta]
    for block in in_order(blocks, seed):
        for row in range(len(block.weight)):
            met.append(_epoch(met[-1], rates, _CLEARANCE, None, [block.take(slice(row, row + 1))])[0])
    return met


@kernel
def correct(
    dense: Array | Entries,
    codes: Array,
    values: Array,
    y: Array,
    weight: Array,
    clearance: float,
    rates: Array,
    theta: Array,
) -> int:
    updates = 0
    for row in range(len(y)):
        sign = 2 * y[row] - 1
        if (row_times(dense, codes, values, row, theta) >= sign * clearance) != (sign > 0):
            add_row(dense, codes, values, row, sign * weight[row], rates, theta)
            updates += 1
    return updates
