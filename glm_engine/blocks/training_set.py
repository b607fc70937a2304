"""The training set: its blocks and their profile, and the views of it that solvers ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block, cell_sums, join
from glm_engine.blocks.profile import Moments, Profile, profile_of
from glm_engine.blocks.sampling import drawn_from
from glm_engine.blocks.sparse_rows import balanced, column_moments
from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards, add_each
from glm_engine.data.sparse import SparseRows, side_by_side, stacked
from glm_engine.data.table import Table
from glm_engine.design.coding import Coding, Remainders
from glm_engine.design.encoder import Encoded, Encoder
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import as_rate, is_rate
from glm_engine.design.size import is_wide_walk
from glm_engine.design.slots import Slots
from glm_engine.errors import InputError
from glm_engine.families.base import Family

# The square of a smaller number, times a weight, would underflow.
_TOO_SMALL = 1e-140
# A column whose standard deviation is a smaller share of its size is constant but for rounding.
_CONSTANT = 1e-15


class Scales(NamedTuple):
    """Of each of the model's columns."""

    mean: Array
    """For a coded one, 0."""
    spread: Array
    """The standard deviation; for a level, 1."""
    reach: Array
    """The largest size."""


@dataclass(frozen=True)
class TrainingSet:
    blocks: Shards[Block]
    count: int
    coding: Coding
    profile: Profile
    scales: Scales
    """Of the columns as the solver has them, which may be centred or replaced by remainders."""
    given: Scales
    """Of the model's own."""
    is_sparse: bool = False
    has_words: bool = False

    @cached_property
    def by_column(self) -> SparseRows:
        """Xᵀ over all the blocks' columns, for coordinate descent."""
        design, shape = join(self.blocks.collect(lambda block: block)).design, self.coding.shape
        others = SparseRows.of(design._replace(dense=design.dense[:, :0]).sparse(1 + shape.coded).T)
        return stacked([others[:1], SparseRows.of(design.dense.csr.T), others[1:]])

    @cached_property
    def entries(self) -> int:
        """Of the sparse columns."""
        return self.blocks.sum(lambda block: len(block.design.dense.values))

    @property
    def width(self) -> int:
        return self.coding.width

    @property
    def column_weights(self) -> Array:
        """The weight of the rows that have each of the model's columns."""
        return self.coding.totals(self.profile.target.weight, self.profile.cell_weights)

    @property
    def column_exposures(self) -> Array:
        return self.coding.totals(self.profile.at_risk, self.profile.cells_at_risk)

    @property
    def column_rows(self) -> Array:
        return self.coding.totals(self.profile.rows, self.profile.cell_rows)

    def centred(self, centre: Array) -> "TrainingSet":
        """`centre` is 0 but for dense columns."""
        if not centre.any():
            return self
        shift, (mean, spread, reach) = centre[self.coding.dense_columns], self.scales
        blocks = self.blocks.map(lambda block: block.with_dense(block.design.dense - shift))
        scales = Scales(mean - centre, spread, np.maximum(reach - np.abs(centre), spread * (centre != 0)))
        return replace(self, blocks=blocks, coding=replace(self.coding, centre=centre), scales=scales)

    def like(self, sample: "TrainingSet") -> "TrainingSet":
        """A sample of the rows as they were given, centred as these are."""
        centred = sample if self.coding.centre is None else sample.centred(self.coding.centre)
        return replace(centred, coding=self.coding)

    def keeping(self, columns: Array) -> "TrainingSet":
        """Without the dense columns that are not marked, whose coefficients must then be 0."""
        if (kept := columns[self.coding.dense_columns]).all():
            return self
        blocks = self.blocks.map(lambda block: block.with_dense(block.design.dense[:, kept]))
        return replace(self, blocks=blocks, coding=self.coding.keeping(kept))

    def with_remainders(self, remainders: Remainders) -> "TrainingSet":
        """Each is worked out row by row, so that no digit is lost."""
        combinations, count = self.coding.expand(remainders.combinations.T).T, len(remainders.columns)
        kept = ~np.isin(self.coding.dense_columns, remainders.columns)

        def replaced(block: Block) -> Block:
            return block.with_dense(side_by_side([block.design.dense[:, kept], block.design.times(combinations)]))

        def moments(block: Block) -> Moments:
            columns = block.design.dense[:, -count:]
            return Moments.of(columns.to_dense() if block.design.is_sparse else columns, block.weight)

        blocks, scales = self.blocks.map(replaced), np.array(self.scales)
        new = blocks.sum(moments)
        scales[:, remainders.columns] = new.mean, new.reach, new.reach
        coding = self.coding.keeping(kept).with_remainders(remainders)
        return replace(self, blocks=blocks, coding=coding, scales=Scales(*scales))

    def intercept_only(self, family: Family) -> "TrainingSet":
        def bare(block: Block) -> Block:
            dense, codes, values = block.design
            return block._replace(design=Design(dense[:, :0], codes[:0], values[:0]))

        target, offset, count = self.profile.target, self.profile.offset, family.classes
        if "classes" in family.target and not (offset.low.any() or offset.high.any()):
            # Rows of one class are then all alike, so one row can stand for them.
            shares = target.mean if family.target == "classes" else np.array([1 - target.mean[0], target.mean[0]])
            design = Design(np.empty((count, 0)), np.empty((0, count), np.uint16), np.empty((0, count)))
            y = family.response(np.arange(count))
            blocks: Shards[Block] = InMemory([Block(design, y, shares * target.weight, None, None, 0)])
        else:
            blocks = self.blocks.map(bare)
        scales = Scales(np.zeros(1), np.ones(1), np.ones(1))
        return TrainingSet(blocks, self.count, Coding(1, np.empty(0, np.intp)), self.profile, scales, scales)

    def of_blocks(self, blocks: Shards[Block]) -> "TrainingSet":
        return replace(self, blocks=blocks, count=sum(blocks.collect(lambda block: len(block.weight))))

    def level_sums(self, weigh: Callable[[Block], Array]) -> Array:
        """For each of the model's coded columns, the sum of a weight over the rows that have it; 0 for the others."""
        size = self.coding.shape.coded
        return self.coding.totals(0, self.blocks.sum(lambda block: cell_sums(block.design, weigh(block), size)))

    def for_family(self, family: Family, margin: float = 0.0) -> "TrainingSet":
        """With what this family derives from the target, which may first be moved off the edges."""

        def respond(block: Block) -> Block:
            return block._replace(y=family.response(family.inside(block.y[0], margin) if margin else block.y[0]))

        return replace(self, blocks=self.blocks.map(respond))


