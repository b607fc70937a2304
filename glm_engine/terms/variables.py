"""The kinds of variable, with all that training learned about them."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import MISSING, Array, Labels, as_labels
from glm_engine.data.table import Table
from glm_engine.data.times import TIME, parse_time
from glm_engine.errors import InputError, quote, suggestion
from glm_engine.formula.expression import Expression
from glm_engine.spec import Level
from glm_engine.stored import Stored
from glm_engine.terms.bands import Bands
from glm_engine.terms.basis import Basis
from glm_engine.terms.calculation import FILL_IN, Reader, calculate, evaluate
from glm_engine.terms.levels import UNSEEN, LevelIndex, level_name
from glm_engine.terms.surfaces import Radial, Tensor, row_tensor

INTERCEPT = "(intercept)"
_USE_AVERAGE = 'To predict with the average effect, set `unseen` to "average".'
_ONE_TYPE = ({str}, {int}, {float})


class Variable(Stored):
    """One factor of a term: some columns of numbers, or a code for each row."""

    name: str

    is_coded: ClassVar[bool] = False
    is_sparse: ClassVar[bool] = False

    @property
    def size(self) -> int:
        """Its columns, or its codes."""
        raise NotImplementedError

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        """The plain numbers and the factors from which it is worked out."""
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for leaf in self.leaves for column in leaf.expression.columns()))

    @property
    def work(self) -> int:
        """About how many multiplications a row takes."""
        return self.size

    @cached_property
    def suffixes(self) -> list[str]:
        return [f"[{at + 1}]" for at in range(self.size)]

    def suffix(self, at: int) -> str:
        return self.suffixes[at]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        """Codes, or one row for each of its columns. With `spare`, an unseen level gets the code after the last."""
        raise NotImplementedError


class Number(Variable):
    kind: Literal["number"] = "number"
    expression: Expression
    basis: Basis | None = None
    support: list[float] | None = Field(None, exclude=True, description="Its distinct values in training, if few.")

    @property
    def size(self) -> int:
        return self.basis.width if self.basis else 1

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        return [self]

    @cached_property
    def suffixes(self) -> list[str]:
        return super().suffixes if self.basis else [""]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        x = calculate(self.name, self.expression, table, read)
        return self.basis.evaluate(x) if self.basis else x[None]

    def is_defined(self, table: Table, read: Reader) -> Array:
        """Marks the rows on which its calculation is finite. Without one, all."""
        is_plain = self.expression.op == "column"
        return np.ones(table.rows, bool) if is_plain else np.isfinite(evaluate(self.expression, table, read))

    def places(self, table: Table, read: Reader) -> Array:
        """Of training rows in `support`."""
        labels = as_labels(calculate(self.name, self.expression, table, read))
        return np.searchsorted(self.support or [], np.array(labels.levels, float)).take(labels.codes)

    def at_support(self) -> Array:
        assert self.basis is not None
        return self.basis.evaluate(np.array(self.support))


class Surface(Variable):
    """A basis of several numbers, or a radial basis of one."""

    kind: Literal["surface"] = "surface"
    calculations: list[Expression]
    basis: Tensor | Radial = Field(discriminator="kind")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.calculations) != self.basis.arity:
            raise ValueError("a surface needs one number for each of its dimensions")
        return self

    @property
    def size(self) -> int:
        return self.basis.width

    @property
    def work(self) -> int:
        return self.basis.work

    @cached_property
    def margins(self) -> "list[Number | Surface]":
        """Those of a tensor, as variables of their own."""
        assert isinstance(self.basis, Tensor)
        return [
            Surface(name=self.name, calculations=own, basis=margin)
            if isinstance(margin, Radial)
            else Number(name=self.name, expression=own[0], basis=margin)
            for margin, own in self.basis.by_margin(self.calculations)
        ]

    @cached_property
    def leaves(self) -> "Sequence[Number | Factor]":
        """With the bases of those margins that have one number."""
        if isinstance(self.basis, Tensor):
            return [leaf for margin in self.margins for leaf in margin.leaves]
        return [Number(name=self.name, expression=expression) for expression in self.calculations]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        return self.basis.evaluate(*(calculate(self.name, own, table, read) for own in self.calculations))


class Factor(Variable):
    """A column of labels or, with `breaks`, a calculation cut into bands. The first level is the reference."""

    kind: Literal["factor"] = "factor"
    expression: Expression
    breaks: list[float] | None = None
    right: bool = Field(True, description="Whether a band holds its upper break, and not its lower.")
    band_names: list[Level | None] | None = Field(None, description="Each band's level, if any. Default: its interval.")
    levels: list[Level | None] = Field(min_length=1)
    counts: list[int] = Field(description="The training rows at each level.")
    lenient: bool = Field(
        True,
        description="Whether training took labels as format 1 did: long ids rounded to floats, each spelling of a time "
        "a level, and a bare NA or a space after a comma kept. Such a factor goes on matching the same rows.",
    )

    is_coded = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.counts) == len(self.levels) == len(set(self.levels)):
            raise ValueError("a factor needs distinct levels, and one count for each")
        if self.expression.op != "column" if self.breaks is None else self.breaks != sorted(set(self.breaks)):
            raise ValueError("a factor needs a column, or increasing breaks")
        if self.band_names is not None and (self.breaks is None or len(self.band_names) != len(self.breaks) + 1):
            raise ValueError("a factor needs a name for each band")
        return self

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.lenient)

    @cached_property
    def _index_of_times(self) -> LevelIndex:
        """A typed time has no spelling of its own, so it matches any."""
        return LevelIndex(self.levels)

    @cached_property
    def bands(self) -> Bands | None:
        return None if self.breaks is None else Bands(self.breaks, self.right, self.band_names)

    @cached_property
    def band_codes(self) -> Array:
        """Negative for a band that training did not see."""
        names = self.bands.names if self.bands else []
        return np.array([self.index.get(name, UNSEEN) for name in names], np.int32)

    def is_defined(self, table: Table, read: Reader) -> Array:
        """Marks the rows that fall in a band that training saw. Without bands, all."""
        if not self.bands:
            return np.ones(table.rows, bool)
        x = evaluate(self.expression, table, read)
        return np.asarray(np.isfinite(x) & (self.band_codes[self.bands.cut(x).codes] >= 0))

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        return [self]

    @cached_property
    def suffixes(self) -> list[str]:
        return list(map(self.suffix, range(self.size)))

    def suffix(self, at: int) -> str:
        return f"[{level_name(self.levels[at])}]"

    def encode(self, table: Table, read: Reader, spare: bool = False, is_open: bool = False) -> Array:
        """With `is_open`, an unseen level is treated as with `spare`, but a missing value is not."""
        if not self.bands and (cells := table.few(self.expression.column)) and set(map(type, cells)) in _ONE_TYPE:
            known = list(map(self.index.get, cells))
            if None not in known:
                return np.array(known, np.int32)
        if self.bands:
            codes = self.band_codes.take(self.bands.cut(calculate(self.name, self.expression, table, read)).codes)
        else:
            values = table[self.expression.column]
            typed_times = not isinstance(values, Labels) and values.dtype == TIME
            codes = (self._index_of_times if typed_times else self.index).codes(as_labels(values))
        if len(codes) and (codes[0] if len(codes) == 1 else codes.min()) < 0:
            column = next(self.expression.columns())
            if (codes == MISSING).any() and None not in self.levels and not spare:
                remedy = f'{FILL_IN} If no training row lacked it, predict with `unseen` set to "average".'
                raise table.refuse(column, codes == MISSING, "must have a value", remedy)
            if not (spare or is_open):
                raise self._unseen(table, column, codes < 0)
            codes[codes < 0] = self.size
        return codes

    def _unseen(self, table: Table, column: str, bad: Array) -> InputError:
        first = table.value(column, int(bad.argmax()))
        levels = (level for level in self.levels if level is not None)
        nearest = "" if self.bands or parse_time(first) else suggestion(first, levels)
        in_bands = f"must {'give a level' if self.band_names else 'lie in a band'} of {quote(self.name)}"
        rule = in_bands if self.bands else "must hold a level"
        remedy = f"{nearest} {_USE_AVERAGE}"
        return table.refuse(column, bad, f"{rule} that was seen in training", remedy.strip())


class Group(Variable):
    """The combinations of some factors' levels that training saw."""

    kind: Literal["group"] = "group"
    parts: list[Factor] = Field(min_length=1, max_length=12)
    cells: list[int] | None = Field(None, description="The combinations, numbered. None if there is one part.")
    counts: list[int] = Field(min_length=1, description="The training rows of each.")
    is_open: bool = Field(description="Whether it has a last code of its own for any other group.")

    is_coded = True
    MOST_CELLS: ClassVar[int] = 2**53

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        possible = math.prod(part.size for part in self.parts)
        cells = self.cells if len(self.parts) > 1 else range(possible)
        if (
            not cells
            or len(cells) != len(self.counts)
            or not 0 <= min(cells) <= max(cells) < possible < self.MOST_CELLS
        ):
            raise ValueError("a group needs combinations of its levels, and one count for each")
        if len(self.parts) > 1 and (np.diff(cells) <= 0).any():
            raise ValueError("a group's combinations must increase")
        return self

    @property
    def size(self) -> int:
        return len(self.counts) + self.is_open

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        return self.parts

    @cached_property
    def labels(self) -> list[Level | None]:
        """Of the groups that training saw."""
        if len(self.parts) == 1:
            return self.parts[0].levels
        places = np.unravel_index(self._cells, [part.size for part in self.parts], order="F")
        names = [[level_name(part.levels[at]) for at in own] for part, own in zip(self.parts, places, strict=True)]
        return list(map(":".join, zip(*names, strict=True)))

    @cached_property
    def suffixes(self) -> list[str]:
        return [f"[{level_name(label)}]" for label in self.labels] + ["[(unseen)]"] * self.is_open

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        codes = [part.encode(table, read, spare, self.is_open) for part in self.parts]
        if len(codes) == 1:
            return codes[0]
        cells = combined(codes, [part.size for part in self.parts])
        for part, own in zip(self.parts, codes, strict=True):
            cells[own == part.size] = UNSEEN
        found = self._cells.searchsorted(cells)
        unseen = self._cells.take(found, mode="clip") != cells
        if unseen.any() and not (spare or self.is_open):
            rule = f"must make a combination of {quote(self.name)} that was seen in training"
            raise table.refuse(self.columns[-1], unseen, rule, _USE_AVERAGE)
        return np.where(unseen, len(self._cells), found)

    @cached_property
    def _cells(self) -> Array:
        return np.array(self.cells, np.int64)


