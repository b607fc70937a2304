"""The functions of a distance from which radial bases are made. Each is written once, for NumPy and for the exports."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.stored import Stored

Shape = Literal["duchon", "spherical", "exponential", "matern3", "matern5", "matern7"]
MOST_POWER = 7
# Matérn's correlations of smoothness 3/2, 5/2 and 7/2 are these polynomials in the distance, times its exp(−r).
_MATERN = {"matern3": [1.0, 1.0], "matern5": [1.0, 1.0, 1 / 3], "matern7": [1.0, 1.0, 2 / 5, 1 / 15]}
# Added to a squared distance, it makes r² log r² come out as 0 at a knot.
_TINY = 1e-300
# A step this short along the imaginary axis gives a derivative to the last digit, as nothing is subtracted.
_IMAGINARY_STEP = 1e-20
_IN_NUMPY: dict[str, Any] = {"log": np.log, "sqrt": np.sqrt, "exp": np.exp, "pmin": np.minimum, "^": np.power}


def _in_numpy(name: str, *operands: Any) -> Any:
    return _IN_NUMPY[name](*operands)


class Kernel(Stored):
    """Duchon's is r^power, times log r² if that power is even. The others are correlations, of r / range."""

    shape: Shape = "duchon"
    power: float = Field(2, gt=0, le=MOST_POWER, description="Of the distance, in Duchon's and the exponential shape.")
    range: float = Field(1, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape == "duchon" and self.power % 1:
            raise ValueError("Duchon's kernel needs a whole power")
        return self

    @property
    def factor(self) -> float:
        """Times this it is the kernel of a penalty: positive where that matters, and with log r for log r²."""
        if self.shape != "duchon":
            return 1
        sign = 1 if self.power // 2 % 2 else -1
        return sign if self.power % 2 else sign / 2

    def at(self, squares: Any, apply: Callable[..., Any] = _in_numpy) -> Any:
        """At these squared distances. `apply` calls one of the formula language's functions by its name."""
        if self.shape == "duchon":
            value = apply("sqrt", squares) if self.power % 2 else apply("log", squares + _TINY)
            for _ in range(int(self.power) // 2):
                value = squares * value
            return value
        distance = apply("sqrt", squares) / self.range
        if self.shape == "spherical":
            near = apply("pmin", distance, 1)
            return 1 - near * (1.5 - near * near * 0.5)
        if self.shape == "exponential":
            return apply("exp", -apply("^", distance, self.power))
        *lower, value = _MATERN[self.shape]
        for coefficient in reversed(lower):
            value = distance * value + coefficient
        return value * apply("exp", -distance)

    def slope(self, squares: Array) -> Array:
        """Its derivative in the squared distance. At the knot itself, where some kernels have a cusp, it is 0."""
        step = _IMAGINARY_STEP * squares
        rise = self.at(squares + 1j * step).imag
        return np.asarray(np.divide(rise, step, out=np.zeros_like(step), where=step > 0))
