"""The tasks that hold a model against rows: evaluate, compare and drift."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic import Field

import glm_engine
from glm_engine import Needs, Parsed
from glm_engine.model.validation.comparison import comparison_needs
from glm_engine.model.validation.drift import drift_needs, required
from glm_engine.model.validation.evaluation import EvaluateOptions
from glm_engine.model.validation.passes import RowOptions, ScoringOptions
from service.formats.json_body import is_json
from service.formats.json_decoding import decode
from service.jobs.process import Message
from service.jobs.requests import StoredRows
from service.jobs.tasks.context import Context


class Evaluating(EvaluateOptions, StoredRows):
    pass


class TwoModels(Parsed):
    models: list[str] = Field(min_length=2, max_length=2, description="Each is an id, a name or name@version.")


class Comparing(ScoringOptions, StoredRows):
    models: list[str] = TwoModels.model_fields["models"]  # type: ignore[assignment]


class Drifting(RowOptions, StoredRows):
    pass


def evaluate(context: Context, model_id: str, content_type: str, query: dict[str, Any]) -> Message:
    model = context.model(model_id)

    def needs(request: Evaluating, names: Sequence[str]) -> Needs:
        return request.added_to(model.scoring_needs(names), names)

    request, data = context.asked(Evaluating, model, needs, content_type, query)
    return {"model": model_id, **model.evaluate(data, **request.fields_of(EvaluateOptions))}


def drift(context: Context, model_id: str, content_type: str, query: dict[str, Any]) -> Message:
    model = context.model(model_id)
    required(model.histograms)

    def needs(request: Drifting, names: Sequence[str]) -> Needs:
        return drift_needs(model.predictor, names, request)

    request, data = context.asked(Drifting, model, needs, content_type, query)
    return {"model": model_id, **model.drift(data, where=request.where)}


def compare(context: Context, content_type: str, query: dict[str, Any], as_page: bool) -> Message:
    context.weigh(math.inf if as_page else 0)  # Drawing holds the interpreter's lock.
    body = context.body()
    fields = query | (decode(body, context.settings.max_nesting) if is_json(content_type, body) else {})
    del body
    entries = [context.store.models.resolve(reference) for reference in TwoModels.parse(fields).models]
    for entry in entries:
        entry.require_ready()
    first, second = (context.model(entry.id) for entry in entries)

    def needs(request: Comparing, names: Sequence[str]) -> Needs:
        return comparison_needs(first, second, names, request)

    request, data = context.asked(Comparing, first, needs, content_type, query)
    found = glm_engine.compare(first, second, data, **request.fields_of(ScoringOptions))
    if as_page:
        from glm_engine.report.comparison import comparison_page

        names = [entry.title for entry in entries]
        return {"content": comparison_page(found, first, second, names).encode()}
    scores = [{"model": entry.id} | own for entry, own in zip(entries, found["scores"], strict=True)]
    return {"models": [entry.id for entry in entries]} | found | {"scores": scores}
