"""Variables of very many columns, of which each row has few."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.data.sparse import MATRIX, SparseRows
from glm_engine.data.sparse_input import MOST_COLUMNS, refuse_rows
from glm_engine.data.table import Table
from glm_engine.errors import InputError, column_error
from glm_engine.terms.calculation import Reader
from glm_engine.terms.variables import Factor, Number, Variable

# The square of a larger number, times a weight, could overflow.
_LARGEST = 1e148
# Of a row with a few hundred entries, each of which is checked and then fetches a coefficient from afar.
_USUAL_WORK = 2000
_SAY_FIRST_INDEX = "Say where the file starts counting, with its option `first_index`: 0 or 1."


class SparseVariable(Variable):
    """It is a term of its own. `encode` gives `SparseRows`, with one row for each of the table's."""

    column: str

    is_sparse = True
    is_text: ClassVar[bool] = False
    """Words, like levels, are never scaled by `standardize`."""

    @property
    def leaves(self) -> Sequence[Number | Factor]:
        return []

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def json_schema(self) -> dict[str, Any]:
        """Of its column in a request."""
        raise NotImplementedError

    def names_at(self, positions: Array) -> list[str]:
        """Of these coefficients. Nothing names them all unless it must."""
        raise NotImplementedError


class _Extent(NamedTuple):
    """Of the matrix in one part of the rows."""

    width: int
    is_open: bool
    first_index: int | None
    names: Sequence[str] | None


class SparseMatrix(SparseVariable):
    kind: Literal["sparse_matrix"] = "sparse_matrix"
    width: int = Field(gt=0, le=MOST_COLUMNS)
    names: list[str] | None = Field(None, description="Of the data frame's columns, if it was gathered from them.")
    first_index: Literal[0, 1] | None = Field(None, description="Of the LIBSVM file that it was trained on.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.names is not None and not len(set(self.names)) == len(self.names) == self.width:
            raise ValueError("a sparse matrix needs one name for each of its columns, or none")
        return self

    @classmethod
    def learn(cls, column: str, tables: Shards[Table]) -> Self:
        """A source that states no width counts from 1, as LIBSVM does, unless it says otherwise or has an index 0."""

        def extent(table: Table) -> _Extent:
            rows = table.sparse(column)
            has_zero = rows.is_open and rows.first_index is None and (rows.indices == 0).any()
            return _Extent(rows.width, rows.is_open, 0 if has_zero else rows.first_index, rows.names)

        parts = tables.collect(extent)
        width, first_index = max(part.width for part in parts), None
        if any(part.is_open for part in parts):
            first_index = 0 if any(part.first_index == 0 for part in parts) else 1
            width -= first_index
        if width < 1:
            raise column_error(column, "is a sparse matrix with no columns. Leave it out.")
        names = parts[0].names and list(parts[0].names)
        return cls(name=column, column=column, width=width, names=names, first_index=first_index)

    @property
    def size(self) -> int:
        return self.width

    @property
    def json_schema(self) -> dict[str, Any]:
        description = f"A sparse matrix of {self.width} columns, for all rows: shape, indptr, indices and values."
        return {"type": "object", "description": description}

    @property
    def work(self) -> int:
        return _USUAL_WORK

    def names_at(self, positions: Array) -> list[str]:
        if self.names:
            return [self.names[at] for at in positions.tolist()]
        return [f"x{at}" if self.column == MATRIX else f"{self.column}[{at}]" for at in positions.tolist()]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Any:
        rows = table.sparse(self.column)
        if rows.is_open:
            rows = self._renumbered(table, rows)
        if rows.width != self.width:
            raise column_error(self.column, f"has {rows.width} columns, but the model takes {self.width}.")
        if not rows.values @ rows.values < _LARGEST**2 and (bad := ~(np.abs(rows.values) < _LARGEST)).any():
            problem = f"has a value that is missing, infinite or above {_LARGEST:g}"
            raise self._refuse(table, rows.rows_with(bad), problem, "Correct it, or leave its entry out to mean 0.")
        return rows

    def _renumbered(self, table: Table, rows: SparseRows) -> SparseRows:
        """A column beyond the training file's last was 0 in all of its rows, and so counts for nothing."""
        first = self.first_index if rows.first_index is None else rows.first_index
        zeros = rows.indices == 0
        if first is None and (zeros.any() or not len(zeros)):
            first = 0
        if first is None and rows.width > self.width:
            first = 1
        if first is None:
            raise InputError(f"The model was not trained on a LIBSVM file, and this has no index 0. {_SAY_FIRST_INDEX}")
        if first and zeros.any():
            problem = "has the index 0, but its columns count from 1"
            raise self._refuse(table, rows.rows_with(zeros), problem, _SAY_FIRST_INDEX)
        if rows.width - first > self.width:
            beyond = rows.indices >= self.width + first
            if self.first_index is None:
                remedy = f"The model has {self.width} columns. {_SAY_FIRST_INDEX}"
                raise self._refuse(table, rows.rows_with(beyond), "has an index out of range", remedy)
            rows = rows.only(~beyond)
        return SparseRows(rows.starts, rows.indices - np.int32(first), rows.values, self.width)

    def _refuse(self, table: Table, bad: Array, problem: str, remedy: str) -> InputError:
        return refuse_rows(self.column, table.row_numbers(np.flatnonzero(bad)), problem, remedy)
