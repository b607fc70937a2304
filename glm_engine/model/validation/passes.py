"""One pass over the rows that a request asks about, in memory, in files or on Dask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, Literal

import numpy as np
from pydantic import Field

from glm_engine.data.shards import InMemory, Shards
from glm_engine.data.sources import Source
from glm_engine.data.table import Table, require
from glm_engine.design.holdout import Split, condition, marked, split_columns
from glm_engine.errors import InputError
from glm_engine.formula.calls import parse_calculation
from glm_engine.plan import Needs
from glm_engine.spec import Spec, Strict

# Of rows that are not in memory, so many distinct scores are kept. An area is then right to about seven digits.
_MOST_SCORES = 2**17


class RowOptions(Strict):
    where: str | None = Field(None, description='Takes only the rows for which it holds, such as "year == 2024".')

    def columns(self, names: Sequence[str]) -> list[str]:
        """Those that the options read, of rows that have these."""
        return [] if self.where is None else list(parse_calculation(self.where, names, field="where").columns)

    def added_to(self, needs: Needs, names: Sequence[str]) -> Needs:
        return Needs(list(dict.fromkeys([*needs.columns, *self.columns(names)])), needs.labels)


class ScoringOptions(RowOptions):
    unseen: Literal["error", "average"] = Field("error", description="As in prediction.")


class Sums(dict[Any, Any]):
    """Whatever adds up over rows, by name."""

    def __add__(self, other: "Sums") -> "Sums":
        """In place."""
        for name, value in other.items():
            self[name] = self[name] + value if name in self else value
        return self


@contextmanager
def opened(
    source: Source, columns: list[str], options: RowOptions, held_out_by: Spec | None = None
) -> Iterator[Shards[Table]]:
    """With `held_out_by`, only the rows that this training request holds out."""
    if held_out_by is not None:
        if held_out_by.holdout is None:
            raise InputError("The training request has no `holdout`, so no rows are held out.")
        columns = list(dict.fromkeys(columns + split_columns(held_out_by, source.names)))
    require(columns, source.names)
    with np.errstate(all="ignore"), source.open(columns) as tables:
        if isinstance(tables, InMemory) and not tables.parts:
            raise InputError("There are no rows to score.")
        if held_out_by is not None:
            tables = marked(tables, Split(held_out_by, source.names, tables).is_held_out)
        if options.where is not None:
            tables = marked(tables, condition(options.where, "where", source.names, tables))
        yield tables


def summed(tables: Shards[Table], block_rows: int, read: Callable[[Table], Sums]) -> Sums:
    """`read` gets blocks of at most so many rows, and gives empty sums for one in which no row counts."""

    def add_up(parts: Iterable[Table]) -> Sums:
        blocks = (part.take(slice(at, at + block_rows)) for part in parts for at in range(0, part.rows, block_rows))
        return reduce(Sums.__add__, map(read, blocks), Sums())

    if not (total := reduce(Sums.__add__, tables.each(add_up), Sums())):
        raise InputError("There are no rows to score: each fails `where`, or has a weight of 0 or a missing value.")
    return total


def most_scores(tables: Shards[Table], rankings: int = 1) -> int | None:
    """For each `Ranking`. Rows in memory are ranked exactly."""
    return None if isinstance(tables, InMemory) else _MOST_SCORES // min(rankings, 64)
