"""How far an update is from a fit of all the rows.

An update knows the earlier rows' gradient only as a straight line in θ. The new rows show how such a gradient bends
between the old θ and the new. Scaled up to the earlier rows, that bend is what the update missed, and a Newton step on
it leads to the refit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.solvers.problem import Problem, predictors
from glm_engine.solvers.strengths import Strengths

# So many of the earlier rows are mixed in, for the directions about which the new rows say little.
_BORROWED_ROWS = 1.0


class Drift(NamedTuple):
    """It is carried from one update to the next, because many small ones go as far astray as one large one."""

    missed: Array
    """The earlier rows' true gradient, less the one that is remembered."""
    lag: Array
    """θ, less the mean of the points at which the rows' curvature was taken."""
    excess: float
    """The share by which the rows' observed curvature exceeds the expected one, which is what is remembered."""

    def after(self, new: Problem, start: Array, end: Array, earlier: Array, total: Array, rows: int) -> "Drift":
        """`earlier` is the Hessian of the earlier `rows`, and `total` that with the new ones."""
        moved, like_earlier = end - start, _as_fitted(new, start)
        before, after = like_earlier.at(start, "observed"), like_earlier.at(end)
        if before.hessian is None or after.loss == np.inf:
            return Drift(np.full(len(end), np.inf), self.lag, self.excess)
        at_anchor = like_earlier.at(start - self.lag, "observed").hessian if self.lag.any() else None
        curvature = (at_anchor or before.hessian).dense
        bend = after.gradient - before.gradient - curvature @ moved
        borrowed = earlier * (_BORROWED_ROWS / rows)
        if (factor := Cholesky.of(curvature + borrowed)) is None:
            expected = like_earlier.at(start, "expected").hessian or before.hessian
            factor = Cholesky.forced(expected.dense + borrowed)
        missed = self.missed + earlier @ (factor.solve(bend) + self.excess * moved)
        lag = Cholesky.forced(total).solve(earlier @ (self.lag + moved))
        # Later updates that matter will go on in the same direction, so the excess is measured along it.
        observed = (1 + self.excess) * earlier + (new.at(end, "observed").hessian or before.hessian).dense
        excess = float(lag @ (observed - total) @ lag / (lag @ total @ lag))
        return Drift(missed, lag, excess if np.isfinite(excess) else self.excess)

    def in_standard_errors(self, total: Array, theta: Array, strengths: Strengths, dispersion: float) -> float:
        """The largest gap in a coefficient, or in the mean prediction over a column's rows."""
        active = (theta != 0) | (strengths.lasso == 0)
        information, missed = (total + np.diag(strengths.ridge))[np.ix_(active, active)], self.missed[active]
        root = Cholesky.forced(information).root()
        in_coefficients = root @ (missed @ root) / np.linalg.norm(root, axis=1)
        in_predictions = missed / np.sqrt(information.diagonal())
        return float(np.abs([in_coefficients, in_predictions]).max(initial=0) / np.sqrt(dispersion))


def _as_fitted(problem: Problem, theta: Array) -> Problem:
    """The rows with the targets that θ expects, as the earlier rows had on average."""
    family, table = problem.family, problem.coefficients(theta)

    def fitted(block: Block) -> Block:
        return block._replace(y=family.expected(block.y, predictors(family, table, block)))

    return problem.on(replace(problem.rows, blocks=problem.rows.blocks.map(fitted)))
