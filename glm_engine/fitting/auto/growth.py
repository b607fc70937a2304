"""Which of the candidates are added in a round."""

from dataclasses import dataclass

import numpy as np

from glm_engine.fitting.auto.candidates import ScoredTerm, curves, interactions, promising_sets
from glm_engine.fitting.auto.effects import DraftEffect, size_of
from glm_engine.fitting.auto.evidence import Hurdles
from glm_engine.fitting.auto.features import SearchFeature
from glm_engine.fitting.auto.noise import RowScores

# The share of its hurdle that earns an interaction a fit. It is less than the whole, because a score takes no account
# of how the other terms would make room.
_SCORED_SHARE = 0.35
# A candidate that was fitted and dropped is tried again only if it promises this many times as much, and some more.
_AGAIN, _MORE = 2.0, 0.5
_INTERACTIONS_AT_ONCE = 10
# An interaction waits while another promises this many times as much, since it may be no more than that one's shadow.
_OUTSHONE = 30
# A round's factoring grows with the cube of the columns. So their budget is this times the cube root of the rows.
# The curves have it, and the interactions have it again.
_BUDGET, _MOST_COLUMNS = 70, 4000
# Of the budget, for one interaction.
_LARGEST = 0.4


@dataclass
class Grown:
    by_features: dict[tuple[SearchFeature, ...], DraftEffect]
    promise: float = 0.0
    """What the candidates that were added are expected to gain. Above 0 if there are any."""

    @property
    def effects(self) -> list[DraftEffect]:
        return list(self.by_features.values())

    def add(self, candidate: ScoredTerm) -> None:
        """In place of any effect of the same features, from which it starts."""
        if old := self.by_features.get(candidate.features):
            effect = old.on(candidate.margins)
            effect.mix = effect.mix + candidate.mix
        else:
            effect = DraftEffect(candidate.margins, candidate.mix, np.zeros((1, size_of(candidate.margins))))
        self.by_features[candidate.features] = effect
        self.promise += max(candidate.gain, 1e-9)


class Growth:
    def __init__(self, features: list[SearchFeature], hurdles: Hurdles, predictors: int, most: int | None) -> None:
        """There may be at `most` so many interactions."""
        self.features, self.hurdles, self.most = features, hurdles, most
        self.budget = int(min(_BUDGET * hurdles.rows ** (1 / 3), _MOST_COLUMNS) / predictors)
        self.scored: set[tuple[SearchFeature, ...]] = set()
        self._needed_again: dict[tuple[SearchFeature, ...], float] = {}

    def with_curves(self, effects: list[DraftEffect], residuals: RowScores) -> Grown:
        """Every curve gets one fit if there is room, since among related columns a score misses much."""
        grown = Grown({effect.features: effect for effect in effects})
        room = self.budget - sum(effect.size for effect in effects if effect.is_curve)
        for candidate in sorted(curves(effects, residuals), key=lambda own: -own.gain):
            if size_of(candidate.margins) <= room and candidate.gain >= self._needed_again.get(candidate.features, 0):
                self._needed_again[candidate.features] = _AGAIN * candidate.gain + _MORE
                room -= size_of(candidate.margins)
                grown.add(candidate)
            self._needed_again.setdefault(candidate.features, _MORE)
        return grown

    def with_interactions(self, effects: list[DraftEffect], residuals: RowScores) -> Grown:
        """New ones, and finer knots for those that there are; and any curves that now look better."""
        grown = self.with_curves(effects, residuals)
        sets = [] if self.most == 0 else promising_sets(self.features, effects, residuals)
        self.scored.update(sets)
        gains: list[float] = []
        for finest, grid in interactions(sets, residuals, int(_LARGEST * self.budget)):
            if len(gains) == _INTERACTIONS_AT_ONCE or finest.gain < max(gains, default=0) / _OUTSHONE:
                break
            old = grown.by_features.get(finest.features)
            others = [effect for effect in grown.effects if effect.is_interaction and effect is not old]
            if len(others) == self.most or not self._is_promising(finest, old, len(others)):
                continue
            candidate = grid.cheapest(finest, old.margins if old else tuple(own.margins[0] for own in finest.features))
            has_room = size_of(candidate.margins) + sum(effect.size for effect in others) <= self.budget
            if has_room and not (old and candidate.margins == old.margins):
                self._needed_again[finest.features] = _AGAIN * finest.gain + _MORE
                gains.append(finest.gain)
                grown.add(candidate)
        return grown

    def _is_promising(self, finest: ScoredTerm, old: DraftEffect | None, others: int) -> bool:
        if finest.gain < _SCORED_SHARE * self.hurdles.needed(len(finest.margins), others + 1):
            return False
        if old:
            return all(new.size >= own.size for new, own in zip(finest.margins, old.margins, strict=True))
        return finest.gain >= self._needed_again.get(finest.features, 0)
