"""The bases of smooths, as mgcv defines them, each turned so that its roughness penalty is diagonal.

A basis then runs from its smoothest function to its roughest. Wood, Generalized Additive Models (2017), chapter 5.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.terms.basis import Basis
from glm_engine.terms.surfaces import ThinPlate, thin_plate_kernel

Means = Callable[[Basis | ThinPlate], Array]
"""A number for each of a basis's columns."""


class Turning(NamedTuple):
    """How a basis is turned into the columns of a model."""

    centre: Means | None
    """What is taken off each column, as the constant is left out. None keeps the constant."""
    moments: tuple[Means, Means] | None = None
    """Each column's mean and mean square. With them, the rough columns are set apart from the flat ones as in mgcv.

    A fit depends on that only if the flat ones are penalised too, or are not integrated out.
    """
    shrinkage: float = 0.0
    """The roughness that the flat columns are given, as a share of the least of the others."""


class Spline(NamedTuple):
    basis: Basis
    roughness: Array
    """Of each column: ∫ f″², up to a common factor."""


def natural_spline(knots: Array, size: int, turning: Turning) -> Spline:
    """The `size` smoothest directions of the natural cubic splines on these knots: a thin plate regression spline.

    With as many knots as that, it is the cubic regression spline.
    """
    scale = knots[-1] - knots[0]
    places = (knots - knots[0]) / scale
    gaps = places[:, None] - places
    weights = _leading_weights(np.abs(gaps) ** 3, np.column_stack([np.ones(len(knots)), places]), size)
    # Σ weight · |x − knot|³ and its derivatives, just right of each knot.
    side = np.where(gaps >= 0, 1.0, -1.0)
    wiggles = np.stack([side * gaps**3, 3 * side * gaps**2, 3 * side * gaps, side], axis=1) @ weights
    # A piece holds each power's coefficient in each column. The constant and the number itself come first.
    lines = np.zeros((len(knots), 4, 2))
    lines[:, 0, 0], lines[:, 0, 1], lines[:, 1, 1] = 1, places, 1
    pieces = np.concatenate([lines, wiggles], axis=2)
    # Beyond both ends it goes on straight.
    pieces = np.concatenate([pieces[:1], pieces])
    pieces[[0, -1], 2:] = 0
    raw = Basis.of(knots, np.append(knots[0], knots), scale, pieces)
    values = _standardised(raw, 2, turning.moments) if turning.moments else raw.evaluate(knots).T
    return _diagonalised(raw, values, _roughness_root(pieces[1:-1, :, 2:], np.diff(places)), turning)


def linear_spline(knots: Array, size: int, turning: Turning) -> Spline:
    """The thin plate regression spline whose roughness is ∫ f′². It is made of lines, and is level beyond the ends."""
    scale = knots[-1] - knots[0]
    places = (knots - knots[0]) / scale
    distances, constant = np.abs(places[:, None] - places), np.ones((len(knots), 1))
    heights = np.hstack([constant, distances @ _leading_weights(-distances, constant, size)])
    lengths = np.diff(places)[:, None]
    slopes = np.diff(heights, axis=0) / lengths
    pieces = np.stack([np.vstack([heights[:1], heights]), np.pad(slopes, ((1, 1), (0, 0)))], axis=1)
    raw = Basis.of(knots, np.append(knots[0], knots), scale, pieces)
    values = _standardised(raw, 1, turning.moments) if turning.moments else heights
    root = np.asarray(np.linalg.qr(slopes[:, 1:] * np.sqrt(lengths), "r"))
    return _diagonalised(raw, values, root, turning)


def cyclic_spline(knots: Array, turning: Turning) -> Spline:
    """Cubic splines that repeat, so that the last knot is the first again."""
    from scipy.interpolate import CubicSpline

    period = knots[-1] - knots[0]
    places, values = (knots - knots[0]) / period, np.eye(len(knots), len(knots) - 1)
    values[:, 0] = 1
    pieces = CubicSpline(places, values, bc_type="periodic").c[::-1].transpose(1, 0, 2)
    raw = Basis.of(knots[1:-1], knots[:-1], period, pieces, cyclic=True)
    return _diagonalised(raw, values[:-1], _roughness_root(pieces[:, :, 1:], np.diff(places)), turning)


