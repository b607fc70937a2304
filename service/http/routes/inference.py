"""Health and metadata in the Open Inference Protocol (REST v2), and in the v1 protocol that is KServe's default."""

import asyncio
from importlib.metadata import version

from fastapi import APIRouter, Request
from pydantic import BaseModel

from service.http.openapi import problems
from service.http.routes.predict_schema import NAME, PROTOCOL_TAG, VERSION, TensorMetadata
from service.http.services import services
from service.predict import protocol
from service.problems import Conflict

router = APIRouter(tags=[PROTOCOL_TAG])


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelNames(BaseModel):
    models: list[str]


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


_BY_NAME, _BY_VERSION = {"parameters": [NAME]}, {"parameters": [NAME, VERSION]}
_NOT_READY = problems(404, 409)


@router.get(
    "/v2/models/{name}/versions/{version}/ready", name="version_ready", responses=_NOT_READY, openapi_extra=_BY_VERSION
)
@router.get("/v2/models/{name}/ready", responses=_NOT_READY, openapi_extra=_BY_NAME)
async def model_ready(request: Request) -> ModelHealth:
    """200 once the model is loaded."""
    await services(request).cache.get(protocol.reference(request.path_params))
    return ModelHealth(name=request.path_params["name"], ready=True)


@router.get("/v1/models")
async def list_models_v1(request: Request) -> ModelNames:
    """The names that have a ready version."""
    return ModelNames(models=await asyncio.to_thread(services(request).store.models.ready_names))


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
    """The database answers. Predictions need no worker, so this holds while /health/ready fails for want of one."""
    await asyncio.to_thread(services(request).store.queue.living_workers)
    # The specification names the field `live`, and KServe's client reads `ready`.
    return ServerHealth(live=True, ready=True)
