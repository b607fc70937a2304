"""What a ready model tells of itself: its input schema, and itself as a file."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from service.http.openapi import BINARY, problems
from service.http.routes.documents import ExportedModel, Reference, Shared, reply
from service.http.routes.references import on_ready_model

router = APIRouter(tags=["Models"])

_EXPORTS = {"json": "application/json", "onnx": "application/octet-stream", "sql": "application/sql"}
# Bytes come first, because a generated client reads every format as the first type listed.
_EXPORT_TYPES = BINARY | {"application/sql": {"schema": {"type": "string"}}}


class ColumnSchema(BaseModel):
    type: str | list[str]
    enum: list[float | str | bool | None] = Field([], description="A factor's levels.")
    examples: list[float | str | bool] = Field([], description="Some groups of a random effect, which takes any.")
    minimum: float | None = None
    description: str | None = None


class RowSchema(BaseModel):
    dialect: str = Field(alias="$schema")
    type: Literal["object"]
    properties: dict[str, ColumnSchema]
    required: list[str]


@router.get("/models/{id}/schema", response_model=RowSchema, responses=problems(404, 409))
async def input_schema(shared: Shared, reference: Reference) -> Response:
    """The JSON Schema of one input row: columns, types and levels."""
    return reply((await shared.cache.get(reference)).model.input_schema())


@router.get(
    "/models/{id}/export",
    response_class=Response,
    responses={200: {"model": ExportedModel, "content": _EXPORT_TYPES}, **problems(404, 409, 422)},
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
