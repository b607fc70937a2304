"""Which of the candidates are added in a round."""

import numpy as np

from glm_engine.fitting.auto.candidates import Candidate, Residuals, curves, interactions, promising_sets
from glm_engine.fitting.auto.effects import Effect, size_of
from glm_engine.fitting.auto.features import Feature
from glm_engine.fitting.auto.hurdles import Hurdles

# The share of its hurdle that earns a candidate a fit. It is less than the whole, because a score takes no
# account of how the other terms would make room.
SCORED_SHARE = 0.5
CURVE_GAIN = 0.0
# One that was fitted and dropped is tried again only if it promises this many times as much.
_AGAIN = 2.0
BATCH = 8
# A round's factoring grows with the cube of the coefficients. So their budget grows with the cube root of the rows.
BUDGET, _MOST_COEFFICIENTS = 70, 4000
# Of the budget, for one interaction.
LARGEST = 0.35
# A candidate waits while another promises this many times as much, since it may be no more than that one's shadow.
OUTSHONE = 30


class Growth:
    def __init__(
        self, features: list[Feature], hurdles: Hurdles, predictors: int, most_interactions: int | None
    ) -> None:
        self.features, self.hurdles, self.most_interactions = features, hurdles, most_interactions
        self.budget = int(min(BUDGET * hurdles.rows ** (1 / 3), _MOST_COEFFICIENTS) / predictors)
        self.scored: set[tuple[Feature, ...]] = set()
        self.promised = 0.0
        """What the candidates that were last added are expected to gain."""
        self._tried: dict[tuple[Feature, ...], float] = {}

    def grown(self, effects: list[Effect], residuals: Residuals, with_interactions: bool) -> list[Effect]:
        by_features, self.promised = {effect.features: effect for effect in effects}, 0.0
        # The main effects may have the whole budget again, for there may be many that all need their curves.
        room = self.budget - sum(effect.size for effect in effects if effect.is_curve)
        for candidate in sorted(curves(effects, residuals), key=lambda own: -own.gain):
            needed = CURVE_GAIN
            if size_of(candidate.margins) <= room and self._is_worth_trying(candidate, needed):
                room -= self._add(candidate, by_features)
        if with_interactions and self.most_interactions != 0:
            self._add_interactions(by_features, residuals)
        return list(by_features.values())

    def _add_interactions(self, by_features: dict[tuple[Feature, ...], Effect], residuals: Residuals) -> None:
        effects = list(by_features.values())
        room = self.budget - sum(effect.size for effect in effects if effect.is_interaction)
        self.scored.update(sets := promising_sets(self.features, effects, residuals))
        added: list[Candidate] = []
        for finest, grid in interactions(sets, residuals, int(LARGEST * self.budget)):
            if len(added) == BATCH or finest.gain < (added[0].gain / OUTSHONE if added else 0):
                break
            features = _features(finest)
            old, count = by_features.get(features), sum(len(own) > 1 for own in by_features)
            if finest.gain < SCORED_SHARE * self.hurdles.needed(len(features), count + 1):
                continue
            if not old and count == self.most_interactions:
                continue
            least = old.margins if old else tuple(feature.margins[0] for feature in features)
            if any(new.size < own.size for new, own in zip(finest.margins, least, strict=True)):
                continue
            if finest.gain < _AGAIN * self._tried.get(features, 0) and not old:
                continue
            candidate = grid.cheapest(finest, least)
            is_new = candidate.margins != least or not old
            if is_new and size_of(candidate.margins) - (old.size if old else 0) <= room:
                self._tried[features] = finest.gain
                room -= self._add(candidate, by_features)
                added.append(candidate)

    def _is_worth_trying(self, candidate: Candidate, needed: float) -> bool:
        features = _features(candidate)
        if candidate.gain < (_AGAIN * self._tried[features] + 0.5 if features in self._tried else needed):
            return False
        self._tried[features] = candidate.gain
        return True

    def _add(self, candidate: Candidate, by_features: dict[tuple[Feature, ...], Effect]) -> int:
        """In place of any effect of the same features, from which it starts. Returns the columns that this adds."""
        features, size = _features(candidate), size_of(candidate.margins)
        if old := by_features.get(features):
            effect = old.on(candidate.margins)
            effect.mix = effect.mix + candidate.mix
        else:
            effect = Effect(candidate.margins, candidate.mix, np.zeros((1, size)))
        by_features[features] = effect
        self.promised += candidate.gain
        return size - (old.size if old else 0)


def _features(candidate: Candidate) -> tuple[Feature, ...]:
    return tuple(margin.feature for margin in candidate.margins)
