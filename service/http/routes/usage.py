"""What a ready model offers besides predictions: scores, its input schema and itself as a file."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from service.formats import ReadOptions
from service.http.body import receive
from service.http.openapi import BINARY, json_body, problems, query_parameters
from service.http.routes import examples
from service.http.routes.documents import ExportedModel, Reference, Shared, reply
from service.http.routes.references import on_ready_model
from service.http.routes.training import EvaluationRequest, reading

router = APIRouter(tags=["Models"])

_EXPORTS = {"json": "application/json", "onnx": "application/octet-stream", "sql": "application/sql"}
# Bytes come first, because a generated client reads every format as the first type listed.
_EXPORT_TYPES = BINARY | {"application/sql": {"schema": {"type": "string"}}}


class Decile(BaseModel):
    """A tenth of the weight, by predicted rate."""

    decile: int
    rows: int
    weight: float | None
    actual: float | None
    expected: float | None


class Scores(BaseModel):
    """A score that does not apply to the family is absent, and one that these rows leave undefined is null."""

    model: str = Field(description="The id of the model that was scored.")
    rows: int
    weights: str | None = Field(description="The column by which the scores are weighted, if any.")
    deviance: float | None = None
    mean_deviance: float | None = None
    log_likelihood: float | None = None
    rmse: float | None = None
    mae: float | None = None
    classes: list[float | str | bool] = []
    cross_entropy: float | None = None
    accuracy: float | None = None
    auc: float | None = None
    confusion_matrix: list[list[float]] = Field([], description="Actual classes down, predicted classes across.")
    gini: float | None = None
    deciles: list[Decile] = []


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


@router.post(
    "/models/{id}/evaluate",
    response_model=Scores,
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
