"""Sum the training rows' exposure along the numbers of each table. The fit has already summed it by level."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array, take
from glm_engine.data.hashing import uniforms
from glm_engine.data.shards import InMemory, Shards, add_each
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding
from glm_engine.design.exposure import exposure_name, row_exposures, time_name
from glm_engine.model.exposures import MOST_CELLS, MOST_EDGES, Exposures, ExposureTable, TallyMargin
from glm_engine.model.file import ModelFile
from glm_engine.model.model import Model
from glm_engine.spec import Spec
from glm_engine.tariff.axes import Axis, Leaf, axis_of
from glm_engine.tariff.factors import RatingFactor, rating_factors, why_no_table
from glm_engine.tariff.grid import round_numbers, rounded
from glm_engine.terms.calculation import calculate
from glm_engine.terms.variables import Factor, Number, Surface

# The sample places the bins. A fit of straight lines is so quick that it also stands in for the rows there.
_SAMPLE_VALUES, _LEAST_SAMPLE = 2**16, 4096
# A model of more straight lines than this is nobody's tariff, and their bins would be most of its file.
_MOST_LINES = 32
# For a lone curve, a lone line, and each number of an interaction of one, two or more.
_CURVE_BINS, _LINE_BINS, _JOINT_BINS = 160, 32, (48, 20, 6)
_MOST_VALUES = 256
"""A lone number with no more values than this has a bin for each."""
# A model holds no training rows. So a bin is made for this many, and its mean is kept to this share of its width.
_BIN_ROWS, _MEAN_PRECISION = 5, 0.05
_MOST_LOOKED_UP = 2**16


def with_exposures(model: Model, tables: Shards[Table], by_column: Array) -> Model:
    """`tables` are the rows that it was fitted to, and `by_column` their exposure in each of its columns."""
    return _with(model, tables, by_column, None, model.file.summary.rows)


def with_further_exposures(model: Model, earlier: Model, tables: Shards[Table], by_column: Array) -> Model:
    """After an update. What the earlier model lacks stays unknown."""
    rows = model.file.summary.rows - earlier.file.summary.rows
    return _with(model, tables, by_column, earlier.exposures, rows) if earlier.exposures else model


def _with(model: Model, tables: Shards[Table], by_column: Array, earlier: Exposures | None, rows: int) -> Model:
    file, encoding = model.file, model.file.encoding
    has_curves = any(isinstance(own, Number | Surface) and own.basis for own in encoding.variables)
    numbers, sample = len(encoding.numeric_columns), list[Table]()
    stride = math.ceil(rows / max(_SAMPLE_VALUES // max(numbers, 1), _LEAST_SAMPLE))
    if any(placed.numbers for placed in encoding.placed) and (has_curves or numbers <= _MOST_LINES):
        sample = [] if why_no_table(file) else tables.collect(partial(_thinned, stride))
    make = partial(_exposures, file, by_column, earlier, sample)
    if has_curves:
        return model.replaced(exposures=make(tables, False))
    # A caller of the library may never ask for the table, nor store the model.
    return model.deferring(exposures=partial(make, InMemory(sample), stride > 1))


def _exposures(
    file: ModelFile,
    by_column: Array,
    earlier: Exposures | None,
    sample: list[Table],
    tables: Shards[Table],
    is_sample: bool,
) -> Exposures:
    before = [tally for tally in earlier.tallies if tally.has_numbers] if earlier and sample else []
    margins = [tally.margins for tally in before] if earlier else _all_margins(file, sample)
    tallies, cells = _counted(file, margins, tables), by_column[file.encoding.coded]
    if tallies and is_sample:
        scale = by_column[0] / sum(tallies[0].sums)
        tallies = [own.replaced(sums=np.multiply(own.sums, scale).tolist(), is_sample=True) for own in tallies]
    if earlier is None:
        is_weight = file.is_rate or time_name(file.spec) is None
        return Exposures(cells=None if is_weight else cells.tolist(), tallies=tallies)
    all_cells = None if earlier.cells is None else (earlier.cells + cells).tolist()
    return Exposures(cells=all_cells, tallies=list(map(_added, before, tallies)))


def _values(encoding: Encoding, table: Table, leaf: Leaf) -> Array:
    """Along its axis: numbers, with NaN for a missing one, or codes."""
    axis, read, fills = axis_of(leaf), encoding.reader(table), encoding.fills
    if axis.is_number and axis.column is not None:
        return read(axis.column)

    def filled(name: str) -> Array:
        return np.nan_to_num(read(name), nan=fills[name]) if name in fills else read(name)

    if isinstance(leaf, Factor):
        return leaf.encode(table, filled)
    return calculate(leaf.name, leaf.expression, table, filled)


def _thinned(stride: int, table: Table) -> Table:
    """One row at random from each run, since a fixed stride would fall in with a cycle, such as a panel's months.

    It is a copy: a slice would keep each streamed part in memory, and would change with the caller's data.
    """
    starts = np.arange(0, table.rows, stride)
    draws = uniforms(table.row_numbers(starts), seed=0)
    kept = starts + (draws * np.diff(starts, append=table.rows)).astype(np.intp)
    return Table({name: take(table[name], kept) for name in table.names}, len(kept))


def _all_margins(file: ModelFile, sample: list[Table]) -> list[list[TallyMargin]]:
    encoding = file.encoding
    factors = [factor for factor in rating_factors(file) if factor.numbers] if sample else []
    leaves = {axis: factor.leaves[axis][0] for factor in factors for axis in factor.numbers}
    ordered = {
        axis: np.sort(np.concatenate([_values(encoding, table, leaf) for table in sample]))
        for axis, leaf in leaves.items()
    }
    positions = {id(leaf): at for at, leaf in enumerate(encoding.leaves)}
    return [margins for factor in factors if (margins := _margins(factor, ordered, positions))]


def _margins(factor: RatingFactor, ordered: dict[Axis, Array], positions: dict[int, int]) -> list[TallyMargin]:
    """None at all if the tally would be too large."""
    margins = []
    for axis, (leaf, *_) in factor.leaves.items():
        edges = edges_of(factor, axis, ordered[axis]).tolist() if axis.is_number else []
        if len(edges) > MOST_EDGES:
            return []
        margins.append(TallyMargin(leaf=positions[id(leaf)], edges=edges, means=edges))
    return margins if math.prod(margin.size(factor.file.encoding) for margin in margins) <= MOST_CELLS else []


def edges_of(factor: RatingFactor, axis: Axis, ordered: Array) -> Array:
    """Round numbers that follow these values' quantiles and also cover their tails, and the table's own kinks."""
    file, ordered = factor.file, ordered[~np.isnan(ordered)]
    ends = list(ordered[[0, -1]]) if len(ordered) else [0.0]
    if axis.column is not None:
        at = file.encoding.numeric_positions[axis.column]
        ends += [file.low[at], file.high[at]]
    low, high = min(ends), max(ends)
    if len(factor.axes) > 1:
        bins = most = _JOINT_BINS[min(len(factor.numbers), len(_JOINT_BINS)) - 1]
    else:
        bins, most = _LINE_BINS if factor.is_straight and not len(factor.kinks(axis)) else _CURVE_BINS, _MOST_VALUES
    inner, is_whole = np.unique(ordered), bool((ordered % 1 == 0).all())
    if is_whole and high - low < most:
        inner = np.arange(math.ceil(low), high)
    elif len(inner) > min(most, max(len(ordered) // _BIN_ROWS, 1)):
        bins = max(min(bins, len(ordered) // _BIN_ROWS), 1)
        quantiles = np.unique(ordered[np.linspace(0, len(ordered) - 1, bins + 1).astype(int)])
        inner = np.append(rounded(quantiles, np.gradient(quantiles)), round_numbers(low, high, max(bins // 3, 2)))
        inner = np.floor(inner) if is_whole else inner
    return np.unique(np.clip(np.concatenate([[low, high], inner, factor.kinks(axis)]), low, high))


class _Line(NamedTuple):
    """All the edges that any tally has along one number, so that its rows are binned once."""

    leaf: int
    edges: Array


def _counted(file: ModelFile, tallies: list[list[TallyMargin]], tables: Shards[Table]) -> list[ExposureTable]:
    if not tallies:
        return []
    encoding = file.encoding
    lines: dict[Axis, _Line] = {}
    for margin in (margin for margins in tallies for margin in margins if margin.edges):
        earlier = lines.get(axis := axis_of(encoding.leaves[margin.leaf]), _Line(margin.leaf, np.empty(0)))
        lines[axis] = earlier._replace(edges=np.union1d(earlier.edges, margin.edges))
    sums = tables.sum(partial(_sums, encoding, file.spec, tallies, lines), add_each)
    moments = dict(zip(lines, sums[len(tallies) :], strict=True))

    def with_means(margin: TallyMargin) -> TallyMargin:
        if not margin.edges:
            return margin
        axis, edges = axis_of(encoding.leaves[margin.leaf]), np.array(margin.edges)
        fine = lines[axis].edges
        bins, (weights, shortfalls) = _coarse(margin, fine)[:-1], moments[axis][:, :-1]
        # Summed as distances from the edge, so that a bin of one value has just that value as its mean.
        shortfall = np.bincount(bins, shortfalls + weights * (edges[bins] - fine), len(edges))
        exposure = np.maximum(np.bincount(bins, weights, len(edges)), 1e-300)
        return margin.replaced(means=_means(edges, shortfall / exposure).tolist())

    unit = exposure_name(file.spec)
    return [
        ExposureTable(
            margins=list(map(with_means, own)),
            cells=np.flatnonzero(total).tolist(),
            sums=total[total > 0].tolist(),
            unit=unit,
        )
        for own, total in zip(tallies, sums, strict=False)
    ]


def _sums(
    encoding: Encoding, spec: Spec, tallies: list[list[TallyMargin]], lines: dict[Axis, _Line], table: Table
) -> tuple[Array, ...]:
    """Each tally's sums by cell. Then, for each number's bins, the exposure and how far short of the edge it lies."""
    exposure, codes, moments = row_exposures(table, spec), {}, []
    for axis, (position, edges) in lines.items():
        values = _values(encoding, table, encoding.leaves[position])
        bins = codes[axis] = _bins(edges, values)
        shortfalls = exposure * (edges.take(bins, mode="clip") - values)
        moments.append(np.array([np.bincount(bins, amounts, len(edges) + 1) for amounts in (exposure, shortfalls)]))
    sums = []
    for margins in tallies:
        cells, size = np.zeros(len(exposure), np.intp), 1
        for margin in margins:
            axis = axis_of(leaf := encoding.leaves[margin.leaf])
            cells *= margin.size(encoding)
            if axis not in codes:
                codes[axis] = _values(encoding, table, leaf)
            cells += _coarse(margin, lines[axis].edges).take(codes[axis]) if margin.edges else codes[axis]
            size *= margin.size(encoding)
        sums.append(np.bincount(cells, exposure, size))
    return *sums, *moments


def _means(edges: Array, shortfalls: Array) -> Array:
    """Rounded, but not onto an edge."""
    widths, means = np.diff(edges, prepend=edges[0]), edges - shortfalls
    inside = (shortfalls > 0) & (widths > 0)
    steps = _MEAN_PRECISION * widths
    means[inside] = rounded(means.clip(edges - widths + steps, edges - steps)[inside], steps[inside])
    return means


def _coarse(margin: TallyMargin, fine: Array) -> Array:
    """The margin's bin for each of these finer ones, and for the missing one."""
    return np.append(np.searchsorted(margin.edges[:-1], fine), len(margin.edges))


