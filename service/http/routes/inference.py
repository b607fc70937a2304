"""The Open Inference Protocol (REST v2), and the v1 protocol that KServe's client speaks by default."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from glm_engine import PredictOptions
from service.http.endpoints import INFER, INFER_VERSION, PREDICT_V1
from service.http.openapi import BINARY, json_body, problems
from service.http.routes.health import require_ready
from service.http.routes.predict_schema import EXAMPLE_ROW, Numbers, PredictionFields
from service.http.services import services
from service.predict import protocol
from service.predict.messages import Datatype, InferRequest
from service.problems import Conflict

router = APIRouter(tags=["Open Inference Protocol"])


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
    parameters: dict[str, str] = Field(description="`model` is the id; `extrapolated` a JSON list of columns.")
    outputs: list[OutputTensor]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class Liveness(BaseModel):
    live: bool


class ServerHealth(Liveness):
    ready: bool


class ModelHealth(BaseModel):
    name: str
    ready: bool


_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}, "example": "claims"}
_VERSION = {**_NAME, "name": "version", "example": "1"}
_BY_NAME, _BY_VERSION = {"parameters": [_NAME]}, {"parameters": [_NAME, _VERSION]}
_JSON_LENGTH = {
    "name": "Inference-Header-Content-Length",
    "in": "header",
    "description": "The size of the body's JSON part, where binary tensors follow it.",
    "schema": {"type": "integer", "minimum": 1},
}
_TENSORS = [
    {"name": name, "datatype": "BYTES" if isinstance(cell, str) else "FP64", "shape": [1], "data": [cell]}
    for name, cell in EXAMPLE_ROW.items()
]
_NOT_READY = problems(404, 409)

for route, parameters in ((INFER, [_NAME]), (INFER_VERSION, [_NAME, _VERSION])):
    router.post(
        route.path,
        name=route.name,
        response_model=None,
        responses={200: {"model": InferResponse, "content": BINARY}, **problems(404, 409, 422)},
        openapi_extra=json_body(InferRequest, {"a tensor for each column": {"inputs": _TENSORS}})
        | {"parameters": [*parameters, _JSON_LENGTH]},
    )(route.endpoint)

router.post(
    PREDICT_V1.path,
    response_model=None,
    responses={200: {"model": V1Reply}, **problems(404, 409, 422)},
    openapi_extra=json_body(V1Request, {"one row": {"instances": [EXAMPLE_ROW]}}) | _BY_NAME,
)(PREDICT_V1.endpoint)


@router.get(
    "/v2/models/{name}/versions/{version}/ready", name="version_ready", responses=_NOT_READY, openapi_extra=_BY_VERSION
)
@router.get("/v2/models/{name}/ready", responses=_NOT_READY, openapi_extra=_BY_NAME)
async def model_ready(request: Request) -> ModelHealth:
    """200 once the model is loaded."""
    await services(request).cache.get(protocol.reference(request.path_params))
    return ModelHealth(name=request.path_params["name"], ready=True)


@router.get("/v1/models/{name}", responses=problems(404), openapi_extra=_BY_NAME)
async def model_ready_v1(request: Request) -> ModelHealth:
    """Whether the model is ready."""
    try:
        return await model_ready(request)
    except Conflict:
        return ModelHealth(name=request.path_params["name"], ready=False)


@router.get(
    "/v2/models/{name}/versions/{version}", name="version_metadata", responses=_NOT_READY, openapi_extra=_BY_VERSION
)
@router.get("/v2/models/{name}", responses=_NOT_READY, openapi_extra=_BY_NAME)
async def model_metadata(request: Request) -> ModelMetadata:
    """The model's versions, and the tensors that it takes and makes."""
    shared, name = services(request), request.path_params["name"]
    served = await shared.cache.get(protocol.reference(request.path_params))
    versions = await asyncio.to_thread(shared.store.models.ready_versions, name)
    return ModelMetadata(name=name, versions=list(map(str, versions)), **protocol.describe(served.model))


@router.get("/v2/", include_in_schema=False)
@router.get("/v2")
async def server_metadata() -> ServerMetadata:
    """The server's name, version and extensions."""
    return ServerMetadata(name="glm-service", version=version("glm-service"), extensions=["binary_tensor_data"])


@router.get("/v2/health/live")
async def server_live() -> Liveness:
    """As /health/live."""
    return Liveness(live=True)


@router.get("/v2/health/ready")
async def server_ready(request: Request) -> ServerHealth:
    """As /health/ready. The specification names the field `live`, and KServe's client reads `ready`."""
    await require_ready(request)
    return ServerHealth(live=True, ready=True)
