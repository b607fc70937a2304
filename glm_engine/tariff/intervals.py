"""The standard errors of combinations of the coefficients."""

from functools import cached_property
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.families.special import critical_value
from glm_engine.model.model import Model

_LEVEL = 0.95
_VALUES_AT_ONCE = 2**22


class RowIntervals:
    def __init__(self, model: Model) -> None:
        self._file, curvature = model.file, model.curvature
        self._curvature = curvature if curvature and curvature.root.size else None

    @property
    def exist(self) -> bool:
        return self._curvature is not None

    def reach(self, design: Any) -> Array:
        """For each row of a sparse design, half the width of its 95% interval. NaN where it has none."""
        file = self._file
        if self._curvature is None:
            return np.full(design.shape[0], np.nan)
        root, by_level = self._roots
        step = max(_VALUES_AT_ONCE // (root.shape[1] or 1), 1)
        parts = [
            np.square(design[start : start + step] @ root).sum(axis=1) for start in range(0, design.shape[0], step)
        ]
        variance = np.concatenate(parts) + (design @ by_level).power(2).sum(axis=1)
        is_unknown = abs(design) @ file.encoding.marks(file.encoding.spanning_terms) > 0
        for probe in file.separated or ():
            is_unknown |= np.abs(design @ np.array(probe)) > 1
        return np.where(is_unknown, np.nan, critical_value(_LEVEL, file.summary.df_test) * np.sqrt(variance))

    @cached_property
    def _roots(self) -> tuple[Array, Any]:
        """A large factor's levels share some columns of the stored root. Here each level has its own."""
        from scipy.sparse import coo_array

        assert self._curvature is not None
        encoding, root, shared = self._file.encoding, self._curvature.root[0], self._curvature.shared
        level = np.zeros(encoding.width, np.intp)
        for placed in encoding.coded_terms:
            level[placed.span] = np.tile(np.arange(placed.cells), placed.width)
        own = coo_array(root[:, shared])
        places = own.row, level[own.row] * own.shape[1] + own.col
        by_level = coo_array((own.data, places), (encoding.width, (level.max() + 1) * own.shape[1]))
        return np.ascontiguousarray(root[:, ~shared]), by_level.tocsr()
