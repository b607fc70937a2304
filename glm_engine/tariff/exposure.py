"""The stored exposure, laid on a table's rows."""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.exposure import exposure_name, time_name
from glm_engine.model.exposures import ExposureTable, TallyMargin
from glm_engine.model.file import ModelFile
from glm_engine.tariff.axes import Axis, axis_of
from glm_engine.tariff.factors import RatingFactor, recoded
from glm_engine.tariff.grid import RowGrid, known
from glm_engine.tariff.tallying import edges_of
from glm_engine.terms.variables import Factor, Group, Number

_EVEN_VALUES = 1001


class Exposure(NamedTuple):
    sums: Array
    """In the grid's shape. A number's row has the values above the row before it, up to its own."""
    unit: str | None
    """None if the model does not hold the exposure. The sums then only rank the rows."""
    is_estimate: bool = False


class NumberBins(NamedTuple):
    edges: Array
    means: Array
    is_stored: bool = False
    is_complete: bool = False
    """Whether each holds one value."""


def tallies_of(file: ModelFile) -> list[ExposureTable]:
    """Those that it stores, and one for each term of labels."""
    encoding, stored = file.encoding, file.exposures
    if stored and file.summary.parts:  # A product's parts have different units, so it stores all of theirs.
        return stored.tallies
    is_known = stored is not None or file.is_rate or time_name(file.spec) is None
    sums = np.pad((stored and stored.cells) or file.cell_weights, (encoding.coded.start, 0))
    unit = exposure_name(file.spec) if is_known else None
    positions = {id(leaf): at for at, leaf in enumerate(encoding.leaves)}
    of_labels = (placed for placed in encoding.coded_terms if not placed.numbers)
    return [*(stored.tallies if stored else ()), *(_of_term(encoding, own, sums, unit, positions) for own in of_labels)]


def _of_term(
    encoding: Encoding, placed: Placed, sums: Array, unit: str | None, positions: dict[int, int]
) -> ExposureTable:
    variables, cells = [encoding.variables[at] for at in placed.factors], np.flatnonzero(sums[placed.span])
    codes: list[Array] = []
    for variable, own in zip(variables, np.unravel_index(cells, [v.size for v in variables], order="F"), strict=True):
        sizes = [leaf.size for leaf in variable.leaves]
        is_numbered = isinstance(variable, Group) and variable.cells is not None
        codes += np.unravel_index(np.take(variable["cells"], own), sizes, order="F") if is_numbered else [own]
    leaves = [leaf for variable in variables for leaf in variable.leaves]
    return ExposureTable(
        margins=[TallyMargin(leaf=positions[id(leaf)]) for leaf in leaves],
        cells=np.ravel_multi_index(codes, [leaf.size for leaf in leaves], "clip").tolist(),
        sums=sums[placed.span][cells].tolist(),
        unit=unit,
    )


class Tallies:
    """Of one model. Where the parts of a product both have a table, its exposure is the first one's."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._tallies: dict[frozenset[Axis], ExposureTable] = {}
        self._ends: dict[Axis, list[float]] = {}
        for tally in tallies_of(file):
            self._tallies.setdefault(frozenset(margins := self._margins(tally)), tally)
            for axis, margin in margins.items():
                self._ends.setdefault(axis, []).extend(margin.edges[:1] + margin.edges[-1:])

    def bins(self, factor: RatingFactor, axis: Axis) -> NumberBins:
        """They cover all the values that training saw. Where none are stored, they are evenly spread."""
        ends = self._range(factor, axis)
        if not (tally := self._tallies.get(frozenset(factor.axes))):
            edges = edges_of(factor, axis, np.linspace(*ends, _EVEN_VALUES))
            return NumberBins(edges, edges - np.diff(edges, prepend=edges[0]) / 2)
        margin = self._margins(tally)[axis]
        edges, first = np.unique([*margin.edges, *ends], return_index=True)
        # A sample may have missed a rare value, unless there is a bin for every whole number.
        has_all = (np.diff(edges) == 1).all() or not (tally.is_sample or len(edges) > len(margin.edges))
        return NumberBins(
            edges, np.array([*margin.means, *ends])[first], True, has_all and margin.edges == margin.means
        )

    def on(self, factor: RatingFactor, grid: RowGrid) -> Exposure:
        if not (tally := self._tallies.get(frozenset(factor.axes))):
            return Exposure(_by_counts(factor, grid), None)
        encoding, margins = self._file.encoding, self._margins(tally)
        places, is_estimate = {}, tally.is_sample
        for margin, codes in zip(tally.margins, np.unravel_index(tally.cells, tally.shape(encoding)), strict=True):
            if margins[axis := axis_of(leaf := encoding.leaves[margin.leaf])] is not margin:
                continue
            if axis.is_number:
                places[axis] = _rows_of_bins(margin, grid.points[axis])[codes]
                is_estimate |= _splits_a_bin(known(grid.points[axis]), margin)
            else:
                assert isinstance(leaf, Factor)
                places[axis] = recoded(leaf, grid.levels[axis])[codes]
        rows = grid.rows_at(places)
        sums = np.bincount(rows[rows >= 0], np.array(tally.sums)[rows >= 0], grid.size)
        return Exposure(sums.reshape(grid.shape), tally.unit, is_estimate)

    def _margins(self, tally: ExposureTable) -> dict[Axis, TallyMargin]:
        return {axis_of(self._file.encoding.leaves[margin.leaf]): margin for margin in tally.margins}

    def _range(self, factor: RatingFactor, axis: Axis) -> tuple[float, float]:
        file, ends = self._file, list(self._ends.get(axis, ()))
        if axis.column is not None:
            at = file.encoding.numeric_positions[axis.column]
            ends += [file.low[at], file.high[at]]
        elif not ends:  # A calculation's range is not stored, but its basis was laid over it.
            for basis in (leaf.basis for leaf in factor.leaves[axis] if isinstance(leaf, Number) and leaf.basis):
                ends += [basis.origins[0] - basis.scale * (not basis.breaks), basis.origins[0] + basis.scale]
        return min(ends, default=0.0), max(ends, default=1.0)


def _rows_of_bins(margin: TallyMargin, points: Array) -> Array:
    numbers = known(points)
    missing = len(numbers) if len(numbers) < len(points) else -1
    return np.append(numbers[:-1].searchsorted(margin.means), missing)


def _splits_a_bin(points: Array, margin: TallyMargin) -> bool:
    edges = np.array(margin.edges)
    inner = np.setdiff1d(points[(edges[0] < points) & (points < edges[-1])], edges)
    return bool((edges != margin.means)[edges.searchsorted(inner)].any())


def _by_counts(factor: RatingFactor, grid: RowGrid) -> Array:
    """As if the levels' training rows were unrelated, and evenly spread along each number."""
    sums = np.ones(grid.shape[0])
    for (axis, levels), codes in zip(grid.levels.items(), grid.combinations, strict=True):
        leaf = factor.leaves[axis][0]
        assert isinstance(leaf, Factor)
        places = recoded(leaf, levels)
        sums *= np.bincount(places[places >= 0], np.array(leaf.counts)[places >= 0], len(levels))[codes]
    return np.multiply.outer(sums, np.ones(grid.shape[1:]))
