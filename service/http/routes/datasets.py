"""Uploaded data sets."""

import asyncio
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from service.formats import Description, ReadOptions, with_charset
from service.http.body import receive
from service.http.openapi import file_body, problems, query_parameters
from service.http.prefix import link
from service.http.routes.documents import After, Limit, Shared, moment, next_page, reply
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
    """The body is the file itself: CSV, TSV, xlsx, Parquet, Arrow or JSON Lines, with gzip or without."""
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


@router.delete("/datasets/{id}", status_code=204, responses=problems(404, 409, 507))
def delete_dataset(shared: Shared, dataset_id: DatasetId) -> None:
    """Refused while a job needs it. Models that were trained on it do not."""
    shared.store.datasets.delete(dataset_id)


def _document(record: DatasetRecord) -> dict[str, Any]:
    return {"id": record.id, **record.description, "created_at": moment(record.created_at)}
