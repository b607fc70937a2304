"""The slots of training blocks, where they differ from the model's.

The work on a row grows with the square of its slots, so small factors are merged into one factor of their
combinations. A smooth of a number with few values is such a factor too: with Z the indicator of those values and B the
basis at them, XᵀWX is Bᵀ(ZᵀWZ)B. Large factors are set apart, so that the Hessian need not hold them densely.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design import size
from glm_engine.design.coding import Coding, Large
from glm_engine.design.encoding import Encoding, Placed, Variables
from glm_engine.design.matrix import Design, code_type
from glm_engine.terms.surfaces import row_tensor
from glm_engine.terms.variables import Number

# The sums for two merged slots of this size still fit in a core's cache.
_MERGED_CELLS = 256
# Each pass folds its sums back onto the levels. That pays with enough rows for each cell, and for each pair of cells.
_ROWS_PER_CELL, _ROWS_PER_PAIR = 100, 0.25
# Another factor meets the largest sparsely if it has so many levels, and their table has so many cells a row.
_PARTNER_LEVELS, _CELLS_PER_ROW = 32, 2
# A dense factorization of more of the partners' levels than this takes longer than iterating.
_FACTORED_LEVELS = 1500


class Slot(NamedTuple):
    """One code for each row: the combination of some variables' levels or values, the first running fastest."""

    variables: list[int]
    terms: list[Placed]
    """Those whose columns follow from the combination."""
    run: int | None = None
    """If the row's entry is a value and not 1: which of the one term's numeric columns gives it."""


class Roles(NamedTuple):
    """What the solver needs of the terms, by their first columns."""

    factored: set[int]
    """Those that must lie in the Hessian's dense block."""
    without_errors: set[int]
    """Those that need no standard errors."""
    predictors: int
    merge: bool


@dataclass(frozen=True)
class Slots:
    encoding: Encoding
    dense: list[Placed]
    small: list[Slot]
    partners: list[Slot]
    lead: list[Slot]
    iterative: bool = False

    @staticmethod
    def plain(encoding: Encoding) -> "Slots":
        """The model's own."""
        return Slots(encoding, encoding.dense_terms, _own_slots(encoding.coded_terms), [], [])

    @staticmethod
    def planned(encoding: Encoding, rows: int, roles: Roles) -> "Slots":
        lead, partners, iterative = _large_terms(encoding, rows, roles)
        large = {placed.start for placed in lead + partners}
        small = [placed for placed in encoding.coded_terms if placed.start not in large]
        dense, slots = encoding.dense_terms, _own_slots(small)
        levels = sum(placed.width * placed.cells for placed in lead + partners)
        if roles.merge and (merged := _merged(encoding, dense + small, rows, levels)):
            looked_up = {placed.start for slot in merged for placed in slot.terms}
            dense, small = ([placed for placed in terms if placed.start not in looked_up] for terms in (dense, small))
            slots = _own_slots(small) + merged
        return Slots(encoding, dense, slots, _own_slots(partners), _own_slots(lead), iterative)

    @property
    def count(self) -> int:
        return len(self._by_column)

    @cached_property
    def coding(self) -> Coding:
        encoding, by_slot = self.encoding, [self._by_column[at] for at in self._order]
        dense_columns = np.concatenate([[], *(np.arange(placed.span.start, placed.span.stop) for placed in self.dense)])
        sizes = tuple(self._size(slot) for slot in by_slot)
        valued = tuple(_run_span(slot.terms[0], slot.run) for slot in by_slot if slot.run is not None)
        if self._is_plain:
            return Coding(encoding.width, dense_columns.astype(np.intp), sizes, valued)
        lookups = [self._lookup(slot) for slot in self._by_column]
        large = None
        if self.lead:
            place, first_lead = np.argsort(self._order).tolist(), len(self.small) + len(self.partners)
            lead, partners = tuple(place[first_lead:]), tuple(place[len(self.small) : first_lead])
            columns = np.concatenate([lookup.indices for lookup in lookups[len(self.small) :]]).astype(np.intp)
            large = Large(lead, sizes[lead[0]], partners, tuple(sizes[at] for at in partners), columns, self.iterative)
        return Coding(
            encoding.width, dense_columns.astype(np.intp), sizes, valued, sparse.vstack(lookups, "csr"), large
        )

    def design(self, table: Table, numbers: Array) -> Design:
        if self._is_plain:
            return self.encoding.design(table, numbers)
        variables = Variables(self.encoding, table, numbers)
        starts = np.cumsum([0, *map(self._size, self._by_column)]).tolist()
        codes, values = np.empty((self.count, table.rows), code_type(starts[-1])), []
        for at, into in zip(self._order, codes, strict=True):
            slot = self._by_column[at]
            np.add(variables.cell(slot.variables), starts[at], out=into, casting="unsafe")
            if slot.run is not None:
                values.append(variables.product(slot.terms[0])[slot.run])
        return Design(variables.dense(self.dense), codes, np.array(values).reshape(len(values), table.rows))

    @cached_property
    def _is_plain(self) -> bool:
        own = _own_slots(self.encoding.coded_terms)
        return not self.lead and [slot.variables for slot in self.small] == [slot.variables for slot in own]

    @cached_property
    def _by_column(self) -> list[Slot]:
        return self.small + self.partners + self.lead

    @cached_property
    def _order(self) -> list[int]:
        """In a block, the slots that have values come first."""
        return sorted(range(self.count), key=lambda at: self._by_column[at].run is None)

    def _size(self, slot: Slot) -> int:
        return _cells(self.encoding, slot.variables)

    def _lookup(self, slot: Slot) -> Any:
        """Sparse, the slot's cells × the model's columns."""
        encoding, cells = self.encoding, np.arange(self._size(slot))
        if slot.run is not None:
            columns, values = _run_span(slot.terms[0], slot.run).start + cells[None], np.ones((1, len(cells)))
        else:
            sizes = [encoding.count_of(at) for at in slot.variables]
            places = dict(zip(slot.variables, np.unravel_index(cells, sizes, order="F"), strict=True))
            entries = [_entries(encoding, placed, places, len(cells)) for placed in slot.terms]
            columns, values = (np.concatenate(part) for part in zip(*entries, strict=True))
        starts = np.arange(len(cells) + 1) * len(columns)
        return sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), (len(cells), encoding.width))


