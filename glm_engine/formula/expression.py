"""Arithmetic on columns, as a tree of known operations."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from glm_engine.data.columns import Array
from glm_engine.stored import Stored

FUNCTIONS = {"log": np.log, "sqrt": np.sqrt, "exp": np.exp, "abs": np.abs}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_UFUNCS: dict[str, np.ufunc] = {**FUNCTIONS, **OPERATORS}


class Expression(Stored):
    op: Literal["column", "number", "+", "-", "*", "/", "^", "log", "sqrt", "exp", "abs"]
    column: str = ""
    number: float = 0.0
    operands: tuple["Expression", ...] = ()

    @model_validator(mode="after")
    def _right_arity(self) -> Self:
        if len(self.operands) != (_UFUNCS[self.op].nin if self.op in _UFUNCS else 0):
            raise ValueError(f"'{self.op}' has the wrong number of operands")
        return self

    def columns(self) -> Iterator[str]:
        if self.op == "column":
            yield self.column
        for operand in self.operands:
            yield from operand.columns()

    def evaluate(self, read: Callable[[str], Array]) -> Any:
        if self.op == "column":
            return read(self.column)
        if self.op == "number":
            return self.number
        return _UFUNCS[self.op](*[operand.evaluate(read) for operand in self.operands])
