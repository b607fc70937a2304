"""The loops over coded columns, which NumPy cannot express.

Slots that have no values go two at a time. That halves the passes over the rows, and the wait where neighbouring rows
add to the same level.
"""

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import add_four, kernel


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
def scatter_pairs(codes: Array, values: Array, weight: Array, pairs: Array, sums: Array) -> None:
    """For each pair of slots, add XᵀWX with the first's columns as rows and the second's as columns."""
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        one, two = codes[first], codes[second]
        for row in range(len(weight)):
            share = weight[row] * values[first, row] if first < len(values) else weight[row]
            sums[one[row], two[row]] += share * values[second, row] if second < len(values) else share
