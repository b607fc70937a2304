"""A model as a rating table, and the product of several models."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from glm_engine import RatingTable
from glm_engine.tariff.table import TableOptions
from service.http.body import receive
from service.http.openapi import BINARY, json_body, problems
from service.http.prefix import link
from service.http.routes.documents import ModelDocument, Reference, Shared, await_document, reply
from service.http.routes.references import on_ready_model
from service.jobs.tasks.tariff import Combining
from service.store.models import Fitted

router = APIRouter(tags=["Tariffs"])

_MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_FILES = {_MEDIA_TYPES["csv"]: {"schema": {"type": "string"}}, _MEDIA_TYPES["xlsx"]: next(iter(BINARY.values()))}
_EXAMPLES = {"a loading": {"product": ["claims"], "loading": 1.06, "name": "loaded"}}


class TableQuery(TableOptions):
    format: Literal["json", "csv", "xlsx"] = "json"


@router.get(
    "/models/{id}/table",
    response_model=RatingTable,
    responses={200: {"content": _FILES}, **problems(404, 409, 422)},
)
async def rating_table(shared: Shared, reference: Reference, query: Annotated[TableQuery, Query()]) -> Response:
    """A base and tables of relativities, with their intervals and exposure."""

    async def write(model_id: str) -> Response:
        written = await shared.helpers.run_in_turn("rating_table", model_id=model_id, query=query.model_dump())
        attached = {"Content-Disposition": f'attachment; filename="{model_id}.{query.format}"'}
        return Response(written["content"], 200, attached if query.format != "json" else {}, _MEDIA_TYPES[query.format])

    return await on_ready_model(shared, reference, write)


@router.post(
    "/models/combine",
    status_code=201,
    response_model=ModelDocument,
    responses=problems(404, 409, 422, 507),
    openapi_extra=json_body(Combining, _EXAMPLES),
)
async def combine(request: Request, shared: Shared) -> Response:
    """Multiply models, such as a frequency and a severity, into one. It holds a copy of them, and so outlives them."""
    async with receive(request) as body:
        fitted = Fitted.of(await body.run("combine"))
        await asyncio.to_thread(shared.store.models.add_ready, body.id, fitted)
    return reply(await await_document(request, body.id), 201, link(request, f"/models/{body.id}"))
