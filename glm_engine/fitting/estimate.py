"""Find θ as the request asks: by the textbook rule, or at the optimum with or without a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.errors import FitError, InputError
from glm_engine.families import FAMILIES
from glm_engine.families.base import Family, Predictors, Response
from glm_engine.inference.remedies import add_penalty, either, use_default_link
from glm_engine.model.file import coefficient_columns
from glm_engine.solvers.control import Control, Penalty, Solution
from glm_engine.solvers.descent import Descent
from glm_engine.solvers.hessian import Hessian
from glm_engine.solvers.likelihood import Likelihood, Point
from glm_engine.solvers.objectives import Firth
from glm_engine.solvers.path import Curve, cross_validate, penalty_at
from glm_engine.solvers.rank import Rank, settle_rank
from glm_engine.solvers.start import best_start, constant_start, feasible_start
from glm_engine.solvers.stochastic import textbook
from glm_engine.spec import Progress, Spec

_OFF_CENTRE = 200
_ROUGH = 0.01
_EPOCHS = 5000


@dataclass(frozen=True)
class Estimate:
    likelihood: Likelihood
    theta: Array
    descent: Descent
    centre: Array
    """What was taken off each dense column."""
    rank: Rank | None = None
    alpha: float | None = None
    curve: Curve | None = None
    solution: Solution | None = None
    """None for the textbook rule, which aims at no optimum."""
    first: Point | None = None
    """Where the descent began."""
    penalty: Penalty | None = None

    def total(self, read: Callable[[Response, Predictors, Array], Any]) -> Any:
        return self.likelihood.total(self.theta, lambda block, eta: read(block.y, eta, block.weight))


def descent_for(spec: Spec, progress: Progress | None) -> Descent:
    solver = spec.solver
    iterations = solver.epochs or solver.max_iter or (Control.iterations if solver.method == "newton" else _EPOCHS)
    # Firth's optimum always exists, but its curvature is only close: slow progress is no sign of a settled loss.
    control = Control(solver.tol or Control.tolerance / (10 if spec.firth else 1), iterations, progress, spec.firth)
    descent = Descent(control, solver.method, solver.seed)
    return replace(descent, objective=Firth) if spec.firth else descent


def marks(columns: Array, width: int) -> Array:
    return np.bincount(columns, minlength=width) > 0


def estimate(rows: Rows, sample: Rows, family: Family, encoding: Encoding, spec: Spec, descent: Descent) -> Estimate:
    order, raw = coefficient_columns(encoding, spec), rows
    mean, spread = rows.mean[1 : 1 + rows.dense], rows.spread[1 : 1 + rows.dense]
    # Centring copies the columns, so Newton's method does it only for those whose digits it saves.
    centre = mean * (spec.intercept and (np.abs(mean) > (_OFF_CENTRE if descent.method == "newton" else 0) * spread))
    rows, rank = rows.centred(centre), None
    sample = rows if sample is raw else sample.centred(centre)
    if not spec.penalty:
        norms = raw.reach * np.sqrt(np.append(np.full(1 + raw.dense, raw.count), raw.profile.cell_rows))
        rank = settle_rank(rows, sample, order, norms)
        if not len(rank.order):
            raise InputError(
                "Every column of the model is all zeros, so there is nothing to fit. Keep the `intercept`."
            )
    if spec.solver.learning_rate is not None:
        likelihood = Likelihood.of(raw, family, marks(order, raw.width), "rule")
        theta = textbook(likelihood, likelihood.fixed[likelihood.index], spec.solver, descent.control)
        return Estimate(likelihood, theta, descent, 0 * centre, rank)
    if rank:
        rows, sample, order = rank.rows, sample if rank.rows is rows else rank.rows, rank.order
    return _Search(rows, sample, family, marks(order, rows.width), spec, descent, centre, rank).run()


@dataclass
class _Search:
    """A family may fit several times to settle a parameter of its own. Each fit starts from the last."""

    rows: Rows
    sample: Rows
    family: Family
    columns: Array
    spec: Spec
    descent: Descent
    centre: Array
    rank: Rank | None
    alpha: float | None = None
    last: Estimate | None = None

    def run(self) -> Estimate:
        asked, curve = self.spec.penalty, None
        target = self.rows.profile.target
        on_edge = target.low[0] == target.high[0] and target.low[0] in self.family.edges
        if on_edge and (asked or self.family.estimates_dispersion):
            raise InputError(
                f"The target is {target.low[0]:g} in every row, so even the intercept has no estimate. "
                "Add rows with another value."
            )
        if asked and asked.alpha == "cv":
            curve = self._choose_alpha(self.family)
        elif asked:
            self.alpha = float(asked.alpha)
        family = self.family.tuned(self.fit)
        if curve and family != self.family:
            curve = self._choose_alpha(family)
        last = self.fit(family)
        return replace(last, curve=curve, penalty=self._penalty(last.likelihood) if asked else None)

    def fit(self, family: Family, rough: bool = False) -> Estimate:
        likelihood = self._likelihood(family)
        constant, penalty, sample = constant_start(likelihood), self._penalty(likelihood), likelihood.rows
        if self.last:
            table = likelihood.fixed.copy()
            table[: family.predictors] = self.last.likelihood.table(self.last.theta)[: family.predictors]
            start = table[likelihood.index]
        else:
            start = (
                constant
                if family.quadratic and self.descent.method == "newton"
                else best_start(likelihood, constant, self.rank)
            )
            if self.sample is not self.rows:
                sample = self.sample if family == self.family else self.sample.for_family(family)
        point, fresh = self.descent.warm_start(likelihood, sample, start, penalty, self.rank)
        if point.loss == np.inf:
            point, fresh = self.descent.objective(likelihood).at(feasible_start(likelihood, constant)), True
        descent = self.descent
        if rough:
            descent = replace(descent, control=replace(descent.control, tolerance=_ROUGH, slack=False))
        solution = require_converged(descent.solve(likelihood, point, penalty, fresh), self.spec, self.descent)
        self.last = Estimate(
            likelihood, solution.theta, self.descent, self.centre, self.rank, self.alpha, None, solution, point
        )
        return self.last

    def _likelihood(self, family: Family) -> Likelihood:
        rows = self.rows if family == self.family else self.rows.for_family(family)
        return Likelihood.of(rows, family, self.columns, "penalty" if self.spec.penalty else None)

    def _penalty(self, likelihood: Likelihood) -> Penalty:
        if self.spec.penalty is None or self.alpha is None:
            return Penalty.none(likelihood.size)
        return penalty_at(likelihood, self.spec.penalty, self.alpha * self.rows.profile.prior_weight, self.rows.spread)

    def _choose_alpha(self, family: Family) -> Curve:
        assert self.spec.penalty is not None
        likelihood = self._likelihood(family)
        if family.holds_shape:
            likelihood = likelihood.holding_shape()
        null, table = likelihood.null(self.spec.intercept), likelihood.fixed.copy()
        if flat := fit_null(null):
            table[:, :1] = null.table(flat.theta)
        start = feasible_start(likelihood, table[likelihood.index])
        curve = cross_validate(likelihood, start, self.spec.penalty, self.descent)
        self.alpha = float(curve.alphas[curve.best])
        self.last = Estimate(likelihood, curve.theta, self.descent, self.centre)
        return curve


def flat_start(estimate: Estimate) -> Point | None:
    """Where a descent began with only intercepts, its first pass is the null model's too."""
    point, own = estimate.first, estimate.likelihood.index[1] == 0
    if not (point and point.hessian) or point.theta[~own].any() or estimate.likelihood.family.holds_shape:
        return None
    at = np.flatnonzero(own)
    return Point(point.theta[at], point.loss, point.gradient[at], Hessian.dense(point.hessian.rest[np.ix_(at, at)]))


