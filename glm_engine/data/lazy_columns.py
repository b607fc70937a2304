"""A table's columns by name, without a copy of those that are never read."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Column
from glm_engine.errors import column_error


@lru_cache(maxsize=16)
def _positions(names: tuple[str, ...]) -> dict[str, int]:
    positions = {name: at for at, name in enumerate(names)}
    if len(positions) < len(names):
        raise column_error(Counter(names).most_common(1)[0][0], "appears twice. Give each column its own name.")
    return positions


class LazyColumns(Mapping[str, Any]):
    """Columns that are fetched by position, on demand."""

    def __init__(self, names: Iterable[str], fetch: Any) -> None:
        self.names = tuple(names)
        self.positions = _positions(self.names)
        self.fetch = fetch

    def __getitem__(self, name: str) -> Any:
        return self.fetch(self.positions[name])

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __iter__(self) -> Any:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class MatrixColumns(LazyColumns):
    def __init__(self, values: Array, names: tuple[str, ...]) -> None:
        self.array, self.names, self.positions = values, names, _positions(names)

    def __getitem__(self, name: str) -> Array:
        return self.array[:, self.positions[name]]

    def run(self, names: tuple[str, ...]) -> Array | None:
        """A view of these columns, if they are neighbours in this order."""
        if names == self.names:
            return self.array
        first = self.positions.get(names[0], 0) if names else 0
        return self.array[:, first : first + len(names)] if self.names[first : first + len(names)] == names else None

    @staticmethod
    def beneath(columns: Mapping[str, Column]) -> "MatrixColumns | None":
        """The 2-D array of which a data frame's leading float columns are evenly spaced views."""
        views = {name: c for name, c in columns.items() if isinstance(c, np.ndarray) and c.dtype == np.float64}
        arrays = list(views.values())
        if len(arrays) < 2 or arrays[0].base is None:
            return None
        first, step, count = arrays[0], arrays[1].ctypes.data - arrays[0].ctypes.data, 0
        for array in arrays:
            aligned = array.ctypes.data == first.ctypes.data + count * step and array.strides == first.strides
            if step <= 0 or array.base is not first.base or not aligned:
                break
            count += 1
        values = np.lib.stride_tricks.as_strided(first, (len(first), count), (*first.strides, step), writeable=False)
        return MatrixColumns(values, tuple(views)[:count]) if count > 1 else None
