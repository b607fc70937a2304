"""What a row formula may call. NumPy runs these as they stand, and `compiled.py` has a version of each for a loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
HELPERS: list[Callable[..., Any]] = []


def helper(function: F) -> F:
    """Marks a function that formulas call. It must be in their file."""
    HELPERS.append(function)
    return function


def exp(x: Any) -> Any:
    return np.exp(x)


def log(x: Any) -> Any:
    return np.log(x)


def log1p(x: Any) -> Any:
    return np.log1p(x)


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.where(condition, then, otherwise)
