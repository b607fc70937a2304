"""The Open Inference Protocol (REST v2), and the v1 protocol that KServe's client speaks by default."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, create_model

from service.problems import Conflict
from service.routes.direct import DirectRoute
from service.routes.documentation import json_body, problems
from service.routes.health import require_ready
from service.routes.predict import EXAMPLE_ROW, PredictionReply
from service.services import services
from service.serving import messages, protocol
from service.serving.prediction import answer, json_reply, receive

router = APIRouter(tags=["Open Inference Protocol"], route_class=DirectRoute)

_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}, "example": "claims"}
_VERSION = {**_NAME, "name": "version", "example": "1"}
_JSON_LENGTH = {
    "name": "Inference-Header-Content-Length",
    "in": "header",
    "description": "The size of the body's JSON part, where binary tensors follow it.",
    "schema": {"type": "integer", "minimum": 1},
}
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_TENSORS = [
    {"name": name, "datatype": "BYTES" if isinstance(cell, str) else "FP64", "shape": [1], "data": [cell]}
    for name, cell in EXAMPLE_ROW.items()
]
_INFER = json_body(messages.InferRequest, {"a tensor for each column": {"inputs": _TENSORS}})
_INFERRED = {200: {"model": messages.InferResponse, "content": _BINARY}, **problems(404, 409, 422)}
_MEAN = PredictionReply.model_fields["mean"]
V1Reply = create_model(
    "V1Reply",
    predictions=(_MEAN.annotation, Field(description="The `mean` of /models/{id}/predict.")),
    **{name: (field.annotation, field) for name, field in PredictionReply.model_fields.items() if field is not _MEAN},
)


def _route(method: str, path: str, reply: Any, **options: Any) -> Any:
    """Registers a v2 route of a model twice: for its current version, and for a given one."""

    def register(endpoint: Any) -> Any:
        for suffix, infix, parameters in (("", "", [_NAME]), ("_version", "/versions/{version}", [_NAME, _VERSION])):
            extra = {**options, "parameters": parameters + options.get("parameters", [])}
            route, name = f"/v2/models/{{name}}{infix}{path}", endpoint.__name__ + suffix
            router.add_api_route(route, endpoint, methods=[method], name=name, responses=reply, openapi_extra=extra)
        return endpoint

    return register


def _reference(request: Request) -> str:
    path = request.scope["path_params"]
    return f"{path['name']}@{path['version']}" if "version" in path else str(path["name"])


@_route("POST", "/infer", _INFERRED, **_INFER, parameters=[_JSON_LENGTH])
async def infer(request: Request) -> Response:
    """Predict from one tensor `X`, or one tensor for each column. The outputs are the fields of /predict."""
    body, headers = await receive(request)
    read = partial(protocol.read_v2, request.scope["path_params"]["name"], headers.get(protocol.JSON_LENGTH))
    return await answer(request, _reference(request), body, read)


@router.post(
    "/v1/models/{name}:predict",
    responses={200: {"model": V1Reply}, **problems(404, 409, 422)},
    openapi_extra=json_body(messages.V1Request, {"one row": {"instances": [EXAMPLE_ROW]}}) | {"parameters": [_NAME]},
)
async def predict_v1(request: Request) -> Response:
    """Predict from `instances`: row objects, or lists in the order of the model's inputs."""
    body, headers = await receive(request)
    return await answer(
        request, _reference(request), body, partial(protocol.read_v1, headers.get(protocol.JSON_LENGTH))
    )


@_route("GET", "/ready", {200: {"model": messages.ModelHealth}, **problems(404, 409)})
async def model_ready(request: Request) -> Response:
    """200 once the model is loaded."""
    await services(request).cache.get(_reference(request))
    return json_reply({"name": request.path_params["name"], "ready": True})


@router.get(
    "/v1/models/{name}",
    responses={200: {"model": messages.ModelHealth}, **problems(404)},
    openapi_extra={"parameters": [_NAME]},
)
async def model_ready_v1(request: Request) -> Response:
    """Whether the model is ready."""
    try:
        return await model_ready(request)  # type: ignore[no-any-return]
    except Conflict:
        return json_reply({"name": request.path_params["name"], "ready": False})


@_route("GET", "", {200: {"model": messages.ModelMetadata}, **problems(404, 409)})
async def model_metadata(request: Request) -> Response:
    """The model's versions, and the tensors that it takes and makes."""
    shared = services(request)
    served = await shared.cache.get(_reference(request))

    def describe() -> messages.ModelMetadata:
        by_name = served.name == request.path_params["name"]
        versions = shared.store.models.ready_versions(request.path_params["name"]) if by_name else []
        return protocol.describe(request.path_params["name"], served.model, versions)

    return json_reply((await asyncio.to_thread(describe)).model_dump())


@router.get("/v2", response_model=messages.ServerMetadata)
@router.get("/v2/", include_in_schema=False)
async def server_metadata(request: Request) -> Response:
    """The server's name, version and extensions."""
    return json_reply({"name": "glm-service", "version": version("glm-service"), "extensions": ["binary_tensor_data"]})


@router.get("/v2/health/live", response_model=messages.Liveness)
async def server_live(request: Request) -> Response:
    """As /health/live."""
    return json_reply({"live": True})


@router.get("/v2/health/ready", response_model=messages.ServerHealth)
async def server_ready(request: Request) -> Response:
    """As /health/ready. The specification names the field `live`, and KServe's client reads `ready`."""
    await require_ready(request)
    return json_reply({"live": True, "ready": True})
