"""The evidence for a term, as a log Bayes factor, and how much of it a curve or an interaction needs."""

import math
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.fitting.auto.variances import Posterior
from glm_engine.linalg.cholesky import Cholesky

# The evidence is taken at fitted variances, so it is never much below 0. Up to this it says nothing for a curve.
_LEAST = 0.3
# A false term costs about twice its evidence in deviance. Below this many rows that would show, so more is asked,
# above all of a first curve or interaction: the plain model may then be the true one.
_FEW_ROWS, _CAUTION = 2000, 2.0


class Hurdles(NamedTuple):
    """Among many candidates, chance alone makes some look good.

    So the prior odds of each are those among the candidates that hold up: a first interaction needs more than a tenth
    one does, and more among a hundred columns than among five.
    """

    rows: int
    numbers: int
    """Those that could be curves."""
    features: int
    """Those that could interact."""

    def needed(self, order: int, found: int) -> float:
        """For a term of so many features, where it would be one of `found` curves or interactions."""
        caution = _CAUTION * max(math.log(_FEW_ROWS / self.rows), 0) / found
        if order == 1:
            return max(math.log(max(self.numbers - found + 1, 1) / found) + caution, _LEAST)
        # Each further feature brings more variances to fit, which flatter the evidence by about 1.
        return math.log(max(math.comb(self.features, 2) / found, 1)) + caution + order - 1


class Evidence(NamedTuple):
    gain: float
    """The log marginal likelihood with some coefficients, less that without them."""
    deviance: float
    """What they are expected to save on as many new rows, over the dispersion."""


class Judge:
    """Weighs sets of coefficients by Savage and Dickey's ratio of their prior's density at 0 to their posterior's.

    Of two sets that can stand in for each other neither is needed. So once one is dropped, the rest are judged without.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.theta = posterior, posterior.theta.copy()
        self._inverse = posterior.factorization.dense_inverse
        self._removed = np.empty((len(self._inverse), 0))
        """Its product with its transpose is what dropping has taken from the covariance."""

    def evidence(self, entries: Array) -> Evidence:
        theta, ridge = self.theta[entries], self.posterior.strengths.ridge[entries]
        if entries.max() < len(self._inverse):
            cholesky = self._covariance(entries)
            square, log_determinant = theta @ cholesky.solve(theta), cholesky.log_determinant()
        else:  # The levels of a large factor are all but independent.
            variances = self.posterior.variances[entries]
            square, log_determinant = theta @ (theta / variances), np.log(variances).sum()
        dispersion = self.posterior.dispersion
        gain = 0.5 * (square / dispersion + log_determinant + np.log(ridge).sum())
        return Evidence(float(gain), float(square - ridge @ np.square(theta)) / dispersion)

    def drop(self, entries: Array) -> None:
        if entries.max() < len(self._inverse):
            root = self._covariance(entries).root()
            removed = (self._inverse[:, entries] - self._removed @ self._removed[entries].T) @ root
            self.theta[: len(removed)] -= removed @ (self.theta[entries] @ root)
            self._removed = np.hstack([self._removed, removed])
        self.theta[entries] = 0

    def _covariance(self, entries: Array) -> Cholesky:
        removed = self._removed[entries]
        return Cholesky.forced(self._inverse[np.ix_(entries, entries)] - removed @ removed.T)
