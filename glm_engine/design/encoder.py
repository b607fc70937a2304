"""From users' tables to checked, encoded blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.shards import Shards
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.census import Census, classes_of, take_census
from glm_engine.design.encoding import Encoding
from glm_engine.design.groupings import Groupings
from glm_engine.design.learning import learn_encoding
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import Dropped, Outcome, read_outcome, usable
from glm_engine.design.resolution import on_dropped_rows, resolved
from glm_engine.design.size import check_size, check_sparse
from glm_engine.errors import InputError
from glm_engine.families import family_for
from glm_engine.families.base import Family
from glm_engine.plan import Plan
from glm_engine.spec import Limits, Spec
from glm_engine.terms.calculated import Calculations
from glm_engine.terms.calculation import all_finite

if TYPE_CHECKING:
    from glm_engine.design.slots import Slots


# Each coefficient's profile takes passes of its own, so the time grows with the square of the levels.
_MOST_PROFILED = 2000
_UNGROUPED = Groupings()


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
    groupings: Groupings = _UNGROUPED

    @property
    def family(self) -> Family:
        return family_for(self.spec, len(self.classes or self.target))

    def encode(self, table: Table, slots: "Slots | None" = None) -> Iterator[Encoded]:
        """With the model's own slots, unless others are given."""
        family, encoding = self.family, self.encoding
        width = slots.count + slots.coding.shape.dense if slots else sum(placed.width for placed in encoding.placed)
        for part in blocks_of(table, width - encoding.sparse_width + (family.predictors + family.shapes) ** 2):
            numbers = encoding.numbers(part)
            outcome = read_outcome(part, self.spec, self.target, self.classes)
            yield Encoded(part, numbers, (slots or encoding).design(part, numbers), outcome, self.groupings.codes(part))

    def check(self, table: Table) -> None:
        for encoded in self.encode(table):
            self.require_finite(encoded)

    def require_finite(self, encoded: Encoded) -> None:
        self.encoding.require_finite(encoded.table, encoded.numbers)
        numbers = encoded.design.dense.values if encoded.design.is_sparse else encoded.design.dense
        for values in (numbers, encoded.design.values, encoded.outcome.y, encoded.outcome.weight):
            if not all_finite(np.square(values) * 1e12):
                raise InputError("The data holds numbers above 1e148, too large to square and add. Rescale them.")


class FurtherRows(NamedTuple):
    """Those of an update that count, and how many they are."""

    tables: Shards[Table]
    encoder: Encoder
    rows: int
    dropped: Dropped
    given: Shards[Table]
    """Also those that do not count."""


def counted(tables: Shards[Table], spec: Spec, calculations: Calculations) -> Shards[Table]:
    return tables.expand(lambda table: [kept for kept in usable(table, spec, calculations)[:1] if kept.rows])


def learn(tables: Shards[Table], plan: Plan, limits: Limits) -> tuple[Encoder, Census, Shards[Table]]:
    """Also returns the tables without the rows that do not count."""
    plan, remarks = resolved(tables, plan)
    census = take_census(tables, plan, limits)
    census.remarks = remarks + on_dropped_rows(plan, census.dropped)
    classes = classes_of(census, plan)
    given, tables = tables, counted(tables, plan.spec, plan.calculations)
    encoding = learn_encoding(tables, plan, census, given)
    spec = plan.spec
    if classes:
        positive = classes[-1] if len(classes) == 2 and "positive_class" in family_for(spec, 2).options else None
        spec = spec.model_copy(update={"classes": classes, "positive_class": positive})
    encoder = Encoder(spec, plan.target, classes, encoding, Groupings.of(spec, census.counts))
    check_size(encoding, encoder.family.predictors, limits)
    check_sparse(encoding, spec, encoder.family, census.rows, limits)
    if spec.tests == "likelihood" and len(encoding.listed_columns) * encoder.family.predictors > _MOST_PROFILED:
        raise InputError(
            f"Likelihood-ratio `tests` profile each coefficient, and take {_MOST_PROFILED} at most. "
            "Leave `tests` out, or absorb the largest factor, as in y ~ x | firm."
        )
    if spec.penalty and spec.penalty.alpha == "cv" and census.rows < spec.penalty.folds:
        raise InputError(f"There are only {census.rows} rows for {spec.penalty.folds} folds. Lower `penalty.folds`.")
    return encoder, census, tables
