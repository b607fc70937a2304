"""The training set: its blocks and their profile, and the views of it that solvers ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glm_engine.blocks.block import Block, cell_sums
from glm_engine.blocks.merging import Merging, merging_for
from glm_engine.blocks.profile import Moments, Profile, profile_of
from glm_engine.blocks.sampling import drawn_from
from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards, add_each
from glm_engine.data.table import Table
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import as_rate, is_rate
from glm_engine.design.reading import Encoded, Reading
from glm_engine.errors import InputError
from glm_engine.families.base import Family


def _unchanged(theta: Array) -> Array:
    return theta


@dataclass(frozen=True)
class Rows:
    """The dense columns may have been centred or recombined; `restore` takes θ back to the encoding's columns."""

    blocks: Shards[Block]
    count: int
    profile: Profile
    dense: int
    runs: list[int]
    """How many coded columns each slot has."""
    merging: Merging | None
    mean: Array
    """Of each column; for a coded one, 0."""
    spread: Array
    """Each column's standard deviation; for a level, 1."""
    reach: Array
    """Each column's largest size."""
    restore: Callable[[Array], Array] = _unchanged
    """Takes and gives predictors × columns, with any further axis."""
    origin: "Rows | None" = None

    @property
    def width(self) -> int:
        return len(self.spread)

    @property
    def given(self) -> "Rows":
        """The rows with the encoding's own columns."""
        return self.origin or self

    def centred(self, centre: Array) -> "Rows":
        if not centre.any():
            return self
        shift = np.zeros(self.width)
        shift[1 : 1 + self.dense] = centre

        def restore(theta: Array) -> Array:
            moved = theta.copy()
            moved[:, 0] -= np.einsum("kc...,c->k...", theta, shift)
            return self.restore(moved)

        blocks = self.blocks.map(lambda block: block.with_dense(block.design.dense - centre))
        reach = np.maximum(self.reach - np.abs(shift), self.spread * (shift != 0))
        return replace(self, blocks=blocks, mean=self.mean - shift, reach=reach, restore=restore, origin=self.given)

    def keeping(self, dense: Array) -> tuple["Rows", Array]:
        """With only these dense columns; also, which of all columns are left."""
        columns = np.concatenate([[0], 1 + dense, np.arange(1 + self.dense, self.width)])
        if len(dense) == self.dense:
            return self, columns
        blocks = self.blocks.map(lambda block: block.with_dense(block.design.dense[:, dense]))
        mean, spread, reach = self.mean[columns], self.spread[columns], self.reach[columns]
        return Rows(blocks, self.count, self.profile, len(dense), self.runs, self.merging, mean, spread, reach), columns

    def extended(self, directions: Array) -> "Rows":
        """With a further dense column X v for each direction v, worked out row by row so that no digit is lost."""
        end, extra = 1 + self.dense, directions.shape[1]
        blocks = self.blocks.map(lambda b: b.with_dense(np.hstack([b.design.dense, b.design.times(directions)])))
        new = blocks.sum(lambda block: Moments.of(block.design.dense[:, -extra:], block.weight))

        def restore(theta: Array) -> Array:
            old = np.delete(theta, np.s_[end : end + extra], axis=1)
            return self.restore(old + np.einsum("ce,ke...->kc...", directions, theta[:, end : end + extra]))

        reach = new.reach
        columns = (self.mean, new.mean), (self.spread, reach), (self.reach, reach)
        mean, spread, reach = (np.insert(old, end, more) for old, more in columns)
        return Rows(
            blocks,
            self.count,
            self.profile,
            self.dense + extra,
            self.runs,
            self.merging,
            mean,
            spread,
            reach,
            restore,
            self.given,
        )

    def intercept_only(self, family: Family) -> "Rows":
        def bare(block: Block) -> Block:
            dense, codes, values = block.design
            return block._replace(design=Design(dense[:, :0], codes[:0], values[:0]))

        target, count = self.profile.target, family.classes
        if _one_row_for_each_class(family, self.profile.offset):
            shares = target.mean if family.target == "classes" else np.array([1 - target.mean[0], target.mean[0]])
            design = Design(np.empty((count, 0)), np.empty((0, count), np.uint16), np.empty((0, count)))
            y = family.response(np.arange(count))
            blocks: Shards[Block] = InMemory([Block(design, y, shares * target.weight, None, None, 0)])
        else:
            blocks = self.blocks.map(bare)
        return Rows(blocks, self.count, self.profile, 0, [], None, np.zeros(1), np.ones(1), np.ones(1))

    def of_blocks(self, blocks: Shards[Block]) -> "Rows":
        return replace(self, blocks=blocks, count=sum(blocks.collect(lambda block: len(block.weight))))

    def cell_sums(self, weigh: Callable[[Block], Array]) -> Array:
        """For each coded column, the sum of a weight over the rows that have it."""
        size, merging = sum(self.runs), self.merging
        return self.blocks.sum(lambda block: cell_sums(block.design, weigh(block), size, merging))

    def for_family(self, family: Family, margin: float = 0.0) -> "Rows":
        """With what this family derives from the target, which may first be moved off the edges."""

        def respond(block: Block) -> Block:
            return block._replace(y=family.response(family.inside(block.y[0], margin) if margin else block.y[0]))

        return replace(self, blocks=self.blocks.map(respond))


