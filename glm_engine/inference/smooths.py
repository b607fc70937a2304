"""Of a fitted smooth: whether it matters, whether its basis is too small, and whether other terms can mimic it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.layout import ABSENT, Layout
from glm_engine.errors import quote
from glm_engine.families.special import chi2_tail
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.model.summary import Finding
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.problem import predictors
from glm_engine.terms.basis import Basis
from glm_engine.terms.knots import MOST_KNOTS
from glm_engine.terms.smooth import Smooth
from glm_engine.terms.surfaces import Radial, Tensor
from glm_engine.terms.variables import Number, Surface

# Along a curve, the residuals of about so many rows are summed in bands, so many for each column of the basis.
_CHECKED_ROWS, _BANDS_PER_COLUMN = 20_000, 3
# The p-value below which those sums show a pattern. It is low because a model may have many smooths.
_PATTERN = 1e-3
# Residuals below this share of the linear predictor are rounding errors, whose pattern means nothing.
_EXACT = 1e-10
# A surface has no such bands. If it uses this share of its columns, it is their number that holds it back.
_NEARLY_ALL = 0.9
# The share of a smooth that the other terms can mimic. mgcv's authors advise a look from here on.
_CONCURVITY = 0.8
_ROUNDING = 1e-14


class Component(NamedTuple):
    """A smooth, at one level of `by` if it has a factor."""

    name: str
    placed: Placed
    columns: Array
    positions: Array
    """In θ, over all classes."""


def components_of(placed: Placed, encoding: Encoding, layout: Layout) -> Iterator[Component]:
    ends = encoding.variables[placed.factors[0]].suffixes if placed.factors else [""]
    for end, columns in zip(ends, placed.by_cell, strict=True):
        positions = layout.positions[:, columns]
        yield Component(placed.name + end, placed, columns, positions[positions != ABSENT])


def smooth_statistics(fit: Fit, component: Component, root: Array) -> tuple[float, tuple[float, float]]:
    """Wood's (2013) test of f = 0: a Wald test on the directions that the penalty leaves most free.

    Their number is the trace of 2F − F², for F = (H + S)⁻¹ H. Its fraction enters through the last two, with either
    sign, which gives two statistics. Both have the mean and variance of χ² with that many degrees of freedom.
    """
    assert fit.point.hessian is not None
    own, factorization, strengths = component.positions, fit.factorization, fit.problem.strengths
    if not len(own):  # With no penalty, all of its columns may be aliased.
        return 0, (np.nan, np.nan)
    # 2F − F² = I − ((H + S)⁻¹ S)², and S does not join a smooth to any other term.
    inverse = factorization.extended(factorization.dense_inverse[:, own])
    penalty = strengths.matrix
    shrinkage = penalty[own][:, own].multiply(inverse.T @ (penalty @ inverse)).sum()
    rank = len(own) - factorization.freedom_lost()[own].sum() - shrinkage

    # The directions are those of the smooth's values at the rows, most uncertain first.
    values, vectors = np.linalg.eigh(fit.point.hessian.dense[np.ix_(own, own)])
    to_rows = (vectors * np.sqrt(np.maximum(values, 0))).T
    directions, errors, _ = np.linalg.svd(to_rows @ root, full_matrices=False)
    usable = np.count_nonzero(errors > np.sqrt(_ROUNDING) * errors[0])
    if not usable:
        return 0, (np.nan, np.nan)
    z = (to_rows @ fit.theta[own]) @ directions[:, :usable] / errors[:usable]

    rank = float(np.clip(rank, 1, usable))
    whole, fraction = int(rank), rank % 1
    statistic, either = z[:whole] @ z[:whole], 0.0
    if fraction:
        statistic += fraction * z[whole] ** 2
        either = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
    return rank, (statistic - either, statistic + either)


def smooth_findings(fit: Fit, encoding: Encoding, freedom: Array) -> Iterator[Finding]:
    smooths = [placed for placed in encoding.placed if isinstance(placed.term, Smooth)]
    components = [component for placed in smooths for component in components_of(placed, encoding, fit.problem.layout)]
    patterns = _residual_patterns(fit, encoding, components, freedom)
    yield from _curves_beside_a_common_one(smooths, encoding)
    for component in components:
        name, columns = quote(component.name), encoding.variables[component.placed.numbers[0]].columns
        if sign := _sign_of_small_basis(component, freedom, patterns):
            message = f"{name} {sign}, so its basis may be too small for the true shape. Raise its `k`."
            if _has_thinned_knots(component, encoding):
                message += " Its knots are fewer than mgcv's, and at this `k` its fit may differ from that package's."
            yield Finding(code="small_basis", message=message, columns=columns)
        # At one level of `by` the level's own coefficient would pass for a rival. A lasso has no fixed penalty.
        if component.placed.factors or not fit.active.all():
            continue
        if (share := _concurvity(fit, encoding, component)) > _CONCURVITY:
            yield Finding(
                code="concurvity",
                message=f"The other terms can mimic {share:.0%} of {name}, so its shape and its test are unstable, "
                "although the predictions are not. To read it alone, leave out the terms that resemble it.",
                columns=columns,
            )


def _curves_beside_a_common_one(smooths: list[Placed], encoding: Encoding) -> Iterator[Finding]:
    """In R, `s(x) + s(x, by=g)` mostly has an ordered factor, which cannot be told from the rows."""
    common = {placed.name for placed in smooths}
    for placed in smooths:
        curve = encoding.variables[placed.numbers[0]].name
        assert isinstance(placed.term, Smooth)
        if placed.factors and curve in common and not placed.term.shares_strengths:
            factor = encoding.variables[placed.factors[0]]
            yield Finding(
                code="curve_for_first_level",
                message=f"Beside {quote(curve)}, every level of {quote(factor.name)} has a curve of its own. If the "
                "factor is ordered in R, mgcv gives the first level none, and its fit differs a little.",
                columns=factor.columns,
            )


def _has_thinned_knots(component: Component, encoding: Encoding) -> bool:
    surface = encoding.variables[component.placed.numbers[0]]
    basis = surface.basis if isinstance(surface, Surface) else None
    parts = basis.margins if isinstance(basis, Tensor) else [basis]
    return any(isinstance(part, Radial) and len(part.knots[0]) >= MOST_KNOTS[part.arity] for part in parts)


def _sign_of_small_basis(component: Component, freedom: Array, patterns: dict[str, bool]) -> str | None:
    assert isinstance(component.placed.term, Smooth)
    if component.placed.term.saturates:
        return None
    if component.name in patterns:
        return "leaves a pattern in the residuals" if patterns[component.name] else None
    if not component.placed.term.roughness:  # With no penalty, it uses all of its columns.
        return None
    edf, size = freedom[component.positions].sum(), len(component.positions)
    return f"uses {edf:.1f} of its {size} degrees of freedom" if size > 2 and edf > _NEARLY_ALL * size else None


def _concurvity(fit: Fit, encoding: Encoding, component: Component) -> float:
    """The share of the fitted smooth's variance that the other terms, under their own penalties, could take over."""
    hessian, strengths, own = fit.point.hessian, fit.problem.strengths, component.positions
    assert hessian is not None
    theta = fit.theta[own]
    whole = theta @ hessian.dense[np.ix_(own, own)] @ theta
    if len(constants := _constants(fit, encoding)):
        pulls = np.array([hessian @ constant for constant in constants])
        across = pulls[:, own] @ theta
        whole -= across @ np.linalg.lstsq(pulls @ constants.T, across)[0]
    inverse = strengths.added_to(hessian).forced().dense_inverse[np.ix_(own, own)]
    alone = theta @ Cholesky.forced(inverse).solve(theta) - theta @ strengths.times(fit.theta)[own]
    return float(np.clip(1 - alone / whole, 0, 1)) if whole > 0 else 0.0


