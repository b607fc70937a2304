"""Histograms of a model's columns and predictions: how they are made, and how other rows are counted into them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from glm_engine.data.columns import MISSING, Array, Label, as_labels
from glm_engine.data.table import Table
from glm_engine.design.matrix import row_products
from glm_engine.errors import InputError, quote
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.documents import Histogram, Histograms
from glm_engine.model.validation.passes import Sums
from glm_engine.model.validation.ranking import round_between
from glm_engine.stored import finite
from glm_engine.terms.levels import UNSEEN
from glm_engine.terms.variables import Factor

_BINS = 10
# In a small table, narrower bins would each stand for a few rows.
_BIN_ROWS = 10
# Beyond this many levels, neighbours share a bin; and those with so few training rows share that of new levels.
_LEVEL_BINS, _RARE_ROWS = 50, 20
# The same number, read as a float32, is still inside the training range.
_SLACK = 1e-6
_MOST_NEW_LEVELS = 1000


@dataclass(frozen=True)
class BinCounts:
    """Of one histogram's rows."""

    bins: Array
    """The last counts the missing values."""
    total: float = 0.0
    finite_rows: int = 0
    new_rows: int = 0
    new_levels: Counter[Label] = field(default_factory=Counter)
    """The commonest."""

    def __add__(self, other: "BinCounts") -> "BinCounts":
        return BinCounts(
            self.bins + other.bins,
            self.total + other.total,
            self.finite_rows + other.finite_rows,
            self.new_rows + other.new_rows,
            Counter(dict((self.new_levels + other.new_levels).most_common(_MOST_NEW_LEVELS))),
        )

    @property
    def mean(self) -> float | None:
        return finite(self.total / self.finite_rows) if self.finite_rows else None


class Binning:
    """Counts rows into bins. It takes any row: drift is just what a prediction might refuse."""

    def __init__(self, predictor: Predictor, columns: dict[str, list[float] | None], predictions: list[list[float]]):
        """`columns` has the edges of each number, and None for labels."""
        self.predictor, self.encoding = predictor, predictor.file.encoding
        self.columns, self.predictions = columns, predictions
        self._level_bins = {name: _level_bins(self.encoding.factors[name]) for name in columns if columns[name] is None}

    @staticmethod
    def of(predictor: Predictor, kept: Histograms) -> "Binning":
        encoding, edges = predictor.file.encoding, {name: own.edges for name, own in kept.columns.items()}
        for name, own in kept.columns.items():
            is_number, factor = name in encoding.numeric_positions, encoding.factors.get(name)
            if not (is_number if own.edges is not None else factor and _level_bins(factor)[-1] + 2 == len(own.shares)):
                raise InputError(f"The model's histogram of {quote(name)} is damaged. Export the model again.")
        return Binning(predictor, edges, [own.edges or [] for own in kept.predictions])

    def count(self, table: Table) -> Sums:
        """By the column's name, and by the prediction's position."""
        read, sums = self.encoding.reader(table), Sums()
        for name, edges in self.columns.items():
            sums[name] = self._count_levels(table, name) if edges is None else _count_numbers(read(name), edges)
        for at, (means, edges) in enumerate(zip(own_means(self.predictor, table), self.predictions, strict=False)):
            sums[at] = _count_numbers(means[np.isfinite(means)], edges)
        return sums

    def histograms(self, tables: Sequence[Table]) -> Histograms:
        sums = reduce(Sums.__add__, map(self.count, tables))

        def histogram(counts: BinCounts, edges: list[float] | None) -> Histogram:
            return Histogram(edges=edges, shares=(counts.bins / max(counts.bins.sum(), 1)).tolist(), mean=counts.mean)

        return Histograms(
            sampled=sum(table.rows for table in tables),
            columns={name: histogram(sums[name], edges) for name, edges in self.columns.items()},
            predictions=[histogram(sums[at], edges) for at, edges in enumerate(self.predictions)],
        )

    def _count_levels(self, table: Table, name: str) -> BinCounts:
        labels, bins = as_labels(table[name]), self._level_bins[name]
        rows = np.bincount(np.add(labels.codes, 1, dtype=np.intp), minlength=len(labels.levels) + 1)
        missing, rows, codes = rows[0], rows[1:], self.encoding.factors[name].index.lookup(labels)[:-1]
        counts = np.bincount(bins[np.where(codes == UNSEEN, MISSING, codes)], rows, bins[-1] + 1)
        new = np.flatnonzero((codes == UNSEEN) & (rows > 0))
        named = new[np.argsort(-rows[new], kind="stable")[:_MOST_NEW_LEVELS]].tolist()
        new_levels = Counter({labels.levels[at]: int(rows[at]) for at in named})
        return BinCounts(np.append(counts, missing), new_rows=int(rows[new].sum()), new_levels=new_levels)


