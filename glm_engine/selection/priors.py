"""The terms' penalties, placed in θ: a normal prior on their coefficients, with parameters ρ."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.design.layout import ABSENT, Layout
from glm_engine.linalg.hessian import Hessian
from glm_engine.solvers.strengths import Strengths
from glm_engine.terms.penalties import Precision, TermPenalty, joined_by_id


class Prior(NamedTuple):
    """One penalty in one linear predictor."""

    penalty: TermPenalty
    predictor: int
    positions: Array
    """Like the penalty's columns. Those that it penalises are never ABSENT."""
    parameters: slice

    @property
    def pairs(self) -> tuple[Array, Array]:
        """The positions of each entry of the pattern, as copies × entries."""
        first, second = np.nonzero(self.penalty.pattern)
        return self.positions[:, first], self.positions[:, second]

    def of(self, theta: Array) -> Array:
        """Copies × coefficients"""
        return np.where(self.positions == ABSENT, 0, theta[self.positions])


@dataclass(frozen=True)
class Priors:
    parts: list[Prior]
    size: int
    """Of θ."""

    @staticmethod
    def of(penalties: list[TermPenalty], layout: Layout, hessian: Hessian) -> "Priors":
        """Each class has parameters of its own. The reference class has no such coefficients."""
        parts, start = [], 0
        for predictor, penalty in product(layout.active.tolist(), joined_by_id(penalties)):
            positions = layout.positions[predictor][penalty.columns]
            if (positions != ABSENT).any():
                calibrated = penalty.calibrated(_mean_information(hessian, positions, penalty.pattern))
                count = calibrated.bounds.shape[1]
                parts.append(Prior(calibrated, predictor, positions, slice(start, start + count)))
                start += count
        return Priors(parts, layout.size)

    @cached_property
    def bounds(self) -> Array:
        return np.hstack([part.penalty.bounds for part in self.parts])

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Of all the parts, one after another."""
        first, second = zip(*(part.pairs for part in self.parts), strict=True)
        return np.concatenate(first, axis=None), np.concatenate(second, axis=None)

    @cached_property
    def sizes(self) -> list[int]:
        """How many of `pairs` each part has."""
        return [part.pairs[0].size for part in self.parts]

    @cached_property
    def patterns(self) -> list[Array]:
        return [part.penalty.pattern for part in self.parts]

    def precisions(self, parameters: Array) -> list[Precision]:
        return [part.penalty.at(parameters[part.parameters]) for part in self.parts]

    def strengths(self, precisions: list[Precision]) -> Strengths:
        parts = zip(self.parts, precisions, self.patterns, strict=True)
        entries = np.concatenate([np.tile(own.matrix[pattern], len(part.positions)) for part, own, pattern in parts])
        first, second = self.pairs
        off: Any = first != second
        coupling = sparse.csr_array((entries[off], (first[off], second[off])), (self.size,) * 2) if off.any() else None
        return Strengths(np.zeros(self.size), np.bincount(first[~off], entries[~off], self.size), coupling)


def _mean_information(hessian: Hessian, positions: Array, pattern: Array) -> Array:
    """The Hessian's square for one copy, averaged over the copies: its diagonal, and the entries of the pattern."""
    information = np.diag(hessian.diagonal()[positions].mean(axis=0))
    for first, second in np.argwhere(np.tril(pattern, -1)):
        # No row has two copies, so one product gives this entry for all of them.
        with_second = hessian @ np.bincount(positions[:, second], minlength=hessian.size).astype(float)
        information[first, second] = information[second, first] = with_second[positions[:, first]].mean()
    return information