def fit_null(null: Likelihood, start: Point | None = None) -> Solution | None:
    """None if the null model has no valid mean."""
    if (point := start or null.at(constant_start(null), "observed")).loss == np.inf:
        return None
    solution = Descent(Control()).solve(null, point, Penalty.none(null.size))
    return solution if solution.converged else None


def require_converged(solution: Solution, spec: Spec, descent: Descent) -> Solution:
    """A caller who sets the epochs gets what they reach, marked as such. Any other fit converges or fails."""
    if solution.converged or spec.solver.epochs:
        return solution
    done, newton = len(descent.control.losses), descent.method == "newton"
    if not FAMILIES[spec.family].has_deviance and not spec.solver.max_iter:
        shrink = "raise `penalty.alpha`" if spec.penalty else add_penalty(spec)
        raise FitError(
            "The fit did not converge: once the means can reproduce some rows, the precision grows without bound. "
            + either("use fewer terms", shrink)
        )
    if done >= descent.control.iterations:
        remedy = "Raise `solver.max_iter`." if newton else 'Set `solver.method` to "newton".'
        if newton and not spec.solver.max_iter:
            remedy = "Its likelihood may have no maximum. " + either("raise `solver.max_iter`", add_penalty(spec))
        raise FitError(f"The fit did not converge in {done} {'iterations' if newton else 'epochs'}. {remedy}")
    raise FitError(
        f"The fit did not converge: after {done} iterations no step lowers the loss, though its gradient is not 0. "
        "The likelihood may have no maximum, as when the model fits exactly. "
        + either("use fewer terms", use_default_link(spec))
    )
