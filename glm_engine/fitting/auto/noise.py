"""The dispersion against which evidence is weighed.

It is measured in every family, as the scores' variance over their information. Counts are often overdispersed, and
weights may be in any unit, and either would make noise look like signal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.families.special import is_whole
from glm_engine.fitting.auto.features import SearchFeature
from glm_engine.solvers.problem import Problem, predictors
from glm_engine.terms.distinct import scrambled

# The share of the information that is taken from the squared scores, and not from the family. On average the two are
# the same. But one row that is badly mispredicted can then promise a gain of at most half this number's inverse.
_EMPIRICAL = 0.05
# A quadratic model may promise more than the rows can give, so one round trusts it for no smaller share of the noise.
_LEAST_SHARE = 0.05
# Rows are taken as independent unless their residuals agree by this many standard errors.
_CLEAR = 4.0
# In a table of counts, nearly all rows differ once the target is counted in, and at least this many fewer do without.
_ALL_DIFFER, _FEWER = 0.99, 0.9


class RowScores(NamedTuple):
    """Predictors × rows"""

    scores: Array
    squares: Array
    information: Array
    dispersion: float


class Noise(NamedTuple):
    active: Array
    """The linear predictors that have coefficients."""
    observations: float
    least: float
    """The least dispersion that is believed."""
    weights_count: bool
    """Whether a row stands for as many observations as its weight says, and not for one that matters more."""
    repeats: list[Array]
    """As in `Columns`."""
    clustering: float = 1.0
    """By how much rows that repeat each other multiply the noise."""

    @staticmethod
    def of(problem: Problem, features: Sequence[SearchFeature], repeats: list[Array]) -> "Noise":
        rows, active, weights_count = problem.rows, problem.layout.active, _is_table_of_counts(problem, features)
        observations = rows.profile.prior_weight if weights_count else rows.count
        # Classes that are told apart almost surely have no residuals, but no less noise for that.
        least = min(rows.profile.prior_weight / rows.count, 1) if "classes" in problem.family.target else 1e-300
        return Noise(active, observations * len(active), least, weights_count, repeats)

    def residuals(self, problem: Problem, theta: Array, dispersion: float) -> RowScores:
        family, coefficients = problem.family, problem.coefficients(theta)

        def read(block: Block) -> Array:
            return self._by_row(block, family.derive(block.y, predictors(family, coefficients, block), "expected"))

        scores, squares, information = np.concatenate(problem.rows.blocks.collect(read), axis=2)
        return RowScores(scores, squares, information, dispersion)

    def updated(self, residuals: RowScores) -> "Noise":
        """Several rows about one person say less than as many about different people, if their residuals agree."""
        if not self.repeats:
            return self
        scores, excesses = residuals.scores, []
        for lag, repeats in enumerate(self.repeats, 1):
            products = (scores[:, lag:] * scores[:, :-lag]).sum(axis=0)
            # In a file that is sorted by the target all neighbours agree, which is no sign of clusters.
            excesses.append(products[repeats] - products[~repeats].sum() / max(np.count_nonzero(~repeats), 1))
        products = np.concatenate(excesses)
        is_clear = products.sum() > _CLEAR * np.linalg.norm(products)
        return self._replace(clustering=1 + 2 * products.sum() / residuals.squares.sum() if is_clear else 1.0)

    def watch(self, dispersion: float, block: Block, eta: Predictors, found: Derivatives) -> Array:
        """Sums the squares and the information, and blends the first into the second."""
        assert found.curvature is not None
        sums = self._by_row(block, found)[1:].sum(axis=(1, 2))
        scale = _EMPIRICAL * self.clustering / dispersion * (1 if self.weights_count else block.weight)
        found.curvature[:] *= 1 - _EMPIRICAL
        found.curvature[:] += found.slope[:, None] * (found.slope * scale)
        return np.asarray(sums)

    def dispersion(self, measured: float, loss_share: float, edf: float) -> float:
        """Of a fit that has this share of the loss at which the ratio was `measured`."""
        share, left = min(max(loss_share, _LEAST_SHARE), 1), max(self.observations - edf, 1.0)
        return max(measured * share * self.observations / left, self.least) * self.clustering

    def _by_row(self, block: Block, found: Derivatives) -> Array:
        scores = -found.slope[self.active] * block.weight
        squares = -scores * found.slope[self.active] if self.weights_count else scores * scores
        return np.array([scores, squares, found.diagonal[self.active] * block.weight])


def _is_table_of_counts(problem: Problem, features: Sequence[SearchFeature]) -> bool:
    """Such a table has whole weights, and one row for each outcome of each combination of the features."""
    rows, family = problem.rows, problem.family
    if rows.profile.prior_weight <= rows.count or family.estimates_dispersion or family.target == "shares":
        return False
    target, weight = np.concatenate(rows.blocks.collect(lambda block: np.array([block.y[0], block.weight])), axis=1)
    combinations = np.zeros(rows.count, np.uint64)
    for feature in features:
        combinations = scrambled(combinations + feature.fine.codes.astype(np.uint64))
    outcomes = len(np.unique(combinations ^ target.view(np.uint64)))
    is_table = outcomes >= _ALL_DIFFER * rows.count and len(np.unique(combinations)) <= _FEWER * rows.count
    return bool(is_table and is_whole(weight).all())
