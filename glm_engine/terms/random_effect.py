"""`(1 | g)`, `(x | g)` and `(x || g)`: for each group, coefficients from a normal distribution about 0."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import CORRELATED, INDEPENDENT, Special
from glm_engine.terms.groups import learn_group
from glm_engine.terms.penalties import Diagonal, TermPenalty, Unstructured
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.variables import Group, Slopes, Variable

# A covariance has about half the square of this many parameters, and each costs a solve in every step of REML.
_MOST_COEFFICIENTS = 20


class RandomEffect(SpecialTerm):
    kind: Literal["random_effect"] = "random_effect"
    correlated: bool = True

    functions = (CORRELATED, INDEPENDENT)

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        group = learn_group(special.groups, learner, is_open=True)
        if len(group.counts) < 2:
            raise InputError(f"{quote(special.name)} needs at least two groups to vary among. Leave it out.")
        variables = [learner.position(group)]
        if special.products:
            products = [[learner.variable(call) for call in product] for product in special.products]
            slopes = Slopes(name=special.name, intercept=special.intercept, products=products)
            if not 0 < slopes.size <= _MOST_COEFFICIENTS:
                raise InputError(
                    f"{quote(special.name)} gives each group {slopes.size} coefficients; the limit is "
                    f"{_MOST_COEFFICIENTS}. For a factor's effect within groups, write (1 | group:factor)."
                )
            variables.append(learner.position(slopes))
        return cls(variables=variables, name=special.name, correlated=special.function == CORRELATED)

    def penalties(self, columns: Array) -> list[TermPenalty]:
        size = columns.shape[1]
        return [Unstructured(columns) if self.correlated and size > 1 else Diagonal(columns, np.eye(size))]

    def fits(self, variables: Sequence[Variable]) -> bool:
        group, *slopes = variables
        return isinstance(group, Group) and group.is_open and [type(part) for part in slopes] in ([], [Slopes])
