"""Data sets: uploaded, or the result of a scoring job."""

import asyncio
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from service.formats import Description, ReadOptions, media, with_charset
from service.http.body import receive
from service.http.downloads import ROWS, accepted, send_file
from service.http.openapi import file_body, problems, query_parameters
from service.http.prefix import link
from service.http.routes.documents import After, Limit, Shared, moment, next_page, reply
from service.problems import NotFound
from service.store.datasets import DatasetRecord

router = APIRouter(tags=["Data sets"])

DatasetId = Annotated[str, fastapi.Path(alias="id")]


class Dataset(Description):
    id: str
    created_at: datetime


class DatasetPage(BaseModel):
    datasets: list[Dataset]
    next: str | None = Field(description="The path of the next page, if there is one.")


@router.post(
    "/datasets",
    status_code=201,
    response_model=Dataset,
    responses=problems(422, 507),
    openapi_extra=file_body() | {"parameters": query_parameters(ReadOptions)},
)
async def upload_dataset(request: Request, shared: Shared) -> Response:
    """The body is the file itself: CSV, TSV, xlsx, Parquet, Arrow, JSON Lines or LIBSVM, with gzip or without."""
    query = with_charset(dict(request.query_params), request.headers.get("content-type", ""))
    ReadOptions.parse(query)  # A wrong option should not have to wait for the upload.
    async with receive(request) as body:
        read = await body.run("ingest", query=query)
        record = await asyncio.to_thread(shared.store.datasets.add, body.id, Path(read["file"]), read["description"])
    return reply(_document(record), 201, link(request, f"/datasets/{record.id}"))


@router.get("/datasets", response_model=DatasetPage, responses=problems(422))
def list_datasets(request: Request, shared: Shared, limit: Limit = 100, after: After = None) -> Response:
    """The data sets, newest first."""
    records, following = shared.store.datasets.page(limit, after)
    return reply({"datasets": [_document(record) for record in records], "next": next_page(request, following)})


@router.get("/datasets/{id}", response_model=Dataset, responses=problems(404))
def get_dataset(shared: Shared, dataset_id: DatasetId) -> Response:
    """Its size and columns, and how it was read."""
    return reply(_document(shared.store.datasets.get(dataset_id)))


@router.get("/datasets/{id}/content", response_class=Response, responses={200: ROWS, **problems(404, 406, 422)})
def dataset_content(request: Request, shared: Shared, dataset_id: DatasetId) -> Response:
    """The rows, streamed as `Accept` asks: CSV, TSV, Parquet, Arrow, JSON or JSON Lines."""
    from service.formats.values import rows_of
    from service.formats.writers import encoded

    media_type, description = accepted(request), shared.store.datasets.get(dataset_id).description
    stored = shared.store.folders.dataset(dataset_id)
    try:
        if media_type == media.PARQUET and description["format"] == "parquet":
            return send_file(stored, media_type)
        batches = rows_of(stored, description["columns"], as_typed=media_type in (media.CSV, media.TSV))
        first = next(batches)  # The file is open from here on, so a delete cannot cut the reply short.
    except FileNotFoundError:
        raise NotFound(f"The data set {dataset_id} has just been deleted.") from None
    return StreamingResponse(encoded(chain([first], batches), media_type), media_type=media_type)


@router.delete("/datasets/{id}", status_code=204, responses=problems(404, 409, 507))
def delete_dataset(shared: Shared, dataset_id: DatasetId) -> None:
    """Refused while a job needs it. Models that were trained on it do not."""
    shared.store.datasets.delete(dataset_id)


def _document(record: DatasetRecord) -> dict[str, Any]:
    return {"id": record.id, **record.description, "created_at": moment(record.created_at)}
