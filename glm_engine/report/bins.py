"""Sums over groups of rows. A group that is kept has at least `FEWEST_ROWS` rows, so that none stands for one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from glm_engine.report.expectation import Expectation
from glm_engine.report.scales import Array

FEWEST_ROWS = 5


@dataclass(frozen=True)
class Bins:
    """Groups in order along an axis. What is actual or expected has a first axis for the classes."""

    edges: Array
    sums: Array
    """Measures × groups: rows, weight, weighted position, and then actual, expected and variance for each class."""

    @staticmethod
    def of(edges: Array, blocks: Iterable[tuple[Array, Array | None, Expectation]]) -> "Bins":
        """Each block brings its rows' bins, and their positions if those matter. A bin past the last is left out."""
        return Bins(edges, sum((_sums(*block, len(edges) - 1) for block in blocks), np.zeros(1)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def rows(self) -> Array:
        return np.asarray(self.sums[0])

    @property
    def weight(self) -> Array:
        return np.asarray(self.sums[1])

    @property
    def centre(self) -> Array:
        return np.asarray(self._rates[2])

    @property
    def actual(self) -> Array:
        return np.split(self._rates[3:], 3)[0]

    @property
    def expected(self) -> Array:
        return np.split(self._rates[3:], 3)[1]

    @property
    def error(self) -> Array:
        """The standard deviation of `actual`, if the model is right."""
        return np.asarray(np.sqrt(np.split(self._rates[3:], 3)[2] / self.weight))

    @property
    def _rates(self) -> Array:
        return self.sums / np.where(self.weight > 0, self.weight, np.nan)

    def merged(self, most: int | None = None) -> "Bins":
        """Neighbours are joined until each group has enough rows, and reaches its share of the weight."""
        ends, rows, reached = [0], 0.0, 0.0
        marks = np.cumsum(self.weight) / self.weight.sum() * most + 1e-9 if most else np.arange(1, len(self) + 1)
        for end, (count, mark) in enumerate(zip(self.rows.tolist(), marks.astype(int).tolist(), strict=True), 1):
            if (rows := rows + count) >= FEWEST_ROWS and mark > reached:
                ends.append(end)
                rows, reached = 0, mark
        starts = ends[:-1] or [0]  # What is left over joins the last group.
        return Bins(self.edges[[*starts, -1]], np.add.reduceat(self.sums, starts, axis=1))

    def without_thin(self) -> "Bins":
        """For levels, which have no neighbours."""
        return Bins(self.edges, np.where(self.rows >= FEWEST_ROWS, self.sums, 0))

    def curve(self, two_classes: bool) -> tuple[Array, Array]:
        """From the highest score down, the share of the target against the share of the weight: a gains curve.

        Against the other class's share, it is the ROC curve.
        """
        found = self.sums[3]
        across, up = (np.append(0, v[::-1].cumsum()) for v in (self.weight - found * two_classes, found))
        return across / across[-1], up / up[-1]


def class_of(values: Array, weight: Array, threshold: float | None = None) -> Array:
    """Each row's leading class, from what is actual or expected."""
    return np.asarray(values.argmax(axis=0) if len(values) > 1 else values[0] >= (threshold or 0.5) * weight, np.intp)


def searcher(edges: Array, cells: int) -> Callable[[Array], Array]:
    """`edges.searchsorted`, several times quicker: only a value that shares its cell with an edge is searched for."""
    if len(edges) < 2 or not np.isfinite(scale := cells / (edges[-1] - edges[0])):
        return edges.searchsorted

    def cell(values: Array) -> Array:
        return np.asarray((values.clip(edges[0], edges[-1]) - edges[0]) * scale, np.intp)

    counts = np.bincount(cell(edges))
    known = np.where(counts, -1, counts.cumsum())

    def search(values: Array) -> Array:
        found: Array = known.take(cell(values))
        unsure = np.flatnonzero(found < 0)
        found[unsure] = edges.searchsorted(values[unsure])
        return found

    return search


def _sums(bins: Array, positions: Array | None, rows: Expectation, count: int) -> Array:
    measures = [None, rows.weight, *rows.actual, *rows.expected, *rows.variance]
    sums: list[Array] = [np.bincount(bins, values, count)[:count] for values in measures]
    sums.insert(2, np.zeros(count) if positions is None else np.bincount(bins, rows.weight * positions, count))
    return np.array(sums)
