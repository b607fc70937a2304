"""Learning te(), ti() and t2(): the products of some margins' bases, and penalties that are made of theirs."""

from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.formula.specials import Special
from glm_engine.terms.smooth_bases import Covariates, column_sums, learn_basis
from glm_engine.terms.smooth_forms import CUBIC, RADIAL
from glm_engine.terms.smooth_options import Margin
from glm_engine.terms.smooth_rows import Rows
from glm_engine.terms.surfaces import Tensor
from glm_engine.terms.turning import Spline, orthogonal_at_even_points


def learn_tensor(
    special: Special, each: list[Covariates], margins: list[Margin], rows: Rows, is_centred: bool
) -> tuple[Tensor, Array]:
    """With its penalties' diagonals.

    ti() centres its margins, which leaves the main effects out. te() and t2() leave out only the constant.
    """
    splines = [_learn_margin(special, numbers, margin) for numbers, margin in zip(each, margins, strict=True)]
    basis = Tensor(margins=[spline.basis for spline in splines])
    if special.function == "t2":
        roughness = np.array(_in_parts(splines, special.arguments.get("full", False)))
    else:
        roughness = np.array([_along_margin(splines, at) for at in range(len(splines))])
    if special.function == "ti" or not is_centred:
        return basis, roughness
    means = rows.values(range(basis.arity)).sum(partial(column_sums, basis)) / rows.size
    return Tensor(margins=basis.margins, means=means[1:].tolist()), roughness[:, 1:]


def _learn_margin(special: Special, numbers: Covariates, margin: Margin) -> Spline:
    """The roughness in one margin is summed over the others' coefficients, so it matters what those stand for.

    In mgcv they are a cubic spline's values at its knots, and any other curve's values at evenly spaced points.
    """
    spline = learn_basis(numbers, margin, margin.is_centred)
    if special.function == "t2":
        # In the other bases mgcv starts from flat columns that rounding has mixed, and which have one size already.
        return _with_principal_flat(spline, numbers) if margin.form.basis in RADIAL else spline
    if special.arguments.get("np", True) and margin.form.arity == 1 and margin.form.basis not in CUBIC:
        return orthogonal_at_even_points(spline, *numbers.points[0, [0, -1]])
    return spline


def _with_principal_flat(spline: Spline, numbers: Covariates) -> Spline:
    """t2() gives the flat columns one size over the rows. After the constant, they are their principal components."""
    count, shares = np.count_nonzero(spline.roughness == 0), numbers.distinct.counts / numbers.distinct.counts.sum()
    if count < 2:
        return spline
    flat = spline.basis.evaluate(*numbers.distinct.points)[:count]
    sizes = np.sqrt(np.square(flat) @ shares)
    _, components = np.linalg.eigh(np.cov(flat / sizes[:, None], aweights=shares, ddof=0))
    mix = np.eye(spline.basis.width)
    mix[:count, :count] = components / sizes[:, None]
    return spline._replace(basis=spline.basis.mixed(mix))


def _along_margin(splines: list[Spline], at: int) -> Array:
    """The roughness of each of the tensor's columns in one of its margins."""
    factors: list[Any] = [np.ones(len(spline.roughness)) for spline in splines]
    factors[at] = splines[at].roughness
    return np.asarray(reduce(np.kron, reversed(factors)))


def _in_parts(splines: list[Spline], is_full: bool) -> list[Array]:
    """t2() has a penalty for each choice of the margins' flat or rough columns, but none where all are flat.

    If it is full, each flat column is a choice of its own.
    """

    def choices(roughness: Array) -> list[tuple[Array, bool]]:
        is_flat = roughness == 0
        flat_parts = np.eye(len(roughness))[is_flat] if is_full else [1.0 * is_flat]
        return [*((part, False) for part in flat_parts), (roughness, True)]

    parts = []
    for chosen in product(*(choices(spline.roughness) for spline in reversed(splines))):
        factors, are_rough = zip(*chosen, strict=True)
        if any(are_rough):
            parts.append(reduce(np.kron, factors))
    return parts
