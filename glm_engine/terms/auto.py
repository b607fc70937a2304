"""The terms of `auto()`: products of piecewise linear numbers and of factors, each under a ridge that the search chose.

Learning gives one plain term for each column, which is enough to check a request. `fitting/auto` then replaces them.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.formula.auto import AUTO
from glm_engine.formula.specials import Special
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.variables import Factor, Group, Number, Variable


class Auto(SpecialTerm):
    kind: Literal["auto"] = "auto"
    strengths: list[Annotated[float, Field(gt=0)] | None] = Field(
        [1.0], description="For each of its numbers' columns. None for one that is held at 0."
    )

    functions = (AUTO,)
    has_knots = True

    @property
    def can_be_monotone(self) -> bool:
        return True

    @classmethod
    def learn_terms(cls, special: Special, learner: Learner) -> list[Self]:
        calls = (call for call in special.numbers if all(map(learner.has_values, call.columns)))
        variables = [_opened(learner.variable(call)) for call in calls]
        return [cls(variables=[learner.position(own)], name=name_of([own.name])) for own in variables]

    def ridge(self, cells: int) -> Array:
        return np.repeat([own or np.inf for own in self.strengths], cells)

    def fits(self, variables: Sequence[Variable]) -> bool:
        numbers = [own for own in variables if isinstance(own, Number)]
        groups = [own for own in variables if isinstance(own, Group) and own.is_open]
        has_strengths = len(self.strengths) == math.prod(own.size for own in numbers)
        return has_strengths and len(numbers) + len(groups) == len(variables) <= 3


def name_of(features: Sequence[str]) -> str:
    return f"auto({', '.join(features)})"


def _opened(variable: Number | Factor) -> Number | Group:
    """A level that training did not see has the effect 0, as in a random effect."""
    if isinstance(variable, Number):
        return variable
    return Group(name=variable.name, parts=[variable], counts=variable.counts, is_open=True)
