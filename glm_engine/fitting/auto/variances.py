"""The prior variances that maximise the marginal likelihood of a quadratic model, and the evidence for each effect.

REML's Newton steps need a solve for each parameter, and the search has hundreds. MacKay's (1992) update needs only the
diagonal of the inverse: a variance is multiplied by the size that its coefficients have, over the size it predicts.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.design.layout import ABSENT
from glm_engine.fitting.auto.effects import Effect
from glm_engine.linalg.cholesky import Cholesky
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
# A quadratic model may promise more than the rows can give, so one round trusts it for no smaller share of the noise.
_LEAST_NOISE = 0.05


class Noise(NamedTuple):
    """What is known of the dispersion at a point."""

    per_row: float
    """The scores' variance over the information, before any allowance for the fit."""
    rows: int
    least: float

    def dispersion(self, loss_share: float, edf: float) -> float:
        """Of a fit that has this share of the point's loss."""
        left = max(self.rows - edf, 1.0)
        return max(self.per_row * min(max(loss_share, _LEAST_NOISE), 1) * self.rows / left, self.least)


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
    effects: list[Effect]
    positions: list[Array]
    """Of each effect's coefficients in θ, as predictors × columns. ABSENT for those that are held at 0."""
    written: Strengths
    """Those of the other terms."""
    noise: Noise
    information: float
    """That of a constant."""

    def __post_init__(self) -> None:
        pairs = zip(self.effects, self.positions, strict=True)
        self._entries = np.concatenate([own[own != ABSENT] for own in self.positions])
        self._spectra = _block_diagonal(
            [np.tile(effect.spectra[:, own[0] != ABSENT], len(own)) for effect, own in pairs]
        )
        self._ends = np.cumsum([len(effect.mix) for effect in self.effects])
        is_plain = [not effect.is_interaction for effect in self.effects]
        self._plain = np.append(0, self._ends[:-1])[is_plain]

    def tuned(self, inversions: int, settled: float) -> Posterior:
        """It stops early once an update moves fewer degrees of freedom than `settled`. The effects get the result."""
        mix = self._bounded(np.concatenate([effect.mix for effect in self.effects]))
        posterior = self._posterior(mix)
        for _ in range(inversions - 1):
            mix, last = self._updated(mix, posterior), posterior
            posterior = self._posterior(mix)
            if np.abs(posterior.freedom - last.freedom).sum() < settled * posterior.freedom.sum():
                break
        sizes = [np.count_nonzero(own != ABSENT) for own in self.positions]
        freedoms = np.split(posterior.freedom, np.cumsum(sizes)[:-1])
        for effect, own, freedom in zip(self.effects, np.split(mix, self._ends[:-1]), freedoms, strict=True):
            effect.mix, effect.edf = own, float(freedom.sum())
        return posterior

    def _posterior(self, mix: Array) -> Posterior:
        point, entries, ridge = self.point, self._entries, self.written.ridge.copy()
        assert point.hessian is not None
        ridge[entries] = 1 / (mix @ self._spectra)
        strengths = replace(self.written, ridge=ridge)
        factorization = strengths.added_to(point.hessian).forced()
        step = -factorization.solve(point.gradient + strengths.times(point.theta))
        loss = point.loss + (point.gradient + 0.5 * (point.hessian @ step)) @ step
        variances = _inverse_diagonal(factorization, len(ridge))
        freedom = np.maximum(1 - ridge[entries] * variances[entries], 0)
        # The other terms are charged for each coefficient that has no penalty.
        edf = freedom.sum() + np.count_nonzero(ridge == 0)
        dispersion = self.noise.dispersion(loss / point.loss if point.loss > 0 else 1, edf)
        return Posterior(point.theta + step, factorization, variances, strengths, dispersion, freedom)

    def _updated(self, mix: Array, posterior: Posterior) -> Array:
        spectra, plain, first = self._spectra, self._plain, mix @ self._spectra
        size = np.square(posterior.theta[self._entries] / first) / posterior.dispersion
        predicted = posterior.freedom / first
        for _ in range(_STEPS):
            damping = 1 / np.maximum(1 + predicted * (mix @ spectra - first), 1e-9)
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


class Evidence(NamedTuple):
    gain: float
    """The log marginal likelihood with some coefficients, less that without them."""
    deviance: float
    """What they are expected to save on as many new rows, over the dispersion."""


class Judge:
    """Weighs sets of coefficients by Savage and Dickey's ratio of their prior's density at 0 to their posterior's.

    Of two sets that can stand in for each other neither is needed. So once one is dropped, the rest are judged without.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.theta = posterior, posterior.theta.copy()
        self._inverse = posterior.factorization.dense_inverse
        self._removed = np.empty((len(self._inverse), 0))
        """Its product with its transpose is what dropping has taken from the covariance."""

    def evidence(self, entries: Array) -> Evidence:
        theta, ridge = self.theta[entries], self.posterior.strengths.ridge[entries]
        if entries.max() < len(self._inverse):
            cholesky = self._covariance(entries)
            square, log_determinant = theta @ cholesky.solve(theta), cholesky.log_determinant()
        else:  # The levels of a large factor are all but independent.
            variances = self.posterior.variances[entries]
            square, log_determinant = theta @ (theta / variances), np.log(variances).sum()
        dispersion = self.posterior.dispersion
        gain = 0.5 * (square / dispersion + log_determinant + np.log(ridge).sum())
        return Evidence(float(gain), float(square - ridge @ np.square(theta)) / dispersion)

    def drop(self, entries: Array) -> None:
        if entries.max() < len(self._inverse):
            root = self._covariance(entries).root()
            removed = (self._inverse[:, entries] - self._removed @ self._removed[entries].T) @ root
            self.theta[: len(removed)] -= removed @ (self.theta[entries] @ root)
            self._removed = np.hstack([self._removed, removed])
        self.theta[entries] = 0

    def _covariance(self, entries: Array) -> Cholesky:
        removed = self._removed[entries]
        return Cholesky.forced(self._inverse[np.ix_(entries, entries)] - removed @ removed.T)
