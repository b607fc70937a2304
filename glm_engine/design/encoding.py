"""The learned map from a table's columns to a design, which training and prediction share."""

import math
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.data.sparse import side_by_side
from glm_engine.data.table import Table
from glm_engine.design.matrix import Design, code_type
from glm_engine.stored import Stored
from glm_engine.terms import AnyTerm
from glm_engine.terms.calculated import NO_CALCULATIONS, Calculations
from glm_engine.terms.calculation import Reader, require_finite
from glm_engine.terms.penalties import TermPenalty
from glm_engine.terms.sparse import SparseMatrix, SparseVariable
from glm_engine.terms.surfaces import row_tensor
from glm_engine.terms.term import Term
from glm_engine.terms.variables import (
    INTERCEPT,
    AnyVariable,
    Factor,
    Group,
    Number,
    Surface,
    combined,
    product_names,
)
from glm_engine.terms.words import Vocabulary


class Placed(NamedTuple):
    """Where a term lies in the design: `width` runs of `cells` columns each, from column `start`."""

    name: str
    term: Term
    numbers: list[int]
    factors: list[int]
    start: int
    width: int
    cells: int
    is_sparse: bool = False

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.width * self.cells)

    @property
    def by_cell(self) -> Array:
        """Its columns, as cells × runs."""
        return np.arange(self.span.start, self.span.stop).reshape(self.width, self.cells).T


