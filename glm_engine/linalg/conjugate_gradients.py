"""Solving with a matrix of which only products are known."""

from collections.abc import Callable

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel

Operator = Callable[[Array], Array]


def conjugate_gradients(times: Operator, precondition: Operator, target: Array, share: float, most: int) -> Array:
    """x with A x ≈ target. It stops once `share` of the squared residual is left, as the preconditioner measures it."""
    solution, residual = np.zeros(len(target)), target.copy()
    direction = precondition(residual)
    left = first = float(residual @ direction)
    for _ in range(most):
        if left <= share * first:
            break
        pushed = times(direction)
        if not (curvature := float(direction @ pushed)) > 0:
            return solution if solution.any() else direction
        _advance(left / curvature, direction, pushed, solution, residual)
        downhill = precondition(residual)
        left, before = float(residual @ downhill), left
        _turn(left / before, downhill, direction)
    return solution


@kernel
def _advance(length: float, direction: Array, pushed: Array, solution: Array, residual: Array) -> None:
    for at in range(len(solution)):
        solution[at] += length * direction[at]
        residual[at] -= length * pushed[at]


@kernel
def _turn(kept: float, downhill: Array, direction: Array) -> None:
    for at in range(len(direction)):
        direction[at] = downhill[at] + kept * direction[at]
