"""Solving with a matrix of which only products are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.compiling import kernel

Operator = Callable[[Array], Array]


class Solved(NamedTuple):
    solution: Array
    products: int


def conjugate_gradients(times: Operator, precondition: Operator, target: Array, share: float, most: int) -> Solved:
    """x with A x ≈ target. It stops once `share` of the squared residual is left, as the preconditioner measures it."""
    solution, residual = np.zeros(len(target)), target.copy()
    direction = precondition(residual)
    left = first = float(residual @ direction)
    for products in range(most):
        if left <= share * first:
            return Solved(solution, products)
        pushed = times(direction)
        if not (curvature := float(direction @ pushed)) > 0:
            return Solved(solution if products else direction, products)
        _advance(left / curvature, direction, pushed, solution, residual)
        downhill = precondition(residual)
        left, before = float(residual @ downhill), left
        _turn(left / before, downhill, direction)
    return Solved(solution, most)


@kernel
def _advance(length: float, direction: Array, pushed: Array, solution: Array, residual: Array) -> None:
    for at in range(len(solution)):
        solution[at] += length * direction[at]
        residual[at] -= length * pushed[at]


@kernel
def _turn(kept: float, downhill: Array, direction: Array) -> None:
    for at in range(len(direction)):
        direction[at] = downhill[at] + kept * direction[at]
