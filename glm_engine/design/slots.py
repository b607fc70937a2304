"""The slots of training blocks, where they differ from the model's.

The work on a row grows with the square of its slots, so small factors are merged into one factor of their
combinations. A smooth of a number with few values is such a factor too: with Z the indicator of those values and B the
basis at them, XᵀWX is Bᵀ(ZᵀWZ)B. Piecewise linear numbers are factors of their knots, as `corners.py` says. Large
factors are set apart, so that the Hessian need not hold them densely.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design import size
from glm_engine.design.coding import Coding, Large, Patch
from glm_engine.design.corners import EVEN, ODD, Corner, corners_of, knots_of
from glm_engine.design.encoding import Encoding, Placed, Variables
from glm_engine.design.matrix import Design, code_type
from glm_engine.terms.calculation import calculate
from glm_engine.terms.surfaces import row_tensor
from glm_engine.terms.variables import Number, combined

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
    parities: tuple[int | None, ...] = ()
    """In a term that has knots: for each variable, the even or the odd ones; None for its levels or values."""

    @property
    def is_valued(self) -> bool:
        return self.run is not None or any(parity is not None for parity in self.parities)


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
        knotted = [placed for placed in encoding.placed if placed.term.has_knots and placed.width > 1]
        roles = roles._replace(factored=roles.factored | {placed.start for placed in knotted})
        lead, partners, iterative = _large_terms(encoding, rows, roles)
        apart = {placed.start for placed in lead + partners + knotted}
        dense, small = (
            [placed for placed in terms if placed.start not in apart]
            for terms in (encoding.dense_terms, encoding.coded_terms)
        )
        slots = _own_slots(small)
        levels = sum(placed.width * placed.cells for placed in lead + partners)
        if roles.merge and (merged := _merged(encoding, dense + small, rows, levels)):
            looked_up = {placed.start for slot in merged for placed in slot.terms}
            dense, small = ([placed for placed in terms if placed.start not in looked_up] for terms in (dense, small))
            slots = _own_slots(small) + merged
        slots = [slot for placed in knotted for slot in _corner_slots(encoding, placed)] + slots
        return Slots(encoding, dense, slots, _own_slots(partners), _own_slots(lead), iterative)

    @property
    def count(self) -> int:
        return len(self._by_column)

    @cached_property
    def coding(self) -> Coding:
        encoding, by_slot = self.encoding, [self._by_column[at] for at in self._order]
        dense_columns = np.concatenate([[], *(np.arange(placed.span.start, placed.span.stop) for placed in self.dense)])
        sizes = tuple(self._size(slot) for slot in by_slot)
        valued = tuple(_run_span(slot.terms[0], slot.run) for slot in by_slot if slot.is_valued)
        if self._is_plain:
            return Coding(encoding.width, dense_columns.astype(np.intp), sizes, valued)
        lookups = [self._lookup(slot) for slot in self._by_column]
        large = None
        if self.lead:
            place, first_lead = np.argsort(self._order).tolist(), len(self.small) + len(self.partners)
            lead, partners = tuple(place[first_lead:]), tuple(place[len(self.small) : first_lead])
            columns = np.concatenate([lookup.indices for lookup in lookups[len(self.small) :]]).astype(np.intp)
            large = Large(lead, sizes[lead[0]], partners, tuple(sizes[at] for at in partners), columns, self.iterative)
        lookup, patches = sparse.vstack(lookups, "csr"), tuple(self._patches(lookups))
        return Coding(encoding.width, dense_columns.astype(np.intp), sizes, valued, lookup, large, patches=patches)

    def design(self, table: Table, numbers: Array) -> Design:
        if self._is_plain:
            return self.encoding.design(table, numbers)
        variables = Variables(self.encoding, table, numbers)
        starts = np.cumsum([0, *map(self._size, self._by_column)]).tolist()
        codes = np.empty((self.count, table.rows), code_type(starts[-1]))
        values = np.empty((sum(slot.is_valued for slot in self._by_column), table.rows))

        @cache
        def corners(at: int) -> tuple[Corner, Corner]:
            number = self.encoding.variables[at]
            assert isinstance(number, Number)
            return corners_of(number, calculate(number.name, number.expression, table, variables.read))

        whole = cache(lambda at: variables.cell([at]))
        for place, at in enumerate(self._order):
            slot = self._by_column[at]
            if slot.parities:
                pairs = list(zip(slot.variables, slot.parities, strict=True))
                places = [whole(own) if parity is None else corners(own)[parity].place for own, parity in pairs]
                cell = combined(places, self._counts(slot))
                if weights := [corners(own)[parity].weight for own, parity in pairs if parity is not None]:
                    values[place] = reduce(np.multiply, weights)
            else:
                cell = variables.cell(slot.variables)
                if slot.run is not None:
                    values[place] = variables.product(slot.terms[0])[slot.run]
            np.add(cell, starts[at], out=codes[place], casting="unsafe")
        return Design(variables.dense(self.dense), codes, values)

    @cached_property
    def _is_plain(self) -> bool:
        own = _own_slots(self.encoding.coded_terms)
        if any(slot.parities for slot in self.small):
            return False
        return not self.lead and [slot.variables for slot in self.small] == [slot.variables for slot in own]

    @cached_property
    def _by_column(self) -> list[Slot]:
        return self.small + self.partners + self.lead

    @cached_property
    def _order(self) -> list[int]:
        """In a block, the slots that have values come first."""
        return sorted(range(self.count), key=lambda at: not self._by_column[at].is_valued)

    def _size(self, slot: Slot) -> int:
        return math.prod(self._counts(slot))

    def _counts(self, slot: Slot) -> list[int]:
        """Of each of its variables' levels, values or knots."""
        encoding, pairs = self.encoding, zip(slot.variables, slot.parities or [None] * len(slot.variables), strict=True)
        return [
            encoding.count_of(at) if own is None else len(knots_of(encoding.variables[at], own)) for at, own in pairs
        ]

    def _patches(self, lookups: list[Any]) -> Iterator[Patch]:
        """One for each term that has knots. Their slots come first."""
        start, knotted = 0, [(slot.terms[0].span, at) for at, slot in enumerate(self.small) if slot.parities]
        for span, own in groupby(knotted, key=lambda pair: pair[0]):
            values = np.vstack([lookups[at].toarray()[:, span] for _, at in own])
            yield Patch(slice(start, start := start + len(values)), span, values)

    def _lookup(self, slot: Slot) -> Any:
        """Sparse, the slot's cells × the model's columns."""
        encoding, cells = self.encoding, np.arange(self._size(slot))
        if slot.run is not None:
            columns, values = _run_span(slot.terms[0], slot.run).start + cells[None], np.ones((1, len(cells)))
        else:
            places = dict(zip(slot.variables, np.unravel_index(cells, self._counts(slot), order="F"), strict=True))
            parities = dict(zip(slot.variables, slot.parities, strict=False))
            entries = [_entries(encoding, placed, places, parities) for placed in slot.terms]
            columns, values = (np.concatenate(part) for part in zip(*entries, strict=True))
        starts = np.arange(len(cells) + 1) * len(columns)
        return sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), (len(cells), encoding.width))


