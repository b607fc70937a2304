"""The loops over sparse columns. With several predictors, a column's coefficients lie side by side."""

from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, frozen
from glm_engine.data.sparse import SparseRows
from glm_engine.linalg.compiling import inlined, kernel


class Entries(NamedTuple):
    """A sparse matrix as the loops take it. Its numbers are unsigned, which spares the check for a negative index."""

    starts: Array
    indices: Array
    values: Array
    shape: tuple[int, int]

    @staticmethod
    def of(rows: SparseRows) -> "Entries":
        starts, indices = rows.starts.view(np.uint64), rows.indices.view(np.uint32)
        return Entries(frozen(starts), frozen(indices), frozen(rows.values), rows.shape)


def times(rows: SparseRows, theta: Array) -> Array:
    """θ Xᵀ for θ of shape k × columns. It is quickest where θ lies column by column."""
    eta = np.zeros((len(rows), len(theta)))
    _times(Entries.of(rows), np.ascontiguousarray(theta.T), eta)
    return np.ascontiguousarray(eta.T)


def add_transposed(rows: SparseRows, residuals: Array, total: Array) -> None:
    """total += r X, for r of shape k × rows."""
    sums = total.T if total.T.flags.c_contiguous else np.zeros(total.T.shape)
    _add_transposed(Entries.of(rows), np.array(residuals.T, order="C"), sums)
    if not total.T.flags.c_contiguous:
        total += sums.T


@inlined
def row_sum(matrix: Any, row: int, theta: Array) -> float:
    total = 0.0
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        total += matrix.values[entry] * theta[matrix.indices[entry]]
    return total


@inlined
def add_multiple(matrix: Any, row: int, multiple: float, total: Array) -> None:
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        total[matrix.indices[entry]] += multiple * matrix.values[entry]


@inlined
def add_row_sums(matrix: Any, row: int, theta: Array, sums: Array) -> None:
    """`row_sum` for each predictor. One alone is summed in a register, which is twice as quick."""
    if len(sums) == 1:
        sums[0] += row_sum(matrix, row, theta.reshape(len(theta)))
        return
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        value, column = matrix.values[entry], matrix.indices[entry]
        for k in range(np.uint64(len(sums))):
            sums[k] += value * theta[column, k]


@inlined
def add_multiples(matrix: Any, row: int, multiples: Array, total: Array) -> None:
    """`add_multiple` for each predictor."""
    if len(multiples) == 1:
        add_multiple(matrix, row, multiples[0], total.reshape(len(total)))
        return
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        value, column = matrix.values[entry], matrix.indices[entry]
        for k in range(np.uint64(len(multiples))):
            total[column, k] += value * multiples[k]


@kernel
def _times(matrix: Entries, theta: Array, eta: Array) -> None:
    for row in range(len(eta)):
        add_row_sums(matrix, row, theta, eta[row])


@kernel
def _add_transposed(matrix: Entries, residuals: Array, total: Array) -> None:
    for row in range(len(residuals)):
        add_multiples(matrix, row, residuals[row], total)


@kernel
def add_curved(matrix: Entries, weight: Array, vector: Array, total: Array) -> None:
    """total += [1, X]ᵀ W [1, X] vector. Each row is used a second time while it is still in the cache."""
    slopes, sums = vector[1:], total[1:]
    for row in range(len(weight)):
        pushed = weight[row] * (vector[0] + row_sum(matrix, row, slopes))
        total[0] += pushed
        add_multiple(matrix, row, pushed, sums)


@kernel
def add_moments(matrix: Entries, weight: Array, sums: Array) -> None:
    """For each column, `sums` gets Σ w x, Σ w x² and the largest |x|."""
    for row in range(len(weight)):
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            value, column = matrix.values[entry], matrix.indices[entry]
            sums[column, 0] += weight[row] * value
            sums[column, 1] += weight[row] * value * value
            sums[column, 2] = max(sums[column, 2], abs(value))


@kernel
def add_square(matrix: Entries, codes: Array, values: Array, weight: Array, lower: Array, by_coded: Array) -> None:
    """The sparse columns' part of XᵀWX, as `Gram` holds it: among themselves, and against all the others."""
    for row in range(len(weight)):
        for one in range(matrix.starts[row], matrix.starts[row + 1]):
            column, share = np.intp(matrix.indices[one]), weight[row] * matrix.values[one]
            lower[1 + column, 0] += share
            for two in range(matrix.starts[row], one + np.uint64(1)):
                lower[1 + column, 1 + np.intp(matrix.indices[two])] += share * matrix.values[two]
            for slot in range(len(codes)):
                entry = share * values[slot, row] if slot < len(values) else share
                by_coded[column // 4, codes[slot, row], column % 4] += entry
