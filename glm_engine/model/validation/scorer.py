"""Labelled rows beside a model's predictions for them, a block at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.outcome import Outcome, as_rate, read_outcome, usable
from glm_engine.errors import column_error, suggestion
from glm_engine.families.base import Predictors, Response
from glm_engine.formula.target import counts_of
from glm_engine.model.file import ModelFile
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.passes import Sums
from glm_engine.plan import roles
from glm_engine.spec import PredictOptions, Spec
from glm_engine.terms.calculated import Calculations


def scoring_spec(file: ModelFile, names: Sequence[str]) -> Spec:
    """The request as it holds for rows with these columns, which need no groups and may have no weights."""
    spec = file.spec.ungrouped().model_copy(update={"where": None})
    absent = [name for name in file.encoding.calculations.sources([spec.weights]) if name not in names]
    if not absent:
        return spec
    used = set(file.training_needs(file.spec).columns)
    if near := suggestion(absent[0], (name for name in names if name not in used)):
        remedy = "Rename it or, to score without weights, leave it out."
        raise column_error(absent[0], f"holds the model's weights, and is not in the data.{near} {remedy}")
    return spec.model_copy(update={"weights": None})


def counted(table: Table, columns: list[str], spec: Spec, calculations: Calculations) -> Table:
    """The rows that count. A missing value outside these columns drops none."""
    kept, _ = usable(table.select(columns), spec, calculations)
    if kept.rows == table.rows:
        return table
    return table.take(np.isin(table.row_numbers(np.arange(table.rows)), kept.row_numbers(np.arange(kept.rows))))


class Scorer:
    """One model, on rows that have these columns."""

    def __init__(self, predictor: Predictor, names: Sequence[str], unseen: Literal["error", "average"]) -> None:
        self.predictor, self.file, self.family = predictor, predictor.file, predictor.family
        self.options = PredictOptions(unseen=unseen)
        self.spec = scoring_spec(self.file, names)
        self.needs = self.file.training_needs(self.spec)
        self.block_rows = predictor.costs.of(self.options).block_rows

    def counted(self, table: Table) -> Table:
        return counted(table, self.needs.columns, self.spec, self.file.encoding.calculations)

    def completed(self, table: Table) -> Table:
        """With the target, weights and the like that the model works out from other columns."""
        return self.file.encoding.calculations.added(
            table, [*(counts_of(self.spec) or self.file.target), *roles(self.spec)]
        )

    def outcome(self, table: Table) -> Outcome:
        classes = self.file.classes if "classes" in self.family.target else None
        return read_outcome(self.completed(table), self.spec, self.file.target, classes)

    def score(self, table: Table) -> "Scored":
        """Of rows that count."""
        table = self.completed(table)
        return Scored(self, table, self.outcome(table), self.predictor.predictors(table, self.options))


@dataclass(frozen=True)
class Scored:
    scorer: Scorer
    table: Table
    outcome: Outcome
    own: Predictors
    """η without the offset and the exposure."""

    @cached_property
    def eta(self) -> Predictors:
        return _shifted(self.own, self.outcome.offset)

    @cached_property
    def mean(self) -> Array:
        """For one trial."""
        return self.scorer.family.mean(self.eta)

    @cached_property
    def weight(self) -> Array:
        return _with_trials(self.outcome)

    @cached_property
    def size(self) -> Array:
        """What a total is divided by, to give a rate."""
        exposure = self.scorer.spec.exposure
        return self.weight if exposure is None else self.weight * self.table.numbers(exposure)

    @cached_property
    def actual(self) -> Array:
        """Like `expected`, it is weighted, and has a row for each class or share, or else one."""
        y, family = self.outcome.y, self.scorer.family
        if family.target == "classes":
            y = y == np.arange(family.classes)[:, None]
        return np.asarray(np.atleast_2d(y) * self.weight)

    @cached_property
    def expected(self) -> Array:
        return np.asarray(np.atleast_2d(self.mean.T) * self.weight)

    @cached_property
    def measures(self) -> Array:
        """Rows and sizes, then `actual`, `expected`, and the variance of `actual` if the model is right."""
        scorer, variance = self.scorer, np.full(self.mean.shape, np.nan)
        if scorer.family.has_likelihood and scorer.file.summary.dispersion is not None:
            variance = scorer.file.summary.dispersion * scorer.predictor.unit_variance(self.table, self.mean, self.eta)
        return np.vstack([np.ones(self.table.rows), self.size, self.actual, self.expected, variance.T * self.weight])

    def totals(self) -> Sums:
        return Sums(totals=self.measures.sum(axis=1), squared_misses=np.square(self.actual - self.expected).sum(axis=1))

    @cached_property
    def likelihood(self) -> "ScoringLikelihood":
        outcome, family = self.outcome, self.scorer.family
        if self.scorer.file.is_rate:
            outcome = as_rate(outcome, self.table, self.scorer.spec)
        y, eta = family.response(outcome.y, outcome.trials), _shifted(self.own, outcome.offset)
        loss = family.derive(y, eta).loss
        return ScoringLikelihood(y, eta, outcome.weight, _with_trials(outcome), loss, family.deviance(y, eta, loss))

    def predicting(self, mean: Array) -> "Scored":
        """The same rows and family, with another model's means."""
        own = self.scorer.family.link.eta(mean) - (0 if self.outcome.offset is None else self.outcome.offset)
        return Scored(self.scorer, self.table, self.outcome, [own, *self.own[1:]])


@dataclass(frozen=True)
class ScoringLikelihood:
    """Of each row as the fit sees it, which may be as a rate."""

    y: Response
    eta: Predictors
    prior_weight: Array
    weight: Array
    loss: Array
    deviance: Array
    """At unit weight, like the loss. For a family that has no deviance, twice the loss."""


def _shifted(eta: Predictors, offset: Array | None) -> Predictors:
    return eta if offset is None else [eta[0] + offset, *eta[1:]]


def _with_trials(outcome: Outcome) -> Array:
    return outcome.weight if outcome.trials is None else outcome.weight * outcome.trials
