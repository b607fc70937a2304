"""The loops over coded columns, which NumPy cannot express.

Slots that have no values go two at a time. That halves the passes over the rows, and the wait where neighbouring rows
add to the same level.
"""

import numpy as np

from glm_engine.blocks.compiling import add_four, kernel
from glm_engine.data.columns import Array


@kernel
def gather(codes: Array, values: Array, theta: Array, eta: Array) -> None:
    """eta += X θ"""
    slot = 0
    while slot < len(codes):
        both = len(values) <= slot < len(codes) - 1
        for row in range(len(eta)):
            term = theta[codes[slot, row]] * values[slot, row] if slot < len(values) else theta[codes[slot, row]]
            eta[row] += term + theta[codes[slot + 1, row]] if both else term
        slot += 1 + both


@kernel
def scatter(codes: Array, values: Array, residual: Array, total: Array) -> None:
    """total += Xᵀ r"""
    slot = 0
    while slot < len(codes):
        both = len(values) <= slot < len(codes) - 1
        for row in range(len(residual)):
            term = residual[row] * values[slot, row] if slot < len(values) else residual[row]
            total[codes[slot, row]] += term
            if both:
                total[codes[slot + 1, row]] += term
        slot += 1 + both


@kernel
def scatter_dense(dense: Array, columns: Array, codes: Array, values: Array, weight: Array, sums: Array) -> None:
    """sums += XᵀW dense[:, columns], for four columns."""
    slot, a, b, c, d = 0, columns[0], columns[1], columns[2], columns[3]
    while slot < len(codes):
        both = len(values) <= slot < len(codes) - 1
        for row in range(len(weight)):
            w = weight[row] * values[slot, row] if slot < len(values) else weight[row]
            terms = w * dense[row, a], w * dense[row, b], w * dense[row, c], w * dense[row, d]
            add_four(sums, codes[slot, row], terms)
            if both:
                add_four(sums, codes[slot + 1, row], terms)
        slot += 1 + both


@kernel
def scatter_pairs(codes: Array, values: Array, weight: Array, slots: int, lower: Array, first: int) -> None:
    """Add XᵀWX below its diagonal, for the columns of the first `slots`. In `lower` these begin at `first`."""
    shift = np.uint64(first)
    for slot in range(len(codes)):
        for earlier in range(min(slot, slots)):
            one, two = codes[slot], codes[earlier]
            for row in range(len(weight)):
                share = weight[row] * values[slot, row] if slot < len(values) else weight[row]
                lower[one[row], shift + two[row]] += share * values[earlier, row] if earlier < len(values) else share


@kernel
def merge_codes(codes: Array, strides: Array, starts: Array, merged: Array) -> None:
    for into in range(len(merged)):
        target, start = merged[into], starts[into]
        for row in range(len(target)):
            target[row] = start
        for slot in range(len(codes)):
            code, stride = codes[slot], strides[into, slot]
            for row in range(len(target) * (stride != 0)):
                target[row] += stride * code[row]


@kernel
def add_rows(source: Array, taken: Array, target: Array, given: Array) -> None:
    """target[given] += source[taken], where a row may be given to more than once."""
    for at in range(len(taken)):
        row, into = source[taken[at]], target[given[at]]
        for column in range(len(row)):
            into[column] += row[column]
