"""What a formula's smooths and random effects, taken together, allow of the way their strengths are chosen."""

from collections.abc import Sequence
from typing import Any

from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import ABSORBED, Special
from glm_engine.spec import SmoothingOptions
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.smooth import Smooth


def check_smoothing(specials: Sequence[Special], asked: SmoothingOptions | None) -> None:
    penalised = [
        special
        for special in specials
        if special.function in Smooth.functions + RandomEffect.functions and not special.arguments.get("fx")
    ]
    owners: dict[Any, Special] = {}
    for special in (special for special in penalised if "id" in special.arguments):
        if (owner := owners.setdefault(special.arguments["id"], special)) is not special:
            raise InputError(
                f"{quote(owner.name)} and {quote(special.name)} have the same `id`, but only the levels of one "
                "smooth's `by` can share a strength. Leave `id` out."
            )
    if asked is None:
        return
    if not penalised:
        raise InputError(
            "`smoothing` applies to penalised smooths and random effects, and there are none. Leave it out."
        )
    if asked.method == "ML" and any(special.function == ABSORBED for special in specials):
        raise InputError(
            "Maximum likelihood allows nothing for the absorbed levels, so its variances would be too small however "
            "many rows there are. Leave `smoothing.method` out."
        )
