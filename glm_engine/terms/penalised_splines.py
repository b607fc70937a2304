"""The bases of smooths and their penalties, as mgcv defines them. Wood, Generalized Additive Models (2017), ch. 5."""

import math

import numpy as np
from numpy.polynomial import legendre, polynomial

from glm_engine.data.columns import Array
from glm_engine.terms.basis import Basis
from glm_engine.terms.kernels import Kernel
from glm_engine.terms.knots import Knots
from glm_engine.terms.smooth_forms import Form
from glm_engine.terms.surfaces import Radial, monomials, polynomials, squared_distances
from glm_engine.terms.turning import Spline, Turning

# A correlation's eigenvalues below this share of the largest are lost in rounding, here and in mgcv.
_LOST = 1e-13


def natural_spline(chosen: Knots, origin: float, size: int, order: int, turning: Turning) -> Spline:
    """The `size` smoothest directions of the natural splines on these knots: a thin plate regression spline.

    Its roughness lies in the derivative of this order. At 2, with `size` knots, it is the cubic regression spline.
    """
    knots = chosen.places[0]
    scale, degree = knots[-1] - knots[0], 2 * order - 1
    places = (knots - origin) / scale
    gaps = places[:, None] - places
    flat = np.stack([_expanded_power(places, power, degree) for power in range(order)], axis=2)
    weights = _leading_weights(Kernel(power=degree).factor * np.abs(gaps) ** degree, chosen.counts, flat[:, 0], size)
    # Σ weight · |x − knot|^degree, just right of each knot.
    wiggles = (np.where(gaps >= 0, 1.0, -1.0)[:, None] * _expanded_power(gaps, degree, degree)) @ weights
    pieces = np.concatenate([flat, wiggles], axis=2)
    raw = _continued(knots, pieces, order)
    root = _roughness_root(pieces[:-1, :, order:], np.diff(places), order)
    at_knots = pieces[:, 0] * np.sqrt(chosen.counts / chosen.counts.mean())[:, None]
    return turning.of(raw, turning.standardised(raw, at_knots), root)


def cyclic_spline(knots: Array, turning: Turning) -> Spline:
    """Cubic splines that repeat, so that the last knot is the first again."""
    from scipy.interpolate import CubicSpline

    period = knots[-1] - knots[0]
    places, values = (knots - knots[0]) / period, np.eye(len(knots), len(knots) - 1)
    values[:, 0] = 1
    pieces = CubicSpline(places, values, bc_type="periodic").c[::-1].transpose(1, 0, 2)
    raw = Basis.of(knots[1:-1], knots[:-1], period, pieces, cyclic=True)
    return turning.of(raw, values[:-1], _roughness_root(pieces[:, :, 1:], np.diff(places), 2))


def b_spline(every_knot: Array, size: int, form: Form, turning: Turning) -> Spline:
    """B-splines, whose roughness lies in a derivative or, for P-splines, in the differences of their coefficients.

    `every_knot` has as many beyond each end as the degree.
    """
    from scipy.interpolate import BSpline

    degree, order, is_cyclic = form.degree, form.order, form.basis == "cp"
    knots = every_knot[degree:-degree]
    low, scale = knots[0], knots[-1] - knots[0]
    # A cyclic basis ends with its first splines again.
    own = np.eye(size)[np.arange(len(knots) - 1 + degree) % size]
    splines, places = BSpline((every_knot - low) / scale, own, degree), (knots - low) / scale
    pieces = np.stack([splines(places, k) / math.factorial(k) for k in range(degree + 1)], axis=1)
    # So many places in each interval determine a spline.
    within = np.interp(np.linspace(0, 1, (degree + 1) * size), np.linspace(0, 1, len(places)), places)
    if form.basis == "bs":
        root = _roughness_root(pieces[:-1], np.diff(places), order)
        flat = np.linalg.lstsq(splines(within), np.vander(within, order, increasing=True))[0]
    else:
        root = np.diff(np.eye(size)[np.arange(size + order * is_cyclic) % size], order, axis=0)
        flat = np.vander(np.linspace(-1, 1, size), 1 if is_cyclic else order, increasing=True)
    _, sizes, directions = np.linalg.svd(root)
    rank = size - flat.shape[1]
    coefficients = np.hstack([flat, directions[:rank].T / sizes[:rank]])
    if is_cyclic:
        raw = Basis.of(knots[1:-1], knots[:-1], scale, pieces[:-1] @ coefficients, cyclic=True)
    else:
        raw = _continued(knots, pieces @ coefficients, 2)
    return turning.of(raw, coefficients if turning.squares else splines(within) @ coefficients, np.eye(rank))


