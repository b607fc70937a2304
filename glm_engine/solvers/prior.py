"""An update's problem: the new rows' loss, plus the earlier rows' expanded to second order about their optimum."""

from dataclasses import dataclass, field

from glm_engine.data.columns import Array
from glm_engine.families.base import Information
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.problem import Point, Problem


@dataclass(frozen=True)
class ProblemWithPrior(Problem):
    prior: Point = field(kw_only=True)

    @staticmethod
    def after(problem: Problem, prior: Point) -> "ProblemWithPrior":
        return ProblemWithPrior(problem.rows, problem.family, problem.layout, problem.strengths, prior=prior)

    def at(self, theta: Array, information: Information = None) -> Point:
        return self.with_earlier(self.likelihood(theta, information))

    def with_earlier(self, point: Point) -> Point:
        """From the new rows' point to that of all the rows."""
        prior, moved = self.prior, point.theta - self.prior.theta
        assert prior.hessian is not None
        change = prior.hessian @ moved
        loss = point.loss + prior.loss + float((prior.gradient + 0.5 * change) @ moved)
        hessian = point.hessian and Hessian(point.hessian.dense + prior.hessian.dense)
        return Point(point.theta, loss, point.gradient + prior.gradient + change, hessian, point.watched)
