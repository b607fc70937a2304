"""What can be said of a fitted smooth: whether it matters, whether its basis is too small, and whether it stands alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.layout import ABSENT, Layout
from glm_engine.errors import quote
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.model.summary import Finding
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import predictors
from glm_engine.terms.smooth import Smooth
from glm_engine.terms.variables import Number

# A smooth that uses this share of its columns is held back by their number, and not by its penalty.
_NEARLY_ALL = 0.9
# The residuals of neighbours along a smooth are compared on about so many rows. This z is passed once in 30,000 fits.
_CHECKED_ROWS, _ALIKE = 5000, 4.0
# The share of a smooth that the other terms can mimic. mgcv's authors advise a look from here on.
_CONCURVITY = 0.8
_ROUNDING = 1e-14


class Curve(NamedTuple):
    """A smooth, at one level of `by` if it has a factor."""

    name: str
    placed: Placed
    columns: Array
    positions: Array
    """In θ, over all classes."""


def curves_of(placed: Placed, encoding: Encoding, layout: Layout) -> Iterator[Curve]:
    ends = encoding.variables[placed.factors[0]].suffixes if placed.factors else [""]
    for end, columns in zip(ends, placed.by_cell, strict=True):
        positions = layout.positions[:, columns]
        yield Curve(placed.name + end, placed, columns, positions[positions != ABSENT])


def smooth_statistics(fit: Fit, curve: Curve, root: Array) -> tuple[float, tuple[float, float]]:
    """Wood's (2013) test of f = 0: a Wald test on the directions that the penalty leaves most free.

    Their number is the trace of 2F − F², for F = (H + S)⁻¹ H. Its fraction enters through the last two, with either
    sign, which gives two statistics. Both have the mean and variance of χ² with that many degrees of freedom.
    """
    assert fit.point.hessian is not None
    own, factorization, ridge = curve.positions, fit.factorization, fit.problem.strengths.ridge
    inverse = factorization.extended(factorization.dense_inverse[:, own])
    rank = len(own) - factorization.freedom_lost()[own].sum() - ridge @ np.square(inverse) @ ridge[own]
    values, vectors = np.linalg.eigh(fit.point.hessian.dense[np.ix_(own, own)])
    to_rows = (vectors * np.sqrt(np.maximum(values, 0))).T
    directions, sizes, _ = np.linalg.svd(to_rows @ root, full_matrices=False)
    if not (usable := np.count_nonzero(sizes > np.sqrt(_ROUNDING) * sizes[0])):
        return 0, (np.nan, np.nan)
    z, rank = (to_rows @ fit.theta[own]) @ directions[:, :usable] / sizes[:usable], float(np.clip(rank, 1, usable))
    whole, fraction = int(rank), rank % 1
    statistic = z[:whole] @ z[:whole] + (fraction * z[whole] ** 2 if fraction else 0)
    either = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole] if fraction else 0
    return rank, (statistic - either, statistic + either)


def smooth_findings(fit: Fit, encoding: Encoding, freedom: Array) -> Iterator[Finding]:
    smooths = [placed for placed in encoding.placed if isinstance(placed.term, Smooth)]
    curves = [curve for placed in smooths for curve in curves_of(placed, encoding, fit.problem.layout)]
    alike = _neighbours_alike(fit, encoding, curves) if curves else {}
    for curve in curves:
        term, columns = curve.placed.term, encoding.variables[curve.placed.numbers[0]].columns
        edf, size = freedom[curve.positions].sum(), len(curve.positions)
        is_full, is_rippled = size > 2 and edf > _NEARLY_ALL * size, alike.get(curve.name, 0) > _ALIKE
        if isinstance(term, Smooth) and not term.saturates and (is_full or is_rippled):
            sign = (
                f"uses {edf:.1f} of its {size} degrees of freedom" if is_full else "leaves a pattern in the residuals"
            )
            message = f"{quote(curve.name)} {sign}, so its basis may be too small for the true shape. Raise its `k`."
            yield Finding(code="small_basis", message=message, columns=columns)
        if not curve.placed.factors and fit.active.all() and (share := _concurvity(fit, curve)) > _CONCURVITY:
            yield Finding(
                code="concurvity",
                message=f"The other terms can mimic {share:.0%} of {quote(curve.name)}, so its shape and its test are "
                "unstable, although the predictions are not. To read it alone, leave out the terms that resemble it.",
                columns=columns,
            )


def _concurvity(fit: Fit, curve: Curve) -> float:
    """The share of the fitted smooth's variance that the other terms, under their own penalties, could take over."""
    assert fit.point.hessian is not None
    own, dense, layout = curve.positions, fit.point.hessian.dense, fit.problem.layout
    theta, information = fit.theta[own], dense[np.ix_(own, own)]
    whole, intercepts = theta @ information @ theta, layout.positions[: layout.predictors, 0]
    if len(intercepts := intercepts[intercepts != ABSENT]):
        across = dense[np.ix_(intercepts, own)] @ theta
        whole -= across @ np.linalg.lstsq(dense[np.ix_(intercepts, intercepts)], across)[0]
    inverse = fit.problem.strengths.added_to(fit.point.hessian).forced().dense_inverse[np.ix_(own, own)]
    alone = theta @ Cholesky.forced(inverse).solve(theta) - fit.problem.strengths.ridge[own] @ np.square(theta)
    return float(np.clip(1 - alone / whole, 0, 1)) if whole > 0 else 0.0


def _neighbours_alike(fit: Fit, encoding: Encoding, curves: list[Curve]) -> dict[str, float]:
    """For each smooth of one number, the z of the correlation between residuals that are neighbours along it.

    Such a basis begins with the number itself, standardised, so the blocks need not keep the column.
    """
    problem, layout, family = fit.problem, fit.problem.layout, fit.problem.family

    def is_along_a_number(placed: Placed) -> bool:
        number = encoding.variables[placed.numbers[0]]
        return (
            len(placed.numbers) == 1 and isinstance(number, Number) and bool(number.basis and not number.basis.cyclic)
        )

    if not (curves := [curve for curve in curves if is_along_a_number(curve.placed)]) or layout.coding.remainders:
        return {}
    firsts = np.zeros((len(curves), layout.coding.width))
    firsts[np.arange(len(curves)), [curve.columns[0] for curve in curves]] = 1
    firsts, coefficients = layout.coding.expand(firsts), problem.coefficients(fit.theta)
    stride, at = -(-problem.rows.count // _CHECKED_ROWS), int(layout.active[0])

    def read(block: Block) -> Array:
        block = block.take(np.arange(-block.first % stride, len(block.weight), stride))
        found = family.derive(block.y, predictors(family, coefficients, block), "expected")
        residuals = found.slope[at] * np.sqrt(block.weight / np.maximum(found.diagonal[at], 1e-300))
        return np.vstack([residuals, block.times(firsts)])

    residuals, *numbers = np.hstack(problem.rows.blocks.collect(read))
    # Rows of one value may be alike for another reason, such as a file sorted by group. So ties are broken at random.
    shuffle, alike = np.random.default_rng(0).permutation(len(residuals)), {}
    for curve, x in zip(curves, numbers, strict=True):
        rows = shuffle[x[shuffle] != 0]
        ordered = residuals[rows[np.argsort(x[rows], kind="stable")]]
        products = ordered[1:] * ordered[:-1]
        alike[curve.name] = float(products.sum() / np.sqrt(products @ products)) if products.any() else 0.0
    return alike
