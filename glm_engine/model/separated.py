"""The rows whose prediction rests on an estimate that ran off to infinity."""

from functools import cached_property

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.model.averaging import Averaging
from glm_engine.model.file import ModelFile
from glm_engine.model.linear import Linear


class Separated:
    """A row is marked by the direction in which θ ran off, and not by its coefficients.

    Where the reference level is separated, every coefficient of its factor is infinite, but only its own rows are off.
    """

    def __init__(self, file: ModelFile) -> None:
        self.file, self.probes = file, np.ascontiguousarray(np.transpose(file.separated or []))

    def rows(self, table: Table, found: Linear) -> list[int] | None:
        moved = found.design.times(self._with_spare_levels if found.encoding.spare else self.probes)
        rows: list[int] = table.row_numbers(np.flatnonzero((np.abs(moved) > 1).any(axis=1))).tolist()
        return rows or None

    @cached_property
    def _with_spare_levels(self) -> Array:
        """The average effect rests on every level, and so on a separated one."""
        return Averaging(self.file).padded(self.probes)