def _bins(edges: Array, values: Array) -> Array:
    """The last edge's bin also takes what lies beyond it. After it comes that of missing values."""
    low, span = math.floor(edges[0]), edges[-1] - edges[0]
    # Ages and scores are whole numbers, and looking those up is ten times quicker than searching for them.
    if span < min(len(values), _MOST_LOOKED_UP) and abs(low) < 2**53 and (values == np.floor(values)).all():
        table = edges[:-1].searchsorted(low + np.arange(span + 2))
        return np.asarray(table.take((values - low).astype(np.intp), mode="clip"))
    return np.where(np.isnan(values), len(edges), edges[:-1].searchsorted(values))


def _added(earlier: ExposureTable, further: ExposureTable) -> ExposureTable:
    """A bin is narrow, so either mean will do, as long as it shows that the bin has several values."""
    pairs = list(zip(earlier.margins, further.margins, strict=True))
    # New values beyond the old range were put in the end bins.
    has_grown = any(new.means[:1] < new.edges[:1] or new.means[-1:] > new.edges[-1:] for _, new in pairs)
    cells, position = np.unique(earlier.cells + further.cells, return_inverse=True)
    return earlier.replaced(
        margins=[old.replaced(means=np.minimum(old.means, new.means).tolist()) for old, new in pairs],
        cells=cells.tolist(),
        sums=np.bincount(position, earlier.sums + further.sums).tolist(),
        is_sample=earlier.is_sample or further.is_sample or has_grown,
    )
