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

from glm_engine.blocks.block import Block
from glm_engine.blocks.gram import Gram
from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.solvers.cholesky import Cholesky, dependent_columns, relations

_SUSPECT = 1e-7
_ROUNDING = 1e-13
_ROUNDS = 10
_DIRECTIONS_AT_ONCE = 64
# Up to this many suspects, testing each costs no more than testing a mix of them first.
_FEW_SUSPECTS = 4


class Rank(NamedTuple):
    rows: Rows
    sample: Rows
    """The rows on which `factor` was formed."""
    order: Array
    """The columns of `rows` that keep a coefficient."""
    factor: Cholesky
    aliased: Array
    """Columns of the encoding."""
    directions: Array
    """Encoding columns × aliased columns that are not all zero: the combinations that vanish."""


def settle_rank(rows: Rows, sample: Rows, order: Array, norms: Array) -> Rank:
    """Of two columns in `order`, the later is dropped. `norms` bounds the length of each column as it was given."""
    aliased, order = order[norms[order] == 0], order[norms[order] > 0]
    origin, vanishing = order, np.empty((rows.width, 0))
    for _ in range(_ROUNDS):
        gram = gram_of(sample, order)
        suspect = dependent_columns(gram, _SUSPECT * gram.diagonal())
        if suspect.any() and sample is not rows:
            sample = rows
            continue
        found, factor = relations(gram, suspect)
        if not suspect.any():
            break
        directions = np.zeros((rows.width, found.shape[1]))
        directions[order] = found
        exact = _vanish(rows, directions, order[~suspect], factor, norms)
        aliased = np.append(aliased, origin[suspect][exact])
        vanishing = np.hstack([vanishing, rows.restore(directions[None, :, exact])[0]])
        dropped = np.flatnonzero(suspect)[exact]
        if not exact.all():
            end, extra = 1 + rows.dense, np.count_nonzero(~exact)
            order = order + extra * (order >= end)
            order[np.flatnonzero(suspect)[~exact]] = end + np.arange(extra)
            rows = sample = rows.extended(directions[:, ~exact])
        order, origin = np.delete(order, dropped), np.delete(origin, dropped)
        if exact.all():
            break
    else:
        factor = Cholesky.forced(gram_of(rows, order))
    return Rank(rows, sample, order, factor, aliased, vanishing)


def gram_of(rows: Rows, order: Array) -> Array:
    """XᵀX for these columns."""
    merging = rows.merging
    width = 1 + rows.dense + merging.size if merging else rows.width

    def total(blocks: Iterable[Block]) -> Gram:
        gram = Gram(1, width)
        for block in blocks:
            gram.add(merging.merge(block.design) if merging else block.design, np.ones((1, len(block.weight))))
        return gram

    return reduce(add, rows.blocks.each(total)).square(0, merging, order, order)


def _vanish(rows: Rows, directions: Array, kept: Array, factor: Cholesky, norms: Array) -> Array:
    """Whether X v is no more than rounding, for each direction v. The directions are refined in place."""

    def test(some: Array) -> Array:
        def products(block: Block) -> Array:
            total = np.zeros(some.T.shape)
            block.add_transposed(block.times(some.T), total)
            return total

        some[kept] -= factor.solve(rows.blocks.sum(products).T[kept])
        lengths = np.sqrt(rows.blocks.sum(lambda block: np.square(block.times(some.T)).sum(axis=1)))
        return np.asarray(lengths <= _ROUNDING * (norms @ np.abs(rows.restore(some[None])[0])))

    count = directions.shape[1]
    if count > _FEW_SUSPECTS and test(_random_mix(rows, directions, norms)).all():
        return np.ones(count, bool)
    starts = range(0, count, _DIRECTIONS_AT_ONCE)
    return np.concatenate([test(directions[:, at : at + _DIRECTIONS_AT_ONCE]) for at in starts])


def _random_mix(rows: Rows, directions: Array, norms: Array) -> Array:
    """Nested factors alias levels by the hundred. If a random mix of the directions vanishes, they all do."""
    sizes = norms @ np.abs(rows.restore(directions[None])[0])
    return np.asarray(directions @ (np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes)[:, None])
