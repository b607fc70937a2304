"""The few operations in which a prediction is stated. A node has one value for each row, or none: NULL or NaN."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from glm_engine.data.columns import Label

LARGEST = sys.float_info.max


class NumberColumn(NamedTuple):
    column: str
    fill: float | None = None
    flag: bool = False
    """Whether the column may well hold booleans."""
    time: bool = False
    """Whether it holds times, which count days since 1970."""


@dataclass(frozen=True)
class LabelColumn:
    column: str
    codes: dict[Label, int]
    """By each spelling of a level. Either all are text, or none."""
    missing: int | None

    @property
    def text(self) -> bool:
        return isinstance(next(iter(self.codes), ""), str)

    @cached_property
    def is_flag(self) -> bool:
        return self.codes.keys() <= {0, 1}

    @cached_property
    def spellings(self) -> dict[int, list[Label]]:
        """By code."""
        found: dict[int, list[Label]] = {}
        for label, code in self.codes.items():
            found.setdefault(code, []).append(label)
        return found


class Intervals(NamedTuple):
    breaks: list[float]
    closed_right: bool
    codes: Sequence[int]
    """One more than the breaks; negative for an interval that has no value."""


class Combinations(NamedTuple):
    sizes: list[int]
    """How many codes each of the combined keys has."""
    cells: list[int]
    """By code, the number of each combination that has one. The first key runs fastest."""


@dataclass(eq=False, slots=True)
class Node:
    """
    op                      operands            data           result
    constant                                    a float
    number                                      NumberColumn
    readable                a number                           whether its cell is finite, or may be filled
    level                                       LabelColumn    a key
    present                 a level                            whether its cell has a label
    interval                x                   Intervals      a key
    combination             keys                Combinations   a key
    open                    a key                              a key with a last code for all else; `lookup` removes it
    lookup                  keys                an array       its entry, with one axis for each key
    dot                     values              their weights
    cases                   condition, value, …                the value after the first true condition, or none
    finite                  x                                  x, or none if it is infinite
    otherwise               x, y                               x, or y if x has no value
    + all                   any number
    - * / ^ < <=            two
    log sqrt exp abs round  one
    floor sin asin acos atan one

    SQL has no portable infinity, so there a step that overflows has no value. And since some databases put NaN above
    every number, a condition that must fail for it is written with its subject on the left of < or <=.
    """

    op: str
    operands: tuple["Node", ...] = ()
    data: Any = None

    def __add__(self, other: "Operand") -> "Node":
        return call("+", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return call("-", self, other)

    def __rsub__(self, other: float) -> "Node":
        return call("-", other, self)

    def __neg__(self) -> "Node":
        return 0 - self

    def __mul__(self, other: "Operand") -> "Node":
        return call("*", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return call("/", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return call("/", other, self)

    def __abs__(self) -> "Node":
        return call("abs", self)

    def __lt__(self, other: "Operand") -> "Node":
        return call("<", self, other)

    def __le__(self, other: "Operand") -> "Node":
        return call("<=", self, other)

    def __ge__(self, other: "Operand") -> "Node":
        return call("<=", other, self)


Operand = Node | float


def node(value: Operand) -> Node:
    return value if isinstance(value, Node) else Node("constant", data=float(value))


def call(op: str, *operands: Operand) -> Node:
    return Node(op, tuple(map(node, operands)))


def cases(*branches: tuple[Node, Operand]) -> Node:
    return call("cases", *(part for branch in branches for part in branch))


def largest(values: Sequence[Node]) -> Node:
    if len(values) == 1:
        return values[0]
    left, right = largest(values[: len(values) // 2]), largest(values[len(values) // 2 :])
    return cases((left < right, right), (left <= LARGEST, left))


def polynomial(x: Node, coefficients: Sequence[Operand]) -> Node:
    """Lowest power first."""
    value = node(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def ordered(outputs: Sequence[Any]) -> list[Any]:
    """All that the outputs are made of, each once and after its `operands`."""
    done: dict[Any, None] = {}
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        item, ready = stack.pop()
        if ready:
            done[item] = None
        elif item not in done:
            stack += [(item, True), *((operand, False) for operand in reversed(item.operands))]
    return list(done)
