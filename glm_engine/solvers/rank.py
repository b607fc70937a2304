"""Which columns add nothing, and a better basis for those that add almost nothing.

A Gram matrix has half the digits of its design, so it can only raise a suspicion. Each suspect's remainder is then
worked out row by row. If that is rounding, the column is aliased. If not, the remainder takes the column's place,
which is a Gram-Schmidt step on the design, and every later pass is well conditioned.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.assembly import assemble
from glm_engine.blocks.block import Block
from glm_engine.blocks.gram import Gram
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.design.coding import Coding, Remainders
from glm_engine.design.layout import Layout
from glm_engine.linalg.hessian import Hessian

# Of a column's squared length. With less left by the others, a Hessian would keep under nine digits.
_SUSPECT = 1e-7
# No remainder can take the intercept's place, so it is a suspect only if a large factor leaves it just rounding.
_SUSPECT_INTERCEPT = 1e-12
# Of the lengths of the columns that a combination sums.
_ROUNDING = 1e-13
# Each round gains about seven digits.
_ROUNDS = 10
_DIRECTIONS_AT_ONCE = 64
# So many are tested one by one as quickly as a mix of them is.
_FEW_SUSPECTS = 4
# A column takes part in a vanishing combination if it has this share of the largest part.
TAKES_PART = 1e-7


class Rank(NamedTuple):
    rows: TrainingSet
    sample: TrainingSet
    """The rows on which `gram` was formed."""
    layout: Layout
    """Of one linear predictor, with the columns that keep a coefficient."""
    gram: Hessian
    """XᵀWX for the prior weights."""
    aliased: Array
    """In the order in which they were given."""
    empty: Array
    """Those of them that are 0 in every row."""
    vanishing: Array
    """The model's columns × combinations that are 0 in every row."""


def settle_rank(rows: TrainingSet, sample: TrainingSet, order: Array) -> Rank:
    """Of two columns in `order`, the later is dropped."""
    norms, place = rows.given.reach * np.sqrt(rows.column_rows), np.zeros(rows.width, np.intp)
    place[order] = np.arange(len(order))
    kept = np.zeros(rows.width, bool)
    kept[order] = norms[order] > 0
    empty, vanishing = order[~kept[order]], np.empty((rows.width, 0))
    for rounds_left in reversed(range(_ROUNDS)):
        layout = layout_of(rows, kept)
        gram = gram_of(sample, layout)
        in_dense = np.arange(gram.size) < len(gram.dense)
        in_order = np.argsort(place[layout.columns[in_dense]])
        suspect = gram.dependent(in_order, np.where(layout.columns[in_order] > 0, _SUSPECT, _SUSPECT_INTERCEPT))
        if not (suspect.any() and rounds_left):
            break
        if sample is not rows:
            sample = rows
            continue

        # A suspect within one level of the largest factor is past doubt, and all of those share the last direction.
        suspects = layout.columns[suspect & in_dense]
        directions = _directions(gram, suspect, layout, rows.scales.spread)
        is_aliased = _vanish(rows, directions, layout, gram, suspect, norms)
        is_aliased[len(suspects) :] = True
        vanishing = np.hstack([vanishing, rows.coding.restore(directions[None, :, is_aliased])[0]])
        kept[layout.columns[suspect & ~in_dense]] = False
        if is_aliased.all():
            parts = directions[:, : len(suspects)] * (norms * kept)[:, None]
            kept[suspects if in_dense.all() else _latest(parts, place)] = False
            layout, gram = layout_of(rows, kept), gram.subset(kept[layout.columns])
            break
        is_dropped = is_aliased[: len(suspects)]
        kept[suspects[is_dropped]] = False
        rows = sample = rows.with_remainders(Remainders(suspects[~is_dropped], directions[:, ~is_aliased]))
    return Rank(rows, sample, layout, gram, order[~kept[order]], empty, vanishing)


