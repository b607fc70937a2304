"""The prior variances that maximise the marginal likelihood of a quadratic model.

REML's Newton steps need a solve for each parameter, and the search has hundreds. MacKay's (1992) update needs only the
diagonal of the inverse: a variance is multiplied by the size that its coefficients have, over the size it predicts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.design.layout import ABSENT
from glm_engine.fitting.auto.effects import DraftEffect
from glm_engine.linalg.factorization import Factorization
from glm_engine.solvers.problem import Point
from glm_engine.solvers.strengths import Strengths

# A prior variance times the information of all rows. Outside this range H + S would lose too many digits.
LEAST, MOST = 1e-5, 1e11
# Between two inversions each coefficient is taken as if the others kept their variances. More such steps overshoot.
_STEPS = 2
# A line has one coefficient from which to judge its variance. So the plain effects' variances are drawn to their
# common level, as by this many more coefficients.
_POOLING = 1.0
# Another inversion is made unless the last moved under this share of the degrees of freedom. The next round goes on.
_INVERSIONS, _SETTLED = 3, 0.02


class Posterior(NamedTuple):
    theta: Array
    factorization: Factorization
    variances: Array
    """Of θ, over the dispersion."""
    strengths: Strengths
    dispersion: float
    freedom: Array
    """The degrees of freedom of each of the effects' entries."""


@dataclass
class Tuner:
    point: Point
    positions: dict[DraftEffect, Array]
    """Of each effect's coefficients in θ, as predictors × columns. ABSENT for those that are held at 0."""
    written: Strengths
    """Those of the other terms."""
    dispersion: Callable[[float, float], float]
    """From a fit's share of the point's loss, and its degrees of freedom."""
    information: float
    """That of a constant."""

    def __post_init__(self) -> None:
        self._by_effect = [own[own != ABSENT] for own in self.positions.values()]
        self._entries = np.concatenate(self._by_effect)
        live = [np.tile(effect.spectra[:, own[0] != ABSENT], len(own)) for effect, own in self.positions.items()]
        self._spectra = _block_diagonal(live)
        self._by_entry = self._spectra.T.tocsr()
        self._starts = np.cumsum([0, *map(len, live[:-1])])
        self._plain = self._starts[[not effect.is_interaction for effect in self.positions]]

    def tuned(self) -> Posterior:
        """The effects get their variances and degrees of freedom."""
        mix = self._bounded(np.concatenate([effect.mix for effect in self.positions]))
        posterior = self._posterior(mix)
        for _ in range(_INVERSIONS - 1):
            mix, last = self._updated(mix, posterior), posterior.freedom
            posterior = self._posterior(mix)
            if np.abs(posterior.freedom - last).sum() < _SETTLED * last.sum():
                break
        freedoms = np.split(posterior.freedom, np.cumsum(list(map(len, self._by_effect[:-1])), dtype=int))
        for effect, own, freedom in zip(self.positions, np.split(mix, self._starts[1:]), freedoms, strict=True):
            effect.mix, effect.edf = own, float(freedom.sum())
        return posterior

    def _posterior(self, mix: Array) -> Posterior:
        point, entries, ridge = self.point, self._entries, self.written.ridge.copy()
        assert point.hessian is not None
        ridge[entries] = 1 / (self._by_entry @ mix)
        strengths = replace(self.written, ridge=ridge)
        factorization = strengths.added_to(point.hessian).forced()
        step = -factorization.solve(point.gradient + strengths.times(point.theta))
        loss = point.loss + (point.gradient + 0.5 * (point.hessian @ step)) @ step
        variances = _inverse_diagonal(factorization, len(ridge))
        freedom = np.maximum(1 - ridge[entries] * variances[entries], 0)
        # The other terms are charged for each coefficient that has no penalty.
        edf = float(freedom.sum() + np.count_nonzero(ridge == 0))
        dispersion = self.dispersion(float(loss) / point.loss if point.loss > 0 else 1, edf)
        return Posterior(point.theta + step, factorization, variances, strengths, dispersion, freedom)

    def _updated(self, mix: Array, posterior: Posterior) -> Array:
        spectra, plain, first = self._spectra, self._plain, self._by_entry @ mix
        size = np.square(posterior.theta[self._entries] / first) / posterior.dispersion
        predicted = posterior.freedom / first
        for _ in range(_STEPS):
            damping = 1 / np.maximum(1 + predicted * (self._by_entry @ mix - first), 1e-9)
            squares = mix * mix * (spectra @ (size * damping * damping))
            freedom = mix * (spectra @ (predicted * damping))
            common = _common_level(squares[plain], freedom[plain], mix[plain])
            squares[plain] += _POOLING * common
            freedom[plain] += _POOLING
            mix = self._bounded(squares / np.maximum(freedom, 1e-300))
        return mix

    def _bounded(self, mix: Array) -> Array:
        return np.asarray(np.clip(mix, LEAST / self.information, MOST / self.information))


def _inverse_diagonal(factorization: Factorization, size: int) -> Array:
    if factorization.elimination:
        return factorization.inverse_at(np.arange(size), np.arange(size))
    return np.asarray(np.einsum("ij,ij->i", factorization.dense_root, factorization.dense_root))


def _common_level(squares: Array, freedom: Array, variances: Array) -> float:
    """Their harmonic mean, moved as MacKay's update would move a factor that they all share."""
    return float(np.sum(squares / variances) / max(freedom.sum(), 1e-300) / np.mean(1 / variances))


def _block_diagonal(blocks: list[Array]) -> sparse.csr_array:
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    columns = [
        np.tile(np.arange(start, start + block.shape[1]), len(block))
        for start, block in zip(starts, blocks, strict=False)
    ]
    ends = np.cumsum([0, *(block.shape[1] for block in blocks for _ in block)])
    return sparse.csr_array((np.concatenate(blocks, axis=None), np.concatenate(columns), ends))
