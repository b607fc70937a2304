"""xᵀH⁻¹x for each row x, at the cost of one more Gram matrix: only the entries of H⁻¹ that rows meet are used."""

from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array, frozen
from glm_engine.design.layout import Layout
from glm_engine.linalg.compiling import kernel
from glm_engine.linalg.factorization import Factorization


class RowVariance(NamedTuple):
    """H⁻¹ by the blocks' columns, for one linear predictor. Times a row's weight and curvature, it is the leverage."""

    tall: Array
    """Every column against those that are not the largest factor's."""
    lead: Array
    """Levels × slots × slots of that factor."""
    lead_slots: Array

    @staticmethod
    def of(factorization: Factorization, layout: Layout) -> "RowVariance":
        """The layout has no free shape parameter."""
        coding, split, blocks = layout.coding, factorization.dense_size, factorization.blocks
        to_blocks = coding.matrix[:, layout.columns]
        width = coding.shape.small + (coding.large.partner_width if coding.large else 0)
        by_dense = to_blocks @ factorization.extended(factorization.dense_inverse)
        tall = np.ascontiguousarray((to_blocks[:width, :split] @ by_dense.T).T)
        if not (blocks and coding.large):
            return RowVariance(tall, np.empty((0, 0, 0)), np.empty(0, np.intp))
        (first, second), (level, slot) = blocks.pairs, blocks.places
        lead = np.zeros(blocks.squares.shape)
        lead[level[first], slot[first], slot[second]] = factorization.inverse_at(split + first, split + second)
        return RowVariance(tall, lead, np.array(coding.large.lead, np.intp))

    def at(self, block: Block) -> Array:
        dense, codes, values = block.design
        first = 1 + dense.shape[1]
        top = self.tall[:first, :first]
        variance: Array = top[0, 0] + np.einsum("ij,ij->i", dense @ top[1:, 1:] + 2 * top[0, 1:], dense)
        if len(codes):
            _add_coded(frozen(dense), codes, values, *self, variance)
        return variance


@kernel
def _add_coded(
    dense: Array, codes: Array, values: Array, tall: Array, lead: Array, lead_slots: Array, variance: Array
) -> None:
    first, width, slots = 1 + dense.shape[1], tall.shape[1], len(codes)
    columns, entries, numbers = np.empty(slots, np.uint64), np.ones(slots), np.ones(first)
    for row in range(len(variance)):
        for at in range(first - 1):
            numbers[1 + at] = dense[row, at]
        for slot in range(slots):
            columns[slot] = first + codes[slot, row]
        for slot in range(len(values)):
            entries[slot] = values[slot, row]
        total = 0.0
        for slot in range(slots):
            column, across = columns[slot], 0.0
            for at in range(first):
                across += tall[column, at] * numbers[at]
            for other in range(slot):
                low, high = min(column, columns[other]), max(column, columns[other])
                across += tall[high, low] * entries[other] if low < width else 0.0
            own = tall[column, column] if column < width else 0.0
            total += entries[slot] * (2 * across + own * entries[slot])
        for one in range(len(lead_slots)):
            level = np.int64(columns[lead_slots[0]]) - width
            for two in range(len(lead_slots)):
                total += lead[level, one, two] * entries[lead_slots[one]] * entries[lead_slots[two]]
        variance[row] += total
