"""The kinds of term, and the variables of which terms are made."""

from typing import Annotated, get_args

from pydantic import Field

from glm_engine.terms.absorbed import Absorbed
from glm_engine.terms.auto import Auto
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.smooth import Smooth
from glm_engine.terms.term import Parametric, SpecialTerm
from glm_engine.terms.words import Words

AnySpecial = Auto | Smooth | RandomEffect | Absorbed | Words
AnyTerm = Annotated[Parametric | AnySpecial, Field(discriminator="kind")]
BY_FUNCTION: dict[str, type[SpecialTerm]] = {name: kind for kind in get_args(AnySpecial) for name in kind.functions}
