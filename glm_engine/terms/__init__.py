"""The kinds of term, and the variables of which terms are made."""

from typing import Annotated

from pydantic import Field

from glm_engine.terms.absorbed import Absorbed
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.smooth import Smooth
from glm_engine.terms.term import Parametric, SpecialTerm

AnyTerm = Annotated[Parametric | Smooth | RandomEffect | Absorbed, Field(discriminator="kind")]
BY_FUNCTION: dict[str, type[SpecialTerm]] = {
    function: kind for kind in (Smooth, RandomEffect, Absorbed) for function in kind.functions
}
