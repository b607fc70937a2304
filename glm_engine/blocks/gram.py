"""XᵀWX for several W at once, summed block by block."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from glm_engine.blocks import coded, dense
from glm_engine.blocks.merging import Merging
from glm_engine.data.columns import Array, frozen
from glm_engine.design.matrix import Design
from glm_engine.families.rowwise import LONG

# Up to this many dense columns, the kernel is quicker than BLAS.
_NARROW = 64
# Forming the products of columns once pays from this many W on, and one more for every two columns.
_MANY_WEIGHTS = 4
_FOUR = np.arange(4, dtype=np.uint64)
_PRODUCTS_AT_ONCE = 2**18


class Gram:
    """The last columns may be those of large factors, whose sizes `large` lists.

    No row has two levels of one factor, and two large factors meet in few of their cells. So their own block is kept
    as its diagonal and a sparse rest.
    """

    def __init__(self, count: int, width: int, large: tuple[int, ...] = ()) -> None:
        self.large = large
        self.lower = np.zeros((count, width, width - sum(large)))
        """Each entry off the diagonal is the sum of this at its own place and at its mirror image."""
        self.diagonal = np.zeros((count, width))
        """To be added to the diagonal of `lower`."""
        self.among: list[Any] = []
        """Sparse terms, whose sum is the large factors' block below its diagonal."""

    def add(self, design: Design, weights: Array) -> None:
        """`weights` has one row for each W."""
        if len(weights) >= _MANY_WEIGHTS + design.dense.shape[1] / 2:
            self._add_products(design.dense, weights)
        else:
            for weight, lower in zip(weights, self.lower, strict=True):
                _add_dense(design.dense, weight, lower)
        if len(design.codes):
            for at, weight in enumerate(weights):
                self._add_coded(at, design, weight)

    def __add__(self, other: "Gram") -> "Gram":
        """In place: a Gram may be large, and each is added once."""
        self.lower += other.lower
        self.diagonal += other.diagonal
        self.among += other.among
        return self

    def square(self, at: int, merging: Merging | None, rows: Array, columns: Array) -> Array:
        """Some rows and columns of one symmetric matrix, none of them a large factor's."""
        size = self.lower.shape[2]
        half = self.lower[at, :size].copy()
        half.flat[:: size + 1] = 0.5 * (half.diagonal() + self.diagonal[at, :size])
        half = merging.fold(merging.fold(half).T) if merging else half
        return np.asarray((half + half.T).take(rows, 0).take(columns, 1))

    def _add_coded(self, at: int, design: Design, weight: Array) -> None:
        numbers, codes, values = design
        end, small = 1 + numbers.shape[1], len(codes) - len(self.large)
        lower, diagonal = self.lower[at, end:], self.diagonal[at, end:]
        totals = np.zeros(len(lower))
        coded.scatter(codes, values, weight, totals)
        lower[:, 0] += totals
        if len(values):
            coded.scatter(codes, np.square(values), weight, diagonal)
        else:
            diagonal += totals
        for start in range(1, end, 4):
            # The last column is repeated to make up four.
            columns, sums = np.minimum(_FOUR + (start - 1), end - 2), np.zeros((len(lower), 4))
            coded.scatter_dense(frozen(numbers), columns, codes, values, weight, sums)
            lower[:, start : min(start + 4, end)] += sums[:, : end - start]
        if len(codes) > 1:
            coded.scatter_pairs(codes, values, weight, small, lower, end)
        size = sum(self.large)
        for slots in combinations(range(small, len(codes)), 2):
            entries = np.prod([weight, *(values[slot] for slot in slots if slot < len(values))], axis=0)
            earlier, later = codes[list(slots)].astype(np.int32) - (len(lower) - size)
            self.among.append(csr_array((entries, (later, earlier)), (size, size)))
            # Only terms of like size are added, or each block would cost as much as all before it.
            while len(self.among) > 1 and self.among[-2].nnz < 2 * self.among[-1].nnz:
                self.among.append(self.among.pop() + self.among.pop())

    def _add_products(self, numbers: Array, weights: Array) -> None:
        """With many W it pays to form each row's products of columns once, and weigh them all in one multiplication."""
        first, second = np.tril_indices(1 + numbers.shape[1])
        total, step = np.zeros((len(weights), len(first))), max(_PRODUCTS_AT_ONCE // len(first), 256)
        for start in range(0, len(numbers), step):
            part = numbers[start : start + step]
            columns, products = np.ones((1 + numbers.shape[1], len(part))), np.empty((len(first), len(part)))
            columns[1:] = part.T
            dense.multiply_pairs(columns, products)
            total += weights[:, start : start + step] @ products.T
        self.lower[:, first, second] += total


def _add_dense(numbers: Array, weight: Array, lower: Array) -> None:
    end = 1 + numbers.shape[1]
    if 1 < end <= _NARROW and len(numbers) >= LONG:
        dense.add_square(frozen(numbers), weight, np.ones((-(-end // 3) * 3, dense.TILE + 8)), lower)
        return
    lower[0, 0] += weight.sum()
    if end == 1:
        return
    lower[1:end, 0] += weight @ numbers
    if weight.min() >= 0:
        # The product is then symmetric in form too, and BLAS does half the work.
        scaled = numbers = numbers * np.sqrt(0.5 * weight)[:, None]
    else:
        scaled = numbers * (0.5 * weight)[:, None]
    # Half on each side of the diagonal adds up to the same as a triangle, and is quicker than cutting one out.
    half = scaled.T @ numbers
    half.flat[::end] *= 2
    lower[1:end, 1:end] += half
