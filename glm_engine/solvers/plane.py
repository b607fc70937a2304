"""The optimum among the θ that give some linear combinations C θ fixed values."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.linalg.cholesky import Cholesky
from glm_engine.linalg.factorization import Factorization
from glm_engine.solvers.newton import Solution, newton
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic
from glm_engine.solvers.stopping import Control


class Plane:
    """C, which is sparse, under one Hessian."""

    def __init__(self, rows: Any, factorization: Factorization) -> None:
        self.rows, self.factorization = rows, factorization
        self._normals = factorization.solve(rows.T.toarray())
        self._among = Cholesky.forced(rows @ self._normals)

    def move(self, changes: Array) -> Array:
        """The step that changes C θ by so much, at the least cost in a quadratic loss."""
        return np.asarray(self._normals @ self._among.solve(changes))

    def solve(self, gradient: Array) -> Array:
        """H⁻¹ g among the steps that leave C θ as it is."""
        step = self.factorization.solve(gradient)
        # Twice, because a Hessian that is nearly singular leaves much rounding across the plane.
        for _ in range(2):
            step = step - self.move(self.rows @ step)
        return step


class _WithinPlane(Quadratic):
    def __init__(self, problem: Problem, point: Point, control: Control, rows: Any) -> None:
        self.rows = rows
        super().__init__(problem, point, control, is_fresh=False)

    def renew(self, point: Point) -> None:
        super().renew(point)
        self.plane = Plane(self.rows, self.penalised.forced())

    def step(self, point: Point) -> Array:
        return -self.corrected(self.plane.solve, point.gradient)


def solve_within(problem: Problem, start: Point, control: Control, rows: Any) -> Solution:
    """With `rows` · θ kept as it is at the start. The problem has no strengths and no inequalities.

    Unlike `Problem.holding`, this leaves the blocks and the Hessian as they are, so that many such fits share them.
    """
    return newton(problem, start, control, _WithinPlane(problem, start, control, rows))
