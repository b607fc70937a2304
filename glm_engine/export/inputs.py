"""Each kind of variable as nodes, and the conditions that a row must meet to be read."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from operator import add, mul
from typing import Any, NamedTuple, TypeVar
from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.times import parse_time
from glm_engine.export.functions import applied
from glm_engine.export.nodes import (
    LARGEST,
    Combinations,
    Intervals,
    LabelColumn,
    Node,
    NumberColumn,
    Operand,
    call,
    cases,
    node,
    polynomial,
)
from glm_engine.formula.expression import CELLS, Expression, Recoding
from glm_engine.model.file import ModelFile
from glm_engine.terms.levels import LevelIndex
from glm_engine.terms.surfaces import Radial
from glm_engine.terms.variables import Contrasts, Factor, Group, Number, Slopes, Surface, Variable

V = TypeVar("V", bound=Variable)
T = TypeVar("T")


class Pieces(NamedTuple):
    piece: Node
    """The key of the interval in which the number lies."""
    local: Node
    """Its place there."""
    polynomials: Array
    """Pieces × powers × columns."""


def _once(method: Callable[["Inputs", V], T]) -> Callable[["Inputs", V], T]:
    """The terms that share a variable share its nodes. A variable holds lists, so it cannot be a key itself."""

    @wraps(method)
    def remembered(inputs: "Inputs", variable: V) -> T:
        if (key := (method, id(variable))) not in inputs.made:
            inputs.made[key] = method(inputs, variable)
        found: T = inputs.made[key]
        return found

    return remembered


class Inputs:
    def __init__(self, file: ModelFile) -> None:
        self._encoding = encoding = file.encoding
        self.conditions: list[Node] = []
        self.made: dict[Any, Any] = {}
        ranges = zip(encoding.numeric_columns, file.low, file.high, strict=True)
        factors = (leaf for leaf in encoding.leaves if isinstance(leaf, Factor))
        banded = {leaf.expression.column for leaf in factors if leaf.bands}
        # Booleans leave no trace in a model but their range.
        self._flags = {name for name, low, high in ranges if {low, high} <= {0, 1}} - banded
        for leaf in encoding.leaves:
            if isinstance(leaf, Number):  # It is checked even if its coefficient is 0.
                self.value(leaf)

    def number(self, source: NumberColumn) -> Node:
        if source not in self.made:
            self.made[source] = Node("number", data=source)
            self.conditions.append(call("readable", self.made[source]))
        found: Node = self.made[source]
        return found

    def amount(self, column: str) -> Node:
        value = self.role(column)
        self.conditions.append(value >= 0)
        return value

    @_once
    def value(self, leaf: Number | Factor) -> Node:
        value = self._calculate(leaf.expression)
        if leaf.expression.op != "column":
            self.conditions.append(abs(value) <= LARGEST)
        return value

    @_once
    def pieces(self, number: Number) -> Pieces:
        basis, x = number.basis, self.value(number)
        assert basis is not None
        if basis.cyclic:
            x = x - call("round", (x - basis.middle) / basis.scale) * basis.scale
        piece = Node("interval", (x,), Intervals(basis.breaks, False, range(len(basis.origins))))
        local = (x - lookup([piece], np.array(basis.origins))) / basis.scale
        return Pieces(piece, local, np.array(basis.coefficients))

    @_once
    def columns(self, variable: Variable) -> list[Node]:
        """A factor's are its indicators."""
        match variable:
            case Number(basis=None):
                return [self.value(variable)]
            case Number():
                piece, local, polynomials = self.pieces(variable)
                return [piecewise([piece], local, own) for own in np.moveaxis(polynomials, -1, 0)]
            case Surface(basis=Radial() as basis):
                terms = self.radial_terms(variable)
                return [Node("dot", tuple(terms), own) for own in np.transpose(basis.weights).tolist()]
            case Contrasts():
                *levels, last = self.columns(variable.factor)
                return [level - last for level in levels]
            case Slopes():
                products = ([self.columns(part)[first:] for part, first in own] for own in variable.coded_products)
                return [node(1)] * variable.intercept + [x for own in products for x in reduce(_products, own)]
        return [lookup([self.key(variable)], indicator) for indicator in np.eye(variable.size)]

    @_once
    def radial_terms(self, surface: Surface) -> list[Node]:
        """Those to which the `weights` of its basis apply."""
        basis = surface.basis
        assert isinstance(basis, Radial)
        places = [self.value(leaf) - origin for leaf, origin in zip(surface.leaves, basis.origin, strict=True)]
        terms = [reduce(mul, (places[at] for at in own)) if own else node(1) for own in basis.monomials]
        for knot in zip(*basis.knots, strict=True):
            ways = [place - along for place, along in zip(places, knot, strict=True)]
            terms.append(basis.kernel.at(reduce(add, (way * way for way in ways)), _applied_to))
        return terms

    @_once
    def key(self, variable: Variable) -> Node:
        if isinstance(variable, Group):
            return self._group_key(variable)
        assert isinstance(variable, Factor)
        if not variable.bands:
            return Node("level", data=_levels(variable))
        codes, bands = variable.band_codes, variable.bands
        steps = np.flatnonzero(np.diff(codes))  # Neighbouring bands that training never saw become one.
        intervals = Intervals(bands.breaks[steps].tolist(), bands.right, [*codes[steps].tolist(), int(codes[-1])])
        return Node("interval", (self.value(variable),), intervals)

    def _group_key(self, group: Group) -> Node:
        parts = tuple(map(self.key, group.parts))
        key = parts[0]
        if len(parts) > 1:
            key = Node("combination", parts, Combinations([part.size for part in group.parts], group.cells or []))
        if not group.is_open:
            return key
        # A label that is missing is not one that is unseen.
        self.conditions += [call("present", part) for part in parts if part.op == "level" and part.data.missing is None]
        return Node("open", (key,))

    def role(self, name: str) -> Node:
        """An offset, an exposure or the trials, none of which is ever filled."""
        if (expression := self._encoding.calculations.expression(name)).op == "column":
            return self.number(NumberColumn(name))
        value = self._calculate(expression)
        self.conditions.append(abs(value) <= LARGEST)
        return value

    def _calculate(self, expression: Expression) -> Node:
        op, name, recoding = expression.op, expression.column, expression.recoding
        if op == "number":
            return node(expression.number)
        if op == "column":
            fill, time = self._encoding.fills.get(name), name in self._encoding.times
            return self.number(NumberColumn(name, fill, name in self._flags and not time, time))
        if op in CELLS:
            return self._cell(name, op == "time")
        operands = list(map(self._calculate, expression.operands))
        if recoding is None:
            return applied(op, operands)
        return _steps(operands[0], recoding) if operands else _looked_up(name, recoding)

    def _cell(self, name: str, time: bool) -> Node:
        """It has no value where it is missing, but must otherwise be readable."""
        flag = name in self._flags and not time
        self.number(NumberColumn(name, self._encoding.fills.get(name, 0.0), flag, time))
        x = Node("number", data=NumberColumn(name, None, flag, time))
        return cases((call("readable", x), x))


