"""Profile bounds from the loss's third and fourth derivatives, in one pass for many coefficients.

Let t count standard errors along a coefficient's path, z be what that adds to a row's η, and w₃, w₄ be the row's third
and fourth derivatives. With a = Σ w₃ z³, g = Σ w₃ z² x and b = Σ w₄ z⁴ − 3 (gᵀ V g − a²), the profile is
t²/2 + a t³/6 + b t⁴/24. It reaches r²/2 at t = r − a r²/6 + (5 a²/72 − b/24) r³.
"""

from functools import partial

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.families.base import Family, Predictors
from glm_engine.linalg.compiling import kernel
from glm_engine.solvers.firth import FirthProblem
from glm_engine.solvers.problem import Point, Problem

# On fewer rows than this, a few dozen passes for each coefficient take no time to speak of.
_SERIES_ROWS = 10_000
# If one standard error changes no row's curvature by more than this share, a bound is good to 0.001 of one.
_MOST_BEND = 0.25
# Up to this share, the series is still a better start for a search than Wald's bound.
_USEFUL_BEND = 0.6
# The step in η of the differences of the curvature. Where η must keep its sign, it is this share of η.
_STEP = 0.01
_PATHS_AT_ONCE = 64


def series_bounds(
    problem: Problem, optimum: Point, paths: Array, dispersion: float, critical: float
) -> tuple[Array, Array]:
    """For each column of `paths`, how many standard errors away its two bounds are; and whether that can be trusted."""
    count, layout = paths.shape[1], problem.layout
    wald = np.full((count, 2), critical)
    has_one_predictor = problem.family.predictors == 1 and not layout.shapes
    if problem.rows.count < _SERIES_ROWS or not has_one_predictor or isinstance(problem, FirthProblem):
        return wald, np.zeros(count, bool)
    parts = [_moments(problem, optimum, paths[:, at : at + _PATHS_AT_ONCE]) for at in range(0, count, _PATHS_AT_ONCE)]
    third, fourth, pulled, bend = np.hstack(parts)
    a = third / dispersion
    b = (fourth - 3 * pulled) / dispersion + 3 * a * a
    skew, reach = a * critical**2 / 6, critical + (5 * a * a / 72 - b / 24) * critical**3
    series = np.column_stack([reach + skew, reach - skew])
    return np.where(bend[:, None] < _USEFUL_BEND, series, wald), bend < _MOST_BEND


def _moments(problem: Problem, optimum: Point, paths: Array) -> Array:
    """At dispersion 1: Σ w₃ z³, Σ w₄ z⁴, gᵀ H⁻¹ g, and the largest change in a row's curvature."""
    layout, coding = problem.layout, problem.layout.coding
    changes = np.ascontiguousarray(coding.expand(layout.scattered(paths)[0].T).T)
    sums = problem.total(optimum.theta, partial(_of_block, problem.family, changes))
    assert optimum.hessian is not None
    pull = coding.fold(sums.pull.T).T[layout.columns]
    pulled = np.einsum("pk,pk->k", pull, optimum.hessian.forced().solve(pull))
    return np.array([np.einsum("pk,pk->k", pull, paths), sums.fourth, pulled, sums.bend])


class _Sums:
    def __init__(self, columns: int, paths: int) -> None:
        self.pull, self.fourth, self.bend = np.zeros((columns, paths)), np.zeros(paths), np.zeros(paths)

    def __add__(self, other: "_Sums") -> "_Sums":
        self.pull += other.pull
        self.fourth += other.fourth
        self.bend = np.maximum(self.bend, other.bend)
        return self


def _of_block(family: Family, changes: Array, block: Block, eta: Predictors) -> _Sums:
    step = _STEP if family.link.takes_zero else _STEP * np.abs(eta[0])
    below, at, above = (
        family.derive(block.y, [eta[0] + side * step, *eta[1:]], "observed").diagonal[0] for side in (-1, 0, 1)
    )
    third, fourth = (above - below) / (2 * step), (above - 2 * at + below) / step**2
    # The observed curvature may pass through 0, so changes are measured against the expected one too.
    is_canonical = family.link.name == family.canonical
    size = at if is_canonical else np.maximum(np.abs(at), family.derive(block.y, eta, "expected").diagonal[0])
    size = np.maximum(size, 1e-300)
    rate = np.maximum(np.abs(third) / size, np.sqrt(np.abs(fourth) / size))
    design, sums = block.design.sparse(len(changes)), _Sums(*changes.shape)
    by_row = np.array([third * block.weight, fourth * block.weight, rate])
    _add_rows(design.indptr, design.indices, design.data, changes, by_row, sums.pull, sums.fourth, sums.bend)
    return sums


@kernel
def _add_rows(
    starts: Array,
    columns: Array,
    entries: Array,
    changes: Array,
    by_row: Array,
    pull: Array,
    fourth: Array,
    bend: Array,
) -> None:
    """The first three are a CSR matrix. Each row's z is formed for all paths, used, and never stored."""
    z = np.empty(changes.shape[1])
    for row in range(len(starts) - 1):
        w3, w4, rate = by_row[0, row], by_row[1, row], by_row[2, row]
        z[:] = 0
        for at in range(starts[row], starts[row + 1]):
            entry, column = entries[at], columns[at]
            for path in range(len(z)):
                z[path] += entry * changes[column, path]
        for path in range(len(z)):
            square, change = z[path] * z[path], rate * abs(z[path])
            fourth[path] += w4 * square * square
            bend[path] = change if change > bend[path] else bend[path]
            z[path] = w3 * square
        for at in range(starts[row], starts[row + 1]):
            entry, column = entries[at], columns[at]
            for path in range(len(z)):
                pull[column, path] += entry * z[path]
