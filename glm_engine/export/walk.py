"""A model's prediction, with every check that it makes of a row, as a graph of nodes."""

from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import Array, Label, Labels
from glm_engine.data.times import parse_time
from glm_engine.design.encoding import Placed
from glm_engine.errors import InputError, quote
from glm_engine.export.nodes import LARGEST, Intervals, Levels, Node, Numbers, call, cases, largest, node, polynomial
from glm_engine.export.responses import response
from glm_engine.formula.expression import Expression
from glm_engine.model.file import ModelFile
from glm_engine.terms.basis import Basis
from glm_engine.terms.variables import Factor

MAX_NUMBERS = 500_000
_LOG_OF_ZERO = -1e300


def means(file: ModelFile) -> list[Node]:
    """One node, or one for each class or share."""
    walk, spec = _Walk(file), file.spec
    offsets = [] if spec.offset is None else [walk.number(Numbers(spec.offset))]
    if spec.exposure is not None:
        exposure = walk.amount(spec.exposure)
        offsets.append(cases((exposure <= 0, _LOG_OF_ZERO), (exposure <= LARGEST, call("log", exposure))))
    eta = [call("+", *walk.terms(np.array(row)), *offsets) for row in file.coefficients]
    if file.undetermined:
        walk.conditions.append(abs(call("+", *walk.terms(np.array(file.undetermined.probe), sparse=True))) <= 1)
    found = response(file.family, eta, file.shape)
    if spec.trials is not None:
        trials = walk.amount(spec.trials)
        walk.conditions.append(abs(trials - call("round", trials)) <= largest([trials, node(1)]) * 1e-7)
        found = [found[0] * trials]
    if not walk.conditions:
        return found
    valid = call("all", *walk.conditions)
    return [cases((valid, mean)) for mean in found]


