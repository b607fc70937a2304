"""A rating factor: all the terms that are looked up by the same axes. It makes one table."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Column, Label, take
from glm_engine.data.table import Table
from glm_engine.data.times import from_days
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.errors import InputError, listing
from glm_engine.formula.expression import column
from glm_engine.model.file import ModelFile
from glm_engine.tariff.axes import Axis, Leaf, axis_of, is_gap_mark, is_straight, kinks, with_leaves
from glm_engine.tariff.grid import Levels, RowGrid, as_column
from glm_engine.terms.levels import LevelIndex
from glm_engine.terms.variables import Factor, Group, Number, Surface, Variable

MOST_ROWS = 250_000
"""In all tables together. As JSON they take 30 MB."""
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class RatingFactor:
    file: ModelFile
    terms: list[Placed]
    leaves: dict[Axis, list[Leaf]]
    """By axis, those of labels first."""

    @property
    def axes(self) -> list[Axis]:
        return list(self.leaves)

    @property
    def labels(self) -> list[Axis]:
        return [axis for axis in self.leaves if not axis.is_number]

    @property
    def numbers(self) -> list[Axis]:
        return [axis for axis in self.leaves if axis.is_number]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for leaves in self.leaves.values() for name in leaves[0].columns))

    @property
    def is_straight(self) -> bool:
        """Whether reading on straight lines between the kinks is exact."""
        return all(map(self.is_line, self.numbers))

    @property
    def is_open(self) -> bool:
        """Whether levels that the table does not list have the effect 0, as those of a random effect do."""
        return any(all(map(self._is_open, self.leaves[axis])) for axis in self.labels)

    def is_line(self, axis: Axis) -> bool:
        """Whether each term is straight along this axis, between the kinks. A product of two lines is not."""
        for placed in self.terms:
            variables = [self.file.encoding.variables[at] for at in placed.term.variables]
            along = [(own, leaf) for own in variables for leaf in own.leaves if axis_of(leaf) == axis]
            moving = [(own, leaf) for own, leaf in along if not is_gap_mark(leaf)]
            if len(moving) > 1 or any(_is_radial(own, leaf) or not is_straight(leaf) for own, leaf in moving):
                return False
        return True

    def kinks(self, axis: Axis) -> Array:
        return np.unique([kink for leaf in self.leaves[axis] for kink in kinks(leaf)])

    def takes_missing(self, axis: Axis) -> bool:
        return axis.column in self.file.encoding.fills

    def levels(self, axis: Axis) -> Levels:
        """Those that every term can price. The parts of a product may have seen different ones."""
        first, *others = factors = [leaf for leaf in self.leaves[axis] if isinstance(leaf, Factor)]
        levels: list[Label | None] = list(first.levels)
        for other in others:
            index = LevelIndex(levels)
            levels += [level for level in other.levels if index[level] < 0]
        for factor in factors if others else ():
            is_open = self._is_open(factor)
            levels = [level for level in levels if factor.index[level] >= 0 or (is_open and level is not None)]
        return levels

    @cached_property
    def cells(self) -> RowGrid:
        """The combinations of levels that have a price, with no points yet."""
        levels = {axis: self.levels(axis) for axis in self.labels}
        whole = [[group for group in self._groups(own) if self._spans(group)] for own in self.terms]
        if all(whole):  # Nested groups are few among all the combinations of their levels.
            seen = np.unique(np.hstack([_seen(group, levels) for group in chain(*whole)]), axis=1)
            combinations = seen[:, (seen >= 0).all(axis=0)]
        else:
            sizes = list(map(len, levels.values()))
            self.require_few(math.prod(sizes))
            combinations = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
        return RowGrid(levels, combinations[:, self._has_price(levels, combinations)], {})

    def design(self, columns: dict[Axis, Column], rows: int) -> Any:
        """These terms' part of some rows' design, as a sparse matrix with all the model's columns."""
        from scipy.sparse import csr_array, vstack

        encoding, parts = self._encoding, []
        step = max(_VALUES_AT_ONCE // sum(placed.width for placed in self.terms), 1)
        for start in range(0, rows, step):
            table = self._table({axis: take(columns[axis], slice(start, start + step)) for axis in self.axes})
            parts.append(encoding.design(table, encoding.numbers(table)).sparse(encoding.width)[:, 1:])
            parts[-1].eliminate_zeros()
        own = vstack(parts, "csr")
        return csr_array((own.data, self._model_columns[own.indices], own.indptr), (rows, self.file.encoding.width))

    def effects(self, grid: RowGrid) -> Array:
        """On the scale of the link, in the grid's shape."""
        effects = self.design(grid.columns(), grid.size) @ np.asarray(self.file.coefficients[0])
        return np.reshape(effects, grid.shape)

    def require_few(self, rows: int) -> None:
        if rows > MOST_ROWS:
            raise InputError(
                f"With {listing(self.columns)}, the table would have more than {MOST_ROWS:,} rows. "
                "Merge levels, or export the model as JSON or ONNX."
            )

    @cached_property
    def _encoding(self) -> Encoding:
        """Of these terms alone, with each variable reading its axes in place of the table's columns."""
        own = self.file.encoding.only(self.terms)
        variables = [with_leaves(variable, self._on_axis) for variable in own.variables]
        return Encoding(variables=variables, terms=own.terms, fills=own.fills, times=own.times)

    @cached_property
    def _model_columns(self) -> Array:
        """For each of these terms' columns, after the intercept."""
        columns = np.zeros(self._encoding.width, np.intp)
        for own, placed in zip(self._encoding.placed, self.terms, strict=True):
            columns[own.span] = np.arange(placed.span.start, placed.span.stop)
        return columns[1:]

    def _on_axis(self, leaf: Leaf) -> Leaf:
        axis = axis_of(leaf)
        if axis.is_number and axis.column is not None:
            return leaf
        if isinstance(leaf, Number):
            return leaf.replaced(expression=column(self._key(axis)))
        kept = {name: leaf[name] for name in ("name", "levels", "counts", "lenient")}
        return Factor(expression=column(self._key(axis)), **kept)

    def _key(self, axis: Axis) -> str:
        """No column of a user's can be named so."""
        return axis.column if axis.is_number and axis.column is not None else f"\0{self.axes.index(axis)}"

    def _table(self, columns: dict[Axis, Column]) -> Table:
        named = {self._key(axis): values for axis, values in columns.items()}
        for name in named.keys() & self.file.encoding.times:
            days = np.asarray(named[name])
            named[name] = np.where(np.isnan(days), np.datetime64("NaT"), from_days(np.nan_to_num(days)))
        return Table.of(named)

    def _groups(self, placed: Placed) -> list[Group]:
        variables = (self.file.encoding.variables[at] for at in placed.factors)
        return [variable for variable in variables if isinstance(variable, Group)]

    def _spans(self, group: Group) -> bool:
        return len(group.parts) > 1 and list(map(axis_of, group.parts)) == self.labels

    def _is_open(self, leaf: Leaf) -> bool:
        groups = (group for placed in self.terms for group in self._groups(placed) if group.is_open)
        return any(leaf is part for group in groups for part in group.parts)

    def _has_price(self, levels: dict[Axis, Levels], combinations: Array) -> Array:
        """A prediction refuses a combination that training never saw, unless a penalty or a prior settles it."""
        has_price = np.ones(combinations.shape[1], bool)
        if len(levels) < 2:
            return has_price
        table = self._table(
            {axis: as_column(levels[axis], own) for axis, own in zip(levels, combinations, strict=True)}
        )
        encoding, weights = self._encoding, self.file.column_weights
        for own, placed in zip(encoding.placed, self.terms, strict=True):
            factors = [encoding.variables[at] for at in own.factors]
            codes = [factor.encode(table, table.numbers, spare=True) for factor in factors]
            for factor, found in zip(factors, codes, strict=True):
                has_price &= found < factor.size
            if self.file.undetermined and placed.term.is_listed and factors:
                cells = np.ravel_multi_index(codes, [factor.size for factor in factors], "clip", "F")
                has_price &= weights[placed.start + cells] > 0
        return has_price


def why_no_table(file: ModelFile) -> str | None:
    if file.family.predictors > 1:
        return f"the {file.family.name} family has a linear predictor for each class"
    if wide := [variable.name for variable in file.encoding.variables if not variable.leaves]:
        return f"{listing(wide)} stands for many sparse columns, and not for one that can be looked up"
    return None


def rating_factors(file: ModelFile) -> list[RatingFactor]:
    """In the formula's order."""
    alike: dict[frozenset[Axis], list[Placed]] = {}
    for placed in file.encoding.placed:
        alike.setdefault(frozenset(map(axis_of, _leaves(file.encoding, placed))), []).append(placed)
    return [RatingFactor(file, terms, _by_axis(file.encoding, terms)) for terms in alike.values()]


def _is_radial(variable: Variable, leaf: Leaf) -> bool:
    """The leaves of a radial basis have no bases of their own, and so look like straight lines."""
    return isinstance(variable, Surface) and isinstance(leaf, Number) and leaf.basis is None


def _leaves(encoding: Encoding, placed: Placed) -> list[Leaf]:
    return [leaf for at in placed.term.variables for leaf in encoding.variables[at].leaves]


def _by_axis(encoding: Encoding, terms: list[Placed]) -> dict[Axis, list[Leaf]]:
    leaves: dict[Axis, list[Leaf]] = {}
    for leaf in (leaf for placed in terms for leaf in _leaves(encoding, placed)):
        leaves.setdefault(axis_of(leaf), []).append(leaf)
    return dict(sorted(leaves.items(), key=lambda entry: entry[0].is_number))


def _seen(group: Group, levels: dict[Axis, Levels]) -> Array:
    """Its combinations, as positions among these levels; negative where one is not among them."""
    places = np.unravel_index(group.cells or [], [part.size for part in group.parts], order="F")
    return np.array([recoded(part, levels[axis_of(part)])[own] for part, own in zip(group.parts, places, strict=True)])


def recoded(factor: Factor, levels: Levels) -> Array:
    """The position of each of its levels among these."""
    return np.array(list(map(LevelIndex(levels).__getitem__, factor.levels)))