class Encoding(Stored):
    variables: list[Annotated[AnyVariable | SparseMatrix | Vocabulary, Field(discriminator="kind")]]
    terms: list[AnyTerm]
    fills: dict[str, float] = Field({}, description="What stands in for a missing number.")
    times: list[str] = Field([], description="The columns that hold times, which count days since 1970.")
    decimals: list[str] = Field([], description="Those in which a float32 is the decimal that it was written as.")
    labels: list[Factor] = Field([], description="The columns of labels that calculations read, as training saw them.")
    calculations: Calculations = Field(NO_CALCULATIONS, description="Of the target, the weights and the like.")
    spare: bool = Field(False, exclude=True, description="Each factor has one more level, for unseen ones.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for term in self.terms:
            known = all(0 <= at < len(self.variables) for at in term.variables)
            if not known or len(set(term.variables)) < len(term.variables):
                raise ValueError("a term names a variable that does not exist, or one twice")
            if not _fits(term, [self.variables[at] for at in term.variables]):
                raise ValueError("a term does not fit its variables")
        if not self.label_columns <= {own.expression.column for own in self.labels if not own.bands}:
            raise ValueError("a calculation reads labels that are not listed")
        return self

    def size_of(self, variable: int) -> int:
        return self.variables[variable].size + (self.spare and self.takes_spare(variable))

    def takes_spare(self, variable: int) -> bool:
        own = self.variables[variable]
        return own.is_coded and not (isinstance(own, Group) and own.is_open)

    def count_of(self, variable: int) -> int:
        """Its codes, or the values of a number that has few. 0 for any other."""
        own = self.variables[variable]
        return self.size_of(variable) if own.is_coded else len(own.support or ()) if isinstance(own, Number) else 0

    @cached_property
    def placed(self) -> list[Placed]:
        """In the formula's order. In the design, dense terms come first and the largest factor term last."""
        unplaced = []
        for term in self.terms:
            numbers = [at for at in term.variables if not self.variables[at].is_coded]
            factors = [at for at in term.variables if at not in numbers]
            name = term.name or ":".join(self.variables[at].name for at in term.variables)
            width, cells = (math.prod(map(self.size_of, group)) for group in (numbers, factors))
            is_sparse = self.variables[term.variables[0]].is_sparse
            unplaced.append(Placed(name, term, numbers, factors, 0, width, cells, is_sparse))
        start, starts = 1, {}
        for at, term_at in sorted(enumerate(unplaced), key=lambda pair: _section(pair[1])):
            starts[at], start = start, start + term_at.width * term_at.cells
        return [placed._replace(start=starts[at]) for at, placed in enumerate(unplaced)]

    @cached_property
    def dense_terms(self) -> list[Placed]:
        return [placed for placed in self.placed if not placed.factors]

    @cached_property
    def sparse_terms(self) -> list[Placed]:
        """They count among the dense terms, all of whose columns the design then holds as `SparseRows`."""
        return [placed for placed in self.placed if placed.is_sparse]

    @cached_property
    def sparse_width(self) -> int:
        return sum(placed.width for placed in self.sparse_terms)

    def sparse_variable(self, placed: Placed) -> SparseVariable:
        variable = self.variables[placed.numbers[0]]
        assert isinstance(variable, SparseVariable)
        return variable

    @cached_property
    def sparse_inputs(self) -> dict[str, SparseVariable]:
        """By column, those that are read only as a sparse matrix or as words."""
        variables = map(self.sparse_variable, self.sparse_terms)
        return {own.column: own for own in variables if own.column not in (*self.factors, *self.numeric_columns)}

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
    def coded(self) -> slice:
        """The columns of the terms that have a factor."""
        return slice(1 + self.dense_width, self.width)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for variable in self.variables for column in variable.columns))

    @cached_property
    def leaves(self) -> list[Number | Factor]:
        return [leaf for variable in self.variables for leaf in variable.leaves]

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """By column, those that are read as labels. Of a product's, it is the one that refuses the most levels."""
        opened = {id(part) for own in self.variables if isinstance(own, Group) and own.is_open for part in own.parts}
        factors: dict[str, Factor] = {}
        for own in (leaf for leaf in self.leaves if isinstance(leaf, Factor) and not leaf.bands):
            kept = factors.setdefault(own.expression.column, own)
            if id(own) not in opened and (own.size != kept.size if id(kept) in opened else own.size < kept.size):
                factors[own.expression.column] = own
        read = (own for own in self.labels if own.expression.column in self.label_columns and not own.bands)
        return {own.expression.column: own for own in read} | factors

    @cached_property
    def label_columns(self) -> set[str]:
        """Those whose labels a calculation reads."""
        return {
            column
            for leaf in self.leaves
            if leaf.expression.op != "column"
            for column in leaf.expression.label_columns()
        }

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        numeric = (leaf for leaf in self.leaves if isinstance(leaf, Number) or leaf.bands)
        return tuple(dict.fromkeys(column for leaf in numeric for column in leaf.expression.numeric_columns()))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the dense columns are the table's numeric columns as they stand."""
        plain = [self.variables[placed.numbers[0]] for placed in self.dense_terms if len(placed.numbers) == 1]
        names = tuple(
            v.expression.column for v in plain if v.kind == "number" and v.basis is None and v.expression.op == "column"
        )
        return names == self.numeric_columns and len(names) == len(self.dense_terms)

    @cached_property
    def listed_terms(self) -> list[Placed]:
        return [placed for placed in self.placed if placed.term.is_listed]

    @cached_property
    def spanning_terms(self) -> list[Placed]:
        """Those that take the place of the intercept."""
        return [placed for placed in self.placed if placed.term.spans_constant]

    @cached_property
    def penalties(self) -> list[TermPenalty]:
        return [penalty for placed in self.placed for penalty in placed.term.penalties(placed.by_cell)]

    @cached_property
    def open_groups(self) -> list[tuple[str, int, int]]:
        """For each group that takes unseen levels: its name, a slot of the design, and their code there."""
        found, slot = {}, 0
        for placed in self.coded_terms:
            group = self.variables[placed.factors[0]]
            if isinstance(group, Group) and group.is_open and len(placed.factors) == 1:
                found[group.name] = slot, placed.start + placed.cells - 1 - self.coded.start
            slot += placed.width
        return [(name, *place) for name, place in found.items()]

    @cached_property
    def open_columns(self) -> set[str]:
        """Those in which no label is refused."""
        by_openness: dict[bool, set[str]] = {False: set(), True: set()}
        for variable in self.variables:
            by_openness[isinstance(variable, Group) and variable.is_open].update(variable.columns)
        return by_openness[True] - by_openness[False]

    def only(self, terms: list[Placed]) -> "Encoding":
        """With these terms, and the variables that they use."""
        used = list(dict.fromkeys(at for placed in terms for at in placed.term.variables))

        def renumbered(term: Term) -> Term:
            return term.model_copy(
                update={name: list(map(used.index, term[name])) for name in ("variables", "contrasts")}
            )

        return self.replaced(variables=[self.variables[at] for at in used], terms=[renumbered(p.term) for p in terms])

    def marks(self, terms: Iterable[Placed]) -> Array:
        """Marks the columns of these terms."""
        marks = np.zeros(self.width, bool)
        for placed in terms:
            marks[placed.span] = True
        return marks

    def grid(self, placed: Placed) -> Array:
        """The term's design columns, with one axis for each of its variables."""
        layout = placed.factors + placed.numbers
        columns = np.arange(placed.span.start, placed.span.stop).reshape(list(map(self.size_of, layout)), order="F")
        return columns.transpose([layout.index(at) for at in placed.term.variables])

    def coefficient_columns(self, placed: Placed) -> Array:
        """The term's columns that have a coefficient, in R's order."""
        if len(placed.term.variables) == 1:
            return np.arange(placed.start + bool(placed.term.contrasts), placed.span.stop)
        return self.grid(placed)[self._kept(placed)].ravel("F")

    @cached_property
    def listed_columns(self) -> Array:
        return np.concatenate([np.empty(0, np.intp), *map(self.coefficient_columns, self.listed_terms)])

    @cached_property
    def names(self) -> dict[int, str]:
        """The listed coefficients' names by design column, in R's order."""
        return self.names_among(np.ones(self.width, bool))

    def names_among(self, wanted: Array) -> dict[int, str]:
        """The same, but of a sparse term only for the marked columns."""
        names = {0: INTERCEPT}
        for placed in self.listed_terms:
            if placed.is_sparse:
                places = np.flatnonzero(wanted[placed.span])
                columns, own = placed.start + places, self.sparse_variable(placed).names_at(places)
            else:
                kept = zip((self.variables[at] for at in placed.term.variables), self._kept(placed), strict=True)
                own = product_names([[variable.name + end for end in variable.suffixes[at]] for variable, at in kept])
                columns = self.coefficient_columns(placed)
            names.update(zip(columns.tolist(), own, strict=True))
        return names

    def columns_of(self, design_columns: Array) -> list[str]:
        """The table's columns from which these design columns are made."""
        terms = {placed.start: placed for placed in self.terms_at(design_columns)}.values()
        variables = (self.variables[at] for placed in terms for at in placed.term.variables)
        return list(dict.fromkeys(column for variable in variables for column in variable.columns))

    def cell_names(self, design_columns: Array) -> list[str]:
        """The levels, or combinations of levels, to which these coded columns belong."""
        names = []
        for placed, column in zip(self.terms_at(design_columns), design_columns.tolist(), strict=True):
            cell, parts = (column - placed.start) % placed.cells, []
            for factor in (self.variables[at] for at in placed.factors):
                cell, level = divmod(cell, factor.size)
                parts.append(factor.name + factor.suffix(level))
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
        encoded = Variables(self, table, numbers)
        cells: list[Array] = []
        values = []
        for placed in self.coded_terms:
            cells += [encoded.cell(placed.factors)] * placed.width
            if placed.numbers:
                values.append(encoded.product(placed))
        codes = np.array(cells, self._first_codes.dtype).reshape(len(cells), rows)
        codes += self._first_codes
        return Design(encoded.dense(self.dense_terms), codes, np.concatenate(values) if values else np.empty((0, rows)))

    def terms_at(self, design_columns: Array) -> list[Placed]:
        terms = self.dense_terms + self.coded_terms
        found = np.searchsorted([placed.start for placed in terms], design_columns, "right") - 1
        return [terms[at] for at in found.tolist() if at >= 0]

    @cached_property
    def _first_codes(self) -> Any:
        """For each slot, the first of its coded columns."""
        starts = [placed.start + run * placed.cells for placed in self.coded_terms for run in range(placed.width)]
        return (np.array(starts)[:, None] - self.coded.start).astype(code_type(self.width))

    @cached_property
    def numeric_positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.numeric_columns)}

    def _kept(self, placed: Placed) -> tuple[slice, ...]:
        return tuple(slice(int(at in placed.term.contrasts), None) for at in placed.term.variables)


