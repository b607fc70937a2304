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
                eta[row] += theta[np.uint32(code[row])] * values[slot, row]
        else:
            for row in range(len(eta)):
                eta[row] += theta[np.uint32(code[row])]


@kernel
def scatter(codes: Array, values: Array, residual: Array, total: Array) -> None:
    """total += Xᵀ r over the coded columns. Rows are outermost, so that a run of one level does not stall."""
    for row in range(len(residual)):
        value = residual[row]
        for slot in range(len(values)):
            total[np.uint32(codes[slot, row])] += value * values[slot, row]
        for slot in range(len(values), len(codes)):
            total[np.uint32(codes[slot, row])] += value


@kernel
def scatter_pairs(dense: Array, codes: Array, values: Array, weight: Array, lower: Array, diagonal: Array) -> None:
    """Add the coded rows of XᵀWX to its strict lower triangle and its diagonal."""
    columns, slots, valued = dense.shape[1], len(codes), len(values)
    first = np.uint32(1 + columns)
    at = np.empty(slots, np.uint32)
    value = np.ones(slots)
    numbers = np.ones(1 + columns)
    for row in range(len(weight)):
        for column in range(columns):
            numbers[1 + column] = dense[row, column]
        for slot in range(valued):
            value[slot] = values[slot, row]
        for slot in range(slots):
            here = at[slot] = first + np.uint32(codes[slot, row])
            weighted = weight[row] * value[slot]
            diagonal[here] += weighted * value[slot]
            for column in range(1 + columns):
                lower[here, column] += weighted * numbers[column]
            for earlier in range(slot):
                lower[here, at[earlier]] += weighted * value[earlier]


@kernel
def moments(values: Array, weight: Array) -> Array:
    """Each column's minimum and maximum, and Σ w d and Σ w d² for d its distance from the first row."""
    found = np.zeros((4, values.shape[1]))
    low, high, linear, square = found[0], found[1], found[2], found[3]
    for column in range(values.shape[1]):
        low[column] = high[column] = values[0, column]
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
            distance = value - values[0, column]
            linear[column] += weight[row] * distance
            square[column] += weight[row] * distance * distance
    return found
