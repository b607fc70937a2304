"""Curves and interactions that the residuals ask for, scored from their sums on a grid, with no fit."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory
from glm_engine.fitting.auto.effects import DraftEffect, along_axes, size_of, spectra_of
from glm_engine.fitting.auto.features import Binned, DraftMargin, SearchFeature
from glm_engine.fitting.auto.noise import RowScores
from glm_engine.linalg.compiling import add_four, kernel

# Every pair of so many of the most important features is scored, and so many other pairs whose product stands out.
_LEADING, _STANDING_OUT = 14, 30
# A third feature, from so many of the most important, is tried with each of so many of the best pairs.
_THIRDS, _BEST_PAIRS = 8, 5
# The prior variances that are tried, times the largest information of a coefficient.
_SCALES = 4.0 ** np.arange(-1, 8)
# Finer knots must add this much log likelihood for each column, and in all this share of what the finest gain.
_COLUMN_PRICE, _SHARE_GIVEN_UP = 0.07, 0.05
# The other terms take up some of what a candidate is scored for, so it starts with this share of its best variance.
_START = 0.5
_THREAD_ROWS = 30_000


class ScoredTerm(NamedTuple):
    margins: tuple[DraftMargin, ...]
    gain: float
    """In log marginal likelihood, if the other terms stayed as they are."""
    mix: Array

    @property
    def features(self) -> tuple[SearchFeature, ...]:
        return tuple(margin.feature for margin in self.margins)


class CellSums:
    """The residuals, summed by the bins of some features."""

    def __init__(self, bins: Sequence[Binned], residuals: RowScores) -> None:
        self.bins, self.dispersion = bins, residuals.dispersion
        sizes = [len(own.points) for own in bins]
        sums = np.zeros((len(residuals.scores), math.prod(sizes), 4))
        # The loop takes three features. Those that are not there repeat the first, and count for nothing.
        codes, strides = [own.codes for own in (*bins, bins[0], bins[0])[:3]], np.zeros(3, np.intp)
        strides[: len(bins)] = np.cumprod([1, *sizes[:-1]])
        for scores, squares, information, into in zip(*residuals[:3], sums, strict=True):
            _sum_by_cell(codes[0], codes[1], codes[2], strides, scores, squares, information, into)
        self.scores, self.spreads = sums[:, :, 0], np.vstack([sums[:, :, 1], sums[:, :, 2]])

    def scored(self, margins: tuple[DraftMargin, ...]) -> ScoredTerm:
        """Its columns are taken as uncorrelated.

        Each is weighed against its own rows' squared residuals where those are larger than the family expects. One
        outlier can then never make a candidate.
        """
        pairs = zip(margins, self.bins, strict=True)
        tables, kept = zip(*(margin.contrasts(own.points) for margin, own in pairs), strict=True)
        scores = along_axes(self.scores, tables)
        information, squares = np.split(along_axes(self.spreads, [table * table for table in tables]), 2)
        z_squared = scores * scores / (np.maximum(self.dispersion * information, squares) + 1e-300)
        spectra = spectra_of(margins)
        gains, variances = np.zeros((2, len(spectra)))
        _best_variances(spectra, information, z_squared, _SCALES, gains, variances)
        # The spectra overlap, so those that gain about as much share the variance among them.
        shares = np.square(np.maximum(gains / max(gains.max(), 1e-300), 0.1))
        return ScoredTerm(
            margins, float(gains.max()) * math.prod(kept), _START * variances * shares / max(shares.sum(), 1)
        )

    def cheapest(self, finest: ScoredTerm, least: tuple[DraftMargin, ...]) -> ScoredTerm:
        """With the knots that pay, and no fewer than the `least` have."""
        best, price = finest, _COLUMN_PRICE + _SHARE_GIVEN_UP * finest.gain / size_of(finest.margins)

        def worth(candidate: ScoredTerm) -> float:
            return candidate.gain - price * size_of(candidate.margins)

        while worth(other := max(map(self.scored, _coarser(best.margins, least)), key=worth, default=best)) > worth(
            best
        ):
            best = other
        return best


def curves(effects: list[DraftEffect], residuals: RowScores) -> list[ScoredTerm]:
    """For the numbers that are still lines."""
    lines = [effect.features[0] for effect in effects if not effect.is_interaction and not effect.is_curve]
    return [CellSums([own.fine], residuals).scored((own.curve,)) for own in lines if own.curve]


def interactions(
    sets: list[tuple[SearchFeature, ...]], residuals: RowScores, columns: int
) -> list[tuple[ScoredTerm, CellSums]]:
    """Each set of features at the finest knots that give it at most so many columns. The best come first."""

    def scored(features: tuple[SearchFeature, ...]) -> list[tuple[ScoredTerm, CellSums]]:
        margins, least = tuple(own.margins[-1] for own in features), tuple(own.margins[0] for own in features)
        if size_of(least) > columns:
            return []
        while size_of(margins) > columns:
            margins = min(_coarser(margins, least), key=_coarseness)
        grid = CellSums([own.coarse for own in features], residuals)
        return [(grid.scored(margins), grid)]

    each = InMemory(sets).collect(scored) if sets and residuals.scores.size > _THREAD_ROWS else map(scored, sets)
    return sorted((pair for found in each for pair in found), key=lambda pair: -pair[0].gain)


def promising_sets(
    features: list[SearchFeature], effects: list[DraftEffect], residuals: RowScores
) -> list[tuple[SearchFeature, ...]]:
    """The pairs and triples that are worth scoring, each in the order of a term's variables."""
    usable = [feature for feature in features if feature.margins]
    weights = dict.fromkeys(features, 0.0)
    for effect in effects:
        for feature in effect.features:
            weights[feature] += max(effect.evidence, 0)
    ranked = sorted(usable, key=lambda feature: -weights[feature])
    found = sorted((effect for effect in effects if effect.is_interaction), key=lambda effect: -effect.evidence)
    pairs = [effect.features for effect in found if len(effect.features) == 2][:_BEST_PAIRS]
    sets: list[tuple[SearchFeature, ...]] = [
        *combinations(ranked[:_LEADING], 2),
        *(effect.features for effect in found),
    ]
    sets += [(*pair, third) for pair in pairs for third in ranked[:_THIRDS] if third not in pair]
    if len(usable) > _LEADING:
        sets += _standing_out(usable, residuals)
    place = {feature: (not feature.plain.is_coded, at) for at, feature in enumerate(features)}
    return list(dict.fromkeys(tuple(sorted(own, key=place.__getitem__)) for own in sets))


