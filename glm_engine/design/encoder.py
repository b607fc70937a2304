"""From users' tables to checked, encoded blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label, as_labels
from glm_engine.data.shards import Shards
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.census import Census, classes_of, take_census
from glm_engine.design.encoding import Encoding
from glm_engine.design.learning import learn_encoding
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import Dropped, Outcome, read_outcome, usable
from glm_engine.design.size import check_size
from glm_engine.errors import InputError, column_error
from glm_engine.families import family_for
from glm_engine.families.base import Family
from glm_engine.plan import Plan
from glm_engine.spec import Cluster, Limits, Spec
from glm_engine.terms.levels import LevelIndex
from glm_engine.terms.variables import all_finite

if TYPE_CHECKING:
    from glm_engine.design.slots import Slots


class Encoded(NamedTuple):
    table: Table
    numbers: Array
    design: Design
    outcome: Outcome
    clusters: Array | None


@dataclass(frozen=True)
class Encoder:
    """All that is needed to turn a table into blocks. It travels to wherever the tables are."""

    spec: Spec
    target: list[str]
    classes: list[Label] | None
    encoding: Encoding
    clusters: list[Label] | None = None

    @property
    def family(self) -> Family:
        return family_for(self.spec, len(self.classes or self.target))

    def encode(self, table: Table, slots: "Slots | None" = None) -> Iterator[Encoded]:
        """With the model's own slots, unless others are given."""
        family, encoding = self.family, self.encoding
        width = slots.count + slots.coding.shape.dense if slots else sum(placed.width for placed in encoding.placed)
        for part in blocks_of(table, width + (family.predictors + family.shapes) ** 2):
            numbers = encoding.numbers(part)
            outcome = read_outcome(part, self.spec, self.target, self.classes)
            yield Encoded(part, numbers, (slots or encoding).design(part, numbers), outcome, self._clusters(part))

    def check(self, table: Table) -> None:
        for encoded in self.encode(table):
            self.require_finite(encoded)

    def require_finite(self, encoded: Encoded) -> None:
        self.encoding.require_finite(encoded.table, encoded.numbers)
        for values in (encoded.design.dense, encoded.design.values, encoded.outcome.y, encoded.outcome.weight):
            if not all_finite(np.square(values) * 1e12):
                raise InputError("The data holds numbers above 1e148, too large to square and add. Rescale them.")

    def _clusters(self, table: Table) -> Array | None:
        if self.clusters is None or not isinstance(self.spec.covariance, Cluster):
            return None
        name = self.spec.covariance.cluster
        codes = self._cluster_index.codes(as_labels(table[name]))
        if codes.min() < 0:
            raise table.refuse(name, codes < 0, "must name a cluster", 'Fill it in, or set `missing` to "drop".')
        return codes

    @cached_property
    def _cluster_index(self) -> LevelIndex:
        return LevelIndex(self.clusters or [])


class FurtherRows(NamedTuple):
    """Those of an update that count, and how many they are."""

    tables: Shards[Table]
    encoder: Encoder
    rows: int
    dropped: Dropped


def counted(tables: Shards[Table], spec: Spec) -> Shards[Table]:
    return tables.expand(lambda table: [kept for kept in usable(table, spec)[:1] if kept.rows])


def learn(tables: Shards[Table], plan: Plan, limits: Limits) -> tuple[Encoder, Census, Shards[Table]]:
    """Also returns the tables without the rows that do not count."""
    census = take_census(tables, plan, limits)
    classes, clusters = classes_of(census, plan), None
    tables = counted(tables, plan.spec)
    encoding = learn_encoding(tables, plan, census)
    spec = plan.spec
    if classes:
        positive = classes[-1] if len(classes) == 2 and "positive_class" in family_for(spec, 2).options else None
        spec = spec.model_copy(update={"classes": classes, "positive_class": positive})
    if isinstance(spec.covariance, Cluster):
        clusters = [level for level in census.counts[spec.covariance.cluster] if level is not None]
        if len(clusters) < 2:
            raise column_error(spec.covariance.cluster, "must name at least two clusters.")
    encoder = Encoder(spec, plan.target, classes, encoding, clusters)
    check_size(encoding, encoder.family.predictors, limits)
    if spec.penalty and spec.penalty.alpha == "cv" and census.rows < spec.penalty.folds:
        raise InputError(f"There are only {census.rows} rows for {spec.penalty.folds} folds. Lower `penalty.folds`.")
    return encoder, census, tables
