"""The loops over coded columns, which NumPy cannot express."""

import numpy as np

from glm_engine.blocks.compiling import add_four, kernel
from glm_engine.data.columns import Array


@kernel
def gather(codes: Array, values: Array, theta: Array, eta: Array) -> None:
    """eta += X θ. Slots go two at a time, which halves the passes over eta."""
    paired = len(values) + (len(codes) - len(values)) % 2
    for slot in range(paired):
        for row in range(len(eta)):
            eta[row] += theta[codes[slot, row]] * (values[slot, row] if slot < len(values) else 1.0)
    for slot in range(paired, len(codes), 2):
        one, two = codes[slot], codes[slot + 1]
        for row in range(len(eta)):
            eta[row] += theta[one[row]] + theta[two[row]]


@kernel
def scatter(codes: Array, values: Array, residual: Array, total: Array) -> None:
    """total += Xᵀ r. Slots go two at a time, so that a run of one level stalls half as long."""
    paired = len(values) + (len(codes) - len(values)) % 2
    for slot in range(paired):
        for row in range(len(residual)):
            total[codes[slot, row]] += residual[row] * (values[slot, row] if slot < len(values) else 1.0)
    for slot in range(paired, len(codes), 2):
        one, two = codes[slot], codes[slot + 1]
        for row in range(len(residual)):
            value = residual[row]
            total[one[row]] += value
            total[two[row]] += value


@kernel
def scatter_dense(dense: Array, codes: Array, values: Array, weight: Array, sums: Array) -> None:
    """sums += XᵀW dense, in panels of four columns. The last column is repeated to fill the last panel."""
    paired, last = len(values) + (len(codes) - len(values)) % 2, dense.shape[1] - 1
    for panel in range(len(sums)):
        into, a = sums[panel], 4 * panel
        b, c, d = np.uint64(min(a + 1, last)), np.uint64(min(a + 2, last)), np.uint64(min(a + 3, last))
        for slot in range(paired):
            for row in range(len(weight)):
                w = weight[row] * values[slot, row] if slot < len(values) else weight[row]
                terms = w * dense[row, a], w * dense[row, b], w * dense[row, c], w * dense[row, d]
                add_four(into, codes[slot, row], terms)
        for slot in range(paired, len(codes), 2):
            one, two = codes[slot], codes[slot + 1]
            for row in range(len(weight)):
                w = weight[row]
                terms = w * dense[row, a], w * dense[row, b], w * dense[row, c], w * dense[row, d]
                add_four(into, one[row], terms)
                add_four(into, two[row], terms)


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
