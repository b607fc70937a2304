"""What the search may use: each column, and the margins through which it can enter a term."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.fitting.auto.knots import Knots, interpolated, piecewise_linear
from glm_engine.terms.variables import Group, Number

# A number with up to this many distinct values, and so many rows for each, has a knot at every one. A price list or a
# bonus scale can then be as jagged as it is.
_EVERY_VALUE, _ROWS_PER_VALUE = 160, 30
# The knots that rows can support grow with about these powers of their number: in a curve, and in an interaction.
_CURVE_POWER, _MARGIN_POWER = 0.42, 0.4
_LEAST_KNOTS, _MOST_KNOTS = 7, 48
# The knots of a number in an interaction. The finest still has one for each day of a month.
_RESOLUTIONS = (4, 7, 12, 20, 32)
# A factor with more levels takes part in no interaction.
_MOST_LEVELS = 150
# Past the training range a number's trend goes on for this share of the range, and then stops. New rows that lie just
# outside need the trend, and a wild value must not get a wild price.
_LINE_REACH, _CURVE_REACH = 1.0, 0.25


@dataclass(frozen=True, eq=False)
class DraftMargin:
    """One factor of a term's product. A number's columns are its straight line and then its waves, all centred."""

    feature: "SearchFeature"
    spectra: Array
    """Kinds of shape × columns: how the prior variance of each kind is spread over the columns."""
    squares: Array
    """The mean square of each column over the rows. For levels, that of a typical row's level."""
    knots: Array | None = None
    table: Array | None = None
    """Its columns at the knots."""
    reach: float = 0.0

    @property
    def size(self) -> int:
        return int(self.spectra.shape[1])

    @cached_property
    def variable(self) -> Number | Group:
        feature, knots, table = self.feature, self.knots, self.table
        if knots is None or table is None:
            return feature.plain
        assert isinstance(feature, NumberFeature)
        if self.reach:
            knots, table = _extended(knots, table, self.reach)
        basis, is_at_knots = piecewise_linear(knots, table), feature.is_whole and self.knots is feature.distinct.values
        support = feature.distinct.values.tolist() if is_at_knots and self.size > 1 else None
        return Number(name=feature.name, expression=feature.plain.expression, basis=basis, support=support)

    def contrasts(self, points: Array) -> tuple[Array, float]:
        """As `at`, but with levels centred too; and the share of those columns that is then not redundant."""
        if not isinstance(group := self.feature.plain, Group):
            return self.at(points), 1.0
        return self.at(points) - np.append(group.counts, 0) / sum(group.counts), 1 - 1 / len(group.counts)

    def at(self, points: Array) -> Array:
        """Points × columns"""
        if self.knots is None or self.table is None:
            return np.eye(self.size)[points]
        return interpolated(points, self.knots, self.table)


@dataclass(frozen=True, eq=False)
class Binned:
    """The rows by their level or their nearest knot."""

    codes: Array
    points: Array


class SearchFeature:
    plain: Number | Group
    is_monotone: bool
    first: DraftMargin
    """That of its main effect when the search begins."""
    curve: DraftMargin | None = None
    """The richer one that the main effect may get."""
    margins: list[DraftMargin]
    """Those for interactions, from coarse to fine."""
    fine: Binned
    """For the curve."""
    coarse: Binned
    """For interactions."""

    @property
    def name(self) -> str:
        return self.plain.name


class FactorFeature(SearchFeature):
    def __init__(self, group: Group, codes: Array, is_monotone: bool) -> None:
        self.plain, self.is_monotone, shares = group, is_monotone, np.divide(group.counts, sum(group.counts))
        self.first = DraftMargin(self, np.ones((1, group.size)), np.full(group.size, shares @ shares))
        self.margins = [self.first] if group.size <= _MOST_LEVELS and not is_monotone else []
        self.fine = self.coarse = Binned(codes.astype(np.uint8) if self.margins else codes, np.arange(group.size))


class NumberFeature(SearchFeature):
    plain: Number

    def __init__(self, number: Number, x: Array, is_whole: bool, is_monotone: bool) -> None:
        """`is_whole` says that these are all the training rows."""
        self.plain, self.is_whole, self.distinct = number, is_whole, Knots.of(*np.unique(x, return_counts=True))
        self.is_monotone, count = is_monotone, len(self.distinct.values)
        has_every_value = count <= min(_EVERY_VALUE, len(x) / _ROWS_PER_VALUE) and not is_monotone
        supported = int(np.clip(len(x) ** _CURVE_POWER, _LEAST_KNOTS, _MOST_KNOTS))
        self.knots = self.distinct.thinned(count if has_every_value else supported)
        goes_on = count > 2 and not is_monotone
        self.first = self._margin(self.knots.thinned(2), _LINE_REACH * goes_on)
        if len(self.knots.values) > 2:
            self.curve = self._margin(self.knots, _CURVE_REACH * goes_on)

        coarse = [
            self.knots.thinned(size) for size in _RESOLUTIONS if size <= max(len(x) ** _MARGIN_POWER, _LEAST_KNOTS)
        ]
        coarse = list({len(knots.values): knots for knots in coarse}.values())
        self.margins = [] if is_monotone else [self._margin(knots, 0) for knots in coarse]
        self.fine = Binned(self.knots.nearest(x).astype(np.uint8), self.knots.values)
        to_coarse = coarse[-1].nearest(self.knots.values).astype(np.uint8)
        self.coarse = Binned(to_coarse.take(self.fine.codes), coarse[-1].values)

    def _margin(self, knots: Knots, reach: float) -> DraftMargin:
        fine, span = self.knots, np.ptp(knots.values)
        line = (knots.values - knots.values[0]) / span
        table, spectra = line[:, None], np.ones((1, 1))
        if len(line) > 2:
            waves, walk = knots.waves()
            # Smooth, like an integrated random walk; rough, like a random walk; and jagged, with no order at all.
            kinds = [walk * walk, walk] + [np.ones(len(walk))] * (knots is self.distinct and len(line) > 4)
            table = np.column_stack([line, waves])
            spectra = np.vstack([np.eye(1, len(line)), np.pad(kinds, ((0, 0), (1, 0)))])
        at_fine = interpolated(fine.values, knots.values, table)
        table = table - (mean := fine.shares @ at_fine)
        squares = fine.shares @ np.square(at_fine - mean)
        table[:, 0] /= np.sqrt(squares[0])
        return DraftMargin(self, spectra, np.append(1, squares[1:]), knots.values, table, reach)


def _extended(knots: Array, table: Array, reach: float) -> tuple[Array, Array]:
    """With a further knot at each end, up to which the line goes on. A number that is never negative stops at 0."""
    span = np.ptp(knots)
    low = knots[0] - reach * span
    wider = np.unique([max(low, 0) if knots[0] >= 0 else low, *knots, knots[-1] + reach * span])
    extended = interpolated(np.clip(wider, knots[0], knots[-1]), knots, table)
    extended[:, 0] = table[0, 0] + (wider - knots[0]) / span * (table[-1, 0] - table[0, 0])
    kept = [0, -1] if len(knots) == 2 else slice(None)
    return wider[kept], extended[kept]