def _entries(
    encoding: Encoding, placed: Placed, places: dict[int, Array], parities: dict[int, int | None]
) -> tuple[Array, Array]:
    """The term's columns and values at each cell, given each variable's level, value or knot there."""
    cell = np.zeros(count := len(places[placed.term.variables[0]]), np.intp)
    for at in reversed(placed.factors):
        cell = cell * encoding.size_of(at) + places[at]
    numbers = {at: variable for at in placed.numbers if isinstance(variable := encoding.variables[at], Number)}
    bases = [_at_points(number, parities.get(at))[:, places[at]] for at, number in numbers.items()]
    values = reduce(row_tensor, bases, np.ones((1, count)))
    return placed.start + placed.cells * np.arange(placed.width)[:, None] + cell, values


def _at_points(number: Number, parity: int | None) -> Array:
    assert number.basis is not None
    return number.at_support() if parity is None else number.basis.evaluate(knots_of(number, parity))


def _corner_slots(encoding: Encoding, placed: Placed) -> list[Slot]:
    """A factor needs no corners, and nor does a number whose values are all known."""
    variables = placed.term.variables
    choices = [(None,) if encoding.count_of(at) else (EVEN, ODD) for at in variables]
    return [Slot(variables, [placed], parities=parities) for parities in product(*choices)]


def _run_span(placed: Placed, run: int | None) -> slice:
    if run is None:
        return placed.span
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
