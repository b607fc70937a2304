"""The three ways to make a model: train, update and import."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field

from service.formats import ReadOptions
from service.http.body import Received, receive
from service.http.openapi import json_body, problems, query_parameters
from service.http.prefix import link
from service.http.routes import examples
from service.http.routes.documents import (
    Cell,
    ExportedModel,
    ModelDocument,
    Reader,
    Reference,
    Shared,
    Wait,
    await_document,
    read_document,
    reply,
)
from service.http.routes.matrices import SparseMatrix
from service.http.routes.models import split_tag
from service.http.routes.references import on_ready_model
from service.http.services import services
from service.jobs.process import Message
from service.jobs.requests import Naming, Training, Updating
from service.problems import Problem, Unavailable
from service.store.models import Fitted
from service.store.queue import Idempotency

router = APIRouter(tags=["Training"])

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A retry with the same key and body gets the same job."),
]
_JOB_REPLIES = {
    201: {"model": ModelDocument, "description": "With `wait`: the model is ready."},
    202: {"model": ModelDocument, "description": "The job and its data are on disk."},
    **problems(404, 409, 422, 429, 507),
}


class Rows(BaseModel):
    data: dict[str, list[Cell]] | list[dict[str, Cell]] | None = Field(None, description="Columns, or row objects.")
    X: list[list[Cell]] | SparseMatrix | None = Field(None, description="A matrix. Its columns are x0, x1, ….")
    y: list[Cell] | list[list[float]] | None = Field(None, description="The target of each row of `X`.")


class TrainingRequest(Rows, Training):
    """Give one of `data`, `X` with `y`, `dataset` and `files`."""


class UpdateRequest(Rows, Updating):
    """Further rows. Without a `name`, the new model has none, so no name's predictions change."""


@router.post(
    "/train", status_code=202, responses=_JOB_REPLIES, openapi_extra=json_body(TrainingRequest, examples.TRAINING)
)
async def train(request: Request, wait: Wait = 0, idempotency_key: IdempotencyKey = None) -> Response:
    """Queue a fit. What can be checked cheaply is refused at once."""
    return await submit(request, lambda body: body.run("prepare_training"), wait, idempotency_key)


@router.post(
    "/models/{id}/update",
    status_code=202,
    responses=_JOB_REPLIES,
    openapi_extra=json_body(UpdateRequest, examples.LABELLED, files=True)
    | {"parameters": query_parameters(Naming) + query_parameters(ReadOptions)},
)
async def update(
    request: Request, reference: Reference, wait: Wait = 0, idempotency_key: IdempotencyKey = None
) -> Response:
    """Learn from further rows. This makes a new model and leaves the old one as it is."""

    async def prepare(body: Received) -> Message:
        return await on_ready_model(
            body.shared, reference, lambda model_id: body.run("prepare_update", model_id=model_id, **reading(request))
        )

    return await submit(request, prepare, wait, idempotency_key)


@router.post(
    "/models/import",
    status_code=201,
    response_model=ModelDocument,
    responses=problems(422, 507),
    openapi_extra=json_body(ExportedModel, files=True),
)
async def import_model(
    request: Request,
    shared: Shared,
    name: Annotated[str | None, Query(description="As in training.")] = None,
    tag: Annotated[list[str] | None, Query(description="KEY:VALUE, in place of the file's own tags.")] = None,
) -> Response:
    """Add a model that was exported as JSON."""
    async with receive(request) as body:
        fitted = Fitted.of(await body.run("import_model", name=name, tags=tag and dict(map(split_tag, tag))))
        await asyncio.to_thread(shared.store.models.add_ready, body.id, fitted)
    return reply(await await_document(request, body.id), 201, link(request, f"/models/{body.id}"))


def reading(request: Request) -> dict[str, Any]:
    """What a task needs in order to read a body that may be a file."""
    return {"content_type": request.headers.get("content-type", ""), "query": _options(request)}


def _options(request: Request) -> dict[str, str]:
    return {name: value for name, value in request.query_params.items() if name != "wait"}


async def submit(
    request: Request,
    prepare: Callable[[Received], Coroutine[Any, Any, Message]],
    wait: float,
    key: str | None,
    path: str = "/models",
    read: Reader = read_document,
) -> Response:
    """Queue a job, and reply with its document, which lies below `path`."""
    shared = services(request)
    async with receive(request) as body:
        idempotency = None
        if key:
            digest = await asyncio.to_thread(body.digest)
            idempotency = Idempotency(key, repr((request.scope["path"], sorted(_options(request).items()), digest)))
        job_id = await asyncio.to_thread(shared.store.queue.admit, idempotency)
        if job_id is None:
            job = await prepare(body)
            job["task"]["request_id"] = request.scope["request_id"]
            job_id = await _enqueue(body, job, idempotency)
    document, location = await await_document(request, job_id, wait, read), link(request, f"{path}/{job_id}")
    if wait and document["status"] == "failed":
        faults = Problem.from_document({"status": 422, "detail": "", "errors": document["errors"]}).faults
        raise Problem(422, document["error"], faults, {"Location": location})
    if wait and document["status"] == "cancelled":
        remedy = "Send the request again" + (", with a new Idempotency-Key." if key else ".")
        raise Problem(409, f"Job {job_id} was cancelled. {remedy}", (), {"Location": location})
    return reply(document, 201 if wait and document["status"] == "ready" else 202, location)


async def _enqueue(body: Received, job: Message, idempotency: Idempotency | None) -> str:
    body.keep = True
    try:
        model_id = await asyncio.to_thread(
            body.shared.store.queue.submit, body.id, job["spec"], job["task"], idempotency
        )
    except Exception as error:
        # If the database went away, it may have taken the job first. If not, the folder is swept up later.
        body.keep = isinstance(error, Unavailable)
        raise
    body.keep = model_id == body.id
    return model_id
