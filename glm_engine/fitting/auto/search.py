"""Start from the plain model. Then, in rounds, add the curves and interactions that the residuals ask for, choose how
far to shrink each term, and drop those for which the evidence is too weak.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.training_set import encode_rows
from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards
from glm_engine.data.table import Table
from glm_engine.design.constraints import UNCONSTRAINED
from glm_engine.design.encoder import Encoder
from glm_engine.fitting.auto.account import account_of
from glm_engine.fitting.auto.columns import Columns, read_columns, search_rows
from glm_engine.fitting.auto.effects import DraftEffect
from glm_engine.fitting.auto.evidence import Hurdles
from glm_engine.fitting.auto.growth import Growth
from glm_engine.fitting.auto.noise import Noise, RowScores
from glm_engine.fitting.auto.round import Round
from glm_engine.fitting.auto.state import State
from glm_engine.fitting.estimate import at_optimum
from glm_engine.fitting.problems import Problems, slots_for
from glm_engine.formula.specials import Special
from glm_engine.model.search import Search
from glm_engine.solvers.start import constant_start
from glm_engine.solvers.stopping import Control
from glm_engine.spec import Limits
from glm_engine.terms.auto import Auto

_MOST_ROUNDS = 7
# Of what the search has gained over the plain model: it ends if the candidates promise less, or a round gave less.
_PROMISED, _GIVEN = 0.02, 0.03
# If the last round took more than this share off the loss, its weights and dispersion were off, and it is done again.
_MOVED = 0.05
# The plain model is only a start, so it is fitted to within this many standard errors.
_ROUGH = 0.3
# Against the plain model's, a dispersion this small is an exact fit, and what is left is rounding.
_EXACT = 1e-10


class Found(NamedTuple):
    encoder: Encoder
    start: Array | None
    """Predictors × columns, near the optimum."""
    account: Search


def search(
    tables: Shards[Table], rows: int, encoder: Encoder, asked: Special, control: Control, limits: Limits
) -> Found:
    """`encoder` has a plain term for each of the columns of `asked`."""
    sample = search_rows(tables, rows, len(encoder.encoding.columns) or 1)
    count, predictors = sum(table.rows for table in sample.parts), encoder.family.predictors
    features, left_out, _ = columns = read_columns(sample, encoder, asked, count == rows)
    by_hand = encoder.encoding.only([own for own in encoder.encoding.placed if not isinstance(own.term, Auto)])
    encoder = replace(encoder, encoding=by_hand)
    if not features:
        return Found(encoder, None, account_of(State([], count), [], left_out, count, 0))

    hurdles = Hurdles(count, sum(bool(own.curve) for own in features), sum(bool(own.margins) for own in features))
    fitter = _Fitter(sample, encoder, columns, hurdles, control, limits)
    growth = Growth(features, hurdles, max(predictors - 1, 1), asked.arguments.get("pairs"))
    _grow(fitter, growth)

    state = fitter.last.state
    interacting = {feature for effect in state.effects if effect.is_interaction for feature in effect.features}
    alone = [own for own in state.effects if interacting.isdisjoint(own.features) and not own.features[0].is_monotone]
    dropped = fitter.last.needless(alone)
    state = state._replace(effects=[effect for effect in state.effects if effect not in dropped])
    encoding, account = state.encoding(by_hand), account_of(state, dropped, left_out, count, len(growth.scored))
    return Found(replace(encoder, encoding=encoding), state.tables(encoding)[0, :predictors], account)


def _grow(fitter: "_Fitter", growth: Growth) -> None:
    """The curves come first, so that no interaction is taken for what a curve can do."""
    plain_loss = fitter.last.loss
    if (curved := growth.with_curves(fitter.last.state.effects, fitter.residuals())).promise:
        fitter.fit(curved.effects)
    for _ in range(_MOST_ROUNDS):
        state, gained = fitter.last.state, max(plain_loss - fitter.last.loss, 0)
        grown = growth.with_interactions(state.effects, fitter.residuals())
        if grown.promise * state.dispersion <= _PROMISED * gained:
            break
        fitter.fit(grown.effects)
        if fitter.last.first_loss - fitter.last.loss < _GIVEN * (plain_loss - fitter.last.loss):
            break
    if fitter.last.loss < (1 - _MOVED) * fitter.last.first_loss:
        fitter.fit(fitter.last.state.effects)


class _Fitter:
    """Its first round is the plain model: a line for each number, and an effect for each level."""

    def __init__(
        self,
        tables: InMemory[Table],
        encoder: Encoder,
        columns: Columns,
        hurdles: Hurdles,
        control: Control,
        limits: Limits,
    ) -> None:
        self._tables, self._encoder, self._hurdles, self._control, self._rounds = tables, encoder, hurdles, control, 0
        features = columns.features
        state = State(
            [DraftEffect((own.first,), np.ones(1), np.zeros((1, own.first.size))) for own in features], hurdles.rows
        )
        control, problems = self._next_control(state), self._problems(state)
        state = state._replace(information=_information(problems))
        # Each prior is worth one row, or more where the columns are enough to reproduce the rows and hide the noise.
        worth = 1 + len(features) * min(sum(effect.size for effect in state.effects) / hurdles.rows, 1)
        for effect in state.effects:
            effect.mix *= hurdles.rows / state.information / worth
        encoding = state.encoding(encoder.encoding)
        problems = replace(problems, encoder=replace(encoder, encoding=encoding))
        fit = at_optimum(problems, control.rough(_ROUGH), limits).fit

        problem, layout, noise = fit.problem, fit.problem.layout, Noise.of(fit.problem, features, columns.repeats)
        _, squares, information, _ = noise.residuals(problem, fit.theta, 1)
        dispersion = squares.sum() / information.sum() or 1
        self._noise = noise._replace(least=max(noise.least, _EXACT * dispersion))
        ridges = layout.scattered(problem.strengths.ridge)
        state = state.reading(encoding, layout.table(fit.theta), ridges, layout.predictors)
        self.last = Round(problem, encoding, state._replace(dispersion=dispersion), self._noise, hurdles, control)

    def fit(self, effects: list[DraftEffect]) -> None:
        state, family = self.last.state._replace(effects=effects), self.last.problem.family
        del self.last  # Its rows may be large.
        control, problems = self._next_control(state), self._problems(state)
        self.last = Round(
            problems.problem(family), problems.encoder.encoding, state, self._noise, self._hurdles, control
        )

    def residuals(self) -> RowScores:
        """From them the next round learns how far the rows are clustered."""
        last, before = self.last, self._noise.clustering
        residuals = self._noise.residuals(last.problem, last.theta, last.state.dispersion)
        self._noise = self._noise.updated(residuals)
        last.state = last.state._replace(dispersion=last.state.dispersion * self._noise.clustering / before)
        return residuals._replace(dispersion=last.state.dispersion)

    def _problems(self, state: State) -> Problems:
        """Constraints are left to the final fit."""
        encoder = replace(self._encoder, encoding=state.encoding(self._encoder.encoding))
        slots = slots_for(encoder, UNCONSTRAINED, self._hurdles.rows)
        rows, _ = encode_rows(self._tables, encoder, slots, encoder.family)
        return Problems.of(encoder, UNCONSTRAINED, rows, rows)

    def _next_control(self, state: State) -> Control:
        """One that reports the round."""
        self._rounds += 1
        curves = sum(effect.is_curve for effect in state.effects)
        interactions = sum(effect.is_interaction for effect in state.effects)
        stage = f"auto, round {self._rounds} (curves: {curves}, interactions: {interactions})"
        control = Control(progress=lambda _: self._control.tick(stage=stage))
        control.tick()
        return control


def _information(problems: Problems) -> float:
    """That of a constant, in the null model."""
    null = problems.problem(problems.encoder.family).null(True)
    hessian = null.at(constant_start(null), "expected").hessian
    return float(hessian.diagonal()[null.layout.shapes :].mean() if hessian else 0) or problems.rows.count
