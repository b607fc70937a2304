"""One round of the search: fit the effects with the terms that were written by hand, and drop those that fail."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.layout import ABSENT
from glm_engine.families.base import Derivatives, Predictors
from glm_engine.fitting.auto.candidates import Residuals
from glm_engine.fitting.auto.effects import Effect
from glm_engine.fitting.auto.hurdles import Hurdles
from glm_engine.fitting.auto.variances import LEAST, Judge, Noise, Tuner
from glm_engine.solvers.problem import Point, Problem, predictors
from glm_engine.solvers.solve import solve
from glm_engine.solvers.stopping import Control
from glm_engine.solvers.strengths import Strengths

# The share of the information that is taken from the squared scores, and not from the family. On average the two are
# the same. But one row that is badly mispredicted can then promise a gain of at most half this number's inverse.
EMPIRICAL = 0.05
# A column with less than this is dropped, as long as all that are dropped are expected to cost under this share of the
# deviance. So many slight effects are kept together, where none would be kept alone.
_COLUMN_EVIDENCE, _NEGLIGIBLE = 1.0, 0.002
# θ is only followed to within so many standard errors, in so many steps.
_TOLERANCE, _STEPS = 1.0, 8
# Against the first loss, a dispersion this small is an exact fit.
_EXACT = 1e-12


class Written(NamedTuple):
    """The intercept and the terms that were written by hand: a table of predictors × columns for each."""

    coefficients: list[Array]
    ridges: list[Array]

    @staticmethod
    def of(problem: Problem, theta: Array, spans: list[slice]) -> "Written":
        table, ridge = problem.layout.table(theta), problem.layout.scattered(problem.strengths.ridge)
        return Written([table[:, span] for span in spans], [ridge[:, span] for span in spans])


def spans_of(encoding: Encoding, effects: list[Effect]) -> tuple[list[slice], list[slice]]:
    """The columns of what was written, and of the effects."""
    spans = [slice(1), *(placed.span for placed in encoding.placed)]
    return spans[: len(spans) - len(effects)], spans[len(spans) - len(effects) :]


def table_of(encoding: Encoding, written: list[Array], effects: list[Effect]) -> Array:
    """The coefficients in the places that this encoding gives them."""
    table, (of_written, of_effects) = np.zeros((len(written[0]), encoding.width)), spans_of(encoding, effects)
    for span, part in zip(of_written, written, strict=True):
        table[:, span] = part
    for span, effect in zip(of_effects, effects, strict=True):
        table[: len(effect.coefficients), span] = effect.coefficients
    return table


def squares_and_information(active: Array, block: Block, eta: Predictors, found: Derivatives) -> Array:
    """Their ratio is the dispersion."""
    return np.array(
        [np.square(found.slope[active] * block.weight).sum(), np.sum(found.diagonal[active] @ block.weight)]
    )


@dataclass
class Round:
    problem: Problem
    encoding: Encoding
    effects: list[Effect]
    written: Written
    information: float
    """That of a constant."""
    dispersion: float
    hurdles: Hurdles

    def fit(self, inversions: int, control: Control) -> list[Effect]:
        """Choose the variances, and move θ. Returns the effects that hold up; a curve that does not is a line again."""
        layout, ridges = self.problem.layout, self.written.ridges
        theta = table_of(self.encoding, self.written.coefficients, self.effects)[layout.index]
        point = self.problem.likelihood(theta, "expected", self._blended)
        ridge = np.zeros(layout.free.shape)
        for span, part in zip(self._spans[0], ridges, strict=True):
            ridge[:, span] = part
        strengths = Strengths(np.zeros(layout.size), ridge[layout.index])
        tuner = Tuner(
            point, self.effects, list(self._positions.values()), strengths, self._noise(point), self.information
        )
        posterior = tuner.tuned(inversions, 0.02)
        self.judge, self.dispersion = Judge(posterior), posterior.dispersion
        failed = self._failed()

        ridge = posterior.strengths.ridge.copy()
        for effect in failed:
            ridge[self._tested(effect)] = self.information / LEAST
        self.problem = self.problem.penalised(replace(strengths, ridge=ridge) if failed else posterior.strengths)
        solution = solve(self.problem, point, control.rough(_TOLERANCE, _STEPS))
        self.theta, self.first_loss, self.loss = solution.point.theta, point.loss, solution.point.loss
        self.information = point.watched[1] / len(layout.active)
        self.written = Written.of(self.problem, self.theta, self._spans[0])
        self._read_effects(point)
        kept = (effect for effect in self.effects if not (effect in failed and effect.is_interaction))
        return [self._as_line(effect) if effect in failed else effect for effect in kept]

    def needless(self, effects: list[Effect]) -> list[Effect]:
        """Those of these main effects that the model can do without."""
        allowance, dropped = _NEGLIGIBLE * self.problem.rows.count, []
        for effect in sorted(effects, key=lambda effect: effect.evidence):
            entries = self._entries(effect)
            if effect.evidence < _COLUMN_EVIDENCE:
                effect.evidence, cost = self.judge.evidence(entries)
                if effect.evidence < _COLUMN_EVIDENCE and cost <= allowance:
                    allowance -= cost
                    self.judge.drop(entries)
                    dropped.append(effect)
        return dropped

    def residuals(self) -> Residuals:
        family, active = self.problem.family, self.problem.layout.active
        coefficients = self.problem.coefficients(self.theta)

        def read(block: Block) -> Array:
            found = family.derive(block.y, predictors(family, coefficients, block), "expected")
            return np.array([-found.slope[active], found.diagonal[active]]) * block.weight

        score, information = np.concatenate(self.problem.rows.blocks.collect(read), axis=2)
        return Residuals(score, information, self.dispersion)

    @cached_property
    def _spans(self) -> tuple[list[slice], list[slice]]:
        return spans_of(self.encoding, self.effects)

    @cached_property
    def _positions(self) -> dict[Effect, Array]:
        layout = self.problem.layout
        pairs = zip(self.effects, self._spans[1], strict=True)
        return {effect: layout.positions[layout.active, span] for effect, span in pairs}

    def _entries(self, effect: Effect, columns: slice = slice(None)) -> Array:
        positions = self._positions[effect][:, columns]
        return np.asarray(positions[positions != ABSENT])

    def _blended(self, block: Block, eta: Predictors, found: Derivatives) -> Array:
        assert found.curvature is not None
        sums = squares_and_information(self.problem.layout.active, block, eta, found)
        found.curvature[:] *= 1 - EMPIRICAL
        found.curvature[:] += found.slope[:, None] * (found.slope * block.weight * (EMPIRICAL / self.dispersion))
        return sums

    def _noise(self, point: Point) -> Noise:
        """Measured in every family: counts are often overdispersed, and weights may be in any unit."""
        rows, (squares, information) = self.problem.rows, point.watched
        least = _EXACT * squares / information + 1e-300
        if "classes" in self.problem.family.target:
            # Classes that are told apart almost surely have no residuals, but no less noise for that.
            least = min(rows.profile.prior_weight / rows.count, 1)
        return Noise(squares / information, rows.count * len(self.problem.layout.active), least)

    def _tested(self, effect: Effect) -> Array:
        """Of a curve, all but its line."""
        return self._entries(effect, slice(int(effect.is_curve), None))

    def _failed(self) -> list[Effect]:
        """The weakest is dropped first, which may save another."""
        judge, failed = self.judge, []
        tested = [effect for effect in self.effects if effect.is_interaction or effect.is_curve]
        first = {effect: judge.evidence(self._tested(effect)).gain for effect in tested}
        for effect in sorted(tested, key=first.__getitem__):
            left = sum(other.is_curve == effect.is_curve and other not in failed for other in tested)
            needed = self.hurdles.needed(len(effect.margins), left)
            if first[effect] < needed and judge.evidence(self._tested(effect)).gain < needed:
                judge.drop(self._tested(effect))
                failed.append(effect)
        for effect in self.effects:
            if effect.is_interaction:
                effect.evidence = first[effect]
            else:
                effect.evidence = judge.evidence(self._entries(effect, slice(1 if effect in failed else None))).gain
        return failed

    def _read_effects(self, point: Point) -> None:
        assert point.hessian is not None
        table, diagonal = self.problem.layout.table(self.theta), point.hessian.diagonal()
        for effect, span in zip(self.effects, self._spans[1], strict=True):
            effect.coefficients = table[: self.problem.family.predictors, span]
            entries = self._entries(effect)
            theta = self.theta[entries]
            is_dense = entries.max() < len(point.hessian.dense)
            pushed = point.hessian.dense[np.ix_(entries, entries)] @ theta if is_dense else diagonal[entries] * theta
            effect.importance = float(np.sqrt(max(theta @ pushed, 0) / point.watched[1]))

    def _as_line(self, curve: Effect) -> Effect:
        line = curve.on((curve.features[0].first,))
        self._positions[line] = self._positions[curve][:, :1]
        return line
