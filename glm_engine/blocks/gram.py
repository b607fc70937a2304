"""XᵀWX for several W at once, summed block by block."""

from functools import lru_cache, reduce
from itertools import combinations
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.blocks import coded, dense
from glm_engine.blocks.sparse import Entries, add_square
from glm_engine.data.columns import Array, frozen
from glm_engine.design.coding import BlockShape
from glm_engine.design.matrix import Design
from glm_engine.families.rowwise import LONG

# Up to this many dense columns, our own loop is quicker than BLAS.
_NARROW = 64
# Beyond half the dense columns plus this many W, it pays to form each row's products of columns once for them all.
_SHARED_PRODUCTS = 3.5
_PRODUCTS_AT_ONCE = 2**18
# So many entries of a sparse sum may wait before those in the same place are added up.
_PENDING_ENTRIES = 2**22
_FOUR = np.arange(4, dtype=np.uint64)


class Gram:
    """No row has two levels of one factor, and two large factors meet in few of their cells.

    So nothing here has both a row and a column for each level of a large factor.
    """

    def __init__(self, count: int, shape: BlockShape) -> None:
        self.shape, first, large = shape, shape.first_coded, shape.large
        self.top = np.zeros((count, first, first))
        """Of the intercept and the dense columns. An entry off the diagonal is this plus its mirror image."""
        self.totals = np.zeros((count, shape.coded))
        """The coded columns against the intercept."""
        self.by_dense = np.zeros((count, -(-shape.dense // 4), shape.coded, 4))
        """Against the dense columns, four at a time."""
        self.by_small = np.zeros((count, shape.coded, shape.small - first))
        """Against the small coded columns of other slots. Among those it is mirrored, like `top`."""
        self.diagonal = np.zeros((count, shape.coded))
        if large:
            self.lead_pairs = np.zeros((count, len(large.lead), len(large.lead), large.levels))
            """Between two slots of the largest factor, above the diagonal."""
            self.link = _SparseSum((len(large.lead) * large.levels, large.partner_width))
            self.among = _SparseSum((large.partner_width, large.partner_width))

    def add(self, design: Design, weights: Array) -> None:
        """`weights` has one row for each W."""
        if design.is_sparse:
            for weight, top, by_dense in zip(weights, self.top, self.by_dense, strict=True):
                add_square(Entries.of(design.dense), design.codes, design.values, weight, top, by_dense)
            design = design._replace(dense=design.dense[:, :0])
        if len(weights) > design.dense.shape[1] / 2 + _SHARED_PRODUCTS:
            self._add_products(design.dense, weights)
        else:
            for weight, top in zip(weights, self.top, strict=True):
                _add_dense(design.dense, weight, top)
        if len(design.codes):
            for at, weight in enumerate(weights):
                self._add_coded(at, design, weight)
                if self.shape.large:
                    self._add_large(at, design, weight)

    def settle(self) -> "Gram":
        """Do now, on this thread, what `add` has put off."""
        if self.shape.large:
            self.link.settle()
            self.among.settle()
        return self

    def __add__(self, other: "Gram") -> "Gram":
        """In place: a Gram may be large, and each is added once."""
        for name, part in vars(other).items():
            if name != "shape":
                getattr(self, name).__iadd__(part)
        return self

    def square(self, at: int) -> Array:
        """Among the small columns."""
        first, small = self.shape.first_coded, self.shape.small
        square, top, own = np.empty((small, small)), self.top[at], slice(small - first)
        np.add(top, top.T, out=square[:first, :first])
        if small > first:
            np.add(self.by_small[at, own], self.by_small[at, own].T, out=square[first:, first:])
            square[first:, :first] = self._against_top(at, own)
            square[:first, first:] = square[first:, :first].T
        square.flat[:: small + 1] = np.append(top.diagonal(), self.diagonal[at, own])
        return square

    def rows(self, at: int, chosen: slice) -> Array:
        """Some coded columns against the small columns."""
        return np.hstack([self._against_top(at, chosen), self.by_small[at, chosen]])

    def _against_top(self, at: int, chosen: slice) -> Array:
        return np.hstack([self.totals[at, chosen, None], *self.by_dense[at, :, chosen]])[:, : self.shape.first_coded]

    def _add_coded(self, at: int, design: Design, weight: Array) -> None:
        numbers, codes, values = design
        large = self.shape.large
        pairs = _pairs_with_small(len(codes), large.lead + large.partners if large else ())
        coded.scatter(codes, values, weight, self.totals[at])
        if len(values):
            coded.scatter(codes, np.square(values), weight, self.diagonal[at])
        else:
            self.diagonal[at] = self.totals[at]
        for group, sums in enumerate(self.by_dense[at] if numbers.shape[1] else ()):
            # The last column is repeated to make up four.
            columns = np.minimum(_FOUR + 4 * group, numbers.shape[1] - 1)
            coded.scatter_dense(frozen(numbers), columns, codes, values, weight, sums)
        if len(pairs):
            coded.scatter_pairs(codes, values, weight, pairs, self.by_small[at])

    def _add_large(self, at: int, design: Design, weight: Array) -> None:
        large, (_, codes, values) = self.shape.large, design
        assert large is not None
        first_partner = self.shape.small - self.shape.first_coded
        first_lead = first_partner + large.partner_width

        def entries(*slots: int) -> Array:
            return np.asarray(reduce(np.multiply, [weight, *(values[slot] for slot in slots if slot < len(values))]))

        def places(slot: int, first: int) -> Array:
            return np.asarray(np.subtract(codes[slot], first, dtype=np.int32))

        for one, two in combinations(range(len(large.lead)), 2):
            levels = places(large.lead[one], first_lead + one * large.levels)
            self.lead_pairs[at, one, two] += np.bincount(
                levels, entries(large.lead[one], large.lead[two]), large.levels
            )
        for partner in large.partners:
            for slot in large.lead:
                self.link.add(places(slot, first_lead), places(partner, first_partner), entries(slot, partner))
        for one, two in combinations(large.partners, 2):
            self.among.add(places(one, first_partner), places(two, first_partner), entries(one, two))

    def _add_products(self, numbers: Array, weights: Array) -> None:
        first, second = np.tril_indices(1 + numbers.shape[1])
        total, step = np.zeros((len(weights), len(first))), max(_PRODUCTS_AT_ONCE // len(first), 256)
        for start in range(0, len(numbers), step):
            part = numbers[start : start + step]
            columns, products = np.ones((1 + numbers.shape[1], len(part))), np.empty((len(first), len(part)))
            columns[1:] = part.T
            dense.multiply_pairs(columns, products)
            total += weights[:, start : start + step] @ products.T
        self.top[:, first, second] += total


class _SparseSum:
    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.settled: list[Any] = []
        self.pending: list[tuple[Array, Array, Array]] = []

    def add(self, rows: Array, columns: Array, entries: Array) -> None:
        self.pending.append((rows, columns, entries))
        # Waiting for as many as there are already keeps the cost in step with the rows.
        if sum(len(part[0]) for part in self.pending) > _PENDING_ENTRIES + sum(part.nnz for part in self.settled):
            self.settled = [self.total()]

    def settle(self) -> None:
        if self.pending:
            rows, columns, entries = map(np.concatenate, zip(*self.pending, strict=True))
            self.settled.append(sparse.csr_array((entries, (rows, columns)), self.shape))
            self.pending = []

    def __iadd__(self, other: "_SparseSum") -> "_SparseSum":
        self.settled += other.settled
        self.pending += other.pending
        return self

    def total(self) -> Any:
        self.settle()
        return reduce(add, self.settled) if self.settled else sparse.csr_array(self.shape)


@lru_cache(maxsize=16)
def _pairs_with_small(slots: int, large: tuple[int, ...]) -> Array:
    """Every pair of slots of which the second is not large."""
    small_first = sorted(range(slots), key=lambda slot: slot in large)
    return np.take(small_first, np.column_stack(np.tril_indices(slots, -1, slots - len(large))))


def _add_dense(numbers: Array, weight: Array, top: Array) -> None:
    end = 1 + numbers.shape[1]
    if 1 < end <= _NARROW and len(numbers) >= LONG:
        dense.add_square(frozen(numbers), weight, np.ones((-(-end // 3) * 3, dense.TILE + 8)), top)
        return
    top[0, 0] += weight.sum()
    if end == 1:
        return
    top[1:, 0] += weight @ numbers
    if weight.min() >= 0:
        # The product is then symmetric in form too, and BLAS does half the work.
        scaled = numbers = numbers * np.sqrt(0.5 * weight)[:, None]
    else:
        scaled = numbers * (0.5 * weight)[:, None]
    # Half on each side of the diagonal adds up to the same as a triangle, and is quicker than cutting one out.
    half = scaled.T @ numbers
    half.flat[::end] *= 2
    top[1:, 1:] += half
