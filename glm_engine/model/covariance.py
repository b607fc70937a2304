"""The covariance that a model stores: as a matrix, and as the standard errors of any combinations of coefficients."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.listing import listed_coefficients
from glm_engine.errors import InputError, quote, suggestion
from glm_engine.model.coefficients import coefficient_names
from glm_engine.model.file import Curvature, ModelFile
from glm_engine.stored import finite

MOST_IN_MATRIX = 1000
"""So many coefficients make a reply of 20 MB."""


class StoredCovariance:
    def __init__(self, file: ModelFile, curvature: Curvature) -> None:
        self.file, self.root, self.shared = file, curvature.root, curvature.shared

    @staticmethod
    def of(file: ModelFile, curvature: Curvature | None) -> "StoredCovariance | None":
        return StoredCovariance(file, curvature) if curvature and curvature.root.size else None

    def among(self, predictor: Array, column: Array) -> Array:
        """Of these coefficients. NaN where it is not stored."""
        rows, level = self.root[predictor, column], self._levels[column]
        common, own = rows[:, ~self.shared], rows[:, self.shared]
        is_same = level[:, None] == level
        matrix: Array = common @ common.T + (own @ own.T) * is_same
        if self._levels_covary:
            matrix[~is_same & (level[:, None] >= 0) & (level >= 0)] = np.nan
        return matrix

    def errors(self, combinations: Array) -> Array:
        """Of combinations × predictors × columns. NaN where a covariance that is not stored would enter."""
        root = self.root[: combinations.shape[1]]
        variance: Array = np.square(np.tensordot(combinations, root, 2)[:, ~self.shared]).sum(axis=1)
        if len(columns := np.flatnonzero(self._levels >= 0)):
            columns = columns[np.argsort(self._levels[columns], kind="stable")]
            parts = np.einsum("nkc,kcq->ncq", combinations[:, :, columns], root[:, columns][..., self.shared])
            by_level = np.add.reduceat(parts, np.unique(self._levels[columns], return_index=True)[1], axis=1)
            variance += np.square(by_level).sum(axis=(1, 2))
            if self._levels_covary:
                variance[by_level.any(axis=2).sum(axis=1) > 1] = np.nan
        encoding = self.file.encoding
        absorbed = encoding.marks(placed for placed in encoding.placed if not placed.term.needs_errors)
        return np.where(combinations[:, :, absorbed].any(axis=(1, 2)), np.nan, np.sqrt(variance))

    @cached_property
    def _levels(self) -> Array:
        """For each column, the level of the largest factor whose own variance it has a share in; or −1."""
        levels = np.full(self.root.shape[1], -1)
        for placed in self.file.encoding.coded_terms:
            levels[placed.by_cell] = np.arange(placed.cells)[:, None]
        return np.where(self.root[..., self.shared].any(axis=(0, 2)), levels, -1)

    @property
    def _levels_covary(self) -> bool:
        """By more than is stored, as they do under a sandwich."""
        return self.file.spec.covariance != "model"


def covariance_matrix(file: ModelFile, curvature: Curvature | None, names: Sequence[str] | None) -> dict[str, Any]:
    """Of the summary's coefficients, in their order; with `names`, of only those."""
    if (stored := StoredCovariance.of(file, curvature)) is None or file.std_errors is None:
        raise InputError(f"This model has no covariance: {file.no_intervals or 'it was loaded without its curvature'}.")
    predictor, column = listed_coefficients(file.encoding, file.spec, file.family)
    listed = coefficient_names(file, column)
    wanted = set(listed if names is None else names)
    if unknown := wanted.difference(listed):
        raise InputError(f"The model has no coefficient {quote(min(unknown))}.{suggestion(min(unknown), listed)}")
    chosen = np.flatnonzero([name in wanted for name in listed])
    if len(chosen) > MOST_IN_MATRIX:
        raise InputError(
            f"A covariance matrix may have {MOST_IN_MATRIX} coefficients, not {len(chosen)}. Choose some in `names`."
        )
    matrix = stored.among(predictor[chosen], column[chosen])
    has_none = np.isnan(np.array(file.std_errors, float)[chosen])
    matrix[has_none], matrix[:, has_none] = np.nan, np.nan
    classes = [file.classes[at] for at in predictor[chosen]] if file.classes and file.family.predictors > 1 else None
    return {"names": [listed[at] for at in chosen], "classes": classes, "matrix": finite(matrix)}
