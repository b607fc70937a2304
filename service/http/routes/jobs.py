"""Jobs of every kind."""

import asyncio
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, Field

from service.http.openapi import Fault, problems
from service.http.routes.documents import After, Limit, Progress, Shared, Wait, await_document, moment, next_page, reply
from service.store import Store
from service.store.jobs import JobRecord, Kind, Status

router = APIRouter(tags=["Jobs"])

JobId = Annotated[str, Path(alias="id")]


class JobProgress(Progress):
    """Empty until the work has begun."""

    rows: int | None = Field(None, description="Those that have been scored.")
    total_rows: int | None = None


class JobSource(BaseModel):
    """With neither, the rows came in the request."""

    dataset: str | None
    files: str | None


class ScoreResult(BaseModel):
    rows: int
    failed_rows: int = Field(description="Those that have an `error` in place of a prediction.")
    empty_rows: int = Field(description="Rows of the uploaded file that hold nothing, and are not in its data set.")
    unseen_rows: int
    extrapolated_rows: int
    mean: float | None = Field(description="The mean prediction, unless each row has several.")


class Job(BaseModel):
    id: str
    kind: Kind
    status: Status
    model: str = Field(description="The id of the model that it fits, or scores with.")
    source: JobSource
    progress: JobProgress
    dataset: str | None = Field(description="Once a scoring job is ready, the data set that holds its result.")
    result: ScoreResult | None
    error: str | None = Field(description="Why it failed.")
    errors: list[Fault] = Field(description="The cells at fault, if any.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The path of the next page, if there is one.")


@router.get("/jobs", response_model=JobPage, responses=problems(422))
def list_jobs(
    request: Request,
    shared: Shared,
    limit: Limit = 100,
    after: After = None,
    kind: Kind | None = None,
    status: Status | None = None,
) -> Response:
    """The jobs, newest first. A fit has the id of its model."""
    records, following = shared.store.jobs.page(limit, after, kind, status)
    return reply({"jobs": list(map(_document, records)), "next": next_page(request, following)})


@router.get("/jobs/{id}", response_model=Job, responses=problems(404, 422))
async def get_job(request: Request, job_id: JobId, wait: Wait = 0) -> Response:
    """Its progress, or its result."""
    return reply(await await_document(request, job_id, wait, read_job))


@router.post("/jobs/{id}/cancel", response_model=Job, responses=problems(404, 409, 507))
async def cancel_job(request: Request, shared: Shared, job_id: JobId) -> Response:
    """Stop the job, and keep its record."""
    await asyncio.to_thread(shared.store.jobs.cancel, job_id)
    return await get_job(request, job_id)


@router.delete("/jobs/{id}", status_code=204, responses=problems(404, 409, 507))
def delete_job(shared: Shared, job_id: JobId) -> None:
    """Stop a scoring job and forget it. Its result stays until that data set is deleted."""
    shared.store.jobs.delete(job_id)


def read_job(store: Store, job_id: str) -> dict[str, Any]:
    return _document(store.jobs.get(job_id))


def _document(record: JobRecord) -> dict[str, Any]:
    return {
        **{name: getattr(record, name) for name in ("id", "kind", "status", "model", "progress", "result")},
        "source": {"dataset": record.dataset, "files": record.task["source"]["files"]},
        "dataset": record.id if record.result else None,
        "error": record.problem and record.problem["detail"],
        "errors": record.problem["errors"] if record.problem else [],
        **{name: moment(getattr(record, name)) for name in ("created_at", "started_at", "finished_at")},
    }
