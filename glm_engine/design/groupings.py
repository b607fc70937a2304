"""The columns that put rows in groups without being terms: clusters, and the groups that folds keep whole."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label, as_labels
from glm_engine.data.table import Table
from glm_engine.errors import column_error
from glm_engine.spec import Spec
from glm_engine.terms.levels import LevelIndex, sort_levels


@dataclass(frozen=True)
class Grouping:
    column: str
    levels: list[Label]
    noun: str
    """What a message calls one group."""

    def codes(self, table: Table) -> Array:
        codes = self._index.codes(as_labels(table[self.column]))
        if codes.min() < 0:
            remedy = 'Fill it in, or set `missing` to "drop".'
            raise table.refuse(self.column, codes < 0, f"must name a {self.noun}", remedy)
        return codes

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels)


class Groupings(NamedTuple):
    clusters: tuple[Grouping, ...] = ()
    folds: Grouping | None = None

    @staticmethod
    def of(spec: Spec, labels: Mapping[str, Iterable[Label | None]]) -> "Groupings":
        """`labels` are those that occur in each column."""

        def levels(column: str) -> list[Label]:
            return [level for level in labels[column] if level is not None]

        clusters = tuple(Grouping(column, levels(column), "cluster") for column in spec.cluster_columns)
        for grouping in clusters:
            if len(grouping.levels) < 2:
                raise column_error(grouping.column, "must name at least two clusters.")
        if not (spec.penalty and spec.penalty.alpha == "cv") or spec.fold_group is None:
            return Groupings(clusters)
        # Sorted, so that the folds do not depend on the order of the rows.
        folds = Grouping(spec.fold_group, sort_levels(levels(spec.fold_group)), "group")
        if len(folds.levels) < spec.penalty.folds:
            raise column_error(
                folds.column,
                f"has only {len(folds.levels)} groups to keep whole in {spec.penalty.folds} folds. "
                "Lower `penalty.folds`, or name another column in `penalty.group`.",
            )
        return Groupings(clusters, folds)

    def codes(self, table: Table) -> Array | None:
        """Groupings × rows: the clusters first, and the folds' groups last."""
        groupings = [*self.clusters, self.folds] if self.folds else self.clusters
        return np.array([grouping.codes(table) for grouping in groupings]) if groupings else None
