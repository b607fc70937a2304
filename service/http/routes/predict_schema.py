"""The routes of `predict.py` in the OpenAPI document. FastAPI describes them, but they answer before it is reached."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from glm_engine import PredictOptions
from service.formats import ReadOptions, media
from service.http.openapi import BINARY, json_body, problems, query_parameters
from service.http.routes.documents import Cell
from service.http.routes.matrices import SparseMatrix
from service.http.routes.predict import INFER, INFER_VERSION, PREDICT, PREDICT_V1, PredictionRoute
from service.predict.messages import Datatype, InferRequest

router = APIRouter()
PROTOCOL_TAG = "Open Inference Protocol"

Numbers = list[float | None] | list[list[float | None]]


class PredictionRequest(PredictOptions):
    data: dict[str, list[Cell]] | list[dict[str, Cell]] | None = Field(None, description="Columns, or row objects.")
    X: list[list[Cell]] | SparseMatrix | None = Field(None, description="A matrix. Its columns are x0, x1, ….")


class Extrapolation(BaseModel):
    column: str
    rows: list[int]


class UnseenGroups(BaseModel):
    column: str = Field(description="The group, as the formula names it.")
    rows: list[int]


class PredictionFields(BaseModel):
    model: str = Field(description="The id of the model that answered.")
    target: str = Field("", description="What is predicted, if the model's target is a calculation such as log(y).")
    classes: list[float | str | bool] = []
    label: list[float | str | bool] = Field([], description="Each row's likeliest class; of two, by `threshold`.")
    top_classes: list[list[float | str | bool]] = Field([], description="With `top_k`, from the likeliest down.")
    top_probabilities: list[list[float]] = []
    signed_distance: Numbers = Field([], description="The perceptron's (wᵀx + b) / ‖w‖.")
    eta: Numbers = []
    variance: Numbers = []
    lower: Numbers = []
    upper: Numbers = []
    prediction_lower: Numbers = Field([], description="Of a new outcome, allowing for the error of the estimates.")
    prediction_upper: Numbers = []
    quantiles: list[Numbers] = Field([], description="For each row, the quantiles of y|x in the order asked for.")
    contributions: dict[str, Numbers] = Field({}, description="Each term's part of `eta`.")
    extrapolated: list[Extrapolation] = Field([], description="What lies outside the training range.")
    unseen: list[UnseenGroups] = Field([], description="The rows that a random effect gives 0, as a new group.")
    separated: list[int] = Field([], description="The rows that rest on an infinite estimate, and are overconfident.")


class PredictionReply(PredictionFields):
    mean: Numbers = Field(description="E[y|x] for each row.")


class V1Request(PredictOptions):
    model_config = ConfigDict(extra="ignore")

    instances: list[dict[str, Any]] | list[list[Any]]


class V1Reply(PredictionFields):
    predictions: Numbers = Field(description="The `mean` of /models/{id}/predict.")


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class OutputTensor(TensorMetadata):
    parameters: dict[str, str | int] = {}
    data: list[float | str | bool | None] = Field(
        [], description="Flat in row-major order. Absent if the tensor is binary."
    )


class InferResponse(BaseModel):
    model_name: str
    model_version: str = ""
    id: str = ""
    parameters: dict[str, str] = Field(
        description="`model` is the id; `extrapolated` and `unseen` list columns in JSON."
    )
    outputs: list[OutputTensor]


_MODEL = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "An id, a name (its newest ready version, unless pinned) or name@version.",
    "schema": {"type": "string"},
    "example": "claims",
}
_EXAMPLE_ROW = {"age": 35, "region": "S", "years": 1}
_EXAMPLES = {
    "one row": {"data": [_EXAMPLE_ROW]},
    "columns, with options": {
        "data": {"age": [35, 50], "region": ["S", "N"], "years": [1, 0.5]},
        "include": ["eta", "interval"],
        "quantiles": [0.05, 0.95],
    },
}
_TABLES = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in media.TABLE_TYPES}
NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}, "example": "claims"}
VERSION = {**NAME, "name": "version", "example": "1"}
_JSON_LENGTH = {
    "name": "Inference-Header-Content-Length",
    "in": "header",
    "description": "The size of the body's JSON part, where binary tensors follow it.",
    "schema": {"type": "integer", "minimum": 1},
}
_TENSORS = [
    {"name": name, "datatype": "BYTES" if isinstance(cell, str) else "FP64", "shape": [1], "data": [cell]}
    for name, cell in _EXAMPLE_ROW.items()
]


def _describe(route: PredictionRoute, tag: str, reply: dict[str, Any], body: dict[str, Any], *parameters: Any) -> None:
    router.add_api_route(
        route.path,
        lambda: None,
        methods=["POST"],
        name=route.name,
        description=route.endpoint.__doc__,
        tags=[tag],
        responses={200: reply, **problems(404, 409, 422)},
        openapi_extra=body | {"parameters": list(parameters)},
    )


_describe(
    PREDICT,
    "Predictions",
    {"model": PredictionReply, "content": _TABLES},
    json_body(PredictionRequest, _EXAMPLES, files=True),
    _MODEL,
    *query_parameters(PredictOptions),
    *query_parameters(ReadOptions),
)
for _route, _path in ((INFER, [NAME]), (INFER_VERSION, [NAME, VERSION])):
    _body = json_body(InferRequest, {"a tensor for each column": {"inputs": _TENSORS}})
    _describe(_route, PROTOCOL_TAG, {"model": InferResponse, "content": BINARY}, _body, *_path, _JSON_LENGTH)
_describe(
    PREDICT_V1, PROTOCOL_TAG, {"model": V1Reply}, json_body(V1Request, {"one row": {"instances": [_EXAMPLE_ROW]}}), NAME
)
