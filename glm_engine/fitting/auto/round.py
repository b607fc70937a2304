"""One round of the search: choose how far to shrink each effect, drop those that fail, and fit the rest."""

from dataclasses import replace
from functools import partial

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory
from glm_engine.design.encoding import Encoding
from glm_engine.design.layout import ABSENT
from glm_engine.fitting.auto.effects import DraftEffect
from glm_engine.fitting.auto.evidence import Hurdles, Judge
from glm_engine.fitting.auto.noise import Noise
from glm_engine.fitting.auto.state import State
from glm_engine.fitting.auto.variances import LEAST, Tuner
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.problem import Point, Problem, Watch
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import Control
from glm_engine.terms.distinct import scrambled

# A main effect with less evidence than this is dropped, as long as all that are dropped are expected to cost under this
# share of the deviance. So many slight effects are kept together, where none would be kept alone.
CLEAR, _NEGLIGIBLE = 1.0, 0.001
# θ is only followed to within so many standard errors, in so many steps.
_TOLERANCE, _STEPS = 1.0, 8
# So many rows for each column, and in all, are enough for the Hessian. The gradient always has every row.
_ROWS_PER_COLUMN, _HESSIAN_ROWS = 50, 100_000


class Round:
    """Making one does its work. In its `state`, a curve that failed is a line again, and an interaction is gone."""

    def __init__(
        self, problem: Problem, encoding: Encoding, state: State, noise: Noise, hurdles: Hurdles, control: Control
    ) -> None:
        layout, effects = problem.layout, state.effects
        pairs = zip(effects, state.spans(encoding)[1], strict=True)
        self._positions = {effect: layout.positions[layout.active, span] for effect, span in pairs}
        theta, ridge = (table[layout.index] for table in state.tables(encoding))
        point = _quadratic_model(problem, theta, partial(noise.watch, state.dispersion))
        assert point.hessian is not None
        squares, information = point.watched
        state = state._replace(information=information / len(layout.active))

        written, dispersion = replace(problem.strengths, ridge=ridge), partial(noise.dispersion, squares / information)
        posterior = Tuner(point, self._positions, written, dispersion, state.information).tuned()
        self._judge, strengths = Judge(posterior), posterior.strengths
        if failed := self._failed(effects, hurdles):
            strengths = replace(strengths, ridge=strengths.ridge.copy())
            strengths.ridge[np.concatenate(list(map(self._tested, failed)))] = state.information / LEAST
        self.problem = problem.penalised(strengths)
        end = solve(self.problem, point, control.rough(_TOLERANCE, _STEPS)).point
        self.theta, self.first_loss, self.loss = end.theta, point.loss, end.loss

        state = state.reading(encoding, layout.table(end.theta), layout.scattered(ridge), layout.predictors)
        kept = [effect for effect in effects if not (effect in failed and effect.is_interaction)]
        kept = [self._as_line(effect) if effect in failed else effect for effect in kept]
        for effect in kept:
            effect.evidence = self._judge.evidence(self._entries(effect)).gain
            effect.importance = np.sqrt(self._square(self._entries(effect), point.hessian) / information)
        self.state = state._replace(effects=kept, dispersion=posterior.dispersion)

    def needless(self, effects: list[DraftEffect]) -> list[DraftEffect]:
        """Those of these main effects that the model can do without."""
        allowance, dropped = _NEGLIGIBLE * self.problem.rows.count, []
        for effect in sorted((own for own in effects if own.evidence < CLEAR), key=lambda own: own.evidence):
            effect.evidence, cost = self._judge.evidence(self._entries(effect))
            if effect.evidence < CLEAR and cost <= allowance:
                allowance -= cost
                self._judge.drop(self._entries(effect))
                dropped.append(effect)
        return dropped

    def _failed(self, effects: list[DraftEffect], hurdles: Hurdles) -> list[DraftEffect]:
        """The weakest is dropped first, which may save another."""
        judge, failed = self._judge, []
        tested = [effect for effect in effects if effect.is_interaction or effect.is_curve]
        first = {effect: judge.evidence(self._tested(effect)).gain for effect in tested}
        for effect in sorted(tested, key=first.__getitem__):
            left = sum(other.is_curve == effect.is_curve and other not in failed for other in tested)
            needed = hurdles.needed(len(effect.margins), left)
            if first[effect] < needed and judge.evidence(self._tested(effect)).gain < needed:
                judge.drop(self._tested(effect))
                failed.append(effect)
        return failed

    def _entries(self, effect: DraftEffect, first: int = 0) -> Array:
        """In θ, from one of its columns on."""
        positions = self._positions[effect][:, first:]
        return np.asarray(positions[positions != ABSENT])

    def _tested(self, effect: DraftEffect) -> Array:
        """Of a curve, all but its line."""
        return self._entries(effect, int(effect.is_curve))

    def _square(self, entries: Array, hessian: Hessian) -> float:
        """θᵀHθ over these entries."""
        theta = self.theta[entries]
        if entries.max() >= len(hessian.dense):
            return float(hessian.diagonal()[entries] @ np.square(theta))
        return max(float(theta @ hessian.dense[np.ix_(entries, entries)] @ theta), 0.0)

    def _as_line(self, curve: DraftEffect) -> DraftEffect:
        line = curve.on((curve.features[0].first,))
        self._positions[line] = self._positions[curve][:, :1]
        return line


def _quadratic_model(problem: Problem, theta: Array, watch: Watch) -> Point:
    """Of many rows, a share gives the Hessian. It is drawn by position, so that the blocks' sizes do not matter."""
    rows, shape = problem.rows, problem.layout.coding.shape
    share = max(_ROWS_PER_COLUMN * shape.width, _HESSIAN_ROWS) / rows.count
    if share > 0.5 or shape.large:  # A large factor's levels may have few rows each.
        return problem.likelihood(theta, "expected", watch)
    blocks = rows.blocks.collect(lambda block: block)
    is_drawn = scrambled(np.arange(rows.count, dtype=np.uint64)) * 2.0**-64 < share
    marks = np.split(is_drawn, np.cumsum([len(block.weight) for block in blocks])[:-1])
    drawn = rows.of_blocks(InMemory(list(zip(blocks, marks, strict=True))).expand(lambda pair: pair[0].where(pair[1])))
    hessian = problem.on(drawn).likelihood(theta, "expected", watch).hessian
    point = problem.likelihood(theta, "expected", watch, summed=False)
    return point._replace(hessian=hessian and hessian.scaled(rows.count / drawn.count))
