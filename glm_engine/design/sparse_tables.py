"""Between the two forms of a matrix in a table: one sparse column, or an ordinary column for each of its own."""

import re
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from glm_engine.data.sources import Source, is_in_memory, source_of
from glm_engine.data.sparse import FEW_COLUMNS, MATRIX
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding
from glm_engine.errors import column_error
from glm_engine.spec import Spec
from glm_engine.terms.sparse import SparseMatrix

# A gigabyte, which a small request of empty rows could otherwise exceed many times.
_MOST_CELLS = 2**27


def gathered_for_training(data: Any, spec: Spec) -> tuple[Any, Spec]:
    """Each long run of a data frame's sparse columns becomes one matrix. Those that the request names stay apart."""
    if not is_in_memory(data):
        return data, spec
    if not (table := Table.of(data)).sparse_names:
        return table, spec
    request = spec.model_dump_json(exclude={"features", "family", "link"}, exclude_defaults=True)
    named = set(re.findall(r"[\w.]+", request)).union(*(request.split(quote) for quote in '"`'))
    swept = table.sparse_names - named
    order, matrices = [], {}
    for is_sparse, group in groupby(spec.features or table.names, swept.__contains__):
        run = list(group)
        if is_sparse and len(run) > FEW_COLUMNS:
            matrices[name := f"{run[0]}..{run[-1]}"] = table.gathered(run)
            run = [name]
        order += run
    taken = {name for matrix in matrices.values() for name in matrix.names or ()}
    names = dict.fromkeys([*order, *(name for name in table.names if name not in taken)])
    table = table.with_columns(matrices)
    spec = spec.model_copy(update={"features": order}) if spec.features else spec
    return table.only([name for name in names if name in table]), spec


def conformed_source(data: Any, *encodings: Encoding) -> Source:
    return source_of(reduce(conformed, encodings, Table.of(data)) if is_in_memory(data) else data)


def conformed(table: Table, encoding: Encoding) -> Table:
    """With each matrix in the form in which the model was trained on it."""
    for placed in encoding.sparse_terms:
        matrix = encoding.sparse_variable(placed)
        if isinstance(matrix, SparseMatrix) and matrix.column not in table:
            table = _gathered(table, matrix)
    if MATRIX in table and MATRIX not in encoding.columns and table.kind(MATRIX) == "sparse":
        return _spread(table, encoding.columns)
    return table


def _gathered(table: Table, matrix: SparseMatrix) -> Table:
    if matrix.names_at(np.zeros(1, np.intp))[0] not in table:
        return table
    is_wider = matrix.names is None and matrix.names_at(np.array([matrix.width]))[0] in table
    if is_wider or len(table.names) < matrix.width:
        raise column_error(matrix.column, f"must be a matrix of {matrix.width} columns, as it was in training.")
    return table.with_columns({matrix.column: table.gathered(matrix.names_at(np.arange(matrix.width)))})


def _spread(table: Table, wanted: list[str]) -> Table:
    rows = table.sparse(MATRIX)
    positions = {name: int(name[1:]) for name in wanted if re.fullmatch(r"x\d{1,9}", name) and name not in table}
    positions = {name: at for name, at in positions.items() if at < rows.width and not rows.is_open}
    if table.rows * len(positions) > _MOST_CELLS:
        raise column_error(MATRIX, "is too large to make dense, as this model needs it. Send fewer rows at a time.")
    kept = rows.only(np.isin(rows.indices, columns := list(positions.values())))
    numbers, order = np.zeros((len(columns), table.rows)), np.argsort(columns)
    numbers[order[np.searchsorted(columns, kept.indices, sorter=order)], kept.entry_rows] = kept.values
    return table.with_columns(dict(zip(positions, numbers, strict=True)))
