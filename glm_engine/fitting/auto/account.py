"""What the search chose and why, in words."""

from typing import Literal

import numpy as np

from glm_engine.fitting.auto.effects import DraftEffect
from glm_engine.fitting.auto.round import CLEAR
from glm_engine.fitting.auto.state import State
from glm_engine.model.search import Chosen, LeftOut, Search


def account_of(state: State, dropped: list[DraftEffect], left_out: list[LeftOut], rows: int, tried: int) -> Search:
    effects, dispersion = state.effects, state.dispersion
    terms = [_chosen(effect, effects) for effect in sorted(effects, key=lambda effect: -effect.importance)]
    needless = [
        LeftOut(name=effect.features[0].name, reason="Beside the other terms, it has no effect beyond chance.")
        for effect in dropped
    ]
    return Search(rows=rows, dispersion=dispersion, tried=tried, terms=terms, left_out=left_out + needless)


def _chosen(effect: DraftEffect, effects: list[DraftEffect]) -> Chosen:
    shape, reason = _shape(effect)
    if not effect.is_interaction and effect.evidence < CLEAR:
        feature = effect.features[0]
        if any(other.is_interaction and feature in other.features for other in effects):
            reason = "It does little alone, but is part of an interaction."
        elif feature.is_monotone:
            reason = "It does little, but a constraint names it."
        else:
            reason = "It is one of several slight effects that matter together."
    return Chosen(
        name=effect.name,
        columns=list(dict.fromkeys(column for feature in effect.features for column in feature.plain.columns)),
        shape=shape,
        edf=effect.edf,
        evidence=effect.evidence,
        importance=effect.importance,
        reason=reason,
    )


def _shape(effect: DraftEffect) -> tuple[Literal["line", "curve", "levels", "interaction"], str]:
    first, *others = effect.margins
    if others:
        names = " and ".join(margin.feature.name for margin in others)
        return "interaction", f"The effect of {first.feature.name} changes with {names}."
    if first.knots is None:
        return "levels", f"Its {first.size - 1} levels differ. Thin ones are drawn to the mean."
    if effect.is_curve:
        return "curve", f"A curve on {len(first.knots)} knots fits better than a line."
    direction = "" if len(effect.coefficients) > 1 else " upward" if np.sum(effect.coefficients) > 0 else " downward"
    return "line", f"It has a clear{direction} trend, and no bend beyond chance."