def encode_rows(
    tables: Shards[Table], encoder: Encoder, slots: Slots, family: Family, period: int = 0
) -> tuple[TrainingSet, Shards[Block]]:
    """The rows and, with a `period`, a sample of them."""
    to_block = partial(_to_block, encoder, family, slots.coding.shape.coded)
    profiled = tables.expand(lambda table: map(to_block, encoder.encode(table, slots)))
    if encoder.encoding.sparse_terms:
        return _sparse_rows(profiled.collect(lambda pair: (pair[0], pair[1]())), encoder, slots.coding), InMemory([])
    sums, drawn = profiled.sum_and_draw(lambda pair: pair[1](), add_each, lambda pair: drawn_from(pair[0], period))
    profile = Profile(*sums)
    scales = _scales(profile, slots.coding, profile.dense.mean, profile.dense.variance, profile.dense.reach)
    return TrainingSet(profiled.map(lambda pair: pair[0]), profile.rows, slots.coding, profile, scales, scales), drawn


def _sparse_rows(profiled: list[tuple[Block, Profile]], encoder: Encoder, coding: Coding) -> TrainingSet:
    """They are held here, whatever their source: a step takes hundreds of products with them."""
    blocks, encoding = balanced([block for block, _ in profiled]), encoder.encoding
    profile = Profile(*reduce(add_each, (own for _, own in profiled)))
    if is_wide_walk(encoding, encoder.spec, encoder.family.predictors) and encoder.spec.solver.learning_rate:
        # The literal rules read no scale, and finding them would take as long as several epochs.
        scales = Scales(np.zeros(coding.width), *np.ones((2, coding.width)))
        return TrainingSet(blocks, profile.rows, coding, profile, scales, scales, is_sparse=True)
    mean, variance, reach = column_moments(blocks, profile.target.weight, coding.shape.dense)
    # Only a column that is more than half full has a mean above its spread, and may be centred.
    scales = _scales(profile, coding, np.where(np.square(mean) > variance, mean, 0), variance, reach)
    unscaled = [placed for placed in encoding.sparse_terms if encoding.sparse_variable(placed).is_text]
    given = scales._replace(spread=np.where(encoding.marks(unscaled), 1, scales.spread)) if unscaled else scales
    return TrainingSet(blocks, profile.rows, coding, profile, scales, given, is_sparse=True, has_words=bool(unscaled))


def _scales(profile: Profile, coding: Coding, means: Array, variances: Array, sizes: Array) -> Scales:
    """The last three are of the dense columns."""
    mean, spread, reach = np.zeros(coding.width), np.ones(coding.width), np.ones(coding.width)
    if coding.lookup is not None:
        np.maximum.at(reach, coding.lookup.indices, np.abs(coding.lookup.data))
    dense = coding.dense_columns
    mean[dense], spread[dense], reach[dense] = means, np.sqrt(variances), sizes
    for span, variance, size in zip(coding.valued, profile.values.variance, profile.values.reach, strict=True):
        spread[span], reach[span] = np.sqrt(variance), size
    if ((reach > 0) & (reach < _TOO_SMALL)).any():
        raise InputError(f"A column holds only numbers below {_TOO_SMALL:g}, too small to square. Rescale it.")
    return Scales(mean, np.where(spread > _CONSTANT * reach, spread, np.where(reach > 0, reach, 1)), reach)


def _to_block(encoder: Encoder, family: Family, coded: int, encoded: Encoded) -> tuple[Block, Callable[[], Profile]]:
    """The profile is left for later, because a stream is encoded in every pass but profiled once."""
    if is_rate(encoder.spec):
        encoded = encoded._replace(outcome=as_rate(encoded.outcome, encoded.table, encoder.spec))
    table, _, design, (y, prior, offset, trials), clusters = encoded
    weight = prior if trials is None else prior * trials
    block = Block(design, family.response(y, trials), weight, offset, clusters, int(table.row_numbers(np.array(0))))
    return block, partial(profile_of, block, encoded, encoder, family, coded)
