"""POST /models/{id}/predict in the OpenAPI document. service/predict answers it."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from glm_engine import PredictOptions
from service.formats import ReadOptions, media
from service.http.endpoints import PREDICT
from service.http.openapi import json_body, problems, query_parameters

router = APIRouter(tags=["Predictions"])

_Cell = float | str | bool | None
Numbers = list[float | None] | list[list[float | None]]


class PredictionRequest(PredictOptions):
    data: dict[str, list[_Cell]] | list[dict[str, _Cell]] | None = Field(None, description="Columns, or row objects.")
    X: list[list[_Cell]] | None = Field(None, description="A matrix, whose columns are named x0, x1, ….")


class Extrapolation(BaseModel):
    column: str
    rows: list[int]


class PredictionFields(BaseModel):
    model: str = Field(description="The id of the model that answered.")
    classes: list[float | str | bool] = []
    label: list[float | str | bool] = Field([], description="Each row's likeliest class.")
    signed_distance: Numbers = Field([], description="The perceptron's (wᵀx + b) / ‖w‖.")
    eta: Numbers = []
    variance: Numbers = []
    lower: Numbers = []
    upper: Numbers = []
    quantiles: list[Numbers] = Field([], description="For each row, the quantiles of y|x in the order asked for.")
    contributions: dict[str, Numbers] = Field({}, description="Each term's part of `eta`.")
    extrapolated: list[Extrapolation] = Field([], description="What lies outside the training range.")
    separated: list[int] = Field([], description="The rows that rest on an infinite estimate, and are overconfident.")


class PredictionReply(PredictionFields):
    mean: Numbers = Field(description="E[y|x] for each row.")


_MODEL = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "An id, a name (its newest ready version, unless pinned) or name@version.",
    "schema": {"type": "string"},
    "example": "claims",
}
EXAMPLE_ROW = {"age": 35, "region": "S", "years": 1}
_EXAMPLES = {
    "one row": {"data": [EXAMPLE_ROW]},
    "columns, with options": {
        "data": {"age": [35, 50], "region": ["S", "N"], "years": [1, 0.5]},
        "include": ["eta", "interval"],
        "quantiles": [0.05, 0.95],
    },
}
_TABLES = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in media.TABLE_TYPES}


router.add_api_route(
    PREDICT.path,
    PREDICT.endpoint,
    methods=["POST"],
    response_model=None,
    responses={200: {"model": PredictionReply, "content": _TABLES}, **problems(404, 409, 422)},
    openapi_extra=json_body(PredictionRequest, _EXAMPLES, files=True)
    | {"parameters": [_MODEL, *query_parameters(PredictOptions), *query_parameters(ReadOptions)]},
)
