"""The loops over dense columns for which BLAS has no call, or a slow one."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel

TILE = 512


@kernel
def add_square(dense: Array, weight: Array, plain: Array, lower: Array) -> None:
    """Add [1, dense]ᵀ W [1, dense] to a lower triangle, in 3 × 3 pieces whose sums stay in registers.

    `plain` holds ones, in a multiple of 3 rows. All but the first take the columns of one tile of rows at a time.
    """
    for start in range(0, len(weight), TILE):
        share, first = weight[start : start + TILE], np.uint64(start)
        for column in range(dense.shape[1]):
            into = plain[1 + column]
            for row in range(np.uint64(len(share))):
                into[row] = dense[first + row, column]
        for i in range(0, len(plain), 3):
            for j in range(0, i + 1, 3):
                ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
                for row in range(len(share)):
                    a, b, c = share[row] * plain[i, row], share[row] * plain[i + 1, row], share[row] * plain[i + 2, row]
                    x, y, z = plain[j, row], plain[j + 1, row], plain[j + 2, row]
                    ax, ay, az = ax + a * x, ay + a * y, az + a * z
                    bx, by, bz = bx + b * x, by + b * y, bz + b * z
                    cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
                for at, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                    if j + at % 3 <= i + at // 3 <= dense.shape[1]:
                        lower[i + at // 3, j + at % 3] += total


@kernel
def multiply_pairs(columns: Array, products: Array) -> None:
    """Each column times itself and each earlier one, in the order of a lower triangle."""
    for first in range(len(columns)):
        for second in range(first + 1):
            product = products[first * (first + 1) // 2 + second]
            for row in range(len(product)):
                product[row] = columns[first, row] * columns[second, row]


@kernel
def moments_by_column(columns: Array, weight: Array, sums: Array) -> None:
    """For each column, `sums` gets its least and greatest, and Σ w d and Σ w d² for d its distance from the first row.

    A search for extremes does not vectorise, but the test for a new one does.
    """
    for column in range(len(columns)):
        first = low = high = columns[column, 0]
        linear = square = 0.0
        for start in range(0, len(weight), 128):
            part, share, beyond = columns[column, start : start + 128], weight[start:], 0
            for row in range(len(part)):
                beyond += (part[row] < low) | (part[row] > high)
                distance = part[row] - first
                linear += share[row] * distance
                square += share[row] * distance * distance
            for row in range(len(part) * (beyond > 0)):
                low, high = part[row] if part[row] < low else low, part[row] if part[row] > high else high
        sums[0, column], sums[1, column], sums[2, column], sums[3, column] = low, high, linear, square


@kernel
def moments_by_row(values: Array, weight: Array, sums: Array) -> None:
    """The same, for a matrix that lies row by row."""
    first, low, high, linear, square = values[0], sums[0], sums[1], sums[2], sums[3]
    for column in range(len(first)):
        low[column] = high[column] = first[column]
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
