"""What a descent is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.base import Curvature
from glm_engine.solvers.likelihood import Point
from glm_engine.spec import Progress

_DEAR = 15


class Objective(Protocol):
    @property
    def cost(self) -> float: ...
    @property
    def count(self) -> int: ...
    @property
    def least_scale(self) -> float: ...
    @property
    def quadratic(self) -> bool: ...
    def at(self, theta: Array, curvature: Curvature = None) -> Point: ...


class Penalty(NamedTuple):
    """Σ lasso · |θ| + Σ ridge · θ² / 2"""

    lasso: Array
    ridge: Array

    @staticmethod
    def none(size: int) -> "Penalty":
        return Penalty(np.zeros(size), np.zeros(size))

    def at(self, theta: Array) -> float:
        return float(self.lasso @ np.abs(theta) + 0.5 * (self.ridge * theta) @ theta)


@dataclass
class Control:
    """When to stop, and the record of the iterations so far."""

    tolerance: float = 1e-6
    """How far from the optimum θ may end, in standard errors."""
    iterations: int = 200
    progress: Progress | None = None
    patient: bool = False
    """Go on even when the loss has settled."""
    slack: bool = True
    """With many rows, θ may instead end within `tolerance` in units of the residuals."""
    losses: list[float] = field(default_factory=list)

    def thrifty(self, objective: Objective, penalty: Penalty) -> bool:
        """Whether a dozen more iterations are a fair price for one Hessian less."""
        unhurried = self.slack and self.iterations >= Control.iterations
        return unhurried and objective.cost > _DEAR and not penalty.lasso.any()

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        self.tick()

    def tick(self, **more: float) -> None:
        """Report, and so give the caller a chance to cancel."""
        if self.progress:
            self.progress({"iteration": len(self.losses), "loss": self.losses[-1] if self.losses else None, **more})


class Solution(NamedTuple):
    theta: Array
    converged: bool
    point: Point
    """The last point evaluated, one short step before θ, with the last Hessian formed."""
    blocked: bool = False
    """Whether the last full step left the family's domain."""
    recent: bool = False
    """Whether the Hessian was formed so near θ that it can serve as a prior."""
    quadratic: bool = False
    """Whether one Newton step gained all there was, so that the Hessian does not depend on θ."""