def histograms_of(predictor: Predictor, sample: Sequence[Table]) -> Histograms:
    """From a random sample of the training rows. A number's bins hold about a tenth of them each."""
    file, encoding = predictor.file, predictor.file.encoding
    columns: dict[str, list[float] | None] = dict.fromkeys(encoding.factors)
    for name, low, high in zip(encoding.numeric_columns, file.low, file.high, strict=True):
        values = np.concatenate([encoding.reader(table)(name) for table in sample])
        # The ends belong to it, so that a value too rare for the sample still gets a bin; and beyond them lie two more.
        inner, slack = _edges(np.append(values, [low, high])), _SLACK * max(abs(low), abs(high)) or _SLACK
        columns[name] = sorted([low - slack, *inner, high + slack])
    means = np.concatenate([own_means(predictor, table) for table in sample], axis=1)
    in_order = {name: columns[name] for name in encoding.columns if name in columns}
    return Binning(predictor, in_order, list(map(_edges, means))).histograms(sample)


def mixed(earlier: Histograms, later: Histograms, share: float) -> Histograms:
    """Of two sets of rows in the same bins, where the later ones are this share of all."""

    def mix(old: Histogram, new: Histogram) -> Histogram:
        shares = ((1 - share) * np.array(old.shares) + share * np.array(new.shares)).clip(max=1)
        mean = old.mean if old.mean is None or new.mean is None else (1 - share) * old.mean + share * new.mean
        return Histogram(edges=old.edges, shares=shares.tolist(), mean=mean)

    return Histograms(
        sampled=1 / ((1 - share) ** 2 / earlier.sampled + share**2 / later.sampled),
        columns={name: mix(own, later.columns[name]) for name, own in earlier.columns.items()},
        predictions=list(map(mix, earlier.predictions, later.predictions)),
    )


def is_predictable(predictor: Predictor, table: Table) -> Array:
    """Marks the rows that have every number, and on which every calculation is defined."""
    encoding = predictor.file.encoding
    numbers = encoding.numbers(table)
    marks = np.asarray(np.isfinite(numbers).all(axis=1))
    for leaf in encoding.leaves:
        marks &= leaf.is_defined(table, lambda name: numbers[:, encoding.numeric_positions[name]])
    return marks


def own_means(predictor: Predictor, table: Table) -> Array:
    """Classes, or one row, × the rows that can be predicted: the mean without offset, exposure or trials."""
    encoding, marks = predictor.averaging.encoding, is_predictable(predictor, table)
    table = table if marks.all() else table.take(marks)
    eta = encoding.design(table, encoding.numbers(table)).times(predictor.averaging.coefficients, row_products).T
    return np.atleast_2d(predictor.family.mean([*eta, *predictor.shape[:, None]]).T).astype(np.float64)


def _count_numbers(values: Array, edges: list[float]) -> BinCounts:
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    known = values[np.isfinite(values)]
    return BinCounts(np.bincount(bins, minlength=len(edges) + 2).astype(np.float64), float(known.sum()), len(known))


def _edges(values: Array) -> list[float]:
    """In the gaps between values that lie nearest to the deciles, so that no edge is a row's own value."""
    values = np.sort(values[np.isfinite(values)])
    gaps = np.flatnonzero(np.diff(values) > _SLACK * np.abs(values[1:]))
    if not len(gaps):
        return []
    bins = int(np.clip(len(values) // _BIN_ROWS, 2, _BINS))
    nearest = np.rint(np.interp(np.arange(1, bins) / bins * len(values) - 1, gaps, np.arange(len(gaps))))
    return [round_between(float(values[at]), float(values[at + 1])) for at in np.unique(gaps[nearest.astype(np.intp)])]


def _level_bins(factor: Factor) -> Array:
    """The bin of each level, and then that of new ones, which is the last before the missing values'."""
    rows = np.array(factor.counts)
    if len(rows) <= _LEVEL_BINS:
        return np.arange(len(rows) + 1)
    common = np.where(rows >= _RARE_ROWS, rows, 0)
    runs = (np.cumsum(common) - common) * _LEVEL_BINS // max(common.sum(), 1)
    return np.append(np.where(common, runs, _LEVEL_BINS), _LEVEL_BINS)
