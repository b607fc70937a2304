"""The REML criterion of a problem's quadratic model, and its minimum in ρ.

With A = H + S, P the least penalised loss and M the number of unpenalised coefficients, the criterion is

    P / φ + ½ log |A| − ½ log |S|₊ + ½ (n − M) log φ + uᵀθ,

where uᵀθ stands for the change of ½ log |A| with θ. It is minimised by average-information steps, which need only
solves with A and those entries of A⁻¹ at which S is not 0 (Gilmour, Thompson and Cullis, 1995).

Maximum likelihood takes |A| over the penalised coefficients alone, and has M = 0. With mgcv's `gamma`, n / γ takes the
place of n, and γφ that of φ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.factorization import Factorization
from glm_engine.selection.priors import Priors
from glm_engine.solvers.problem import Point
from glm_engine.solvers.strengths import Strengths
from glm_engine.terms.penalties import Precision

# Twice what a further step would gain. ρ is then within a thousandth of its standard error.
_SETTLED = 1e-6
# The criterion is far from quadratic in ρ, so a step changes a strength by a factor of about e⁵ at most.
_LONGEST_STEP = 5.0
# Where a penalty is all but infinite the criterion is flat. A slope above this still says that it should be weaker.
_FAINT_SLOPE = 1e-10
_STEPS, _HALVINGS = 100, 12


class Candidate(NamedTuple):
    """The quadratic model's optimum at some ρ."""

    parameters: Array
    precisions: list[Precision]
    strengths: Strengths
    """The priors' and the problem's own together."""
    factorization: Factorization
    marginal: Factorization
    """Of the part of A that is integrated out. Under REML that is all of it."""
    theta: Array
    loss: float
    """P"""


