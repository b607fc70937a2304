"""Data sets and models that come in as files, and models that go out as files."""

from typing import Any

import glm_engine
from glm_engine import Model
from service import formats
from service.formats.json_decoding import decode
from service.jobs import rows
from service.jobs.process import Message
from service.jobs.requests import Renaming
from service.jobs.results import fitted, retagged
from service.jobs.tasks.context import Context
from service.pages.report import stored_report


def ingest(context: Context, query: dict[str, str]) -> Message:
    options = formats.ReadOptions.parse(query)
    kept = context.folder / "dataset.parquet"
    with context.file_limits(context.settings.max_decompressed_bytes) as limits:
        description = formats.ingest(context.folder / rows.BODY, kept, options, limits)
    return {"file": str(kept), "description": description.model_dump(mode="json")}


def import_model(context: Context, **fields: Any) -> Message:
    body, request = context.body(), Renaming.parse(fields)
    decode(body, context.settings.max_nesting)
    return fitted(retagged(Model.from_json(body, limits=context.settings.engine_limits), request.tags), request.name)


def export(context: Context, model_id: str, form: str) -> Message:
    model = context.model(model_id)
    if form == "json":
        return {"content": model.to_json(with_curvature=True)}
    return {"content": glm_engine.to_onnx(model) if form == "onnx" else glm_engine.to_sql(model).encode()}


def report(context: Context, model_id: str, is_live: bool = False) -> Message:
    return {"content": stored_report(context.model(model_id), context.store, model_id, is_live).encode()}
