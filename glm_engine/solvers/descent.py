"""How the descent loop is driven: from a sample first, on a working set, or in from a boundary."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glm_engine.blocks import sampling
from glm_engine.blocks.block import Block
from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.solvers.control import Control, Objective, Penalty, Solution
from glm_engine.solvers.likelihood import Likelihood, Point
from glm_engine.solvers.newton import newton
from glm_engine.solvers.rank import Rank
from glm_engine.solvers.start import rough_point
from glm_engine.solvers.stochastic import batch_steps, row_steps

# A lasso with more coefficients than this is fitted on a working set, which takes in at least so many at a time.
_SCREEN_ABOVE = 600
_LEAST_ENTERING = 50
# A sample settles the rank if it has this many rows for each coefficient, and this many at the rarest level.
_ROWS_PER_COEFFICIENT = 20
_ROWS_TO_SETTLE = 30
# A level's estimate from fewer sampled rows than this is a worse start than 0.
_ROWS_TO_START = 1000
_MARGINS = (0.3, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10)
# A ridge fit by gradients alone takes about this many passes.
_FIRST_ORDER_COST = 300


def sample_of(rows: Rows, drawn: Shards[Block], size: int) -> Rows:
    """The drawn rows, if they say enough about each of `size` coefficients; else all the rows."""
    count = rows.of_blocks(drawn).count
    enough = count >= max(_ROWS_PER_COEFFICIENT * size, sampling.ROWS.start / 2)
    if not enough or _rarest_level(rows) * count < _ROWS_TO_SETTLE * rows.count:
        return rows
    return replace(rows, blocks=sampling.gathered(drawn, count * size), count=count)


@dataclass(frozen=True)
class Descent:
    control: Control
    method: str = "newton"
    seed: int = 0
    objective: Callable[[Likelihood], Objective] = lambda likelihood: likelihood

    def warm_start(
        self, likelihood: Likelihood, sample: Rows, theta: Array, penalty: Penalty, rank: Rank | None
    ) -> tuple[Point, bool]:
        """The first point on all rows, after the early iterations on the sample; and whether its Hessian is fresh."""
        telling = _rarest_level(sample) * sample.count > _ROWS_TO_START * likelihood.count
        if sample is not likelihood.rows and telling and self.method == "newton" and not likelihood.quadratic:
            share, small = sample.count / likelihood.count, likelihood.on(sample)
            rough = Control(tolerance=0.3, iterations=10, slack=False, progress=lambda _: self.control.tick())
            if (point := small.at(theta, "observed")).hessian:
                found = newton(small, point, Penalty(*(part * share for part in penalty)), rough)
                # Rare levels make a sample's Hessian a poor guide, where dense columns do not.
                reuse = None if likelihood.rows.runs else small.at(found.theta, "observed").hessian
                point = self.objective(likelihood).at(found.theta, None if reuse else "observed")
                if found.converged and point.loss < np.inf:
                    return point._replace(hessian=reuse.scaled(1 / share)) if reuse else point, not reuse
        wanted = self.method == "newton" and not _screened(likelihood, penalty) and not _too_wide(likelihood, penalty)
        plain = self.objective(likelihood) is likelihood
        if wanted and plain and _resembles_gram(likelihood, rank) and self.control.thrifty(likelihood, penalty):
            return rough_point(likelihood, theta, rank), False
        return self.objective(likelihood).at(theta, "observed" if wanted else None), True

    def solve(self, likelihood: Likelihood, point: Point, penalty: Penalty, fresh: bool = True) -> Solution:
        family = likelihood.family
        if not (np.isfinite(family.edges).any() and np.isfinite([family.link.low, family.link.high]).any()):
            return self._descend(likelihood, point, penalty, fresh)
        hasty = replace(self, control=replace(self.control, iterations=min(self.control.iterations, 10)))
        found = hasty._descend(likelihood, point, penalty, fresh)
        if found.converged and not found.blocked and not _at_edge(likelihood, found.theta, 1e-7):
            return found
        return self._from_inside(likelihood, point.theta, penalty)

    def _descend(self, likelihood: Likelihood, point: Point, penalty: Penalty, fresh: bool) -> Solution:
        objective, control = self.objective(likelihood), self.control
        if _screened(likelihood, penalty):
            return self._on_working_set(likelihood, point, penalty)
        if self.method == "newton" and not _too_wide(likelihood, penalty):
            return newton(objective, point, penalty, control, fresh)
        steps = partial(batch_steps, likelihood, penalty)
        if self.method == "sgd":
            steps = partial(row_steps, likelihood, penalty, self.seed)
        # Without the Hessian the decrement is only a guess, and a low one.
        strict = replace(control, tolerance=control.tolerance / 100, patient=True, slack=False)
        if self.method == "newton":
            strict = replace(strict, iterations=5 * control.iterations)
        found = newton(objective, point._replace(hessian=None), penalty, strict, first_order=steps)
        return found if found.converged or self.method != "newton" else newton(objective, found.point, penalty, control)

    def _from_inside(self, likelihood: Likelihood, theta: Array, penalty: Penalty) -> Solution:
        """Where the optimum is on the domain's boundary, a line search stalls at the first wall that it meets.

        Moving the target off its edge by a margin adds a logarithmic barrier, which then fades as the margin does.
        """
        hessian = None
        for margin in _MARGINS:
            inside = likelihood.on(likelihood.rows.for_family(likelihood.family, margin * _typical(likelihood)))
            point = self.objective(inside).at(theta)
            if hessian:
                # A step on the last margin's Hessian follows the optimum, where one on its own would hit the wall.
                step = newton(
                    self.objective(inside), point._replace(hessian=hessian), penalty, Control(iterations=1), False
                )
                point = step.point._replace(hessian=None)
            found = self._descend(inside, point, penalty, True)
            theta, hessian = found.point.theta, found.point.hessian
        blocked = _at_edge(likelihood, theta, 1e-4)
        return found._replace(theta=theta if blocked else found.theta, blocked=blocked)

    def _on_working_set(self, likelihood: Likelihood, point: Point, penalty: Penalty) -> Solution:
        """Most coefficients of a wide lasso stay 0. Fit those that may not, and let in any whose gradient objects."""
        chosen, found = (point.theta != 0) | (penalty.lasso == 0), None
        while True:
            pressure = np.where(chosen, 0, np.abs(point.gradient) / np.maximum(penalty.lasso, 1e-300))
            if found and not (found.converged and (pressure > 1 + 1e-9).any()):
                return Solution(point.theta, found.converged, point, found.blocked)
            entering = np.argsort(-pressure)[: max(_LEAST_ENTERING, np.count_nonzero(chosen))]
            chosen[entering[pressure[entering] > 0.9]] = True
            part = likelihood.only(chosen)
            first = point._replace(theta=point.theta[chosen], gradient=point.gradient[chosen], hessian=None)
            found = newton(part, first, Penalty(*(weights[chosen] for weights in penalty)), self.control)
            theta = np.zeros(likelihood.size)
            theta[chosen] = found.theta
            point = likelihood.at(theta)


def _rarest_level(rows: Rows) -> float:
    """Its count among all the training rows."""
    counts = rows.profile.cell_rows
    return float(counts[counts > 0].min(initial=rows.profile.rows))


def _typical(likelihood: Likelihood) -> float:
    """The target's mean, against which nearness to an edge is measured, so that its unit does not matter."""
    return float(likelihood.rows.profile.target.mean[0]) or 1e-10


def _at_edge(likelihood: Likelihood, theta: Array, within: float) -> bool:
    near = within * (abs(likelihood.family.link.eta(_typical(likelihood))) or 1)
    return bool(likelihood.total(theta, lambda _, eta: np.count_nonzero(np.abs(eta[0]) < near)))


def _resembles_gram(likelihood: Likelihood, rank: Rank | None) -> bool:
    """Whether XᵀX is a fair guide to the Hessian, which with rare levels it is not, and is much cheaper to come by."""
    family = likelihood.family
    return (bool(rank) or family.predictors > 2) and not (likelihood.rows.runs or family.shapes or family.quadratic)


def _screened(likelihood: Likelihood, penalty: Penalty) -> bool:
    return likelihood.size > _SCREEN_ABOVE and bool(penalty.lasso.any())


def _too_wide(likelihood: Likelihood, penalty: Penalty) -> bool:
    """Whether a ridge fit is better off with hundreds of gradients than with one Hessian."""
    return (
        not penalty.lasso.any()
        and bool(penalty.ridge.any())
        and likelihood.cost > _FIRST_ORDER_COST
        and not likelihood.large
    )
