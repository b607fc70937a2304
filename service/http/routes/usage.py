"""What a ready model offers besides predictions: scores, its input schema and itself as a file."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from service.formats import ReadOptions
from service.http.body import receive
from service.http.openapi import json_body, problems, query_parameters
from service.http.routes import examples
from service.http.routes.documents import Reference, Shared, reply
from service.http.routes.references import on_ready_model
from service.http.routes.training import EvaluationRequest, reading

router = APIRouter(tags=["Models"])

_EXPORTS = {"json": "application/json", "onnx": "application/octet-stream", "sql": "application/sql"}


@router.post(
    "/models/{id}/evaluate",
    response_model=dict[str, Any],
    responses=problems(404, 409, 422, 507),
    openapi_extra=json_body(EvaluationRequest, examples.LABELLED, files=True)
    | {"parameters": query_parameters(ReadOptions)},
)
async def evaluate(request: Request, shared: Shared, reference: Reference) -> Response:
    """Scores on labelled rows."""
    async with receive(request) as body:
        scores = await on_ready_model(
            shared, reference, lambda model_id: body.run("evaluate", model_id=model_id, **reading(request))
        )
    return reply(scores)


@router.get("/models/{id}/schema", response_model=dict[str, Any], responses=problems(404, 409))
async def input_schema(shared: Shared, reference: Reference) -> Response:
    """The JSON Schema of one input row: columns, types and levels."""
    return reply((await shared.cache.get(reference)).model.input_schema())


@router.get(
    "/models/{id}/export",
    responses={200: {"content": {kind: {} for kind in _EXPORTS.values()}}, **problems(404, 409, 422)},
)
async def export(
    shared: Shared,
    reference: Reference,
    form: Annotated[Literal["json", "onnx", "sql"], Query(alias="format")] = "json",
) -> Response:
    """The model as a file. `POST /models/import` takes the JSON one."""

    async def write(model_id: str) -> Response:
        exported = await shared.helpers.run("export", shared.store.folders.work, 0, model_id=model_id, form=form)
        headers = {"Content-Disposition": f'attachment; filename="{model_id}.{form}"'}
        return Response(exported["content"], headers=headers, media_type=_EXPORTS[form])

    return await on_ready_model(shared, reference, write)
