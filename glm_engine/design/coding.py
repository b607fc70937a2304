"""How the columns of training blocks relate to the model's columns.

A solver's coefficients always have the model's positions. The blocks may hold something else: small factors merged
into one, a smooth as a factor of its distinct values, centred numbers, or only some of them. That is all stated here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array

REPLACED = -1


class Large(NamedTuple):
    """The factors whose part of the Hessian is never dense. Theirs are the last coded columns, the largest's last."""

    lead: tuple[int, ...]
    """The largest factor's slots: one for its effects, and one for each of its slopes."""
    levels: int
    partners: tuple[int, ...]
    """The other large factors' slots."""
    partner_sizes: tuple[int, ...]
    columns: Array
    """The model's column for each of those coded columns, or REPLACED."""
    iterative: bool
    """Whether the partners are solved for by iteration, and not factored."""

    @property
    def partner_width(self) -> int:
        return sum(self.partner_sizes)


class BlockShape(NamedTuple):
    """A block's columns are the intercept, the dense ones and the coded ones, in that order."""

    dense: int
    coded: int
    large: Large | None = None

    @property
    def first_coded(self) -> int:
        return 1 + self.dense

    @property
    def width(self) -> int:
        return self.first_coded + self.coded

    @property
    def small(self) -> int:
        """How many columns come before the large factors'."""
        return self.width - (len(self.large.columns) if self.large else 0)


class Remainders(NamedTuple):
    """Each of these columns stands for a combination of columns: what is left of it after the others."""

    columns: Array
    combinations: Array


class Patch(NamedTuple):
    """A part of the lookup that is dense, and alone in its rows and columns. BLAS folds it far more quickly."""

    coded: slice
    columns: slice
    values: Array


@dataclass(frozen=True)
class Coding:
    width: int
    """Of the model."""
    dense_columns: Array
    """The model's column for each dense one."""
    slot_sizes: tuple[int, ...] = ()
    valued: tuple[slice, ...] = ()
    """The model's columns for each slot that has values."""
    lookup: Any = None
    """Sparse, coded columns × the model's. None if they are the model's last columns as they stand."""
    large: Large | None = None
    centre: Array | None = None
    """What was taken off each column."""
    remainders: tuple[Remainders, ...] = ()
    patches: tuple[Patch, ...] = ()

    @cached_property
    def shape(self) -> BlockShape:
        return BlockShape(len(self.dense_columns), sum(self.slot_sizes), self.large)

    @cached_property
    def matrix(self) -> Any:
        """Sparse, the blocks' columns × the model's: the model's design is the blocks' times this."""
        own = self._own_columns
        chosen = sparse.csr_array((np.ones(len(own)), own, np.arange(len(own) + 1)), (len(own), self.width))
        return chosen if self.lookup is None else sparse.vstack([chosen, self.lookup], "csr")

    def expand(self, coefficients: Array) -> Array:
        """From k × the model's columns to k × the blocks', with the same linear predictors."""
        if self.lookup is None:
            return coefficients.take(self._own_columns, 1)
        return np.hstack([coefficients.take(self._own_columns, 1), (self.lookup @ coefficients.T).T])

    def fold(self, sums: Array) -> Array:
        """From k × sums over the blocks' columns to those over the model's."""
        own = self._own_columns
        folded = np.zeros((len(sums), self.width)) if self.lookup is None else (self._folding @ sums.T[len(own) :]).T
        folded[:, own] = sums[:, : len(own)]
        return folded

    def folder(self, columns: Array) -> Callable[[Array], Array]:
        """`fold` from rows for the blocks' small columns to rows for these of the model's."""
        if self.lookup is None:
            position = np.zeros(self.width, np.intp)
            position[self._own_columns] = np.arange(len(self._own_columns))
            taken = position[columns]
            return lambda sums: sums.take(taken, 0)
        first, rest = self.shape.first_coded, np.ones(self.shape.small, bool)
        for patch in self.patches:
            rest[first:][patch.coded] = False
        matrix = self.matrix[np.flatnonzero(rest)][:, columns].T.tocsr()

        def fold(sums: Array) -> Array:
            folded: Array = matrix @ (sums[rest] if self.patches else sums)
            for coded, own, values in self.patches:
                start, stop = columns.searchsorted([own.start, own.stop])
                taken = values if stop - start == values.shape[1] else values[:, columns[start:stop] - own.start]
                np.matmul(taken.T, sums[first:][coded], out=folded[start:stop])
            return folded

        return fold

    def totals(self, total: float, by_cell: Array) -> Array:
        """For each of the model's columns, the weight of the rows that have it, from that of each coded column."""
        totals = np.zeros(self.width)
        if self.lookup is None:
            totals[self.width - len(by_cell) :] = by_cell
        else:
            totals += np.bincount(self.lookup.indices, by_cell.repeat(np.diff(self.lookup.indptr)), self.width)
        totals[0] = totals[self.dense_columns] = total
        return totals

    def restore(self, table: Array, columns: Array | slice = slice(None)) -> Array:
        """From the solver's coefficients to those of the model's own columns.

        `table` is predictors × columns, with any further axis. It may hold only some columns, if the dense are among
        them.
        """
        if self.centre is None and not self.remainders:
            return table
        table, position = table.copy(), np.arange(self.width)[columns]
        for replaced, combinations in reversed(self.remainders):
            own = table[:, at := position.searchsorted(replaced)]
            table[:, at] = 0
            table += np.einsum("ce,ke...->kc...", combinations[columns], own)
        if self.centre is not None:
            table[:, 0] -= np.einsum("kc...,c->k...", table, self.centre[columns])
        return table

    def pull_back(self, rows: Any) -> Any:
        """Sparse rows c as they apply to the solver's coefficients: c · restore(θ) is pull_back(c) · θ."""
        if self.centre is not None:
            rows = rows - rows[:, [0]] @ sparse.csr_array(self.centre[None])
        for replaced, combinations in self.remainders:
            change = sparse.csr_array(rows @ combinations) - rows[:, replaced]
            rows = rows + change @ sparse.eye_array(self.width, format="csr")[replaced]
        return rows

    def keeping(self, dense: Array) -> "Coding":
        """With only the dense columns that are marked."""
        return replace(self, dense_columns=self.dense_columns[dense])

    def with_remainders(self, remainders: Remainders) -> "Coding":
        """They become the last dense columns. Dense columns that they replace must be gone already."""
        coded = self.matrix[self.shape.first_coded :]
        lookup = (coded * ~np.isin(np.arange(self.width), remainders.columns)).tocsr()
        large = self.large
        if large:
            large = large._replace(
                columns=np.where(np.isin(large.columns, remainders.columns), REPLACED, large.columns)
            )
        dense_columns = np.append(self.dense_columns, remainders.columns)
        history = (*self.remainders, remainders)
        return replace(self, dense_columns=dense_columns, lookup=lookup, large=large, remainders=history)

    @cached_property
    def _own_columns(self) -> Array:
        """The model's column for each of the blocks' that is one of them."""
        coded = np.arange(self.width - self.shape.coded * (self.lookup is None), self.width)
        return np.concatenate([[0], self.dense_columns, coded]).astype(np.intp)

    @cached_property
    def _folding(self) -> Any:
        return self.lookup.T
