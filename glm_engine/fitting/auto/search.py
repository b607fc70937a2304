"""Start from the plain model. Then, in rounds, add the curves and interactions that the residuals ask for, choose how
far to shrink each term, and drop those for which the evidence is too weak.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.training_set import encode_rows
from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards
from glm_engine.data.table import Table
from glm_engine.design.constraints import UNCONSTRAINED
from glm_engine.design.encoder import Encoder
from glm_engine.fitting.auto.account import account_of
from glm_engine.fitting.auto.columns import read_columns, search_rows
from glm_engine.fitting.auto.effects import Effect, encoding_of
from glm_engine.fitting.auto.features import Feature
from glm_engine.fitting.auto.growth import Growth
from glm_engine.fitting.auto.hurdles import Hurdles
from glm_engine.fitting.auto.round import Round, Written, spans_of, squares_and_information, table_of
from glm_engine.fitting.estimate import at_optimum
from glm_engine.fitting.problems import Problems, slots_for
from glm_engine.formula.specials import Special
from glm_engine.model.search import Search
from glm_engine.solvers.start import constant_start
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Limits
from glm_engine.terms.auto import Auto

ROUNDS = 7
INVERSIONS = 3
LITTLE = 0.03
PROMISE = 0.01
# If a round took more than this share off the loss, its weights and dispersion were off, and it is done again.
_MOVED = 0.05
# The plain model is only a start, so it is fitted to within this many standard errors.
_ROUGH = 0.3


class Found(NamedTuple):
    encoder: Encoder
    start: Array | None = None
    """Predictors × columns, near the optimum."""
    account: Search | None = None


def search(
    tables: Shards[Table], rows: int, encoder: Encoder, asked: Special, control: Control, limits: Limits
) -> Found:
    """`encoder` has a plain term for each of the columns of `asked`."""
    sample = search_rows(tables, rows, len(encoder.encoding.columns) or 1)
    count = sum(table.rows for table in sample.parts)
    features, left_out = read_columns(sample, encoder, asked, count == rows)
    by_hand = encoder.encoding.only([own for own in encoder.encoding.placed if not isinstance(own.term, Auto)])
    encoder = replace(encoder, encoding=by_hand)
    if not features:
        return Found(encoder, None, account_of([], [], left_out, count, 1.0, 0))

    hurdles = Hurdles(count, sum(bool(own.curve) for own in features), sum(bool(own.margins) for own in features))
    fitter = _Fitter(sample, hurdles, encoder, control)
    growth = Growth(features, hurdles, max(encoder.family.predictors - 1, 1), asked.arguments.get("pairs"))
    effects = fitter.start(features, limits)
    plain_loss = fitter.last.loss
    for number in range(ROUNDS):
        grown = growth.grown(effects, fitter.last.residuals(), with_interactions=number > 0)
        gained = (plain_loss - fitter.last.loss) / fitter.last.dispersion
        if number and growth.promised <= PROMISE * max(gained, 0):
            break
        effects = fitter.fit(grown) if grown != effects else effects
        if number and fitter.last.first_loss - fitter.last.loss < LITTLE * (plain_loss - fitter.last.loss):
            break
    if fitter.last.loss < (1 - _MOVED) * fitter.last.first_loss:
        effects = fitter.fit(effects)

    interacting = {feature for effect in effects if effect.is_interaction for feature in effect.features}
    alone = [own for own in effects if interacting.isdisjoint(own.features) and not own.features[0].is_monotone]
    dropped = fitter.last.needless(alone)
    effects = [effect for effect in effects if effect not in dropped]
    encoding = encoding_of(by_hand, effects, fitter.last.information)
    start = table_of(encoding, fitter.last.written.coefficients, effects)[: encoder.family.predictors]
    account = account_of(effects, dropped, left_out, count, fitter.last.dispersion, len(growth.scored))
    return Found(replace(encoder, encoding=encoding), start, account)


class _Fitter:
    """Each round starts from the last. The terms that were written by hand keep the strengths of the first."""

    last: Round

    def __init__(self, tables: InMemory[Table], hurdles: Hurdles, encoder: Encoder, control: Control) -> None:
        self.tables, self.hurdles, self.encoder, self.control = tables, hurdles, encoder, control
        self.rows, self.rounds = hurdles.rows, 0

    def start(self, features: list[Feature], limits: Limits) -> list[Effect]:
        """The plain model: a line for each number, and an effect for each level."""
        predictors = self.encoder.family.predictors
        effects = [Effect((own.first,), np.ones(1), np.zeros((predictors, own.first.size))) for own in features]
        control, problems = self._next_control(effects), self._problems(effects, self.rows)
        null = problems.problem(self.encoder.family).null(True)
        hessian = null.at(constant_start(null), "expected").hessian
        information = float(hessian.diagonal()[null.layout.shapes :].mean()) if hessian else self.rows
        for effect in effects:
            # Each prior is worth one row.
            effect.mix *= self.rows / information
        encoding = encoding_of(self.encoder.encoding, effects, information)
        problems = replace(problems, encoder=replace(self.encoder, encoding=encoding))
        fit = at_optimum(problems, control.rough(_ROUGH), limits).fit

        of_written, of_effects = spans_of(encoding, effects)
        table = fit.problem.layout.table(fit.theta)
        for effect, span in zip(effects, of_effects, strict=True):
            effect.coefficients = table[:predictors, span]
        watch, written = (
            partial(squares_and_information, fit.problem.layout.active),
            Written.of(fit.problem, fit.theta, of_written),
        )
        squares, curvature = fit.problem.likelihood(fit.theta, "expected", watch, summed=False).watched
        self.last = Round(fit.problem, encoding, effects, written, information, squares / curvature or 1, self.hurdles)
        return self.last.fit(INVERSIONS, control)

    def fit(self, effects: list[Effect]) -> list[Effect]:
        control, family = self._next_control(effects), self.last.problem.family
        written, information, dispersion = self.last.written, self.last.information, self.last.dispersion
        del self.last  # Its rows may be large.
        problems = self._problems(effects, information)
        self.last = Round(
            problems.problem(family), problems.encoder.encoding, effects, written, information, dispersion, self.hurdles
        )
        return self.last.fit(INVERSIONS, control)

    def _problems(self, effects: list[Effect], information: float) -> Problems:
        """Constraints are left to the final fit."""
        encoder = replace(self.encoder, encoding=encoding_of(self.encoder.encoding, effects, information))
        rows, _ = encode_rows(self.tables, encoder, slots_for(encoder, UNCONSTRAINED, self.rows), encoder.family)
        return Problems.of(encoder, UNCONSTRAINED, rows, rows)

    def _next_control(self, effects: list[Effect]) -> Control:
        """One that reports the round."""
        self.rounds += 1
        curves, interactions = sum(own.is_curve for own in effects), sum(own.is_interaction for own in effects)
        stage = f"auto, round {self.rounds}: {curves} curves, {interactions} interactions"
        control = Control(progress=lambda _: self.control.tick(stage=stage))
        control.tick()
        return control
