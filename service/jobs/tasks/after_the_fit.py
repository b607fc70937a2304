"""The tasks that question a fitted model: its margins, its residuals and its covariance."""

import math
from collections.abc import Sequence
from typing import Any

from glm_engine import Needs, Table
from glm_engine.model.margins.averages import MarginOptions, margin_needs
from glm_engine.model.validation.passes import RowOptions
from glm_engine.stored import finite
from service.jobs.process import Message
from service.jobs.requests import StoredRows
from service.jobs.tasks.context import Context

# Their reply is about 100 MB of JSON.
_MOST_RESIDUALS = 10**6
# Of one number in a reply.
_BYTES_AS_TEXT = 20


class AskingMargins(MarginOptions, StoredRows):
    pass


class AskingResiduals(RowOptions, StoredRows):
    pass


def margins(context: Context, model_id: str, content_type: str, query: dict[str, Any]) -> Message:
    context.weigh(math.inf)  # Even a small body may ask for a thousand predictions of each row.
    model = context.model(model_id)

    def needs(request: AskingMargins, names: Sequence[str]) -> Needs:
        return request.added_to(margin_needs(model.file, names), names)

    request, data = context.asked(AskingMargins, model, needs, content_type, query)
    return {"model": model_id, **model.margins(data, **request.fields_of(MarginOptions))}


def residuals(context: Context, model_id: str, content_type: str, query: dict[str, Any]) -> Message:
    model = context.model(model_id)

    def needs(request: AskingResiduals, names: Sequence[str]) -> Needs:
        return request.added_to(model.scoring_needs(names), names)

    request, data = context.asked(AskingResiduals, model, needs, content_type, query)
    context.weigh(data.rows * model.file.encoding.width if isinstance(data, Table) else math.inf)
    found = model.residuals(data, request.where, _MOST_RESIDUALS)
    return {"model": model_id, "row": found.pop("row").tolist()} | {name: finite(own) for name, own in found.items()}


def covariance(context: Context, model_id: str, names: list[str] | None) -> Message:
    model = context.model(model_id)
    context.weigh(_BYTES_AS_TEXT * (model.file.encoding.width * model.predictor.family.predictors) ** 2)
    return {"model": model_id, **model.covariance(names)}
