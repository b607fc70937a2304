"""From a request and its rows to problems: which columns have a coefficient, and what holds them."""

from dataclasses import dataclass, replace

import numpy as np

from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.design.constraints import Constraints
from glm_engine.design.encoder import Encoder
from glm_engine.design.encoding import Encoding
from glm_engine.design.listing import coefficient_columns
from glm_engine.design.size import is_hessian_free, is_wide_walk
from glm_engine.design.slots import Roles, Slots
from glm_engine.errors import InputError
from glm_engine.families.base import Family
from glm_engine.fitting.footprint import require_room, require_room_for_products
from glm_engine.selection.cross_validation import ElasticNet
from glm_engine.solvers.firth import FirthProblem
from glm_engine.solvers.inequalities import Inequalities
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.rank import Rank, settle_rank
from glm_engine.spec import Spec

# A column whose mean is this many standard deviations would cost Newton's method five digits.
_OFF_CENTRE = 200


def slots_for(encoder: Encoder, constraints: Constraints, rows: int) -> Slots:
    spec, encoding, family = encoder.spec, encoder.encoding, encoder.family
    if is_hessian_free(encoding, spec):
        require_room_for_products(encoder, rows)
        return Slots.plain(encoding)
    if not family.has_likelihood:
        return Slots.plain(encoding)
    factored = constraints.terms + [placed for placed in encoding.placed if placed.term.is_curve]
    if constraints.rules and spec.penalty and spec.penalty.l1_ratio:
        factored = encoding.placed  # The lasso's own signs then become constraints.
    # Penalised factors may go without errors too, but not beside absorbed ones, whose redundancy must be counted.
    # HC3 needs each row's leverage, and so every level's part of the inverse.
    unreported = [placed for placed in encoding.placed if not placed.term.needs_errors and spec.covariance != "HC3"]
    if spec.penalty and not unreported:
        unreported = encoding.listed_terms
    factored_starts, unreported_starts = ({placed.start for placed in terms} for terms in (factored, unreported))
    # The gradient rules step on each of the blocks' columns, so those must be the model's.
    merge = spec.solver.method == "newton"
    slots = Slots.planned(encoding, rows, Roles(factored_starts, unreported_starts, family.predictors, merge))
    require_room(encoder, slots, constraints)
    return slots


@dataclass(frozen=True)
class Problems:
    """One for each value of a family's own parameter, and of alpha."""

    encoder: Encoder
    constraints: Constraints
    rows: TrainingSet
    sample: TrainingSet
    columns: Array
    """Marks those whose coefficient is estimated."""
    rank: Rank | None

    @staticmethod
    def of(encoder: Encoder, constraints: Constraints, rows: TrainingSet, sample: TrainingSet) -> "Problems":
        order = _estimated_columns(encoder, constraints, rows)
        columns, is_sampled = np.bincount(order, minlength=rows.width) > 0, sample is not rows
        if columns[0] or encoder.encoding.spanning_terms:
            rows = _centred(rows, encoder.spec)
        sample = rows.like(sample) if is_sampled else rows

        # A penalty tells columns apart that the data cannot, so only the others can be aliased.
        is_penalised, rank = _penalised_columns(encoder), None
        unpenalised = order[~is_penalised[order]]
        has_rank = not is_wide_walk(encoder.encoding, encoder.spec, encoder.family.predictors)
        if has_rank and ((unpenalised > 0).any() or not is_penalised.any()):
            rank = settle_rank(rows, sample, unpenalised)
            columns[rank.aliased] = False
            if rank.rows is not rows:
                rows = sample = rank.rows
        if not columns.any() and not constraints.fixed:
            raise InputError(
                "Every column of the model is all zeros, so there is nothing to fit. Keep the `intercept`."
            )
        return Problems(encoder, constraints, rows, sample, columns, rank)

    def problem(self, family: Family) -> Problem:
        """With no penalty yet."""
        spec, encoding, constraints = self.encoder.spec, self.encoder.encoding, self.constraints
        rows = self.rows if family == self.encoder.family else self.rows.for_family(family)
        free, fixed = Problem.table_of(rows, family, self.columns)
        if spec.penalty:
            # It gives every class its own listed coefficients. In the other terms, the first is still the reference.
            settled, _ = Problem.table_of(rows, family, self.columns, "penalty")
            free = np.where(encoding.marks(encoding.listed_terms), settled, free)
        for own in constraints.fixed:
            fixed[0, own.column] = own.value
        problem = (FirthProblem if spec.firth else Problem).laid_out(rows, family, free, fixed)
        ridge = settled_ridge(encoding)[problem.layout.columns]
        problem = problem.penalised(replace(problem.strengths, ridge=ridge))
        if not constraints.rules:
            return problem
        layout, matrix = problem.layout, rows.coding.pull_back(constraints.matrix).tocsc()
        in_theta = matrix[:, layout.columns] * (layout.index[0] == 0)
        return replace(problem, inequalities=Inequalities(in_theta.tocsr(), constraints.low - matrix @ fixed[0]))

    def elastic_net(self, problem: Problem) -> ElasticNet:
        asked, encoding = self.encoder.spec.penalty, self.encoder.encoding
        assert asked is not None
        return ElasticNet.of(problem, asked, encoding.marks(encoding.listed_terms), self.rows.given.spread)


def _centred(rows: TrainingSet, spec: Spec) -> TrainingSet:
    """Centring copies the columns, so Newton's method does it only for those whose digits it saves."""
    mean, spread, _ = rows.scales
    is_far = np.abs(mean) > (_OFF_CENTRE if spec.solver.method == "newton" else 0) * spread
    return rows.centred(mean * is_far)


def settled_ridge(encoding: Encoding) -> Array:
    """For each of the model's columns, the strength that its term brings along."""
    ridge = np.zeros(encoding.width)
    for placed in encoding.placed:
        if (own := placed.term.ridge(placed.cells)) is not None:
            ridge[placed.span] = own
    return ridge


def _penalised_columns(encoder: Encoder) -> Array:
    encoding = encoder.encoding
    marks = encoding.marks(encoding.listed_terms if encoder.spec.penalty else ()) | (settled_ridge(encoding) > 0)
    for penalty in encoding.penalties:
        marks[penalty.columns[:, penalty.pattern.diagonal()]] = True
    return marks


def _estimated_columns(encoder: Encoder, constraints: Constraints, rows: TrainingSet) -> Array:
    """In the order in which they are kept if some are aliased: absorbed factors first, then as in the formula."""
    encoding, large = encoder.encoding, rows.coding.large
    order, is_kept = coefficient_columns(encoding, encoder.spec), settled_ridge(encoding) < np.inf
    is_kept[[own.column for own in constraints.fixed]] = False
    # Absorbed factors share a constant, which the largest holds. Conjugate gradients do better if all keep theirs.
    absorbed = sorted(encoding.spanning_terms, key=lambda placed: placed.cells)
    for placed in absorbed[:-1]:
        is_kept[placed.start] = bool(large and large.iterative and placed.start in large.columns[: large.partner_width])
    order = order[is_kept[order]]
    return order[np.argsort(~encoding.marks(absorbed)[order], kind="stable")] if absorbed else order
