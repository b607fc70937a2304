"""Likelihood-ratio tests and profile intervals: the model is fitted again with some coefficients held.

Each of those fits runs on the encoded rows, and starts where the full fit's Hessian expects it to end.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from glm_engine.data.columns import Array
from glm_engine.errors import FitError
from glm_engine.families.special import critical_value
from glm_engine.inference.hypotheses import Hypothesis
from glm_engine.inference.profile_series import series_bounds
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.plane import Plane, solve_within
from glm_engine.solvers.start import constant_start
from glm_engine.solvers.stopping import Control

# In standard errors. The loss is then good to about the square of this.
_REFIT_TOLERANCE = 1e-3
# Once a signed root is this near the critical value, one more secant step leaves about the square of it.
_NEAR_BOUND = 1e-3
# The search for a bound may double its distance so many times. A profile that is flat for longer has none.
_DOUBLINGS = 10
_MOST_REFITS = 50


class _Refit(NamedTuple):
    theta: Array
    statistic: float
    """Twice the fall in the log-likelihood."""


class _Visited(NamedTuple):
    """A point of a profile."""

    distance: float
    root: float
    """Of the statistic. It is nearly linear in the distance."""
    theta: Array


class Likelihood:
    def __init__(self, fit: Fit, dispersion: float, control: Control) -> None:
        """As in R, the dispersion and a negative binomial's θ stay those of the full fit."""
        problem, theta = fit.problem, fit.theta
        if problem.family.holds_shape and problem.layout.shapes:
            is_shape = np.arange(problem.size) < problem.layout.shapes
            problem, theta = problem.holding(is_shape, theta), theta[~is_shape]
        self.fit, self.problem, self.dispersion, self.control = fit, problem, dispersion, control
        self.coefficients, self.optimum = fit.coefficients, problem.at(theta, "observed")
        assert self.optimum.hessian is not None
        self.factorization = self.optimum.hessian.forced()

    def statistic(self, hypothesis: Hypothesis) -> float:
        """On the χ² scale. NaN if the smaller model has no optimum inside the family's domain."""
        if not hypothesis.df:
            return 0.0
        rows, estimates = self._rows(hypothesis.at), self.coefficients[hypothesis.at]
        if hypothesis.slack.size:
            testable = null_space(hypothesis.slack.T).T
            rows, estimates = sparse.csr_array(testable @ rows), testable @ estimates
        theta, plane = self.optimum.theta, Plane(rows, self.factorization)
        # A separated fit's Hessian says nothing of where the smaller model's optimum is.
        found = None if self.fit.separation else self._refit(rows, theta - plane.move(estimates))
        if found is None:
            start = constant_start(self.problem)
            start -= np.linalg.lstsq(rows.toarray(), rows @ (start - theta) + estimates)[0]
            found = self._refit(rows, start, is_warm=False)
        return found.statistic if found else math.nan

    def intervals(self, at: tuple[Array, Array], level: float) -> Array:
        """These coefficients × their two bounds. A bound that does not exist is NaN."""
        rows, estimates, critical = self._rows(at), self.coefficients[at], critical_value(level, None)
        paths = self.factorization.solve(rows.T.toarray())
        variances = np.asarray(rows.multiply(paths.T).sum(axis=1))
        errors = np.sqrt(variances * self.dispersion)
        # Along its path a coefficient changes by 1, and the others as a quadratic loss would have them.
        paths /= variances
        in_errors, is_exact = series_bounds(self.problem, self.optimum, paths * errors, self.dispersion, critical)
        distances = in_errors * errors[:, None]
        is_infinite = self.fit.separation.concerned[at] if self.fit.separation else np.zeros(len(errors), bool)
        for own in np.flatnonzero(~is_exact | is_infinite):
            for end, side in enumerate((-1, 1)):
                # An infinite estimate has one bound at most, and its standard error is no guide to that.
                first = -side * estimates[own] / 2 if is_infinite[own] else distances[own, end]
                distances[own, end] = self._bound(rows[[own]], side * paths[:, own], first, critical)
        return np.asarray(estimates[:, None] + distances * [-1, 1])

    def _bound(self, row: Any, path: Array, distance: float, critical: float) -> float:
        """How far along `path` the profile's root reaches the critical value: by secants, within a bracket."""
        inside = last = _Visited(0.0, 0.0, self.optimum.theta)
        outside, farthest = math.inf, distance * 2**_DOUBLINGS
        for _ in range(_MOST_REFITS):
            if not 0 < distance <= farthest:
                break
            nearest = min(inside, last, key=lambda visited: abs(visited.distance - distance))
            if (found := self._refit(row, nearest.theta + (distance - nearest.distance) * path)) is None:
                distance = (inside.distance + distance) / 2
                continue
            here = _Visited(distance, math.sqrt(found.statistic), found.theta)
            inside, outside = (here, outside) if here.root < critical else (inside, distance)
            rise = (here.root - last.root) * np.sign(distance - last.distance)
            secant = distance + (critical - here.root) * abs(distance - last.distance) / rise if rise > 0 else math.inf
            if abs(here.root - critical) < _NEAR_BOUND:
                return secant if rise > 0 else distance
            if outside == math.inf:
                distance = min(secant, 2 * distance)
            else:
                distance = secant if inside.distance < secant < outside else (inside.distance + outside) / 2
            last = here
        return math.nan

    def _refit(self, rows: Any, start: Array, is_warm: bool = True) -> _Refit | None:
        if (point := self.problem.at(start)).loss == math.inf:
            return None
        if is_warm and not self.fit.separation:
            point = point._replace(hessian=self.optimum.hessian)
        try:
            found = solve_within(self.problem, point, self.control.rough(_REFIT_TOLERANCE), rows)
        except FitError:
            return None
        if not found.converged or found.on_boundary:
            return None
        # The last step was taken without a pass, and gains half of what its slope promises.
        loss = found.point.loss + 0.5 * float(found.point.gradient @ (found.theta - found.point.theta))
        return _Refit(found.theta, max(2 * (loss - self.optimum.loss), 0.0) / self.dispersion)

    def _rows(self, at: tuple[Array, Array]) -> Any:
        """Sparse: how these coefficients of the model change with θ, whose columns may be centred or rebased."""
        layout, (predictor, column) = self.problem.layout, at
        chosen = sparse.eye_array(layout.coding.width, format="csr")[column]
        rows = sparse.coo_array(layout.coding.pull_back(chosen).tocsc()[:, layout.columns])
        rows.data *= predictor[rows.row] == layout.index[0][rows.col]
        return rows.tocsr()
