"""`y ~ x | firm + year`: factors that are fitted and predicted with, but not reported."""

from typing import Literal, Self

from glm_engine.formula.specials import ABSORBED, Special
from glm_engine.terms.groups import learn_group
from glm_engine.terms.term import Learner, SpecialTerm


class Absorbed(SpecialTerm):
    kind: Literal["absorbed"] = "absorbed"

    functions = (ABSORBED,)
    spans_constant = True
    needs_errors = False

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        groups = special.groups
        variable = learn_group(groups, learner, is_open=False) if len(groups) > 1 else learner.variable(groups[0])
        return cls(variables=[learner.position(variable)])
