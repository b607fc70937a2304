"""A model as it is drawn: each recurring part of a time, such as `hour(t)`, is a column of its own.

Along years of `t`, an effect that repeats each day would be a blur.
"""

from typing import Any

import numpy as np

from glm_engine.data.table import Table
from glm_engine.formula.expression import Expression
from glm_engine.report.drawable import Drawable

_RANGES = {
    "quarter": (1, 4),
    "month": (1, 12),
    "day": (1, 31),
    "weekday": (1, 7),
    "yday": (1, 366),
    "hour": (0, 23),
    "minute": (0, 59),
}


def time_parts(model: Drawable) -> dict[str, Expression]:
    """By the names of their columns."""
    parts = (part for leaf in model.file.encoding.leaves for part in leaf.expression.walk() if part.op in _RANGES)
    return {f"{part.op}({part.operands[0].column})": part for part in parts if part.operands[0].op == "column"}


def is_time_part(column: str) -> bool:
    return column.endswith(")") and column.partition("(")[0] in _RANGES


def as_drawn(model: Drawable) -> Drawable:
    """It predicts from `with_time_parts(model, table)` what the model does from the table."""
    if not (parts := time_parts(model)):
        return model.abridged
    file, names = model.file, {(part.op, part.operands[0].column): name for name, part in parts.items()}

    def rewritten(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return list(map(rewritten, node))
        if not isinstance(node, dict):
            return node
        if node.get("op") in _RANGES and (operand := node["operands"][0])["op"] == "column":
            return {"op": "column", "column": names[node["op"], operand["column"]]}
        return {key: rewritten(value) for key, value in node.items()}

    encoding = file.encoding.replaced(variables=[rewritten(own.model_dump()) for own in file.encoding.variables])
    ranges = dict(zip(file.encoding.numeric_columns, zip(file.low, file.high, strict=True), strict=True))
    ranges |= {name: _RANGES[part.op] for name, part in parts.items()}
    low, high = ([float(ranges[name][end]) for name in encoding.numeric_columns] for end in (0, 1))
    return model.replaced(encoding=encoding, low=low, high=high).abridged


def with_time_parts(model: Drawable, table: Table) -> Table:
    encoding, parts = model.file.encoding, time_parts(model)

    def filled(name: str) -> Any:
        return np.nan_to_num(encoding.reader(table)(name), nan=encoding.fills.get(name, np.nan))

    return table.with_columns({name: part.evaluate(filled) for name, part in parts.items()}) if parts else table