def _steps(x: Node, recoding: Recoding) -> Node:
    codes = [-1 if value is None else at for at, value in enumerate(recoding.values)]
    band = Node("interval", (x,), Intervals(recoding.breaks, recoding.right, codes))
    found = Node("lookup", (band,), np.array([value or 0.0 for value in recoding.values]))
    is_missing = applied("is.na", [x])
    return cases((is_missing <= 0, found), (is_missing <= 1, _or_none(recoding.missing)))


def _looked_up(column: str, recoding: Recoding) -> Node:
    level = Node("level", data=_label_column(column, recoding.labels, LevelIndex(recoding.labels)))
    *listed, other = recoding.values
    found = _or_none(other)
    if listed:
        found = call("otherwise", lookup([level], np.array([value or 0.0 for value in listed])), found)
    if None in listed:
        lacks_value = call("otherwise", lookup([level], np.array([float(value is None) for value in listed])), 0)
        found = cases((lacks_value <= 0, found))
    return cases((call("present", level), found), (node(0) <= 0, _or_none(recoding.missing)))


def _or_none(value: float | None) -> Node:
    return applied("NA", []) if value is None else node(value)


def lookup(keys: list[Node], table: Array) -> Node:
    """The entry of a table that has an axis for each key."""
    for axis, key in enumerate(keys):
        before, after = keys[:axis], keys[axis + 1 :]
        if key.op == "open":
            seen = lookup([*before, *key.operands, *after], np.delete(table, -1, axis))
            return call("otherwise", seen, lookup(before + after, table.take(-1, axis)))
    if keys and keys[-1].op == "interval" and list(keys[-1].data.codes) == [0]:
        return lookup(keys[:-1], table[..., 0])
    return Node("lookup", tuple(keys), table) if keys else node(table.item())


def piecewise(keys: list[Node], local: Node, table: Array) -> Node:
    """The polynomial in `local` whose coefficients lie along the table's last axis."""
    return polynomial(local, [lookup(keys, power) for power in np.moveaxis(table, -1, 0)])


def _products(faster: list[Node], slower: list[Node]) -> list[Node]:
    return [one * two for two in slower for one in faster]


def _applied_to(name: str, *operands: Operand) -> Node:
    return applied(name, list(map(node, operands)))


def _levels(factor: Factor) -> LabelColumn:
    return _label_column(factor.expression.column, factor.levels, factor.index)


def _label_column(column: str, levels: Sequence[Label | None], index: LevelIndex) -> LabelColumn:
    labels: list[Label] = [level for level in levels if level is not None]
    if any(isinstance(label, str) for label in labels):
        labels = [text for label in labels for text in _spellings(str(label))]
    codes = {label: code for label in labels if (code := index[label]) >= 0}
    return LabelColumn(column, codes, index[None] if None in levels else None)


def _spellings(level: str) -> list[str]:
    """Of a time, those that the databases and JSON use for it in UTC."""
    if time := parse_time(level):
        spaced, joined = time.isoformat(" "), time.isoformat()
        return [level, spaced, f"{spaced}+00", joined, f"{joined}Z"]
    return [level, normalize("NFC", level), normalize("NFD", level)]
