"""When a descent is over."""

import math
from dataclasses import dataclass, field

from glm_engine.solvers.problem import Problem
from glm_engine.spec import Progress

TOLERANCE = 1e-6
ITERATIONS = 200
# From this many rows on, a standard error is so small that the tolerance may be taken in units of the residuals.
_MANY_ROWS = 100_000
# A step is never trusted to leave less than this share of what it covers.
_FASTEST_RATE = 1e-7
# A decrement below this share of θᵀHθ is the rounding of θ itself.
_ROUNDING_OF_THETA = 1e-29
# Under separation each Newton step leaves 1/e of the decrement. Near a true optimum it leaves far less than this.
_LINEAR_RATE = 0.1
# The loss has then levelled off once a step gains less than this share of it.
_PLATEAU = 1e-11
# A fit that has an optimum gets there within about so many iterations.
_USUAL_ITERATIONS = 50
ROUNDING_OF_LOSS = 1e-8
"""A change below this share of the loss may be lost in summing the rows."""


@dataclass
class Control:
    """How to descend and when to stop, and the record of the iterations so far."""

    tolerance: float = TOLERANCE
    """How far from the optimum θ may end, in standard errors."""
    iterations: int = ITERATIONS
    progress: Progress | None = None
    method: str = "newton"
    seed: int = 0
    stops_on_plateau: bool = True
    """Whether a loss that has levelled off ends the descent, as it must under separation."""
    loosens_with_rows: bool = True
    """Whether, with many rows, θ may instead end within `tolerance` in units of the residuals."""
    losses: list[float] = field(default_factory=list)

    def record(self, loss: float) -> None:
        self.losses.append(loss)
        self.tick()

    def tick(self, **more: float | str) -> None:
        """Report, and so give the caller a chance to cancel."""
        if self.progress:
            self.progress({"iteration": len(self.losses), "loss": self.losses[-1] if self.losses else None, **more})

    def rough(self, tolerance: float, iterations: int | None = None) -> "Control":
        """For a fit on the way to the real one. It can be cancelled, but leaves no record."""
        iterations = iterations or self.iterations
        return Control(tolerance, iterations, lambda _: self.tick(), self.method, self.seed, loosens_with_rows=False)


class Stopping:
    """Follows the Newton decrement, −gᵀδ: twice what a step expects to gain."""

    def __init__(self, problem: Problem, control: Control, first_loss: float, tolerance: float) -> None:
        self.control, self.tolerance, self.unit = control, tolerance, self.unit_for(problem, control)
        self.floor = min(problem.least_scale, abs(first_loss))
        self.loss = self.decrement = self.rate = math.inf

    @staticmethod
    def unit_for(problem: Problem, control: Control) -> float:
        """The share of the loss that a move of one standard error costs."""
        count = problem.rows.count
        return max(1 / count, min(count / _MANY_ROWS, 1) * control.loosens_with_rows)

    def observe(self, loss: float, decrement: float) -> None:
        self.control.record(loss)
        previous = self.decrement if self.decrement > 0 else math.inf
        self.fall, self.loss, self.decrement = self.loss - loss, loss, decrement
        self.scale = abs(loss) + self.floor
        self.last_rate, self.rate = self.rate, abs(decrement) / min(previous, self.scale or 1)
        # The last step is still taken, and leaves about `rate` of what it covers.
        self.left = abs(decrement) * (min(max(self.rate, _FASTEST_RATE), 1) if previous < math.inf else 1)

    def converged(self, magnitude: float) -> bool:
        """θ is within the tolerance of the optimum, or within its own rounding. `magnitude` is about θᵀHθ."""
        within_tolerance = self.left <= self.tolerance**2 * self.unit * self.scale
        return within_tolerance or abs(self.decrement) <= _ROUNDING_OF_THETA * magnitude

    def on_plateau(self) -> bool:
        """Newton's own steps converge only linearly, and the loss no longer moves."""
        return self.control.stops_on_plateau and self.rate > _LINEAR_RATE and self.decrement <= _PLATEAU * self.scale

    def crawling(self, iteration: int) -> bool:
        """Far along a separating direction the Hessian is singular to rounding, and its steps gain next to nothing.

        What counts as nothing grows steeply with the time spent: from the loss's rounding to about a thousandth of it.
        """
        overdue = min(iteration / (_USUAL_ITERATIONS * (1 if self.control.stops_on_plateau else 3)), 4)
        return overdue > 1 and self.fall <= ROUNDING_OF_LOSS * self.scale * overdue**8

    def within_rounding(self) -> bool:
        return self.decrement <= ROUNDING_OF_LOSS * self.scale
