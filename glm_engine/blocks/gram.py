"""XᵀWX for several W at once, summed block by block."""

import numpy as np

from glm_engine.blocks import kernels
from glm_engine.blocks.merging import Merging
from glm_engine.data.columns import Array
from glm_engine.design.matrix import Design

_NARROW = 12
_PRODUCTS_AT_ONCE = 2**18


class Gram:
    """The last `lead` columns are the levels of one factor. No row has two of them, so their own block is diagonal."""

    def __init__(self, count: int, width: int, lead: int = 0) -> None:
        self.lower = np.zeros((count, width, width - lead))
        self.diagonal = np.zeros((count, width))

    def add(self, design: Design, weights: Array) -> None:
        """`weights` has one row for each W."""
        dense, codes, values = design
        end = 1 + dense.shape[1]
        if 2 * len(weights) > end + 6:
            self._add_products(dense, weights)
        else:
            for weight, lower in zip(weights, self.lower, strict=True):
                _add_dense(dense, weight, lower)
        if len(codes):
            for weight, lower, diagonal in zip(weights, self.lower, self.diagonal, strict=True):
                kernels.scatter_pairs(kernels.frozen(dense), codes, values, weight, lower[end:], diagonal[end:])

    def __add__(self, other: "Gram") -> "Gram":
        """In place: a Gram may be large, and each is added once."""
        self.lower += other.lower
        self.diagonal += other.diagonal
        return self

    def square(self, at: int, merging: Merging | None) -> Array:
        """One symmetric matrix, without the lead."""
        size = self.lower.shape[2]
        lower = self.lower[at, :size]
        whole = np.where(np.tri(size, dtype=bool), lower, lower.T)
        whole.flat[:: size + 1] += self.diagonal[at, :size]
        return merging.fold(merging.fold(whole).T) if merging else whole

    def _add_products(self, dense: Array, weights: Array) -> None:
        """With many W it pays to form each row's products of columns once, and weigh them all in one multiplication."""
        first, second = np.tril_indices(1 + dense.shape[1])
        total, step = np.zeros((len(weights), len(first))), max(_PRODUCTS_AT_ONCE // len(first), 256)
        for start in range(0, len(dense), step):
            part = dense[start : start + step]
            columns, products = np.ones((1 + dense.shape[1], len(part))), np.empty((len(first), len(part)))
            columns[1:] = part.T
            kernels.multiply_pairs(columns, products)
            total += weights[:, start : start + step] @ products.T
        self.lower[:, first, second] += total


def _add_dense(dense: Array, weight: Array, lower: Array) -> None:
    lower[0, 0] += weight.sum()
    if not dense.size:
        return
    if dense.shape[1] <= _NARROW:
        kernels.dense_pairs(kernels.frozen(np.ascontiguousarray(dense.T)), weight, lower)
        return
    if weight.min() >= 0:
        # The product is then symmetric in form too, and BLAS does half the work.
        weight = np.sqrt(weight)
        scaled = dense = dense * weight[:, None]
    else:
        scaled = dense * weight[:, None]
    columns = slice(1, 1 + dense.shape[1])
    lower[columns, 0] += weight @ dense
    lower[columns, columns] += scaled.T @ dense
