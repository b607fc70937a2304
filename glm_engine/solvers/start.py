"""A first θ at which the loss is finite and, if possible, already low."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glm_engine.blocks import sampling
from glm_engine.blocks.block import Block
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.errors import FitError
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.hyperplane import hyperplane
from glm_engine.solvers.newton import newton
from glm_engine.solvers.problem import Point, Problem
from glm_engine.solvers.quadratic import Quadratic, is_quasi_newton
from glm_engine.solvers.rank import Rank, gram_of, layout_of
from glm_engine.solvers.solve import starts_with_hessian
from glm_engine.solvers.stopping import Control

# A sample can settle the rank if it has so many rows for each coefficient, and should have so many of the rarest level.
_ROWS_PER_COEFFICIENT, _RAREST_FOR_RANK = 20, 30
# A level's estimate from fewer sampled rows than this is a worse start than 0.
_RAREST_FOR_START = 1000
# The sample's own optimum is several standard errors off, so it is not sought closely.
_SAMPLE_TOLERANCE, _SAMPLE_ITERATIONS = 0.3, 10
# A separated level starts with a mean this near to its target. Newton's method would gain a factor of e at each step.
_NEARLY_THERE = 1e-12


def sample_of(rows: TrainingSet, drawn: Shards[Block], size: int) -> TrainingSet:
    """The drawn rows, if they say enough about each of `size` coefficients; else all the rows."""
    count = rows.of_blocks(drawn).count
    if count < max(_ROWS_PER_COEFFICIENT * size, sampling.ROWS.start / 2):
        return rows
    if _rarest_level(rows) * count < _RAREST_FOR_RANK * rows.count:
        return rows
    return replace(rows, blocks=sampling.gathered(drawn, count * size), count=count)


def constant_start(problem: Problem) -> Array:
    table = problem.layout.fixed.copy()
    table[: problem.family.predictors, 0] = _intercepts(problem)
    return np.asarray(table[problem.layout.index])


def best_start(problem: Problem, constant: Array, rank: Rank | None) -> Array:
    """The best of the constant and the least-squares guesses, or of the constant and a large factor's means."""
    if rank and rank.layout.ordinary < rank.layout.size and (by_level := _level_means(problem, constant)) is not None:
        return min([constant, by_level], key=problem.loss)
    guesses = [constant, *(_least_squares(problem, rank) if rank else ())]
    if len(guesses) == 1:
        return constant
    return min(guesses, key=(problem.on(rank.sample) if rank else problem).loss)


def with_separated_levels(problem: Problem, theta: Array, levels: Array) -> Array:
    """Of the marked levels, those whose every target lies on one edge of its range start next to that edge."""
    family, rows, table = problem.family, problem.rows, problem.layout.table(theta)
    for edge in family.edges if family.link.takes_zero else ():
        if np.isfinite(edge) and edge in (rows.profile.target.low[0], rows.profile.target.high[0]):
            others = rows.level_sums(lambda block, edge=edge: (block.y[0] != edge) * 1.0)  # type: ignore[misc]
            near = edge + _NEARLY_THERE * (rows.profile.target.mean[0] - edge)
            table[0, levels & (others == 0)] += family.link.eta(near) - _typical(problem)[0]
    return np.asarray(table[problem.layout.index])


def feasible_start(problem: Problem, constant: Array) -> Array:
    """For when no guess gives every row a valid mean. An infinite one may have a loss, but has no gradient."""
    if problem.likelihood(constant).loss < np.inf:
        return constant
    layout, typical = problem.layout, _typical(problem)[0]
    table, side = layout.fixed.copy(), np.sign(typical)
    theta = hyperplane(problem.rows, layout.free[0], lambda block: side, abs(typical) or 1, lambda: None)
    if theta is not None:
        table[0] = theta
        if problem.likelihood(table[layout.index]).loss < np.inf:
            return np.asarray(table[layout.index])
    remedy = "Check the data for extreme values." if layout.free[0, 0] else "Keep the `intercept`."
    raise FitError(f"No coefficients give every row a valid mean under the {problem.family.link.name} link. {remedy}")


def allowed_start(problem: Problem, theta: Array) -> Array:
    """The nearest θ, in standard errors, that meets the constraints."""
    if problem.inequalities is None or (hessian := problem.likelihood(theta, "expected").hessian) is None:
        return theta
    # The raised diagonal keeps θ near also in directions about which the rows say nothing.
    metric = problem.strengths.added_to(hessian).plus(1e-6 * hessian.diagonal())
    theta = theta + problem.inequalities.step(metric.forced(), 0 * theta, theta)[0]
    if problem.likelihood(theta).loss == np.inf:
        raise FitError("No start was found that meets the `constraints` and gives every row a valid mean. Loosen them.")
    return theta


def first_point(
    problem: Problem, sample: TrainingSet, theta: Array, rank: Rank | None, control: Control
) -> tuple[Point, bool]:
    """The first point on all rows, after the early iterations on the sample; and whether its Hessian is fresh."""
    family, rows = problem.family, problem.rows
    is_telling = sample is not rows and _rarest_level(sample) * sample.count > _RAREST_FOR_START * rows.count
    if is_telling and control.method == "newton" and not family.quadratic:
        found = _after_sample(problem, sample, theta, control)
        if found is not None:
            return found
    if not starts_with_hessian(problem, control):
        return problem.at(theta), True
    if family.quadratic and rank and rank.sample is rows and rank.layout.size == problem.size:
        return problem.at(theta)._replace(hessian=rank.gram), True
    if type(problem) is Problem and _resembles_gram(problem, rank) and is_quasi_newton(problem, control):
        return rough_point(problem, theta, rank), False
    return problem.at(theta, "observed"), True