class _Walk:
    def __init__(self, file: ModelFile) -> None:
        self.encoding = encoding = file.encoding
        self.conditions: list[Node] = []
        self._numbers: dict[Numbers, Node] = {}
        self._columns: dict[int, list[Node]] = {}
        self._room = MAX_NUMBERS
        ranges = zip(encoding.numeric_columns, file.low, file.high, strict=True)
        # Booleans leave no trace in a model but their range.
        self._flags = {name for name, low, high in ranges if {low, high} <= {0, 1}} - {
            name for v in encoding.variables if v.kind == "factor" and v.bands for name in v.expression.columns()
        }
        self._values = [self._key(v) if v.kind == "factor" else self._value(v.expression) for v in encoding.variables]
        self._pieces = {at: _pieces(self._values[at], basis) for at, basis in self._bases.items()}

    def number(self, source: Numbers) -> Node:
        if source not in self._numbers:
            self._numbers[source] = Node("number", data=source)
            self.conditions.append(call("readable", self._numbers[source]))
        return self._numbers[source]

    def amount(self, column: str) -> Node:
        value = self.number(Numbers(column))
        self.conditions.append(value >= 0)
        return value

    def terms(self, coefficients: Array, sparse: bool = False) -> list[Node]:
        """They sum to xᵀθ. Unless `sparse`, a factor with no effect stays, so that an unseen level has no value."""
        plain: dict[Node, float] = {}
        others = []
        for placed in self.encoding.placed:
            if not coefficients[placed.span].any() and (sparse or not placed.factors):
                continue
            layout = placed.factors + placed.numbers
            table = coefficients[placed.span].reshape(list(map(self.encoding.size_of, layout)), order="F")
            if len(layout) == 1 and placed.numbers and placed.numbers[0] not in self._pieces:
                plain[self._values[layout[0]]] = plain.get(self._values[layout[0]], 0) + table.item()
            else:
                others.append(self._effect(placed, placed.numbers, table))
        dot = [Node("dot", tuple(plain), list(plain.values()))] if plain else []
        return [*dot, node(coefficients[0]), *others]

    def _effect(self, placed: Placed, numbers: list[int], table: Array) -> Node:
        """`table` has an axis for each of the term's factors, then one for each of these numbers."""
        keys = [self._values[at] for at in placed.factors]
        if not numbers:
            self._spend(placed, table.size)
            return _lookup(keys, table)
        *rest, last = numbers
        if rest or last not in self._pieces:
            parts = [self._effect(placed, rest, table[..., j]) * x for j, x in enumerate(self._basis_columns(last))]
            return call("+", *parts)
        # Summed over its columns beforehand, a spline is one polynomial on each piece.
        piece, local, polynomials = self._pieces[last]
        self._spend(placed, table[..., 0].size * polynomials[..., 0].size)
        return _piecewise([*keys, piece], local, np.tensordot(table, polynomials, (-1, -1)))

    def _basis_columns(self, at: int) -> list[Node]:
        if at not in self._pieces:
            return [self._values[at]]
        if at not in self._columns:
            piece, local, polynomials = self._pieces[at]
            self._columns[at] = [_piecewise([piece], local, own) for own in np.moveaxis(polynomials, -1, 0)]
        return self._columns[at]

    def _spend(self, placed: Placed, numbers: int) -> None:
        self._room -= numbers
        if self._room < 0:
            raise InputError(
                f"With the term {quote(placed.name)}, the model takes more than {MAX_NUMBERS} numbers to write out. "
                "Export it as JSON."
            )

    @property
    def _bases(self) -> dict[int, Basis]:
        return {at: v.basis for at, v in enumerate(self.encoding.variables) if v.kind == "number" and v.basis}

    def _value(self, expression: Expression) -> Node:
        value = self._calculate(expression)
        if expression.op != "column":
            self.conditions.append(abs(value) <= LARGEST)
        return value

    def _calculate(self, expression: Expression) -> Node:
        if expression.op == "column":
            name = expression.column
            fill, time = self.encoding.fills.get(name), name in self.encoding.times
            return self.number(Numbers(name, fill, name in self._flags and not time, time))
        if expression.op == "number":
            return node(expression.number)
        return call(expression.op, *map(self._calculate, expression.operands))

    def _key(self, factor: Factor) -> Node:
        if not factor.bands:
            return Node("level", data=_levels(factor))
        codes = factor.index.lookup(Labels(np.empty(0), factor.bands.names))[:-1]
        steps = np.flatnonzero(np.diff(codes))  # Neighbouring bands that training never saw become one.
        intervals = Intervals(factor.bands.breaks[steps].tolist(), True, [*codes[steps].tolist(), int(codes[-1])])
        return Node("interval", (self._value(factor.expression),), intervals)


def _levels(factor: Factor) -> Levels:
    labels: list[Label] = [level for level in factor.levels if level is not None]
    if any(isinstance(label, str) for label in labels):
        labels = [text for label in labels for text in _spellings(str(label))]
    codes = {label: code for label in labels if (code := factor.index[label]) >= 0}
    return Levels(factor.expression.column, codes, factor.index[None] if None in factor.levels else None)


def _spellings(level: str) -> list[str]:
    """Of a time, those that the databases and JSON use for it in UTC."""
    if time := parse_time(level):
        spaced, joined = time.isoformat(" "), time.isoformat()
        return [level, spaced, f"{spaced}+00", joined, f"{joined}Z"]
    return [level, normalize("NFC", level), normalize("NFD", level)]


def _pieces(x: Node, basis: Basis) -> tuple[Node, Node, Array]:
    """The piece on which x lies, its place there, and the polynomials as pieces × powers × columns."""
    piece = Node("interval", (x,), Intervals(basis.breaks, False, range(len(basis.origins))))
    return piece, (x - _lookup([piece], np.array(basis.origins))) / basis.scale, np.array(basis.coefficients)


def _piecewise(keys: list[Node], local: Node, table: Array) -> Node:
    return polynomial(local, [_lookup(keys, power) for power in np.moveaxis(table, -1, 0)])


def _lookup(keys: list[Node], table: Array) -> Node:
    if keys and keys[-1].op == "interval" and list(keys[-1].data.codes) == [0]:
        return _lookup(keys[:-1], table[..., 0])
    return Node("lookup", tuple(keys), table) if keys else node(table.item())
