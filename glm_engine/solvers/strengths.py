"""What is added to the loss: Σ lasso · |θ| + θᵀSθ / 2 + tiltᵀθ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.linalg.hessian import Hessian


@dataclass(frozen=True)
class Strengths:
    lasso: Array
    ridge: Array
    """The diagonal of S. A ridge, a smooth and a random effect differ only in what they put here."""
    coupling: Any = None
    """Sparse: the rest of S, which correlated random effects have."""
    tilt: Array | None = None
    """With it, shape parameters maximise the marginal likelihood and not the joint one."""
    _last_sum: list[Hessian] = field(default_factory=list, init=False, repr=False)

    @staticmethod
    def none(size: int) -> "Strengths":
        return Strengths(np.zeros(size), np.zeros(size))

    @property
    def penalised(self) -> Array:
        return np.asarray((self.lasso > 0) | (self.ridge > 0))

    @property
    def matrix(self) -> Any:
        """S, sparse."""
        diagonal = sparse.diags_array(self.ridge, format="csr")
        return diagonal if self.coupling is None else diagonal + self.coupling

    def value(self, theta: Array) -> float:
        tilt = 0.0 if self.tilt is None else self.tilt @ theta
        return float(self.lasso @ np.abs(theta) + 0.5 * self.times(theta) @ theta + tilt)

    def times(self, theta: Array) -> Array:
        """S θ"""
        return np.asarray(self.ridge * theta if self.coupling is None else self.ridge * theta + self.coupling @ theta)

    def gradient(self, theta: Array) -> Array:
        """Of all but the lasso."""
        return self.times(theta) if self.tilt is None else self.times(theta) + self.tilt

    def added_to(self, hessian: Hessian) -> Hessian:
        """H + S. The last one is kept, and with it its factorization."""
        if not (self._last_sum and self._last_sum[0] is hessian):
            self._last_sum[:] = hessian, hessian.plus(self.ridge, self.coupling)
        return self._last_sum[1]

    def scaled(self, factor: float) -> "Strengths":
        return Strengths(*(None if part is None else factor * part for part in self._parts))  # type: ignore[arg-type]

    def __add__(self, other: "Strengths") -> "Strengths":
        pairs = zip(self._parts, other._parts, strict=True)
        return Strengths(*(one if two is None else two if one is None else one + two for one, two in pairs))

    def subset(self, kept: Array) -> "Strengths":
        if kept.all():
            return self
        coupling = None if self.coupling is None else self.coupling[kept][:, kept]
        return Strengths(self.lasso[kept], self.ridge[kept], coupling, None if self.tilt is None else self.tilt[kept])

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self.lasso, self.ridge, self.coupling, self.tilt
