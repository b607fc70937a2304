"""xᵀH⁻¹x for each row x, at the cost of one more Gram matrix: only the entries of H⁻¹ that rows meet are used."""

from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.design.layout import Layout
from glm_engine.linalg.compiling import kernel
from glm_engine.linalg.factorization import Factorization

_TILE = 1024


class RowVariance(NamedTuple):
    """H⁻¹ by the blocks' columns. Times a row's weight and curvature, the variance of its η is its leverage."""

    tall: Array
    """Every column against those that are not the largest factor's."""
    lead: Array
    """Levels × slots × slots of that factor."""
    lead_slots: Array

    @staticmethod
    def of(factorization: Factorization, layout: Layout, predictors: list[int]) -> "RowVariance":
        """Of the sum of these linear predictors. The layout has no free shape parameter."""
        coding, large, split = layout.coding, layout.coding.large, factorization.dense_size
        is_summed = np.isin(layout.index[0], predictors)
        to_blocks = coding.matrix[:, layout.columns]
        to_blocks.data *= is_summed[to_blocks.indices]
        width = coding.shape.small + (large.partner_width if large else 0)
        by_dense = to_blocks @ factorization.extended(factorization.dense_inverse)
        tall = np.ascontiguousarray((to_blocks[:width, :split] @ by_dense.T).T)
        if not large:
            return RowVariance(tall, np.empty((0, 0, 0)), np.empty(0, np.intp))
        slots = len(large.lead)
        lead = np.zeros((large.levels, slots, slots))
        if blocks := factorization.blocks:
            (first, second), (level, place) = blocks.pairs, blocks.places
            summed = is_summed[split + first] & is_summed[split + second]
            first, second = first[summed], second[summed]
            entries = factorization.inverse_at(split + first, split + second)
            np.add.at(lead, (level[first], place[first] % slots, place[second] % slots), entries)
        return RowVariance(tall, lead, np.array(large.lead, np.intp))

    def at(self, block: Block) -> Array:
        if block.design.is_sparse:  # Each row reaches every column of H⁻¹ anyway, so a few at a time are made dense.
            parts = (block.take(slice(start, start + _TILE)) for start in range(0, len(block.weight), _TILE))
            return np.concatenate([self.at(part.with_dense(part.design.dense.to_dense())) for part in parts])
        dense, codes, values = block.design
        first = 1 + dense.shape[1]
        # A coded column meets each dense one twice: as a row of H⁻¹, and as a column.
        reached = block.times(self.tall[:, :first].T * np.where(np.arange(len(self.tall)) < first, 1, 2))
        variance: Array = reached[0] + np.einsum("jn,nj->n", reached[1:], dense)
        if len(codes):
            _add_pairs(codes, values, first, *self, variance)
        return variance


@kernel
def _add_pairs(
    codes: Array, values: Array, first: int, tall: Array, lead: Array, lead_slots: Array, variance: Array
) -> None:
    """The part of each pair of slots, and of each slot with itself."""
    shift, place = np.uint64(first), np.full(len(codes), -1)
    for at in range(len(lead_slots)):
        place[lead_slots[at]] = at
    for one in range(len(codes)):
        for two in range(one + 1):
            # The largest factor's columns are only among the rows of `tall`.
            upper, lower = (codes[two], codes[one]) if place[two] >= 0 else (codes[one], codes[two])
            within_lead, times = place[one] >= 0 and place[two] >= 0, 1.0 if one == two else 2.0
            for row in range(len(variance)):
                if within_lead:
                    entry = lead[first + codes[lead_slots[0], row] - tall.shape[1], place[one], place[two]]
                else:
                    entry = tall[shift + upper[row], shift + lower[row]]
                entry *= values[one, row] if one < len(values) else 1.0
                variance[row] += times * (entry * values[two, row] if two < len(values) else entry)
