"""The range that each numeric column had in training."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glm_engine.data.columns import Array

# NumPy compares runs of this many numbers in place, three times faster than it does short rows.
_RUN = 2**13


class Ranges:
    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        self._low, self._high = np.array([low]), np.array([high])

    def hold(self, numbers: Array) -> Array:
        """Whether each cell lies within its column's range. NaN does not."""
        if numbers.size < 2 * _RUN or not numbers.flags.c_contiguous:
            return _between(numbers, self._low, self._high)
        low, high = self._runs
        cells = numbers.ravel()
        whole = len(cells) - (rest := len(cells) % len(low))
        runs = _between(cells[:whole].reshape(-1, len(low)), low, high)
        return np.append(runs, _between(cells[whole:], low[:rest], high[:rest])).reshape(numbers.shape)

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        rows = _RUN // self._low.size + 1
        return np.tile(self._low[0], rows), np.tile(self._high[0], rows)


def _between(values: Array, low: Array, high: Array) -> Array:
    return (values >= low) & (values <= high)