def radial_spline(chosen: Knots, origin: Array, size: int, form: Form, turning: Turning) -> Spline:
    """The leading directions of a kernel on these knots, after some polynomials."""
    knots = chosen.places - origin[:, None]
    squares, flat = squared_distances(knots, knots), polynomials(knots, monomials(len(knots), form.order))
    kernel, count = form.kernel, flat.shape[1]
    if form.basis == "gp" and not form.has_range:
        kernel = kernel.replaced(range=math.sqrt(squares.max()))
    between = kernel.factor * kernel.at(squares)
    # A correlation is a penalty on any weights, and Duchon's kernel only on those orthogonal to the polynomials.
    if form.basis == "gp":
        wiggles = _leading_weights(between, chosen.counts, flat[:, :0], size - count)
    else:
        wiggles = _leading_weights(between, chosen.counts, flat, size)
    weights = np.zeros((count + len(wiggles), size))
    weights[:count, :count], weights[count:, count:] = np.eye(count), kernel.factor * wiggles
    lists = {"origin": origin.tolist(), "knots": knots.tolist(), "weights": weights.tolist()}
    raw = Radial(**lists, order=form.order, kernel=kernel)
    values = np.hstack([flat, between @ wiggles])
    if form.basis == "tp":
        values = turning.standardised(raw, values)
    elif turning.squares:  # mgcv leaves the columns of the others as they are.
        values = np.eye(size)
    penalty = wiggles.T @ between @ wiggles
    if form.basis == "gp" and penalty.diagonal().min() < _LOST * penalty.diagonal().max():
        raise np.linalg.LinAlgError
    return turning.of(raw, values, np.linalg.cholesky(penalty).T)


def _leading_weights(kernel: Array, counts: Array, flat: Array, size: int) -> Array:
    """Weights of the knots from the kernel's leading eigenvectors, that are orthogonal to the `flat` columns."""
    roots = np.sqrt(counts)[:, None]
    values, vectors = np.linalg.eigh(roots * kernel * roots.T)
    # They rise by eigenvalue, so that the reflections are mgcv's, and a shrinkage basis has the same least roughness.
    leading = roots * vectors[:, np.sort(np.argsort(-np.abs(values))[:size])]
    return np.asarray(leading @ np.linalg.qr(leading.T @ flat, "complete").Q[:, flat.shape[1] :])


def _expanded_power(x: Array, power: int, degree: int) -> Array:
    """(x + t)^power as a polynomial in t. Its coefficients, up to this degree, lie along a new second axis."""
    return np.stack([math.comb(power, k) * x ** max(power - k, 0) for k in range(degree + 1)], axis=1)


def _continued(knots: Array, pieces: Array, terms: int) -> Basis:
    """From the piece that starts at each knot. Beyond both ends it keeps so many terms: with 2 it goes on straight."""
    pieces = np.concatenate([pieces[:1], pieces])
    pieces[[0, -1], terms:] = 0
    return Basis.of(knots, np.append(knots[0], knots), knots[-1] - knots[0], pieces)


def _roughness_root(pieces: Array, lengths: Array, order: int) -> Array:
    """R, with RᵀR = ∫ g gᵀ for the derivative g of this order. Gauss's rule is exact for that on each piece."""
    derivatives = polynomial.polyder(pieces, order, axis=1)
    nodes, weights = legendre.leggauss(derivatives.shape[1])
    halves = lengths[:, None] / 2
    values = polynomial.polyvander(halves * (nodes + 1), len(nodes) - 1) @ derivatives
    weighted = values * np.sqrt(halves * weights)[:, :, None]
    return np.asarray(np.linalg.qr(weighted.reshape(-1, pieces.shape[2]), "r"))
