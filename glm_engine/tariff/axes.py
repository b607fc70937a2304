"""What a table is looked up by: a column's labels, its bands, or its place on a line of numbers."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from glm_engine.data.columns import Label, plain_label
from glm_engine.formula.expression import CELLS, Expression, call
from glm_engine.terms.calculation import is_missing_of
from glm_engine.terms.variables import Contrasts, Factor, Group, Number, Slopes, Surface, Variable

Leaf = Number | Factor
_PLAIN = ("column", *CELLS)
_STRAIGHT = {"+", "-", "*", "/", "pmin", "pmax"}
_MONOTONE = {"log", "log2", "log10", "log1p", "sqrt", "exp", "expm1", "asinh", "atan", "tanh", "plogis", "qlogis"}
# A band that is narrower than this share of its size stands for one value, as those of factor(year(t)) do.
_ONE_VALUE = 1e-12


class Axis(NamedTuple):
    """The leaves that have one axis read a row alike."""

    is_number: bool
    column: str | None
    """None if it is a calculation, which whoever reads the table must work out first."""
    definition: str = ""
    """Tells calculations apart, and the ways in which one column is cut."""


class Cut(NamedTuple):
    closed: Literal["right", "left"]
    levels: list[Label]
    ends: list[float]
    """One more than the levels, from −∞ to ∞."""


def axis_of(leaf: Leaf) -> Axis:
    """A smooth function of one column is tabulated along that column. Any other calculation is an axis itself."""
    expression = _without_fill(leaf.expression)
    name, is_plain = next(expression.columns()), expression.op in _PLAIN
    if isinstance(leaf, Factor):
        if not leaf.bands:
            return Axis(False, name)
        definition = leaf.model_dump_json(exclude={"name", "levels", "counts", "lenient"})
        return Axis(False, name if is_plain and cut_of(leaf) else None, definition)
    # Straight pieces of a calculation are exact along the calculation, and would be curves along its column.
    if is_plain or is_gap_mark(leaf) or (_is_continuous(expression) and not _knots(leaf)):
        return Axis(True, name)
    return Axis(True, None, leaf.expression.model_dump_json())


def title_of(leaf: Leaf) -> str:
    if (name := axis_of(leaf).column) is not None:
        return name
    expression = _without_fill(leaf.expression)
    is_labelled = any(part.recoding for part in expression.walk()) or (isinstance(leaf, Factor) and not cut_of(leaf))
    return leaf.name if is_labelled else _text(expression)


def cut_of(leaf: Leaf) -> Cut | None:
    """None unless it is a number cut into intervals."""
    if not isinstance(leaf, Factor) or not leaf.bands or any(part.recoding for part in leaf.expression.walk()):
        return None
    breaks = leaf.bands.breaks
    if leaf.expression.is_logical or (np.diff(breaks) <= _ONE_VALUE * np.abs(breaks[1:]) + 1e-290).any():
        return None
    return Cut("right" if leaf.bands.right else "left", leaf.bands.names, [-math.inf, *breaks.tolist(), math.inf])


def is_gap_mark(leaf: Leaf) -> bool:
    """Whether it is `is.na(x)`, which the row for a missing x takes care of."""
    return isinstance(leaf, Number) and leaf.expression.is_gap_test


def is_straight(leaf: Leaf) -> bool:
    """Whether it is a straight line along its axis, between its `kinks`."""
    if not isinstance(leaf, Number) or is_gap_mark(leaf):
        return True
    is_plain = _without_fill(leaf.expression).op in _PLAIN or axis_of(leaf).column is None
    return is_plain and (leaf.basis is None or (len(leaf.basis.coefficients[0]) <= 2 and not leaf.basis.cyclic))


def kinks(leaf: Leaf) -> list[float]:
    """Where its slope along the axis jumps."""
    if _knots(leaf) or axis_of(leaf).column is None:
        return _knots(leaf)
    caps = (part for part in leaf.expression.walk() if part.op in ("pmin", "pmax"))
    return [operand.number for cap in caps for operand in cap.operands if operand.op == "number"]


def with_leaves(variable: Variable, change: Callable[[Any], Leaf]) -> Any:
    """The variable, made of changed leaves."""
    match variable:
        case Surface():
            return variable.replaced(calculations=[change(leaf).expression for leaf in variable.leaves])
        case Group():
            return variable.replaced(parts=list(map(change, variable.parts)))
        case Contrasts():
            return variable.replaced(factor=change(variable.factor))
        case Slopes():
            return variable.replaced(products=[list(map(change, product)) for product in variable.products])
    return change(variable)


def with_fills(expression: Expression, fills: dict[str, float], times: list[str]) -> Expression:
    """With these stand-ins for missing values, whichever the model has."""
    if _own_fill(expression):
        return expression
    if expression.op == "column" and (name := expression.column) in fills:
        return call("ifelse", is_missing_of(name, name in times), fills[name], expression)
    return expression.replaced(operands=tuple(with_fills(part, fills, times) for part in expression.operands))


def fills_of(leaf: Leaf, fills: dict[str, float]) -> dict[str, float]:
    """What it takes for a missing value in each column, if the model has these stand-ins."""
    parts = list(leaf.expression.walk())
    found = {part.column: fills[part.column] for part in parts if part.op == "column" and part.column in fills}
    return found | {name: fill for part in parts for name, fill in _own_fill(part).items() if name in fills}


def _own_fill(expression: Expression) -> dict[str, float]:
    if expression.op != "ifelse":
        return {}
    test, fill, value = expression.operands
    is_fill = test.is_gap_test and fill.op == "number" and value.op == "column"
    return {value.column: fill.number} if is_fill and test.operands[0].column == value.column else {}


def _without_fill(expression: Expression) -> Expression:
    """What it is on the rows that have a value."""
    if not expression.operands or _own_fill(expression):
        return expression.operands[2] if expression.operands else expression
    return expression.model_copy(update={"operands": tuple(map(_without_fill, expression.operands))})


def _knots(leaf: Leaf) -> list[float]:
    basis = leaf.basis if isinstance(leaf, Number) else None
    return basis.breaks if basis and len(basis.coefficients[0]) <= 2 else []


def _is_continuous(expression: Expression, must_be_monotone: bool = False) -> bool:
    """Whether it reads one column once, and has no jump or pole between two values at which it is finite."""
    op, operands = expression.op, expression.operands
    varying = [operand for operand in operands if any(True for _ in operand.columns())]
    if len(varying) != 1 or (op in ("/", "^") and varying[0] is not operands[0]):
        return op in _PLAIN
    if op in _STRAIGHT:
        return _is_continuous(varying[0], must_be_monotone)
    turns = op == "abs" or (op == "^" and operands[1].op == "number" and operands[1].number >= 0)
    return (op in _MONOTONE or (turns and not must_be_monotone)) and _is_continuous(varying[0], True)


def _text(expression: Expression, is_operand: bool = False) -> str:
    """As it would be written in a formula."""
    op, operands = expression.op, expression.operands
    if op in _PLAIN:
        return expression.column if expression.column.isidentifier() else f"`{expression.column}`"
    if op == "number":
        text, needs_brackets = str(plain_label(expression.number)), expression.number < 0
    elif op[0].isalpha() or op == "!":
        return f"{op}({', '.join(map(_text, operands))})" if operands else op
    else:
        text, needs_brackets = f" {op} ".join(_text(operand, True) for operand in operands), True
    return f"({text})" if needs_brackets and is_operand else text