@dataclass
class WorkingModel:
    point: Point
    own: Strengths
    """The request's `penalty`, which stays as it is."""
    priors: Priors
    moving: Array
    """Marks the entries that follow ρ: not the shape parameters, nor those that a lasso has set to 0."""
    integrated: Array
    """Marks those of them that are integrated out."""
    gamma: float
    free_observations: float | None
    """n − M, if the dispersion is estimated."""
    log_determinant_slope: Array | None = None
    """u"""

    def at(self, parameters: Array) -> Candidate:
        point, moving, precisions = self.point, self.moving, self.priors.precisions(parameters)
        assert point.hessian is not None
        strengths = self.own + self.priors.strengths(precisions)
        factorization = strengths.added_to(point.hessian).subset(moving).forced()
        marginal = strengths.added_to(point.hessian).subset(self.integrated).forced()
        gradient = point.gradient + strengths.times(point.theta) + strengths.lasso * np.sign(point.theta)
        step = self.solve(factorization, -gradient)
        theta = point.theta + step
        loss = point.loss + (point.gradient + 0.5 * (point.hessian @ step)) @ step
        loss += (0.5 * strengths.times(theta) + strengths.lasso * np.sign(point.theta)) @ theta
        return Candidate(parameters, precisions, strengths, factorization, marginal, theta, float(loss))

    def solve(self, factorization: Factorization, targets: Array) -> Array:
        solved = np.zeros(targets.shape)
        solved[self.moving] = factorization.solve(targets[self.moving])
        return solved

    def dispersion(self, candidate: Candidate) -> float:
        """γφ"""
        # What rounding leaves of an exact fit may be below 0.
        least = 1e-16 * abs(self.point.loss) + 1e-300
        return 2 * max(candidate.loss, least) / self.free_observations if self.free_observations else self.gamma

    def criterion(self, candidate: Candidate) -> float:
        parts = zip(self.priors.parts, candidate.precisions, strict=True)
        prior = sum(len(part.positions) * precision.log_determinant for part, precision in parts)
        fit = candidate.loss / self.gamma
        if self.free_observations:
            fit = 0.5 * self.free_observations * np.log(self.dispersion(candidate))
        change = 0.0 if self.log_determinant_slope is None else self.log_determinant_slope @ candidate.theta
        return float(fit + 0.5 * (candidate.marginal.log_determinant() - prior) + change)

    def minimise(self, candidate: Candidate) -> Candidate:
        (low, high), value, last = self.priors.bounds, self.criterion(candidate), None
        for _ in range(_STEPS):
            gradient, information = self._derivatives(candidate)
            if last is not None:
                information = _with_secant(information, candidate.parameters - last[0], gradient - last[1])
            held = ((candidate.parameters <= low) & (gradient > 0)) | ((candidate.parameters >= high) & (gradient < 0))
            step = _damped_step(information, gradient, ~held)
            weakening = (gradient > _FAINT_SLOPE) & (step < -1)
            if -gradient @ step < _SETTLED and not weakening.any():
                break
            for halving in range(_HALVINGS):
                new = self.at(np.clip(candidate.parameters + step / 2**halving, low, high))
                if (new_value := self.criterion(new)) <= value + _SETTLED * weakening.any():
                    break
            else:
                break
            candidate, value, last = new, new_value, (candidate.parameters, gradient)
        return candidate

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """The priors' pairs, as positions among the integrated entries."""
        position, (first, second) = np.cumsum(self.integrated) - 1, self.priors.pairs
        return position[first], position[second]

    def _derivatives(self, candidate: Candidate) -> tuple[Array, Array]:
        """The criterion's gradient in ρ, and the average information."""
        priors, theta, count = self.priors, candidate.theta, len(candidate.parameters)
        inverses = np.split(candidate.marginal.inverse_at(*self._pairs), np.cumsum(priors.sizes)[:-1])
        pulls = np.zeros((len(theta), count))  # Sⱼθ, where Sⱼ is the derivative of S in ρⱼ
        traces = np.empty(count)  # tr((A⁻¹ − S⁺) Sⱼ)
        information = np.zeros((count, count))
        parts = zip(priors.parts, candidate.precisions, inverses, priors.patterns, strict=True)
        for part, own, inverse, pattern in parts:
            copies, used = len(part.positions), pattern.diagonal()
            explained = inverse.reshape(copies, -1).sum(axis=0) - copies * own.inverse[pattern]
            traces[part.parameters] = own.slopes[:, pattern] @ explained
            pull = part.of(theta) @ own.slopes  # Parameters × copies × coefficients
            pulls[part.positions[:, used].ravel(), part.parameters] = pull[:, :, used].reshape(len(pull), -1).T
            information[part.parameters, part.parameters] = np.einsum("jcq,kcq->jk", pull @ own.inverse, pull)
        dispersion = self.dispersion(candidate)
        shifts = self.solve(candidate.factorization, pulls)  # θ falls by these as ρ rises.
        squares = theta @ pulls / (2 * dispersion)
        gradient = squares + 0.5 * traces
        if self.log_determinant_slope is not None:
            gradient -= self.log_determinant_slope @ shifts
        information = (information - pulls.T @ shifts) / (2 * dispersion)
        if self.free_observations:
            information -= 2 * np.outer(squares, squares) / self.free_observations
        return gradient, information


def _with_secant(information: Array, moved: Array, changed: Array) -> Array:
    """The average information is only near the Hessian. A short step has shown the true curvature along it (BFGS)."""
    pushed = information @ moved
    if np.abs(moved).max() > 1 or moved @ changed <= 0 or moved @ pushed <= 0:
        return information
    believed, seen = np.outer(pushed, pushed) / (moved @ pushed), np.outer(changed, changed) / (moved @ changed)
    return np.asarray(information - believed + seen)


def _damped_step(information: Array, gradient: Array, free: Array) -> Array:
    """Damping each parameter by its own slope bounds its step, and fades as the optimum nears."""
    values, vectors = np.linalg.eigh(information[np.ix_(free, free)])
    damping = np.abs(gradient[free]) / _LONGEST_STEP + _FAINT_SLOPE
    step = np.zeros(len(gradient))
    step[free] = -np.linalg.solve((vectors * np.abs(values)) @ vectors.T + np.diag(damping), gradient[free])
    return np.asarray(step / max(np.abs(step).max() / _LONGEST_STEP, 1))
