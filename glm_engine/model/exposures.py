"""The training rows' exposure, summed by level and by bin. The rating table shows it, and chooses its bands by it."""

import math
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from glm_engine.design.encoding import Encoding
from glm_engine.stored import Stored

MOST_EDGES, MOST_CELLS = 1024, 2**17
"""Of a number, and of a tally that has one. A larger table goes without its exposure."""
Amounts = list[Annotated[float, Field(ge=0)]]


class TallyMargin(Stored):
    """One direction of a tally: a factor's levels or, with `edges`, a number's bins and a last one for missing."""

    leaf: int = Field(ge=0, description="Its position among the encoding's leaves.")
    edges: list[float] = Field(
        [], max_length=MOST_EDGES, description="Each bin's upper end. The first is the least value."
    )
    means: list[float] = Field([], description="Of the values in each bin, weighted by exposure.")

    def size(self, encoding: Encoding) -> int:
        return len(self.edges) + 1 if self.edges else encoding.leaves[self.leaf].size

    def fits(self, encoding: Encoding) -> bool:
        if self.leaf >= len(encoding.leaves) or len(self.means) != len(self.edges):
            return False
        is_ordered = all(low < high for low, high in pairwise(self.edges))
        return is_ordered and bool(self.edges) != encoding.leaves[self.leaf].is_coded


class ExposureTable(Stored):
    margins: list[TallyMargin] = Field(min_length=1, max_length=30)
    cells: list[int] = Field(description="The combinations that have any exposure, the last margin running fastest.")
    sums: Amounts
    unit: str | None = Field(description="What is summed. None if it is only the rows' weight, and not their exposure.")
    is_sample: bool = Field(False, description="Whether the sums are a sample's, scaled up.")

    @property
    def has_numbers(self) -> bool:
        return any(margin.edges for margin in self.margins)

    def shape(self, encoding: Encoding) -> list[int]:
        return [margin.size(encoding) for margin in self.margins]

    def fits(self, encoding: Encoding) -> bool:
        if len(self.cells) != len(self.sums) or not all(margin.fits(encoding) for margin in self.margins):
            return False
        most = MOST_CELLS if self.has_numbers else 2**62
        return 0 <= min(self.cells, default=0) <= max(self.cells, default=0) < math.prod(self.shape(encoding)) <= most


class Exposures(Stored):
    cells: Amounts | None = Field(None, description="Of each coded column, where that is not its training weight.")
    tallies: list[ExposureTable] = Field([], description="For the tables that have a number.")

    def fits(self, encoding: Encoding) -> bool:
        has_each_cell = self.cells is None or len(self.cells) == encoding.width - encoding.coded.start
        return has_each_cell and all(tally.fits(encoding) for tally in self.tallies)