def p_spline(low: float, high: float, size: int, orders: tuple[int, int], cyclic: bool, turning: Turning) -> Spline:
    """B-splines on even knots, whose roughness lies in the differences of their coefficients.

    `orders` are mgcv's `m`: the degree less 1, and the order of the differences.
    """
    from scipy.interpolate import BSpline

    degree, differences = orders[0] + 1, orders[1]
    count = size if cyclic else size - degree
    # A cyclic basis ends with its first splines again.
    own = np.eye(size)[np.arange(count + degree) % size]
    steps = np.diff(np.eye(size)[np.arange(size + differences * cyclic) % size], differences, axis=0)
    flat = np.vander(np.linspace(-1, 1, size), 1 if cyclic else differences, increasing=True)
    _, sizes, directions = np.linalg.svd(steps)
    rank = size - flat.shape[1]
    coefficients = np.hstack([flat, directions[:rank].T / sizes[:rank]])
    splines = BSpline(np.arange(-degree, count + degree + 1) / count, own @ coefficients, degree)
    places = np.arange(count + 1) / count
    pieces = np.stack([splines(places, k) / math.factorial(k) for k in range(degree + 1)], axis=1)
    knots = low + (high - low) * places
    if cyclic:
        raw = Basis.of(knots[1:-1], knots[:-1], high - low, pieces[:-1], cyclic=True)
    else:  # Beyond both ends it goes on straight.
        pieces = np.concatenate([pieces[:1], pieces])
        pieces[[0, -1], 2:] = 0
        raw = Basis.of(knots, np.append(low, knots), high - low, pieces)
    values = coefficients if turning.moments else raw.evaluate(np.linspace(low, high, (degree + 1) * size)).T
    return _diagonalised(raw, values, np.eye(rank), turning)


def thin_plate(knots: Array, size: int, turning: Turning) -> tuple[ThinPlate, Array]:
    """The thin plate regression spline of two numbers, and its columns' roughness. `knots` has two rows."""
    origin = knots.mean(axis=1)
    knots = knots - origin[:, None]
    kernel, planes = thin_plate_kernel(knots, knots), np.column_stack([np.ones(knots.shape[1]), knots.T])
    wiggles = _leading_weights(kernel, planes, size)
    # The plane's three columns come first, and have no roughness.
    weights = np.zeros((3 + len(wiggles), size))
    weights[:3, :3], weights[3:, 3:] = np.eye(3), wiggles
    raw = ThinPlate(origin=origin.tolist(), knots=knots.tolist(), weights=weights.tolist())
    root = np.linalg.cholesky(wiggles.T @ kernel @ wiggles).T
    values = _standardised(raw, 3, turning.moments) if turning.moments else np.hstack([planes, kernel]) @ weights
    mix, roughness = _turned(raw, values, root, turning)
    return ThinPlate(origin=raw.origin, knots=raw.knots, weights=(weights @ mix).tolist()), roughness


def _leading_weights(kernel: Array, polynomials: Array, size: int) -> Array:
    """Weights of the knots from the kernel's leading eigenvectors, that are orthogonal to the polynomials."""
    values, vectors = np.linalg.eigh(kernel)
    # They rise by eigenvalue, so that the reflections are mgcv's, and a shrinkage basis has the same least roughness.
    leading = vectors[:, np.sort(np.argsort(-np.abs(values))[:size])]
    return np.asarray(leading @ np.linalg.qr(leading.T @ polynomials, "complete").Q[:, polynomials.shape[1] :])


def _roughness_root(pieces: Array, lengths: Array) -> Array:
    """R, with RᵀR = ∫ f″ f″ᵀ. On each piece f″ is a line: the sum of its mean and its tilt, which are orthogonal."""
    lengths = lengths[:, None]
    rise = 6 * pieces[:, 3] * lengths
    mean = 2 * pieces[:, 2] + rise / 2
    return np.asarray(np.linalg.qr(np.vstack([mean * np.sqrt(lengths), rise * np.sqrt(lengths / 12)]), "r"))


def _standardised(raw: Basis | ThinPlate, flat: int, moments: tuple[Means, Means]) -> Array:
    """From a thin plate's coefficients to mgcv's, whose numbers are centred and whose columns have the same size."""
    means, squares = (moment(raw) for moment in moments)
    shifts = np.where(np.arange(raw.width) < flat, means, 0)
    shifts[0] = 0
    values = np.diag(np.sqrt(squares - np.square(shifts)))
    values[0] += shifts
    return values


def _diagonalised(raw: Basis, values: Array, root: Array, turning: Turning) -> Spline:
    mix, roughness = _turned(raw, values, root, turning)
    return Spline(raw.mixed(mix), roughness)


def _turned(raw: Basis | ThinPlate, values: Array, root: Array, turning: Turning) -> tuple[Array, Array]:
    centre = turning.centre(raw) if turning.centre else None
    if not turning.shrinkage:
        return _smoothest_first(values, root, centre)
    mix, roughness = _smoothest_first(values, root, None)
    roughness = np.maximum(roughness, turning.shrinkage)
    if centre is None:
        return mix, roughness
    # The constant is now penalised too, so centring mixes the columns, and they are turned once more.
    centred = np.linalg.qr((centre @ mix)[:, None], "complete").Q[:, 1:]
    root = np.asarray(np.linalg.qr(np.sqrt(roughness)[:, None] * centred, "r"))
    turn, roughness = _smoothest_first(values @ mix @ centred, root, None)
    return mix @ centred @ turn, roughness


def _smoothest_first(values: Array, root: Array, means: Array | None) -> tuple[Array, Array]:
    """Mixes of the columns that are orthogonal at the knots and under the penalty too; and the roughness of each.

    The first column is the constant, and `root` covers the last ones: those that have any roughness. Each mix has a
    mean square of 1 at the knots. Other `values` than those at the knots give another sense of orthogonal.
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
