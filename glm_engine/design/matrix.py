"""A design matrix without its zeros: the intercept, dense columns, and one code for each factor term."""

from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array


def code_type(columns: int) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if columns < 2**16 else np.uint32


class Design(NamedTuple):
    """Column 0 is the intercept, then come the dense columns, then the coded ones.

    In each slot a row has one coded column that is not zero. It holds `values` in the first slots, and 1 in the rest.
    """

    dense: Array  # rows × dense columns
    codes: Array  # slots × rows
    values: Array  # valued slots × rows

    def times(self, coefficients: Array) -> Array:
        """X θ, for θ of shape columns × k."""
        first_coded = 1 + self.dense.shape[1]
        product: Array = self.dense @ coefficients[1:first_coded] + coefficients[:1]
        if not len(self.codes):
            return product
        coded = coefficients[first_coded:]
        for slot in range(len(self.values)):
            product += coded.take(self.codes[slot], 0) * self.values[slot, :, None]
        plain = self.codes[len(self.values) :]
        if plain.size * coefficients.shape[1] > 4096:
            for codes in plain:
                product += coded.take(codes, 0)
        elif plain.size:
            product += np.add.reduce(coded.take(plain, 0))
        return product

    def take(self, rows: slice | Array) -> "Design":
        dense, codes, values = self
        if isinstance(rows, slice):
            return Design(dense[rows], np.ascontiguousarray(codes[:, rows]), np.ascontiguousarray(values[:, rows]))
        # `take` is several times quicker than indexing, but would first copy all of a matrix that is not contiguous.
        if dense.flags.c_contiguous:
            dense = dense.take(rows, 0)
        else:
            dense = dense.T.take(rows, 1).T if dense.flags.f_contiguous else dense[rows]
        return Design(dense, codes.take(rows, 1), values.take(rows, 1))

    def sparse(self, width: int) -> Any:
        from scipy.sparse import csr_array

        rows, dense = self.dense.shape
        entries = np.ones((rows, 1 + dense + len(self.codes)))
        entries[:, 1 : 1 + dense] = self.dense
        entries[:, 1 + dense : 1 + dense + len(self.values)] = self.values.T
        columns = np.hstack(
            [np.broadcast_to(np.arange(1 + dense), (rows, 1 + dense)), np.intp(1 + dense) + self.codes.T]
        )
        return csr_array((entries.ravel(), columns.ravel(), np.arange(rows + 1) * entries.shape[1]), (rows, width))