class Variables(dict[int, Array]):
    """Each variable's values or codes on one table, worked out once however many terms use it."""

    def __init__(self, encoding: Encoding, table: Table, numbers: Array) -> None:
        self.encoding, self.table, self.numbers = encoding, table, numbers

    def __missing__(self, at: int) -> Array:
        self[at] = self.encoding.variables[at].encode(self.table, self.read, self.encoding.spare)
        return self[at]

    def read(self, column: str) -> Array:
        return self.numbers[:, self.encoding.numeric_positions[column]]

    def dense(self, terms: list[Placed]) -> Array:
        """Rows × the columns of these terms."""
        if self.encoding.is_plain and len(terms) == len(self.encoding.dense_terms):
            return self.numbers
        if self.encoding.sparse_terms:
            return side_by_side([self[own.numbers[0]] if own.is_sparse else self.product(own).T for own in terms])  # type: ignore[no-any-return]
        return np.concatenate(list(map(self.product, terms)) or [np.empty((0, self.table.rows))]).T

    def product(self, placed: Placed) -> Array:
        return reduce(row_tensor, [self[at] for at in placed.numbers])

    def cell(self, variables: list[int]) -> Array:
        """The combination of these factors' levels, and of these numbers' places in their support."""
        if len(variables) == 1:
            return self._code(variables[0])
        return combined(list(map(self._code, variables)), list(map(self.encoding.count_of, variables)))

    def _code(self, at: int) -> Array:
        variable = self.encoding.variables[at]
        return variable.places(self.table, self.read) if isinstance(variable, Number) else self[at]


def _fits(term: Term, variables: list[Any]) -> bool:
    if any(variable.is_sparse for variable in variables) and (variables[1:] or term.contrasts or not term.is_listed):
        return False
    if term.is_curve and not isinstance(variables[0], Number | Surface):
        return False
    if term.spans_constant and not (len(variables) == 1 and variables[0].is_coded):
        return False
    return all(variable.size for variable in variables) and term.fits(variables)


def _section(placed: Placed) -> tuple[int, int]:
    return (0, 0) if not placed.factors else (1 if placed.numbers else 2, placed.cells)