def layout_of(rows: TrainingSet, columns: Array) -> Layout:
    return Layout(rows.coding, 1, columns[None].copy(), np.zeros((1, rows.width)))


def gram_of(rows: TrainingSet, layout: Layout) -> Hessian:
    shape = rows.coding.shape

    def total(blocks: Iterable[Block]) -> Gram:
        gram = Gram(1, shape)
        for block in blocks:
            gram.add(block.design, np.array(block.weight[None]))
        return gram.settle()

    return assemble(reduce(add, rows.blocks.each(total)), layout, np.empty((layout.size, 0)))


def null_mixes(dependent: Array, split: int, spread: Array) -> Array:
    """One null vector for each dependent column of the dense block. Levels may be very many, so they share one."""
    count = int(np.count_nonzero(dependent[:split]))
    levels = spread[split:][dependent[split:]]
    mixes = np.eye(count + len(levels), count + bool(len(levels)))
    mixes[count:, count:] = (np.random.default_rng(0).uniform(1, 2, len(levels)) / levels)[:, None]
    return mixes


def _directions(gram: Hessian, suspect: Array, layout: Layout, spread: Array) -> Array:
    """Columns × suspects: what is left of each after regressing it on the others."""
    mixes = null_mixes(suspect, len(gram.dense), spread[layout.columns])
    return np.asarray(layout.scattered(gram.null_vectors(suspect, mixes))[0])


def _random_mix(directions: Array, coding: Coding, norms: Array) -> Array:
    """Nested factors alias levels by the hundred. If a random mix of the directions vanishes, they all do."""
    lengths = norms @ np.abs(coding.restore(directions[None])[0])
    return np.asarray(directions @ (np.random.default_rng(0).uniform(1, 2, len(lengths)) / lengths)[:, None])


def _latest(parts: Array, place: Array) -> Array:
    """For vanishing combinations, the columns that R would drop: each time the latest that takes part in any.

    A large factor is eliminated first wherever it stands, so its levels are never the suspects.
    """
    involved = np.flatnonzero(parts.any(axis=1))
    involved = involved[np.argsort(-place[involved])]
    parts, dropped = parts[involved].T.copy(), []
    while len(parts):
        sizes = np.abs(parts)
        sizes /= sizes.max(axis=1, keepdims=True)
        column = int((sizes.max(axis=0) > TAKES_PART).argmax())
        pivot = int(sizes[:, column].argmax())
        sharing = np.flatnonzero(parts[:, column])
        parts[sharing] -= np.outer(parts[sharing, column] / parts[pivot, column], parts[pivot])
        parts = np.delete(parts, pivot, 0)
        dropped.append(involved[column])
    return np.array(dropped, np.intp)


def _vanish(rows: TrainingSet, directions: Array, layout: Layout, gram: Hessian, suspect: Array, norms: Array) -> Array:
    """Whether X v is no more than rounding, for each direction v. The directions are refined in place."""
    coding, others = rows.coding, layout.columns[~suspect]
    factorization = gram.subset(~suspect).forced()

    def test(some: Array) -> Array:
        coefficients = coding.expand(some.T)

        def products(block: Block) -> Array:
            total = np.zeros(coefficients.shape)
            block.add_transposed(block.times(coefficients) * block.weight, total)
            return total

        some[others] -= factorization.solve(coding.fold(rows.blocks.sum(products)).T[others])
        refined = coding.expand(some.T)
        lengths = np.sqrt(rows.blocks.sum(lambda block: np.square(block.times(refined)).sum(axis=1)))
        return np.asarray(lengths <= _ROUNDING * (norms @ np.abs(coding.restore(some[None])[0])))

    count = directions.shape[1]
    if count > _FEW_SUSPECTS and test(_random_mix(directions, coding, norms)).all():
        return np.ones(count, bool)
    starts = range(0, count, _DIRECTIONS_AT_ONCE)
    return np.concatenate([test(directions[:, at : at + _DIRECTIONS_AT_ONCE]) for at in starts])
