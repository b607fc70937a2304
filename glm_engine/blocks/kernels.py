"""The loops over rows that NumPy cannot express."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from glm_engine.data.columns import Array

F = TypeVar("F", bound=Callable[..., Any])


def kernel(loop: F) -> F:
    """Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning."""
    return cast(F, numba.njit(loop, nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy"))


def inlined(helper: F) -> F:
    """For what a kernel does to each row: a call would cost more than the work."""
    return cast(F, numba.njit(helper, inline="always"))


def frozen(array: Array) -> Array:
    """numba compiles again for a read-only array, so users' arrays are always passed as one."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel
def gather(codes: Array, values: Array, theta: Array, eta: Array) -> None:
    """eta += X θ over the coded columns."""
    for slot in range(len(codes)):
        code = codes[slot]
        if slot < len(values):
            for row in range(len(eta)):
                eta[row] += theta[code[row]] * values[slot, row]
        else:
            for row in range(len(eta)):
                eta[row] += theta[code[row]]


@kernel
def scatter(codes: Array, values: Array, residual: Array, total: Array) -> None:
    """total += Xᵀ r over the coded columns. Rows are outermost, so that a run of one level does not stall."""
    for row in range(len(residual)):
        value = residual[row]
        for slot in range(len(values)):
            total[codes[slot, row]] += value * values[slot, row]
        for slot in range(len(values), len(codes)):
            total[codes[slot, row]] += value


@kernel
def scatter_pairs(dense: Array, codes: Array, values: Array, weight: Array, lower: Array, diagonal: Array) -> None:
    """Add the coded rows of XᵀWX to its strict lower triangle and its diagonal."""
    rows, columns = dense.shape
    valued = np.empty(rows if len(values) else 0)
    for slot in range(len(codes)):
        code = codes[slot]
        weighted = valued if slot < len(values) else weight
        if slot < len(values):
            for row in range(rows):
                valued[row] = weight[row] * values[slot, row]
                diagonal[code[row]] += valued[row] * values[slot, row]
        totals = np.zeros(len(diagonal))
        for row in range(rows):
            totals[code[row]] += weighted[row]
        for at in range(len(totals)):
            if totals[at] != 0:
                lower[at, 0] += totals[at]
                diagonal[at] += 0 if slot < len(values) else totals[at]
        # Four columns at a time hide the wait for the last row's sum at the same level.
        for column in range(0, columns - 3, 4):
            into, four = lower[:, 1 + column :], dense[:, column:]
            for row in range(rows):
                at, share = code[row], weighted[row]
                for step in range(4):
                    into[at, step] += share * four[row, step]
        for column in range(columns - columns % 4, columns):
            for row in range(rows):
                lower[code[row], 1 + column] += weighted[row] * dense[row, column]
        among = lower[:, 1 + columns :]
        for earlier in range(slot):
            for row in range(rows):
                value = values[earlier, row] if earlier < len(values) else 1.0
                among[code[row], codes[earlier, row]] += weighted[row] * value


@kernel
def dense_pairs(columns: Array, weight: Array, lower: Array) -> None:
    """Add a few dense columns' rows of XᵀWX to its lower triangle. BLAS is slow on a matrix this narrow."""
    weighted = np.empty(512)
    for start in range(0, len(weight), len(weighted)):
        share = weight[start : start + len(weighted)]
        for column in range(len(columns)):
            own, total = columns[column, start:], 0.0
            for row in range(len(share)):
                weighted[row] = share[row] * own[row]
                total += weighted[row]
            lower[1 + column, 0] += total
            for other in range(0, column + 1, 2):
                first, second, one, two = columns[other, start:], columns[min(other + 1, column), start:], 0.0, 0.0
                for row in range(len(share)):
                    one += weighted[row] * first[row]
                    two += weighted[row] * second[row]
                lower[1 + column, 1 + other] += one
                if other < column:
                    lower[1 + column, 2 + other] += two


@kernel
def merge_codes(codes: Array, strides: Array, starts: Array, merged: Array) -> None:
    for into in range(len(merged)):
        for row in range(merged.shape[1]):
            merged[into, row] = starts[into]
        for slot in range(len(codes)):
            stride = strides[into, slot]
            if stride != 0:
                for row in range(merged.shape[1]):
                    merged[into, row] += stride * codes[slot, row]


@kernel
def multiply_pairs(columns: Array, products: Array) -> None:
    """Each column times itself and each earlier one, in the order of a lower triangle."""
    for first in range(len(columns)):
        for second in range(first + 1):
            product = products[first * (first + 1) // 2 + second]
            for row in range(len(product)):
                product[row] = columns[first, row] * columns[second, row]


@kernel
def moments(values: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's minimum and maximum, and Σ w d and Σ w d² for d its distance from the first row."""
    first, low, high = np.empty(values.shape[1]), np.empty(values.shape[1]), np.empty(values.shape[1])
    linear, square = np.zeros(len(first)), np.zeros(len(first))
    for column in range(len(first)):
        first[column] = low[column] = high[column] = values[0, column]
    for row in range(len(values)):
        share, new_extreme = weight[row], False
        for column in range(values.shape[1]):
            value = values[row, column]
            new_extreme |= (value < low[column]) | (value > high[column])
            distance = value - first[column]
            linear[column] += share * distance
            square[column] += share * distance * distance
        for column in range(values.shape[1] * new_extreme):
            low[column], high[column] = min(low[column], values[row, column]), max(high[column], values[row, column])
    return low, high, linear, square
