"""Where a number's knots lie, and the piecewise linear waves on them, from the slowest to the quickest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from glm_engine.data.columns import Array
from glm_engine.terms.basis import Basis

# A curve is taken to bend evenly on a blend of three scales: rank among the rows, rank among the distinct values, and
# the number itself. The first resolves where the rows crowd, and the others keep the tails from being one piece.
_BLEND = np.array([0.45, 0.3, 0.25])


class Knots(NamedTuple):
    values: Array
    shares: Array
    """Of the rows that lie nearest to each."""
    positions: Array
    """On the blended scale."""

    @staticmethod
    def of(values: Array, counts: Array) -> "Knots":
        """One at each of these distinct values."""
        shares = counts / counts.sum()
        scales = [shares.cumsum() - shares / 2, np.linspace(0, 1, len(values)), (values - values[0]) / np.ptp(values)]
        return Knots(values, shares, _BLEND @ scales)

    def thinned(self, count: int) -> "Knots":
        """At most so many of them, about evenly spaced, with both ends."""
        if count >= len(self.values):
            return self
        kept = np.unique(_nearest(self.positions, np.linspace(self.positions[0], self.positions[-1], count)))
        values = self.values[kept]
        return Knots(values, np.bincount(_nearest(values, self.values), self.shares), self.positions[kept])

    def nearest(self, x: Array) -> Array:
        return _nearest(self.values, x)

    def waves(self) -> tuple[Array, Array]:
        """Knots × waves, and the variance of each in a random walk along the positions, as a share of the first's.

        They are the eigenvectors of the first-difference penalty, but for the constant.
        """
        stiffness = 1 / np.diff(self.positions)
        roughness, waves = eigh_tridiagonal(np.append(stiffness, 0) + np.append(0, stiffness), -stiffness)
        # The sign is fixed so that the stored model does not depend on LAPACK's choice.
        waves = waves[:, 1:] * np.where(waves[0, 1:] > 0, -1, 1) * np.sqrt(len(waves))
        return waves, roughness[1] / roughness[1:]


def piecewise_linear(knots: Array, table: Array) -> Basis:
    """With these values at the knots, as knots × columns, and flat beyond them."""
    scale = float(np.ptp(knots))
    pieces = np.zeros((len(knots) + 1, 2, table.shape[1]))
    pieces[0, 0], pieces[1:, 0] = table[0], table
    pieces[1:-1, 1] = np.diff(table, axis=0) / (np.diff(knots) / scale)[:, None]
    return Basis.of(knots, np.append(knots[0], knots), scale, pieces)


def interpolated(x: Array, knots: Array, table: Array) -> Array:
    """The rows of a table at other points within its knots."""
    below = knots[1:-1].searchsorted(x, "right")
    share = ((x - knots[below]) / np.diff(knots)[below])[:, None]
    return np.asarray(table[below] * (1 - share) + table[below + 1] * share)


def _nearest(points: Array, x: Array) -> Array:
    return np.asarray((points[:-1] / 2 + points[1:] / 2).searchsorted(x))
