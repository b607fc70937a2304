"""Turning a smooth's basis so that its roughness penalty is diagonal, and runs from the smoothest function up."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.terms.basis import Basis
from glm_engine.terms.surfaces import Radial

Means = Callable[[Basis | Radial], Array]
"""A number for each of a basis's columns."""

# mgcv's bound on the ratio of singular values, below which a spline's values at some points do not determine it.
_UNDETERMINED = np.finfo(float).eps ** 0.66


class Spline(NamedTuple):
    basis: Basis | Radial
    roughness: Array
    """Of each column, such as ∫ f″², up to a common factor."""


class Turning(NamedTuple):
    """How a basis is turned into the columns of a model."""

    centre: Means | None
    """What is taken off each column, as the constant is left out. None keeps the constant."""
    squares: Means | None = None
    """Each column's mean square. With them, the rough columns are set apart from the flat ones as in mgcv.

    A fit depends on that only if the flat ones are penalised too, or dropped, or are not integrated out.
    """
    shrinkage: float = 0.0
    """The roughness that the flat columns are given, as a share of the least of the others."""
    drops_flat: bool = False

    def standardised(self, raw: Basis | Radial, at_knots: Array) -> Array:
        """A thin plate's `values`. In mgcv its coefficients are those of columns that all have the same size."""
        return np.diag(np.sqrt(self.squares(raw))) if self.squares else at_knots

    def of(self, raw: Basis | Radial, values: Array, root: Array) -> Spline:
        """The columns come out orthogonal in `values`, and under the penalty whose root this is.

        The first raw column is the constant, and `root` covers the last ones: those that have any roughness.
        """
        centre = self.centre(raw) if self.centre else None
        mix, roughness = _smoothest_first(values, root, None if self.shrinkage or self.drops_flat else centre)
        if self.drops_flat:
            mix, roughness = mix[:, roughness > 0], roughness[roughness > 0]
            mix[0] -= 0 if centre is None else centre @ mix
        elif self.shrinkage:
            roughness = np.maximum(roughness, self.shrinkage)
            if centre is not None:
                # The constant is now penalised too, so centring mixes the columns, and they are turned once more.
                centred = np.linalg.qr((centre @ mix)[:, None], "complete").Q[:, 1:]
                root = np.asarray(np.linalg.qr(np.sqrt(roughness)[:, None] * centred, "r"))
                turn, roughness = _smoothest_first(values @ mix @ centred, root, None)
                mix = mix @ centred @ turn
        return Spline(raw.mixed(mix), roughness)


def orthogonal_at_even_points(spline: Spline, low: float, high: float) -> Spline:
    """Turned again, at as many points as it has columns. It stays as it is if they do not determine it."""
    values = spline.basis.evaluate(np.linspace(low, high, spline.basis.width)).T
    if np.linalg.cond(values) > 1 / _UNDETERMINED:
        return spline
    mix, roughness = _smoothest_first(values, np.diag(np.sqrt(spline.roughness[spline.roughness > 0])), None)
    return Spline(spline.basis.mixed(mix), roughness)


def _smoothest_first(values: Array, root: Array, means: Array | None) -> tuple[Array, Array]:
    """Mixes of the columns that are orthogonal at the knots and under the penalty too; and the roughness of each.

    Each mix has a mean square of 1 at the knots. Other `values` than those there give another sense of orthogonal.
    """
    count, size = values.shape
    mix = np.eye(size)
    if means is not None:
        mix[0] -= means
        mix = mix[:, 1:]
    flat, rough = np.split(mix, [mix.shape[1] - len(root)], axis=1)
    at_knots, triangle = np.linalg.qr(values @ flat)
    flat = flat @ np.linalg.inv(triangle)
    # The rough columns lose what the flat ones can fit, and are scaled to a roughness of 1. Then any turn keeps that.
    rough = (rough - flat @ (at_knots.T @ values @ rough)) @ np.linalg.inv(root)
    _, sizes, turn = np.linalg.svd(values @ rough, full_matrices=False)
    mix = np.hstack([flat, rough @ turn.T / sizes]) * np.sqrt(count)
    # Signs are arbitrary, so they are fixed by the last knot, which keeps them from depending on rounding.
    mix *= np.where(values[-1] @ mix < 0, -1, 1)
    return mix, np.append(np.zeros(flat.shape[1]), np.square(sizes[0] / sizes))