def _one_row_for_each_class(family: Family, offset: Moments) -> bool:
    """With no features and no offset, the rows of one class are all alike, so one can stand for them."""
    return "classes" in family.target and not (offset.low.any() or offset.high.any())


def encode_rows(
    tables: Shards[Table], reading: Reading, family: Family, count: int, period: int = 0
) -> tuple[Rows, Shards[Block]]:
    """The `count` rows and, with a `period`, a sample of them."""
    merging = merging_for(reading.encoding, count)
    profiled = tables.expand(lambda table: map(partial(_to_block, reading, family, merging), reading.encode(table)))
    sums, drawn = profiled.sum_and_draw(lambda pair: pair[1](), add_each, lambda pair: drawn_from(pair[0], period))
    profile = Profile(*sums)
    encoding, values = reading.encoding, profile.values
    runs = [placed.cells for placed in encoding.coded_terms for _ in range(placed.width)]

    def by_column(dense: Array, valued: Array, other: float) -> Array:
        slots = np.append(valued, np.full(len(runs) - len(valued), other))
        return np.concatenate([[other], dense, np.repeat(slots, runs)])

    spread = np.sqrt(by_column(profile.dense.variance, values.variance, 1))
    reach = by_column(profile.dense.reach, values.reach, 1)
    if ((reach > 0) & (reach < 1e-140)).any():
        raise InputError("A column holds only numbers below 1e-140, too small to square. Rescale it.")
    mean = by_column(profile.dense.mean, np.zeros_like(values.mean), 0)
    spread = np.where(spread > 1e-15 * reach, spread, np.where(reach > 0, reach, 1))
    rows = Rows(
        profiled.map(lambda pair: pair[0]),
        profile.rows,
        profile,
        encoding.dense_width,
        runs,
        merging,
        mean,
        spread,
        reach,
    )
    return rows, drawn


def _to_block(
    reading: Reading, family: Family, merging: Merging | None, encoded: Encoded
) -> tuple[Block, Callable[[], Profile]]:
    """The profile is left for later, because a stream is encoded in every pass but profiled once."""
    if is_rate(reading.spec):
        encoded = encoded._replace(outcome=as_rate(encoded.outcome, encoded.table, reading.spec))
    table, _, design, (y, prior, offset, trials), clusters = encoded
    weight = prior if trials is None else prior * trials
    block = Block(design, family.response(y, trials), weight, offset, clusters, int(table.row_numbers(np.array(0))))
    return block, partial(profile_of, block, encoded, reading, family, merging)