def _standing_out(features: list[SearchFeature], residuals: RowScores) -> list[tuple[SearchFeature, ...]]:
    """By the score test of the product of their ranks. Two matrix products give that for all pairs at once."""
    ranks = np.array([feature.coarse.codes for feature in features], np.float32)
    ranks -= ranks.mean(axis=1, keepdims=True)
    z_squared, squares = np.zeros((len(ranks), len(ranks))), ranks * ranks
    for score in residuals.scores:
        scaled = (score / (np.abs(score).max() or 1)).astype(np.float32)
        z_squared += np.square((ranks * scaled) @ ranks.T) / ((squares * scaled * scaled) @ squares.T + 1e-30)
    first, second = np.triu_indices(len(ranks), 1)
    best = np.argsort(-z_squared[first, second], kind="stable")[:_STANDING_OUT]
    return [(features[first[at]], features[second[at]]) for at in best]


def _coarseness(margins: tuple[DraftMargin, ...]) -> tuple[int, list[int]]:
    """A knot at every value is given up last, since only that can tell one day from the next. Else the finest go."""
    return -sum(len(margin.spectra) for margin in margins), sorted((margin.size for margin in margins), reverse=True)


def _coarser(margins: tuple[DraftMargin, ...], least: tuple[DraftMargin, ...]) -> Iterator[tuple[DraftMargin, ...]]:
    """With one of them a step coarser."""
    for at, (margin, coarsest) in enumerate(zip(margins, least, strict=True)):
        if margin.size > coarsest.size:
            choices = margin.feature.margins
            yield (*margins[:at], choices[choices.index(margin) - 1], *margins[at + 1 :])


@kernel
def _sum_by_cell(
    a: Array, b: Array, c: Array, strides: Array, scores: Array, squares: Array, information: Array, sums: Array
) -> None:
    for row in range(len(scores)):
        cell = a[row] * strides[0] + b[row] * strides[1] + c[row] * strides[2]
        add_four(sums, cell, (scores[row], information[row], squares[row], 0.0))


@kernel
def _best_variances(
    spectra: Array, information: Array, z_squared: Array, scales: Array, gains: Array, variances: Array
) -> None:
    """For each spectrum alone, the multiple that gains most, and that gain."""
    for kind, spectrum in enumerate(spectra):
        largest = 1e-300
        for own in information:
            for column in range(len(spectrum)):
                largest = max(largest, spectrum[column] * own[column])
        variances[kind] = scales[0] / largest if largest > 1e-300 else 0.0
        for scale in scales:
            gain, product = 0.0, 1.0
            for predictor in range(len(information)):
                for column in range(len(spectrum)):
                    odds = scale / largest * spectrum[column] * information[predictor, column]
                    gain += z_squared[predictor, column] * odds / (1 + odds)
                    product *= 1 + odds
                    if product > 1e250:  # One logarithm serves many columns.
                        gain, product = gain - math.log(product), 1.0
            gain = 0.5 * (gain - math.log(product))
            if gain > gains[kind]:
                gains[kind], variances[kind] = gain, scale / largest
