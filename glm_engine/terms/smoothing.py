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
    for special in (special for special in specials if "id" in special.arguments):
        if (owner := owners.setdefault(special.arguments["id"], special)) is not special:
            _require_alike(owner, special)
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


def _require_alike(first: Special, second: Special) -> None:
    """Smooths can share their strengths only if they share their basis."""
    both = f"{quote(first.name)} and {quote(second.name)} have the same `id`"
    if first.arguments.get("bs") == "sz" or second.arguments.get("bs") == "sz":
        raise InputError(f'{both}, but with bs="sz" only its own levels can share a strength. Give it another `id`.')
    is_alike = first.function == second.function and len(first.numbers) == len(second.numbers)
    if not is_alike or first.arguments != second.arguments:
        raise InputError(f"{both}, so write both with the same function, count of numbers, and arguments but for `by`.")
