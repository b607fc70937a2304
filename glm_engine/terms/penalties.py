"""The penalties that terms put on their own coefficients. REML chooses their parameters ρ."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from glm_engine.data.columns import Array

# Against the data's information, a penalty this much stronger is infinite to eight digits, and this much weaker is 0.
_STRONGEST, _WEAKEST = 1e8, 1e-12
# Near a correlation of ±1 the terms of θᵀSθ cancel. If they were larger, their rounding would stall Newton's method.
_STRONGEST_COUPLED = 1e6
# Where strengths are summed in each entry of S, one that is weaker than this is lost beside the strongest.
_WEAKEST_COUPLED = 1e-9
CORRELATED_BOUNDS = np.log([_WEAKEST, _STRONGEST_COUPLED])
"""Of a strength's ρ, among correlated effects."""


class Precision(NamedTuple):
    """The prior precision S of one copy of the coefficients."""

    matrix: Array
    slopes: Array
    """Its derivative in each parameter."""
    inverse: Array
    """The pseudo-inverse."""
    log_determinant: float
    """Over the directions that are penalised."""


class TermPenalty(Protocol):
    """θᵀSθ / 2 on each row of `columns`."""

    @property
    def columns(self) -> Array:
        """Copies × coefficients, among the model's columns. A random effect has a copy for each level."""

    @property
    def pattern(self) -> Array:
        """Marks the entries of S that may be other than 0."""

    @property
    def bounds(self) -> Array:
        """The least and the greatest of each parameter, as two rows."""

    def calibrated(self, information: Array) -> Self:
        """Scaled so that ρ = 0 is about as strong as a copy's mean information."""

    def at(self, parameters: Array) -> Precision: ...


@dataclass(frozen=True)
class Diagonal:
    """S = Σⱼ exp(ρⱼ) diag(weights[j])"""

    columns: Array
    weights: Array
    information: Array | None = None
    """Of each column, once it is calibrated."""
    id: str | None = None
    """Those with the same one have the same weights, and are to have the same ρ."""

    @property
    def pattern(self) -> Array:
        return np.diag(self.weights.any(axis=0))

    @property
    def bounds(self) -> Array:
        ratios = self._ratios(self.information)
        return np.log([_WEAKEST * np.nanmin(ratios, axis=1), _STRONGEST * np.nanmax(ratios, axis=1)])

    def calibrated(self, information: Array) -> Self:
        # A term with no rows has no information, and any strength will do for it.
        diagonal = np.where(information.diagonal() > 0, information.diagonal(), 1)
        strengths = np.nanmedian(self._ratios(diagonal), axis=1, keepdims=True)
        return replace(self, weights=self.weights * strengths, information=diagonal)

    def at(self, parameters: Array) -> Precision:
        parts = np.exp(parameters)[:, None] * self.weights
        total, unit = parts.sum(axis=0), np.eye(parts.shape[1])
        inverse = np.divide(1, total, out=np.zeros(len(total)), where=total > 0)
        return Precision(unit * total, unit * parts[:, None], unit * inverse, float(np.log(total[total > 0]).sum()))

    def _ratios(self, information: Array | None) -> Array:
        """The exp(ρ) at which each penalty is as strong as each column's information. NaN where it is 0."""
        return np.asarray(information / np.where(self.weights > 0, self.weights, np.nan))


def joined_by_id(penalties: list[TermPenalty]) -> list[TermPenalty]:
    """Those with one `id` become the copies of one penalty."""
    alone: list[TermPenalty] = []
    joined: dict[str, Diagonal] = {}
    for penalty in penalties:
        if not isinstance(penalty, Diagonal) or penalty.id is None:
            alone.append(penalty)
        elif (earlier := joined.get(penalty.id)) is None:
            joined[penalty.id] = penalty
        else:
            joined[penalty.id] = replace(earlier, columns=np.vstack([earlier.columns, penalty.columns]))
    return [*alone, *joined.values()]


@dataclass(frozen=True)
class SumToZero:
    """S = Cᵀ diag(Σⱼ exp(ρⱼ) weights[j]) C: a ridge on each level's effect, where the coefficients are contrasts."""

    columns: Array
    contrasts: Array
    """C, as levels × coefficients."""
    weights: Array

    @property
    def pattern(self) -> Array:
        return np.ones((self.columns.shape[1],) * 2, bool)

    @property
    def bounds(self) -> Array:
        return np.tile(np.log([[_WEAKEST_COUPLED], [_STRONGEST_COUPLED]]), len(self.weights))

    def calibrated(self, information: Array) -> Self:
        # The smoothest copy has nearly all of the information. As strong as that, the search may stay at no curve.
        typical = information.diagonal().mean() / len(self.columns)
        return replace(self, weights=self.weights * (typical or 1))

    def at(self, parameters: Array) -> Precision:
        parts = np.exp(parameters)[:, None] * self.weights
        slopes = (self.contrasts.T * parts[:, None]) @ self.contrasts
        # The root keeps the digits that S itself loses where the levels' strengths are far apart.
        root = np.linalg.qr(np.sqrt(parts.sum(axis=0))[:, None] * self.contrasts, "r")
        inverse_root = np.linalg.inv(root)
        log_determinant = 2 * np.log(np.abs(np.diagonal(root))).sum()
        return Precision(slopes.sum(axis=0), slopes, inverse_root @ inverse_root.T, float(log_determinant))


@dataclass(frozen=True)
class Unstructured:
    """Any covariance: S = B L diag(exp(ρ)) Lᵀ Bᵀ, where the last parameters fill L below its unit diagonal."""

    columns: Array
    base: Array | None = None
    """B, once it is calibrated: the Cholesky factor of a copy's mean information."""

    @property
    def pattern(self) -> Array:
        return np.ones((self.columns.shape[1],) * 2, bool)

    @property
    def bounds(self) -> Array:
        size = self.columns.shape[1]
        of_entry = np.sqrt(_STRONGEST_COUPLED) * np.array([-1, 1])
        return np.column_stack([CORRELATED_BOUNDS] * size + [of_entry] * (size * (size - 1) // 2))

    def calibrated(self, information: Array) -> Self:
        """The base makes the search independent of the slopes' origins and units."""
        padding = np.where(information.diagonal() > 0, 1e-12 * information.diagonal(), 1)
        return replace(self, base=np.linalg.cholesky(information + np.diag(padding)))

    def at(self, parameters: Array) -> Precision:
        assert self.base is not None
        size = len(self.base)
        strengths, (rows, columns) = np.exp(parameters[:size]), np.tril_indices(size, -1)
        lower = np.eye(size)
        lower[rows, columns] = parameters[size:]
        root = self.base @ lower
        inverse_root = np.linalg.inv(root)
        by_strength = np.einsum("k,ik,jk->kij", strengths, root, root)
        # An entry of L enters S twice, once on each side.
        one_side = np.einsum("ip,jp->pij", self.base[:, rows], (root * strengths)[:, columns])
        return Precision(
            matrix=by_strength.sum(axis=0),
            slopes=np.concatenate([by_strength, one_side + one_side.swapaxes(1, 2)]),
            inverse=inverse_root.T / strengths @ inverse_root,
            log_determinant=float(parameters[:size].sum() + 2 * np.log(self.base.diagonal()).sum()),
        )
