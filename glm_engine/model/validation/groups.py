"""The groups that an entry of `by` makes of rows: a column, an expression, or several with `:` between."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.table import Table
from glm_engine.design.resolution import learn_column
from glm_engine.errors import InputError, quote
from glm_engine.formula.calls import Call, parse_calculation
from glm_engine.terms.levels import sort_levels

Group = tuple[Label | None, ...]
"""A level of each column. None is a missing value."""
MOST_GROUPS = 10_000
# A colon in quotes, or in a range such as 1:3, is part of a longer match.
_SIGNS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|\b\d+:\d+\b|[():]""")


def crossed(text: str, names: Sequence[str]) -> list[Call]:
    return [parse_calculation(part, names, field="by") for part in ([text] if text in names else _parts(text))]


def _parts(text: str) -> Iterator[str]:
    """Between the colons that stand outside parentheses."""
    depth = start = 0
    for sign in _SIGNS.finditer(text):
        depth += (sign[0] == "(") - (sign[0] == ")")
        if sign[0] == ":" and not depth:
            yield text[start : sign.start()].strip()
            start = sign.end()
    yield text[start:].strip()


class Breakdown:
    """The combinations of these columns' levels. What a function such as `cut(x, 5)` needs, it learns from `tables`."""

    def __init__(self, calls: Sequence[Call], tables: Any) -> None:
        self.names = [call.name for call in calls]
        self._columns = [learn_column(call, tables) for call in calls]

    def groups(self, table: Table) -> tuple[Array, list[Group]]:
        """Each row's position among the groups that occur, and those groups."""
        codes, groups = np.zeros(table.rows, np.intp), list[Group]([()])
        for column in self._columns:
            labels = column.labels(table)
            size = len(labels.levels) + 1
            cells, codes = np.unique(codes * size + labels.codes + 1, return_inverse=True)
            self.check_count(len(cells))
            places = zip(*(part.tolist() for part in np.divmod(cells, size)), strict=True)
            groups = [(*groups[group], labels.levels[level - 1] if level else None) for group, level in places]
        return codes, groups

    def orders(self, table: Table) -> list[Sequence[Label]]:
        """The declared order of each column's levels, which may be empty."""
        return [column.labels(table).order or () for column in self._columns]

    def check_count(self, groups: int) -> None:
        if groups > MOST_GROUPS:
            raise InputError(
                f"`by` {quote(':'.join(self.names))} makes more than {MOST_GROUPS:,} groups. "
                "Cut a number into bands, as in cut(age, c(25, 45, 65))."
            )


def in_order(groups: Sequence[Group], orders: Sequence[Sequence[Label]]) -> list[Group]:
    """As a factor's levels are, with missing values last."""
    places = []
    for at, order in enumerate(orders):
        levels = sort_levels({level for group in groups if (level := group[at]) is not None}, order)
        places.append({level: place for place, level in enumerate([*levels, None])})
    return sorted(groups, key=lambda group: [own[level] for own, level in zip(places, group, strict=True)])


class GroupSums:
    """Measures summed by group. Those of parts add up to those of the whole."""

    def __init__(self, grouping: Breakdown, table: Table, measures: Array) -> None:
        codes, groups = grouping.groups(table)
        sums = np.transpose([np.bincount(codes, measure) for measure in measures])
        self.grouping, self._orders = grouping, grouping.orders(table.take(slice(1)))
        self._sums = dict(zip(groups, sums, strict=True))

    def __add__(self, other: "GroupSums") -> "GroupSums":
        """In place."""
        for group, sums in other._sums.items():
            self._sums[group] = self._sums.get(group, 0) + sums
        self.grouping.check_count(len(self._sums))
        return self

    def sorted(self) -> tuple[list[Group], Array]:
        """The groups, and groups × measures."""
        groups = in_order(list(self._sums), self._orders)
        return groups, np.array([self._sums[group] for group in groups])