class Slopes(Variable):
    """The columns on which a random effect's groups have coefficients. A factor among them gives indicators."""

    kind: Literal["slopes"] = "slopes"
    intercept: bool
    products: list[Annotated[list[Annotated[Number | Factor, Field(discriminator="kind")]], Field(min_length=1)]]

    @property
    def size(self) -> int:
        return self.intercept + sum(math.prod(part.size - first for part, first in own) for own in self.coded_products)

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        return [part for product in self.products for part in product]

    @cached_property
    def coded_products(self) -> list[list[tuple[Number | Factor, int]]]:
        """Each part, and the first of its columns that is used.

        R's rule: a factor loses its first level where an earlier product holds all that is left of this one.
        """
        coded, earlier, has_constant = [], list[set[str]](), self.intercept
        for product in self.products:
            names, own = {part.name for part in product}, []
            for part in product:
                rest = names - {part.name}
                is_held = has_constant and (not rest or any(rest <= other for other in earlier))
                own.append((part, int(part.is_coded and is_held)))
                has_constant |= part.is_coded  # With no intercept, the first factor keeps every level and provides it.
            coded.append(own)
            earlier.append(names)
        return coded

    @cached_property
    def names(self) -> list[str]:
        parts = (
            [[part.name + end for end in part.suffixes[first:]] for part, first in own] for own in self.coded_products
        )
        return [INTERCEPT] * self.intercept + [name for own in parts for name in product_names(own)]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        def columns(part: Number | Factor, first: int) -> Array:
            found = part.encode(table, read, spare)
            return (found == np.arange(first, part.size)[:, None]) * 1.0 if part.is_coded else found

        products = [reduce(row_tensor, (columns(*part) for part in own)) for own in self.coded_products]
        return np.concatenate([np.ones((int(self.intercept), table.rows)), *products])


class Contrasts(Variable):
    """Columns that sum to 0 over a factor's levels: each level's indicator less that of the last."""

    kind: Literal["contrasts"] = "contrasts"
    factor: Factor

    @property
    def size(self) -> int:
        return self.factor.size - 1

    @property
    def leaves(self) -> "Sequence[Number | Factor]":
        return [self.factor]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Array:
        codes = self.factor.encode(table, read, spare)
        return np.asarray(1.0 * (codes == np.arange(self.size)[:, None]) - (codes == self.size))


AnyVariable = Annotated[Number | Surface | Slopes | Contrasts | Factor | Group, Field(discriminator="kind")]


def combined(codes: Sequence[Array], sizes: Sequence[int]) -> Array:
    """One number for each combination of codes, the first running fastest."""
    cell = codes[-1] if len(codes) == 1 else codes[-1].astype(np.int64)
    for own, size in zip(codes[-2::-1], sizes[-2::-1], strict=True):
        cell = cell * size + own
    return cell


def product_names(parts: Sequence[list[str]]) -> list[str]:
    return reduce(lambda faster, slower: [f"{one}:{two}" for two in slower for one in faster], parts)
