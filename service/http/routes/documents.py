"""The model document and the other replies, and the parameters that several routes share."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from time import monotonic, time
from typing import Annotated, Any

import orjson
from fastapi import Depends, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model

from glm_engine import Spec, Summary
from glm_engine.model.summary import Statistics
from service.http.openapi import Fault
from service.http.services import Services, services
from service.store import Store
from service.store.jobs import UNFINISHED, Status
from service.store.models import ModelRecord
from service.store.promotion import promotion_of

Label = float | str | bool
Cell = Label | None


async def _services(request: Request) -> Services:
    return services(request)


Shared = Annotated[Services, Depends(_services)]
Reference = Annotated[
    str,
    Path(
        alias="id",
        description="An id, a name (the version that it serves) or name@version.",
        openapi_examples={"name": {"value": "claims"}},
    ),
]
Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to wait for a final status.")]
Limit = Annotated[int, Query(ge=1, le=10_000, description="Entries on a page.")]
After = Annotated[int | None, Query(ge=0, lt=2**31, description="Where the page starts. `next` holds it.")]


class Progress(BaseModel):
    """Empty until the fit's first iteration."""

    iteration: int | None = None
    loss: float | None = None
    stage: str | None = Field(None, description="How far the search of auto() has come.")
    fold: int | None = Field(None, description="In cross-validation, counted from 1.")
    alpha: float | None = Field(None, description="The strength that cross-validation is trying.")


_NOT_IN_HEADLINE = {
    "auto",
    "coefficients",
    "random_effects",
    "terms",
    "parameters",
    "classes",
    "cross_validation",
    "holdout",
    "losses",
}
_headline: dict[str, Any] = {
    name: (field.annotation, field) for name, field in Summary.model_fields.items() if name not in _NOT_IN_HEADLINE
}
Headline = create_model("Headline", __doc__="The summary's single values and its findings.", **_headline)


class Promotion(BaseModel):
    promoted: bool = Field(description="Whether this version took over its name.")
    reason: str
    served_version: int | None = Field(description="The version that the name served before.")
    metric: str | None = None
    tolerance: float | None = None
    score: float | None = Field(None, description="This version's, on its held-out rows.")
    served_score: float | None = Field(None, description="That of `served_version`, on the same rows.")


class ModelEntry(BaseModel):
    """A model in a list."""

    id: str
    name: str | None
    version: int | None
    pinned: bool = Field(description="Whether its name is held at this version.")
    served: bool = Field(description="Whether its name stands for this version now.")
    promotion: Promotion | None = Field(description="Set by `promote`, or if it was not served for want of converging.")
    tags: dict[str, str]
    status: Status
    spec: Spec = Field(description="The request as resolved, without its data.")
    progress: Progress
    error: str | None = Field(description="Why the fit failed.")
    errors: list[Fault] = Field(description="The cells at fault, if any.")
    summary: Headline | None
    parent: str | None = Field(description="The model that this one updates.")
    dataset: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class ModelDocument(ModelEntry):
    """A training job and its model."""

    summary: Summary | None  # type: ignore[assignment]


class ExportedModel(BaseModel):
    """A model as a JSON file. Its further fields are for the service and the library to read."""

    model_config = ConfigDict(extra="allow")

    format: str
    format_version: int
    spec: Spec
    summary: Statistics


def entry(record: ModelRecord) -> dict[str, Any]:
    problem = record.problem or {"detail": None, "errors": []}
    return {
        "id": record.id,
        "name": record.name,
        "version": record.version,
        "pinned": record.version is not None and record.version == record.pinned,
        "served": record.version is not None and record.version == record.served,
        "promotion": promotion_of(record),
        "tags": record.spec.get("tags") or {},
        "status": record.status,
        "spec": record.spec,
        "progress": record.progress,
        "error": problem["detail"],
        "errors": problem["errors"],
        "summary": record.headline,
        "parent": record.parent,
        "dataset": record.dataset,
        "created_at": moment(record.created_at),
        "started_at": moment(record.started_at),
        "finished_at": moment(record.finished_at),
    }


def read_document(store: Store, model_id: str) -> dict[str, Any]:
    document = entry(store.models.get(model_id))
    if document["status"] == "ready" and (summary := store.models.artifact(model_id, "summary")):
        document["summary"] = orjson.Fragment(summary)
    return document


Reader = Callable[[Store, str], dict[str, Any]]


async def await_document(
    request: Request, job_id: str, seconds: float = 0, read: Reader = read_document
) -> dict[str, Any]:
    """The document of a model or a job, once its status is final, the time is up or the client has left."""
    shared, deadline = services(request), monotonic() + seconds
    changes = shared.store.changes
    while True:
        seen = changes.count
        document = await asyncio.to_thread(read, shared.store, job_id)
        if document["status"] not in UNFINISHED:
            # We may be ahead of the announcement, and the client's next request must find this version.
            if time() - document["finished_at"].timestamp() < 1:
                changes.count += 1
            return document
        if (left := min(deadline, shared.closes_at) - monotonic()) <= 0 or await request.is_disconnected():
            return document
        await changes.wait_async(seen, left)


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def next_page(request: Request, after: int | None) -> str | None:
    return None if after is None else f"{request.scope['path']}?{request.url.include_query_params(after=after).query}"


def reply(content: Any, status: int = 200, location: str | None = None) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_UTC_Z | orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, {"Location": location} if location else None, "application/json")