def _constants(fit: Fit, encoding: Encoding) -> Array:
    """The directions of θ that only shift a predictor: intercepts or absorbed levels, and shapes such as thresholds."""
    layout = fit.problem.layout
    span = encoding.spanning_terms[0].span if encoding.spanning_terms else slice(1)
    runs = (run[run != ABSENT] for run in layout.positions[:, span])
    return np.array([np.bincount(run, minlength=layout.size) for run in runs if len(run)], float)


def _residual_patterns(fit: Fit, encoding: Encoding, components: list[Component], freedom: Array) -> dict[str, bool]:
    """For each smooth of one number, whether the residuals depend on that number."""
    problem, layout, family = fit.problem, fit.problem.layout, fit.problem.family
    components = [component for component in components if _basis_of_one_number(component, encoding)]
    if not components or layout.coding.remainders:
        return {}
    # The blocks do not keep the number, but the first two columns of its basis give its order.
    leading = [column for component in components for column in component.columns[:2]]
    selector = np.zeros((len(leading), layout.coding.width))
    selector[np.arange(len(leading)), leading] = 1
    selector, coefficients = layout.coding.expand(selector), problem.coefficients(fit.theta)
    stride, active = -(-problem.rows.count // _CHECKED_ROWS), layout.active

    def read(block: Block) -> tuple[Array, Array]:
        block = block.take(np.arange(-block.first % stride, len(block.weight), stride))
        eta = predictors(family, coefficients, block)
        found = family.derive(block.y, eta, "expected")
        slope, curvature = (np.array([part[at] for at in active]) for part in (found.slope, found.diagonal))
        residuals = slope * np.sqrt(block.weight / np.maximum(curvature, 1e-300))
        residuals[np.abs(slope) < _EXACT * curvature * np.abs(eta[0]).max(initial=0)] = 0
        return residuals, block.times(selector)

    residuals, columns = map(np.hstack, zip(*problem.rows.blocks.collect(read), strict=True))
    patterns = {}
    for component, first, second in zip(components, columns[::2], columns[1::2], strict=True):
        basis, rows = _basis_of_one_number(component, encoding), (first != 0) | (second != 0)
        # A cycle begins with something like a sine and a cosine, and any other basis with the number itself.
        places = np.arctan2(first, second) if basis and basis.cyclic else first
        bands, edf = _BANDS_PER_COLUMN * len(component.columns), freedom[component.positions].sum() / len(active)
        patterns[component.name] = any(_has_pattern(own[rows], places[rows], bands, edf) for own in residuals)
    return patterns


def _basis_of_one_number(component: Component, encoding: Encoding) -> Basis | None:
    number, *others = (encoding.variables[at] for at in component.placed.numbers)
    return number.basis if isinstance(number, Number) and not others else None


def _has_pattern(residuals: Array, places: Array, bands: int, edf: float) -> bool:
    """A χ² test of the residuals' sums in bands of about equally many rows."""
    if not residuals.any():
        return False
    residuals = residuals / np.abs(residuals).max()
    edges = np.quantile(places, np.linspace(0, 1, bands + 1)[1:-1])
    band = np.unique(edges.searchsorted(places), return_inverse=True)[1]
    sums, squares, counts = (np.bincount(band, part) for part in (residuals, np.square(residuals), None))
    # A band's own squares guard against uneven noise, and the pooled ones against a band that has no rare event.
    variances = np.maximum(squares, counts * squares.sum() / len(residuals))
    return bool(chi2_tail(max(len(sums) - edf, 1), np.sum(np.square(sums) / variances)) < _PATTERN)