def rough_point(problem: Problem, theta: Array, rank: Rank | None) -> Point:
    """With the Hessian that there would be if every row had the mean curvature, which costs one XᵀX at most."""

    def curvature(block: Block, eta: Predictors, found: Derivatives) -> Array:
        assert found.curvature is not None
        return found.curvature @ block.weight

    point, (predictor, column) = problem.likelihood(theta, "expected", curvature, summed=False), problem.layout.index
    if point.loss == np.inf:
        return point
    rows, layout = problem.rows, layout_of(problem.rows, np.asarray(problem.layout.free.any(axis=0)))
    if rank and rank.layout.size == layout.size:
        gram = rank.gram.dense * (rows.count / rank.sample.count)
    else:
        gram = gram_of(rows, layout).dense
    at, mean = layout.positions[0, column], point.watched / rows.profile.target.weight
    return point._replace(hessian=Hessian(mean[np.ix_(predictor, predictor)] * gram[np.ix_(at, at)]))


def _after_sample(problem: Problem, sample: TrainingSet, theta: Array, control: Control) -> tuple[Point, bool] | None:
    share = sample.count / problem.rows.count
    small = Problem(sample, problem.family, problem.layout, problem.strengths.scaled(share), problem.inequalities)
    if not (point := small.at(theta, "observed")).hessian:
        return None
    rough = control.rough(_SAMPLE_TOLERANCE, _SAMPLE_ITERATIONS)
    found = newton(small, point, rough, Quadratic(small, point, rough))
    # Rare levels make a sample's Hessian a poor guide, where dense columns do not.
    guide = None if sample.coding.slot_sizes else small.at(found.theta, "observed").hessian
    point = problem.at(found.theta, None if guide else "observed")
    if not found.converged or point.loss == np.inf:
        return None
    return (point._replace(hessian=guide.scaled(1 / share)), False) if guide else (point, True)


def _level_means(problem: Problem, constant: Array) -> Array | None:
    """Each level of the largest factor at its own mean, drawn to the mean of all as by half a row."""
    family, rows, layout, large = problem.family, problem.rows, problem.layout, problem.layout.coding.large
    if not large or len(large.lead) > 1 or large.lead[0] < len(layout.coding.valued):
        return None
    if family.predictors > 1 or family.target == "classes" or not family.link.takes_zero:
        return None
    columns, target, table = large.columns[large.partner_width :], rows.profile.target, layout.table(constant)
    half_row = 0.5 * target.weight / rows.count
    sums = rows.level_sums(lambda block: block.weight * block.y[0])[columns] + half_row * target.mean[0]
    effects = family.link.eta(sums / (rows.column_weights[columns] + half_row)) - _typical(problem)[0]
    # With no intercept, the levels hold what it would.
    table[0, columns] = effects + (0 if layout.free[0, 0] else _intercepts(problem)[0] - table[0, 0])
    return np.asarray(table[layout.index])


def _least_squares(problem: Problem, rank: Rank) -> Iterator[Array]:
    """Regress a rough η on the columns: each row's own and, where there is no intercept to hold it, the mean's."""
    family, target, coding = problem.family, problem.rows.profile.target, problem.layout.coding
    typical, has_intercept, width = _typical(problem)[:, None], rank.layout.free[0, 0], coding.shape.width

    def products(block: Block) -> Array:
        own = family.guess(block.y, target.mean)
        guesses = [] if own is None else [own]
        if not has_intercept:
            guesses.append(typical * np.ones(len(block.weight)))
        total = np.zeros((len(guesses), family.predictors, width))
        for guess, into in zip(guesses, total, strict=True):
            block.add_transposed((guess if block.offset is None else guess - block.offset) * block.weight, into)
        return total

    for total in rank.sample.blocks.sum(products):
        table, columns = problem.layout.fixed.copy(), rank.layout.columns
        table[: family.predictors, columns] = rank.gram.forced().solve(coding.fold(total).T[columns]).T
        yield table[problem.layout.index]


def _intercepts(problem: Problem) -> Array:
    """Those that suit the target's moments, less what the offset already gives."""
    link, profile = problem.family.link, problem.rows.profile
    offset, shift = profile.offset, profile.offset.mean[0]
    if np.isfinite(link.low) or np.isfinite(link.high):
        shift = offset.low[0] if np.isfinite(link.low) else offset.high[0]
    elif link.name == "log" and offset.low[0] < offset.high[0]:
        shift = np.log(profile.exposure / profile.target.weight)
    return np.asarray(_typical(problem) - shift)


def _typical(problem: Problem) -> Array:
    """The linear predictors that suit the target's moments."""
    target = problem.rows.profile.target
    return problem.family.start(target.mean, target.variance)[: problem.family.predictors]


def _rarest_level(rows: TrainingSet) -> float:
    """Its count among all the training rows."""
    counts = rows.column_rows
    return float(counts[counts > 0].min())


def _resembles_gram(problem: Problem, rank: Rank | None) -> bool:
    """Whether XᵀX is a fair guide to the Hessian, which with rare levels it is not, and is much cheaper to come by."""
    family, is_known = problem.family, rank is not None and not problem.strengths.penalised.any()
    return (is_known or family.predictors > 2) and not (
        problem.rows.coding.slot_sizes or family.shapes or family.quadratic
    )
