"""The blocking part of the requests for a rating table and for a product of models."""

from collections.abc import Callable
from typing import Any

from pydantic import Field, StrictStr

from glm_engine import InputError, Limits, Model, combine, quote, rating_table
from glm_engine.spec import Several
from glm_engine.tariff.product import MOST_PARTS, ProductOptions
from service.jobs.process import Message
from service.jobs.results import fitted
from service.store.models import Models


class Combining(ProductOptions):
    product: Several[StrictStr] = Field(
        min_length=1, max_length=MOST_PARTS, description="The parts: each an id, a name or name@version."
    )


def table_file(model: Model, query: dict[str, Any]) -> bytes:
    table = rating_table(model, base=query["base"], bands=query["bands"])
    return {"json": table.to_json, "csv": table.to_csv, "xlsx": table.to_xlsx}[query["format"]]()


def combined(fields: Any, models: Models, load: Callable[[str], Model], limits: Limits) -> Message:
    request, parts = Combining.parse(fields), dict[str, Model]()
    for reference in request.product:
        entry = models.resolve(reference)
        entry.require_ready()
        if (name := f"{entry.name}@{entry.version}" if entry.name else entry.id) in parts:
            raise InputError(f"`product` names {quote(name)} twice. Name each part once.")
        parts[name] = load(entry.id)
    return fitted(combine(parts, limits, **request.model_dump(exclude={"product"})), request.name)
