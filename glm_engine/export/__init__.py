"""A model's mean in other languages. `walk` states it once as a graph of nodes, which each format spells out."""

from importlib.util import find_spec

from glm_engine.errors import InputError
from glm_engine.model.model import Model


def to_sql(model: Model) -> str:
    """One SELECT on a table `data`, for SQLite, DuckDB and PostgreSQL. A row that `predict` refuses gives NULL."""
    from glm_engine.export.sql import query
    from glm_engine.export.walk import means

    return query(means(model.file), model.needs.columns, model.file.classes)


def to_onnx(model: Model) -> bytes:
    """An ONNX model with one input for each column. A row that `predict` refuses gives NaN."""
    if find_spec("onnx") is None:
        raise InputError("ONNX export needs the package onnx. Install glm-service with its extra `onnx`.")
    from glm_engine.export.onnx import serialised
    from glm_engine.export.walk import means

    return serialised(means(model.file), model.needs.columns, model.file.classes)
