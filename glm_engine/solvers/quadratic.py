"""The quadratic model from which each step is taken."""

from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.factorization import Factorization
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.lasso import lasso_step
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.stopping import ITERATIONS, Control, Stopping

Inverse = Callable[[Array], Array]

_SECANTS = 30
# A Hessian that costs this many gradients is worth a dozen more iterations.
_DEAR = 15
# One that costs this many is not formed twice before its first step has been tried.
_COSTLY = 10
# A Hessian is formed anew once a step leaves this share of the decrement. A cheap one is renewed far sooner.
_SLOWEST_RATE = 0.25
# A Hessian is near the optimum's if its step gained less than this share of the loss.
_NEAR = 1e-5
# A lasso's Hessian may be singular. Under constraints it must be factored, so its diagonal is raised by this share.
_PROXIMAL = 1e-5


def is_quasi_newton(problem: Problem, control: Control) -> bool:
    """Whether to start from a cheap guess at the Hessian. A caller who limits the iterations gets Newton's own."""
    unhurried = control.loosens_with_rows and control.iterations >= ITERATIONS
    return unhurried and problem.hessian_cost > _DEAR and not problem.strengths.lasso.any()


class Quadratic:
    """A Hessian, corrected by the gradients seen since it was formed (L-BFGS), and kept for as long as that pays."""

    def __init__(self, problem: Problem, point: Point, control: Control, is_fresh: bool = True) -> None:
        """`is_fresh` says that the point's Hessian was formed there."""
        self.problem, self.is_near = problem, False
        self.may_crawl = not problem.strengths.penalised.any()
        self.quasi_newton = not is_fresh and is_quasi_newton(problem, control)
        # Newton's last step gains digits that the tolerance does not ask for. Cheap steps must make those up.
        self.tightening = 0.01 if self.quasi_newton else 1.0
        self.renew(point)
        self.is_fresh = is_fresh or point.hessian is None

    @property
    def is_exact(self) -> bool:
        return self.is_fresh and not self.secants

    def renew(self, point: Point) -> None:
        problem, strengths = self.problem, self.problem.strengths
        self.secants: list[tuple[Array, Array, float]] = []
        self.hessian: Hessian | None = point.hessian or problem.at(point.theta, "observed").hessian
        assert self.hessian is not None
        if strengths.added_to(self.hessian).factorization is None:
            # Far from the optimum the observed curvature need not be positive. The expected one always is.
            self.hessian = problem.at(point.theta, "expected").hessian or self.hessian
        self.penalised, self.diagonal = strengths.added_to(self.hessian), self.hessian.diagonal()
        self.is_fresh = True

    def observe(self, stopping: Stopping) -> None:
        if self.is_fresh:
            self.is_near = stopping.decrement < _NEAR * stopping.scale

    def is_too_slow(self, stopping: Stopping, iteration: int) -> bool:
        cost = self.problem.hessian_cost
        if iteration == 0 and (cost >= _COSTLY or self.problem.family.quadratic):
            return False
        # Quasi-Newton steps are uneven, so they are judged two at a time.
        rate = stopping.rate * min(stopping.last_rate, 1) if self.quasi_newton else stopping.rate
        return rate >= min(((cost - 1) / _COSTLY) ** 2, _SLOWEST_RATE)

    def magnitude(self, theta: Array) -> float:
        """The size of the terms whose rounding limits what can be gained."""
        return float(self.diagonal @ np.square(theta))

    def step(self, point: Point) -> Array:
        strengths, inequalities = self.problem.strengths, self.problem.inequalities
        gradient = point.gradient + strengths.gradient(point.theta)
        if strengths.lasso.any():
            if inequalities:
                return inequalities.lasso_step(self._proximal(), gradient, point.theta, strengths.lasso)
            return lasso_step(self.penalised, gradient, point.theta, strengths.lasso)
        if inequalities:
            return inequalities.step(self.penalised.forced(), gradient, point.theta)[0]
        return -self.corrected(self.penalised.forced().solve, gradient)

    def corrected(self, inverse: Inverse, gradient: Array) -> Array:
        """H⁻¹ g by L-BFGS's two loops."""
        shares = []
        for moved, changed, product in reversed(self.secants):
            shares.append(moved @ gradient / product)
            gradient = gradient - shares[-1] * changed
        step = inverse(gradient)
        for (moved, changed, product), share in zip(self.secants, reversed(shares), strict=True):
            step += (share - changed @ step / product) * moved
        return step

    def add_secant(self, old: Point, new: Point) -> None:
        moved = new.theta - old.theta
        changed = new.gradient - old.gradient + self.problem.strengths.times(moved)
        self.is_fresh = False
        if (product := float(moved @ changed)) > 0:
            self.secants = [*self.secants[1 - _SECANTS :], (moved, changed, product)]

    def _proximal(self) -> Factorization:
        return self.penalised.plus(_PROXIMAL * self.penalised.diagonal()).forced()


class FirstOrder(Quadratic):
    """With no Hessian: a gradient rule guesses H⁻¹ at each point, and the secants correct that."""

    def __init__(self, problem: Problem, guess: Callable[[Point], Inverse]) -> None:
        self.problem, self.guess, self.secants = problem, guess, []
        self.hessian, self.diagonal = None, np.zeros(problem.size)
        self.is_fresh, self.is_near, self.may_crawl = True, False, False
        # Its decrement is only a guess, and a low one.
        self.tightening = 0.01

    def renew(self, point: Point) -> None:
        self.secants = []

    def observe(self, stopping: Stopping) -> None:
        pass

    def is_too_slow(self, stopping: Stopping, iteration: int) -> bool:
        return False

    def step(self, point: Point) -> Array:
        inverse, scale = self.guess(point), 1.0
        if self.secants:
            _, changed, product = self.secants[-1]
            scale = product / abs(float(changed @ inverse(changed)))
        gradient = point.gradient + self.problem.strengths.gradient(point.theta)
        return -self.corrected(lambda target: scale * inverse(target), gradient)

    def add_secant(self, old: Point, new: Point) -> None:
        super().add_secant(old, new)
        self.is_fresh = True
