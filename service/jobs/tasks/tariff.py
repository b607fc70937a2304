"""The blocking part of the requests for a rating table and for a product of models."""

from typing import Any

from pydantic import Field, StrictStr

import glm_engine
from glm_engine import InputError, Model, quote
from glm_engine.spec import Several
from glm_engine.tariff.product import MOST_PARTS, ProductOptions
from service.formats.json_decoding import decode
from service.jobs.process import Message
from service.jobs.results import fitted
from service.jobs.tasks.context import Context


class Combining(ProductOptions):
    product: Several[StrictStr] = Field(
        min_length=1, max_length=MOST_PARTS, description="The parts: each an id, a name or name@version."
    )


def rating_table(context: Context, model_id: str, query: dict[str, Any]) -> Message:
    table = glm_engine.rating_table(context.model(model_id), base=query["base"], bands=query["bands"])
    write = {"json": table.to_json, "csv": table.to_csv, "xlsx": table.to_xlsx}[query["format"]]
    return {"content": write()}


def combine(context: Context) -> Message:
    request = Combining.parse(decode(context.body(), context.settings.max_nesting))
    parts: dict[str, Model] = {}
    for reference in request.product:
        entry = context.store.models.resolve(reference)
        entry.require_ready()
        if entry.title in parts:
            raise InputError(f"`product` names {quote(entry.title)} twice. Name each part once.")
        parts[entry.title] = context.model(entry.id)
    options = request.model_dump(exclude={"product"})
    return fitted(glm_engine.combine(parts, context.settings.engine_limits, **options), request.name)