def _entries(encoding: Encoding, placed: Placed, places: dict[int, Array], count: int) -> tuple[Array, Array]:
    """The term's columns and values at each cell, given each variable's level or value there."""
    cell = np.zeros(count, np.intp)
    for at in reversed(placed.factors):
        cell = cell * encoding.size_of(at) + places[at]
    numbers = {at: variable for at in placed.numbers if isinstance(variable := encoding.variables[at], Number)}
    bases = [number.at_support()[:, places[at]] for at, number in numbers.items()]
    values = reduce(row_tensor, bases, np.ones((1, count)))
    return placed.start + placed.cells * np.arange(placed.width)[:, None] + cell, values


def _run_span(placed: Placed, run: int) -> slice:
    return slice(placed.start + run * placed.cells, placed.start + (run + 1) * placed.cells)


def _own_slots(terms: list[Placed]) -> list[Slot]:
    return [
        Slot(placed.factors, [placed], run if placed.numbers else None)
        for placed in terms
        for run in range(placed.width)
    ]


def _cells(encoding: Encoding, variables: list[int]) -> int:
    return math.prod(encoding.count_of(at) for at in variables)


def _merged(encoding: Encoding, terms: list[Placed], rows: int, levels: int) -> list[Slot]:
    """Slots for the terms that can be looked up; none if that would save less than it costs.

    Each cell is paired with the other cells, and with the `levels` of the large factors.
    """

    def is_looked_up(placed: Placed) -> bool:
        return not placed.numbers or 0 < _cells(encoding, placed.term.variables) <= _MERGED_CELLS

    chosen = sorted(filter(is_looked_up, terms), key=lambda placed: -_cells(encoding, placed.term.variables))
    slots: list[Slot] = []
    for placed in chosen:
        joined = [list(dict.fromkeys(slot.variables + placed.term.variables)) for slot in slots]
        # A term needs no room in a slot that has all its variables, as a:b has a.
        hosts = [at for at, slot in enumerate(slots) if joined[at] == slot.variables]
        hosts += [at for at, variables in enumerate(joined) if _cells(encoding, variables) <= _MERGED_CELLS]
        if hosts:
            slots[hosts[0]] = Slot(joined[hosts[0]], [*slots[hosts[0]].terms, placed])
        else:
            slots.append(Slot(list(placed.term.variables), [placed]))
    cells = sum(_cells(encoding, slot.variables) for slot in slots)
    saves = len(slots) < sum(placed.width for placed in chosen)
    return slots if saves and rows >= max(_ROWS_PER_CELL * cells, _ROWS_PER_PAIR * cells * (cells + levels)) else []


def _large_terms(encoding: Encoding, rows: int, roles: Roles) -> tuple[list[Placed], list[Placed], bool]:
    """The terms of the largest factor, those that meet it sparsely, and whether to solve for these by iteration."""
    terms = encoding.coded_terms
    barred = [placed.factors for placed in terms if placed.start in roles.factored]
    terms = [placed for placed in terms if placed.factors not in barred]
    largest = max(terms, key=lambda placed: placed.cells, default=None)
    if largest is None or largest.cells < size.LARGE_LEVELS:
        return [], [], False
    # In the formula's order, so that of two columns that one level cannot tell apart, the later is dropped.
    lead = [placed for placed in encoding.placed if placed.factors == largest.factors]
    others = [placed for placed in terms if placed.factors != largest.factors and placed.cells >= _PARTNER_LEVELS]
    if roles.predictors > 1:
        return lead, [], False
    iterated = [placed for placed in others if placed.start in roles.without_errors]
    alone = len(lead) == largest.width == 1 and largest.start in roles.without_errors
    if alone and sum(placed.width * placed.cells for placed in iterated) > _FACTORED_LEVELS:
        return lead, iterated, True
    return lead, [placed for placed in others if placed.cells * largest.cells > _CELLS_PER_ROW * rows], False
