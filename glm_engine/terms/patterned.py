"""lme4's `cs()` and `ar1()`: random effects whose correlations all follow from one number."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.terms.penalties import CORRELATED_BOUNDS, Precision

Pattern = Literal["cs", "ar1"]
# Of the correlation. Beyond it the entries of S are so large that their rounding stalls Newton's method.
_MOST_LOG_ODDS = 12.0


@dataclass(frozen=True)
class Patterned:
    """S = D R⁻¹ D, where D² = Σⱼ exp(ρⱼ) diag(weights[j]), and the last parameter gives r.

    Off its diagonal R holds r under "cs", and r to the power of the distance under "ar1".
    """

    columns: Array
    weights: Array
    """Each column is in one row."""
    correlation: Pattern

    @property
    def pattern(self) -> Array:
        return np.ones((self.columns.shape[1],) * 2, bool)

    @property
    def bounds(self) -> Array:
        return np.column_stack([CORRELATED_BOUNDS] * len(self.weights) + [[-_MOST_LOG_ODDS, _MOST_LOG_ODDS]])

    def calibrated(self, information: Array) -> Self:
        diagonal = np.where(information.diagonal() > 0, information.diagonal(), 1)
        means = self.weights @ diagonal / self.weights.sum(axis=1)
        return replace(self, weights=self.weights * means[:, None])

    def at(self, parameters: Array) -> Precision:
        root = np.sqrt(np.exp(parameters[:-1]) @ self.weights)
        scales, (correlations, slope) = np.outer(root, root), self._correlations(parameters[-1])
        partial = np.linalg.inv(correlations)
        matrix, halves = scales * partial, (self.weights > 0) / 2
        by_strength = matrix * (halves[:, :, None] + halves[:, None, :])
        return Precision(
            matrix=matrix,
            slopes=np.concatenate([by_strength, [-scales * (partial @ slope @ partial)]]),
            inverse=correlations / scales,
            log_determinant=float(2 * np.log(root).sum() - np.linalg.slogdet(correlations).logabsdet),
        )

    def _correlations(self, parameter: float) -> tuple[Array, Array]:
        """R and its derivative. r is 0 at 0, and spans all the values for which R is positive definite."""
        places = np.arange(self.columns.shape[1])
        distances = np.abs(places[:, None] - places)
        powers, count = (distances, 2) if self.correlation == "ar1" else (np.sign(distances), len(places))
        odds = np.exp(parameter)
        r, slope = (odds - 1) / (odds + count - 1), count * odds / (odds + count - 1) ** 2
        return r**powers, slope * powers * r ** np.maximum(powers - 1, 0)
