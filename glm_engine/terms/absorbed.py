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
        group = learn_group(special.groups, learner, is_open=False)
        return cls(variables=[learner.position(group if len(group.parts) > 1 else group.parts[0])])
