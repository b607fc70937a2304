"""A design matrix without its zeros: the intercept, dense columns, and one code for each factor term."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.sparse import SparseRows


def code_type(columns: int) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if columns < 2**16 else np.uint32


def row_products(dense: Array, coefficients: Array) -> Array:
    """`dense @ coefficients`, with every row summed in the same order.

    BLAS picks its order by the number of rows and a row's place among them, which moves the last digit.
    """
    if isinstance(dense, SparseRows):
        return dense @ coefficients
    rows = dense if dense.flags.c_contiguous and dense.flags.aligned else dense.copy()
    product: Array = np.einsum("ij,kj->ik", rows, np.ascontiguousarray(coefficients.T))
    return product


class Design(NamedTuple):
    """Column 0 is the intercept, then come the dense columns, then the coded ones.

    In each slot a row has one coded column that is not zero. It holds `values` in the first slots, and 1 in the rest.
    """

    dense: Any  # rows × dense columns: an array or, in a model that has a sparse term, `SparseRows`
    codes: Array  # slots × rows
    values: Array  # valued slots × rows

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.dense, SparseRows)

    def times(self, coefficients: Array, multiply: Callable[[Array, Array], Array] = operator.matmul) -> Array:
        """X θ, for θ of shape columns × k. With `row_products`, no row's result depends on the other rows."""
        first_coded = 1 + self.dense.shape[1]
        product = multiply(self.dense, coefficients[1:first_coded])
        product += coefficients[:1]
        for slot, codes in enumerate(self.codes):
            effects = coefficients[first_coded:].take(codes, 0)
            product += effects * self.values[slot, :, None] if slot < len(self.values) else effects
        return product

    def take(self, rows: slice | Array) -> "Design":
        dense, codes, values = self
        if isinstance(rows, slice):
            return Design(dense[rows], np.ascontiguousarray(codes[:, rows]), np.ascontiguousarray(values[:, rows]))
        # `take` is several times quicker than indexing, but would first copy all of a matrix that is not contiguous.
        if self.is_sparse:
            dense = dense[rows]
        elif dense.flags.c_contiguous:
            dense = dense.take(rows, 0)
        else:
            dense = dense.T.take(rows, 1).T if dense.flags.f_contiguous else dense[rows]
        return Design(dense, codes.take(rows, 1), values.take(rows, 1))

    def sparse(self, width: int) -> Any:
        from scipy.sparse import csr_array, hstack

        rows, dense = self.dense.shape
        if self.is_sparse:
            others = self._replace(dense=np.empty((rows, 0))).sparse(width - dense)
            return hstack([others[:, :1], self.dense.csr, others[:, 1:]], "csr")
        entries = np.ones((rows, 1 + dense + len(self.codes)))
        entries[:, 1 : 1 + dense] = self.dense
        entries[:, 1 + dense : 1 + dense + len(self.values)] = self.values.T
        columns = np.hstack(
            [np.broadcast_to(np.arange(1 + dense), (rows, 1 + dense)), np.intp(1 + dense) + self.codes.T]
        )
        return csr_array((entries.ravel(), columns.ravel(), np.arange(rows + 1) * entries.shape[1]), (rows, width))
