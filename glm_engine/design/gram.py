"""XᵀWX, summed block by block."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design import kernels
from glm_engine.design.matrix import Design


class Gram:
    """The last `lead` columns are the levels of one factor. No row has two of them, so their own block is diagonal."""

    def __init__(self, width: int, lead: int = 0) -> None:
        self.lower = np.zeros((width, width - lead))
        self.diagonal = np.zeros(width)

    def add(self, design: Design, weight: Array) -> None:
        dense, codes, values = design
        end = 1 + dense.shape[1]
        self.lower[0, 0] += weight.sum()
        if dense.size:
            # With weights of one sign the product is symmetric in form too, and BLAS does half the work.
            sign = 1 if weight.min() >= 0 else -1 if weight.max() <= 0 else 0
            root = np.sqrt(np.abs(weight)) if sign else weight
            scaled = dense * root[:, None]
            self.lower[1:end, 0] += sign * (root @ scaled) if sign else weight @ dense
            self.lower[1:end, 1:end] += sign * (scaled.T @ scaled) if sign else scaled.T @ dense
        if len(codes):
            kernels.scatter_pairs(kernels.frozen(dense), codes, values, weight, self.lower, self.diagonal)

    def __add__(self, other: "Gram") -> "Gram":
        """In place: a Gram may be large, and each is added once."""
        self.lower += other.lower
        self.diagonal += other.diagonal
        return self

    def square(self, rows: Array, columns: Array) -> Array:
        """Entries of the symmetric matrix, outside the lead."""
        lower = np.tril(self.lower[: self.lower.shape[1]], -1)
        whole = lower + lower.T
        np.fill_diagonal(whole, (self.diagonal[: len(whole)] + self.lower.diagonal()))
        return whole.take(rows, 0).take(columns, 1)
