"""Which rows a request keeps out of the fit. A row's fate follows from that row alone, wherever it is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from glm_engine.data.columns import MISSING, Array, as_labels
from glm_engine.data.hashing import checksums, uniforms
from glm_engine.data.shards import Shards, add_each
from glm_engine.data.table import Table
from glm_engine.design.encoder import Encoder, counted
from glm_engine.design.resolution import learn_column
from glm_engine.errors import InputError
from glm_engine.formula.calls import parse_calculation
from glm_engine.plan import Plan, holdout_columns
from glm_engine.spec import Spec

Marker = Callable[[Table], Array]
"""Marks some of a table's rows."""


def condition(text: str | None, field: str, names: Sequence[str], tables: Any) -> Marker:
    """With no text, every row meets it."""
    if text is None:
        return lambda table: np.ones(table.rows, bool)
    return learn_column(parse_calculation(text, names, field=field), tables).holds


def marked(tables: Shards[Table], marks: Marker) -> Shards[Table]:
    def kept(table: Table) -> list[Table]:
        chosen = marks(table)
        return [table] if chosen.all() else [table.take(chosen)] if chosen.any() else []

    return tables.expand(kept)


def split_columns(spec: Spec, names: Sequence[str]) -> list[str]:
    """Those that say whether a row is fitted, held out or neither."""
    wanted = [] if spec.where is None else parse_calculation(spec.where, names, "where").columns
    return wanted + holdout_columns(spec, names)


class Split:
    """A request's rows, as those to fit and those held out. Its `where` has left out any that are neither.

    The tables need the columns of `where` and `holdout`, and their rows must have kept their numbers.
    """

    def __init__(self, spec: Spec, names: Sequence[str], tables: "Shards[Table] | Table") -> None:
        self.spec = spec
        self._is_wanted = condition(spec.where, "where", names, tables)
        self._meets_holdout = condition(spec.holdout.where if spec.holdout else None, "holdout.where", names, tables)

    def is_fitted(self, table: Table) -> Array:
        return np.asarray(self._is_wanted(table) & ~self.is_held_out(table))

    def is_held_out(self, table: Table) -> Array:
        holdout = self.spec.holdout
        if holdout is None or not table.rows:
            return np.zeros(table.rows, bool)
        wanted = self._is_wanted(table)
        if holdout.fraction is None:
            return np.asarray(wanted & self._meets_holdout(table))
        if holdout.group is None:
            rows = table.row_numbers(np.arange(table.rows))
            return np.asarray(wanted & _by_position(rows, holdout.fraction, holdout.seed))
        groups = as_labels(table[holdout.group])
        if self.spec.missing != "drop" and (empty := wanted & (groups.codes == MISSING)).any():
            remedy = 'Fill it in, or set `missing` to "drop".'
            raise table.refuse(holdout.group, empty, "must name the row's group for `holdout`", remedy)
        is_drawn = uniforms(checksums(groups.levels), holdout.seed) < holdout.fraction
        return np.asarray(wanted & np.append(is_drawn, False)[groups.codes])

    def without_holdout(self, tables: Shards[Table], plan: Plan) -> Shards[Table]:
        """What the fit is given. It applies `where` itself."""
        if (holdout := self.spec.holdout) is None:
            return tables
        held, wanted = tables.sum(lambda table: (self.is_held_out(table).sum(), self._is_wanted(table).sum()), add_each)
        if wanted and held in (0, wanted):
            remedy = "Change its `where`."
            if holdout.fraction is not None:
                remedy = "Change its `fraction`" + (
                    ", or its `seed`, which draws the groups." if holdout.group else "."
                )
            raise InputError(f"`holdout` takes {'all' if held else 'none'} of the {wanted:,} rows. {remedy}")
        # A gap in a column that only the holdout reads must cost the fit no row.
        columns = replace(plan, holdout_columns=()).needs.columns
        return marked(tables, lambda table: ~self.is_held_out(table)).map(lambda table: table.select(columns))

    def check_held_out(self, tables: Shards[Table], encoder: Encoder) -> None:
        """Raise what scoring them would, before anything is fitted. A level that is new to the fit is no fault."""
        if self.spec.holdout is not None:
            lenient = Encoder(encoder.spec, encoder.target, encoder.classes, encoder.encoding.replaced(spare=True))
            with blaming_the_holdout():
                counted(marked(tables, self.is_held_out), encoder.spec, encoder.encoding.calculations).collect(
                    lenient.check
                )


@contextmanager
def blaming_the_holdout() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The held-out rows cannot be scored. {error.detail}", error.faults) from None


def _by_position(rows: Array, fraction: float, seed: int) -> Array:
    """One row at random from each run of 1 / `fraction` rows.

    So the share is exact, sorted data is covered evenly, and rows that are appended move no earlier one.
    """
    if fraction > 0.5:
        return ~_by_position(rows, 1 - fraction, seed)
    first, last = int(rows.min()), int(rows.max())
    runs = np.arange(max(int(first * fraction) - 1, 0), int(last * fraction) + 3)
    starts = np.rint(runs / fraction)
    drawn = starts[:-1] + np.floor(uniforms(runs[:-1], seed) * np.diff(starts))
    marks = np.zeros(last - first + 1, bool)
    marks[drawn[(drawn >= first) & (drawn <= last)].astype(np.intp) - first] = True
    return np.asarray(marks[rows - first])
