"""Predictions for more rows than one reply holds: as a job, or for a file that is sent whole."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response

from service.formats import ReadOptions, with_charset
from service.http.body import Received, receive
from service.http.downloads import ROWS, accepted, send_file
from service.http.openapi import file_body, json_body, problems, query_parameters
from service.http.routes.documents import Reference, Shared, Wait
from service.http.routes.jobs import Job, read_job
from service.http.routes.predict import while_wanted
from service.http.routes.references import on_ready_model
from service.http.routes.training import IdempotencyKey, submit
from service.jobs.process import Message
from service.jobs.requests import BulkOptions, Scoring
from service.jobs.usage import Usage
from service.predict.question import option_fields

router = APIRouter(tags=["Scoring"])


@router.post(
    "/models/{id}/score",
    status_code=202,
    responses={
        201: {"model": Job, "description": "With `wait`: the result is ready."},
        202: {"model": Job, "description": "The job is on disk."},
        **problems(404, 409, 422, 429, 507),
    },
    openapi_extra=json_body(Scoring),
)
async def score(
    request: Request, reference: Reference, wait: Wait = 0, idempotency_key: IdempotencyKey = None
) -> Response:
    """Queue the scoring of a data set or of files, by the version that the reference stands for now."""

    async def prepare(body: Received) -> Message:
        return await on_ready_model(
            body.shared, reference, lambda model_id: body.run("prepare_scoring", model_id=model_id)
        )

    return await submit(request, prepare, wait, idempotency_key, "/jobs", read_job)


@router.post(
    "/models/{id}/predict/file",
    response_class=Response,
    responses={200: ROWS, **problems(404, 406, 409, 422, 507)},
    openapi_extra=file_body() | {"parameters": query_parameters(BulkOptions) + query_parameters(ReadOptions)},
)
async def predict_file(request: Request, shared: Shared, reference: Reference) -> Response:
    """The file's rows with their predictions, as `Accept` asks. The file may be as large as an upload.

    Without `keep`, every column is kept. Nothing is stored.
    """
    media_type, query = accepted(request), option_fields(request.query_params.multi_items())
    reading = {name: query.pop(name) for name in query.keys() & ReadOptions.model_fields}
    reading = with_charset(reading, request.headers.get("content-type", ""))
    # A wrong option or model should not have to wait for the upload.
    ReadOptions.parse(reading)
    with_curvature = BulkOptions.parse(query).needs_covariance
    served = request.scope["model"] = await shared.cache.get(reference)
    # The model comes from our memory, so that it makes no difference if it is deleted or the database is down.
    document = await asyncio.to_thread(served.model.to_json, with_curvature)
    async with receive(request) as body:
        work = body.run("predict_file", document=document, reading=reading, fields=query, media_type=media_type)
        result = await while_wanted(work, request.receive, shared)
        request.scope["usage"] = Usage(*result["usage"])
        return await asyncio.to_thread(send_file, Path(result["file"]), media_type, {"x-model-id": served.id})
