"""The learned map from a table's columns to a design, which training and prediction share."""

import math
from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.matrix import Design, code_type
from glm_engine.design.variables import Factor, Number, Reader, require_finite
from glm_engine.stored import Stored

INTERCEPT = "(intercept)"


class Term(Stored):
    variables: list[int] = Field(min_length=1, max_length=12)
    contrasts: list[int] = Field(description="The factors whose first level has no coefficient in this term.")


class Placed(NamedTuple):
    """Where a term lies in the design: `width` runs of `cells` columns each, from column `start`."""

    name: str
    term: Term
    numbers: list[int]
    factors: list[int]
    start: int
    width: int
    cells: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.width * self.cells)


class Encoding(Stored):
    variables: list[Annotated[Number | Factor, Field(discriminator="kind")]]
    terms: list[Term]
    fills: dict[str, float] = Field({}, description="What stands in for a missing number.")
    times: list[str] = Field([], description="The columns that hold times, which count days since 1970.")
    decimals: list[str] = Field([], description="Those in which a float32 is the decimal that it was written as.")
    spare: bool = Field(False, exclude=True, description="Each factor has one more level, for unseen ones.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for term in self.terms:
            known = all(0 <= at < len(self.variables) for at in term.variables)
            if not known or len(set(term.variables)) < len(term.variables):
                raise ValueError("a term names a variable that does not exist, or one twice")
        return self

    def size_of(self, variable: int) -> int:
        return self.variables[variable].size + (self.spare and self.variables[variable].kind == "factor")

    @cached_property
    def placed(self) -> list[Placed]:
        """In the formula's order. In the design, dense terms come first and the largest factor term last."""
        unplaced = []
        for term in self.terms:
            numbers = [at for at in term.variables if self.variables[at].kind == "number"]
            factors = [at for at in term.variables if at not in numbers]
            name = ":".join(self.variables[at].name for at in term.variables)
            width, cells = (math.prod(map(self.size_of, group)) for group in (numbers, factors))
            unplaced.append(Placed(name, term, numbers, factors, 0, width, cells))
        start, starts = 1, {}
        for at, term_at in sorted(enumerate(unplaced), key=lambda pair: _section(pair[1])):
            starts[at], start = start, start + term_at.width * term_at.cells
        return [placed._replace(start=starts[at]) for at, placed in enumerate(unplaced)]

    @cached_property
    def dense_terms(self) -> list[Placed]:
        return [placed for placed in self.placed if not placed.factors]

    @cached_property
    def coded_terms(self) -> list[Placed]:
        return sorted((placed for placed in self.placed if placed.factors), key=lambda placed: placed.start)

    @cached_property
    def dense_width(self) -> int:
        return sum(placed.width for placed in self.dense_terms)

    @cached_property
    def width(self) -> int:
        return 1 + sum(placed.width * placed.cells for placed in self.placed)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for variable in self.variables for column in variable.expression.columns()))

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        numeric = (variable for variable in self.variables if variable.kind == "number" or variable.breaks is not None)
        return tuple(dict.fromkeys(column for variable in numeric for column in variable.expression.columns()))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the dense columns are the table's numeric columns as they stand."""
        plain = [self.variables[placed.numbers[0]] for placed in self.dense_terms if len(placed.numbers) == 1]
        names = tuple(v.expression.column for v in plain if v.kind == "number" and v.basis is None)
        return names == self.numeric_columns and len(names) == len(self.dense_terms)

    def grid(self, placed: Placed) -> Array:
        """The term's design columns, with one axis for each of its variables."""
        layout = placed.factors + placed.numbers
        columns = np.arange(placed.span.start, placed.span.stop).reshape(list(map(self.size_of, layout)), order="F")
        return columns.transpose([layout.index(at) for at in placed.term.variables])

    @cached_property
    def term_columns(self) -> list[Array]:
        """For each term, the design columns that have a coefficient, in R's order."""
        return [self.grid(placed)[self._kept(placed)].ravel("F") for placed in self.placed]

    @cached_property
    def names(self) -> dict[int, str]:
        """The coefficients' names by design column, in R's order."""
        names = {0: INTERCEPT}
        for placed, columns in zip(self.placed, self.term_columns, strict=True):
            variables = [self.variables[at] for at in placed.term.variables]
            parts = [
                [v.name + s for s in v.suffixes[kept]] for v, kept in zip(variables, self._kept(placed), strict=True)
            ]
            joined = reduce(lambda faster, slower: [f"{one}:{two}" for two in slower for one in faster], parts)
            names.update(zip(columns.tolist(), joined, strict=True))
        return names

    def columns_of(self, design_columns: Array) -> list[str]:
        """The table's columns from which these design columns are made."""
        terms = {placed.start: placed for placed in self._terms_at(design_columns)}.values()
        variables = (self.variables[at] for placed in terms for at in placed.term.variables)
        return list(dict.fromkeys(column for variable in variables for column in variable.expression.columns()))

    def cell_names(self, design_columns: Array) -> list[str]:
        """The levels, or combinations of levels, to which these coded columns belong."""
        names = []
        for placed, column in zip(self._terms_at(design_columns), design_columns.tolist(), strict=True):
            cell, parts = (column - placed.start) % placed.cells, []
            for factor in (self.variables[at] for at in placed.factors):
                cell, level = divmod(cell, factor.size)
                parts.append(factor.name + factor.suffixes[level])
            names.append(":".join(parts))
        return list(dict.fromkeys(names))

    def reader(self, table: Table) -> Reader:
        """Gives one numeric column at a time, with its missing values left in."""
        return table.reader(self.times, self.decimals)

    def numbers(self, table: Table) -> Array:
        """The numeric columns side by side. The caller learns from their range whether all are finite."""
        numbers = table.matrix(self.numeric_columns, self.times, self.decimals)
        if self.fills and (missing := np.isnan(numbers)).any():
            return np.where(missing, [self.fills.get(name, np.nan) for name in self.numeric_columns], numbers)
        return numbers

    def require_finite(self, table: Table, numbers: Array) -> None:
        for name, values in zip(self.numeric_columns, numbers.T, strict=True):
            require_finite(table, name, values)

    def design(self, table: Table, numbers: Array) -> Design:
        rows = table.rows
        if self.is_plain and not self.coded_terms:
            return Design(numbers, np.empty((0, rows), np.uint16), np.empty((0, rows)))
        encoded = _Encoded(self, table, lambda name: numbers[:, self._positions[name]])
        dense = numbers
        if not self.is_plain:
            dense = np.concatenate(list(map(encoded.product, self.dense_terms)) or [np.empty((0, rows))]).T
        cells: list[Array] = []
        values = []
        for placed in self.coded_terms:
            cells += [encoded.cell(placed)] * placed.width
            if placed.numbers:
                values.append(encoded.product(placed))
        codes = np.array(cells, self._first_codes.dtype).reshape(len(cells), rows)
        codes += self._first_codes
        return Design(dense, codes, np.concatenate(values) if values else np.empty((0, rows)))

    def _terms_at(self, design_columns: Array) -> list[Placed]:
        terms = self.dense_terms + self.coded_terms
        found = np.searchsorted([placed.start for placed in terms], design_columns, "right") - 1
        return [terms[at] for at in found.tolist() if at >= 0]

    @cached_property
    def _first_codes(self) -> Any:
        """For each slot, the first of its coded columns."""
        starts = [placed.start + run * placed.cells for placed in self.coded_terms for run in range(placed.width)]
        return (np.array(starts)[:, None] - 1 - self.dense_width).astype(code_type(self.width))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.numeric_columns)}

    def _kept(self, placed: Placed) -> tuple[slice, ...]:
        return tuple(slice(int(at in placed.term.contrasts), None) for at in placed.term.variables)


class _Encoded(dict[int, Array]):
    """Each variable's values or codes on one table, worked out once however many terms use it."""

    def __init__(self, encoding: Encoding, table: Table, read: Reader) -> None:
        self.encoding, self.table, self.read = encoding, table, read

    def __missing__(self, at: int) -> Array:
        variable = self.encoding.variables[at]
        if variable.kind == "number":
            self[at] = variable.values(self.table, self.read)
        else:
            self[at] = variable.codes(self.table, self.read, self.encoding.spare)
        return self[at]

    def product(self, placed: Placed) -> Array:
        if len(placed.numbers) == 1:
            return self[placed.numbers[0]]

        def join(faster: Array, slower: Array) -> Array:
            return (slower[:, None] * faster).reshape(len(slower) * len(faster), self.table.rows)

        return reduce(join, [self[at] for at in placed.numbers])

    def cell(self, placed: Placed) -> Array:
        cell = self[placed.factors[-1]]
        for at in placed.factors[-2::-1]:
            cell = cell * self.encoding.size_of(at) + self[at]
        return cell


def _section(placed: Placed) -> tuple[int, int]:
    return (0, 0) if not placed.factors else (1 if placed.numbers else 2, placed.cells)
