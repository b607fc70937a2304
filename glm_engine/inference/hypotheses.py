"""What a term's test compares: the model without it and its relatives, against the one without its relatives alone.

A term's relatives are the interactions that contain it. These are the type II tests of car's `Anova`. Both models are
the same under any coding of the factors, and so is the test.
"""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.solvers.rank import TAKES_PART, Rank


class Hypothesis(NamedTuple):
    """That the model can do without some coefficients."""

    at: tuple[Array, Array]
    """Their predictors and columns."""
    slack: Array
    """Coefficients × directions: changes in them that aliased columns of other terms can make up for."""

    @property
    def df(self) -> int:
        return len(self.slack) - int(self.slack.shape[1])


class Hypotheses:
    def __init__(self, encoding: Encoding, estimated: Array, rank: Rank | None) -> None:
        """`estimated` marks, by predictor and column, the listed coefficients that are neither fixed nor aliased."""
        self.encoding, self.estimated = encoding, estimated
        self.rank = rank if rank and rank.vanishing.size else None

    def of(self, placed: Placed) -> tuple[Hypothesis, Hypothesis | None]:
        """Without the term and its relatives; and without only those, if it has any."""
        names = self._names(placed)
        relatives = [other for other in self._interactions[min(names)] if names < self._names(other)]
        return self._without([placed, *relatives]), self._without(relatives) if relatives else None

    def _names(self, placed: Placed) -> set[str]:
        return {self.encoding.variables[at].name for at in placed.term.variables}

    @cached_property
    def _interactions(self) -> dict[str, list[Placed]]:
        """By each of their variables."""
        found = defaultdict(list)
        for placed in self.encoding.listed_terms:
            for name in self._names(placed) if len(placed.term.variables) > 1 else ():
                found[name].append(placed)
        return found

    def _without(self, terms: list[Placed]) -> Hypothesis:
        columns = np.concatenate([np.arange(placed.span.start, placed.span.stop) for placed in terms])
        estimated = self.estimated[:, columns]
        predictor, place = np.nonzero(estimated)
        at = predictor, columns[place]
        if self.rank is None or not len(place):
            return Hypothesis(at, np.empty((len(place), 0)))
        slack = self._slack(columns, columns[estimated.any(axis=0)])
        return Hypothesis(at, np.kron(np.eye(len(set(predictor.tolist()))), slack))

    def _slack(self, dropped: Array, estimated: Array) -> Array:
        """The vanishing combinations that use no aliased column among the dropped, at the estimated ones."""
        assert self.rank is not None
        vanishing = self._vanishing[:, self._vanishing[dropped].any(axis=0)]
        barred = _row_space(vanishing[np.intersect1d(dropped, self.rank.aliased)])
        usable = vanishing[estimated] - vanishing[estimated] @ barred.T @ barred
        return np.asarray(_row_space(usable.T).T / self.rank.rows.given.spread[estimated, None])

    @cached_property
    def _vanishing(self) -> Array:
        """In each column's standard deviations, with 1 as the largest part, and without what is only rounding."""
        assert self.rank is not None
        parts = self.rank.vanishing * self.rank.rows.given.spread[:, None]
        parts[0] = 0  # No test drops the intercept, and columns far from 0 would make it the largest part.
        parts /= np.maximum(np.abs(parts).max(axis=0), 1e-300)
        return np.where(np.abs(parts) > TAKES_PART, parts, 0)


def _row_space(matrix: Array) -> Array:
    """An orthonormal basis, as rows."""
    _, sizes, basis = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(basis[sizes > TAKES_PART])
