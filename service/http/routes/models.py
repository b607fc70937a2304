"""Listing, reading, cancelling, deleting and pinning models."""

import asyncio
import re
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, Field, StrictInt

from glm_engine import InputError, Strict, listing, quote
from service.formats.json_decoding import decode
from service.http.openapi import json_body, problems
from service.http.routes import examples
from service.http.routes.documents import (
    After,
    Limit,
    ModelDocument,
    ModelEntry,
    Reference,
    Shared,
    Wait,
    await_document,
    entry,
    next_page,
    read_document,
    reply,
)
from service.http.routes.references import on_model
from service.problems import TooLarge
from service.store.jobs import Status

router = APIRouter(tags=["Models"])

_PIN_BYTES = 4096
Name = Annotated[str, Path(openapi_examples={"name": {"value": "claims"}})]
Keep = Annotated[
    int | None, Query(ge=0, description="With a name: delete all but this many newest versions and the one served.")
]


class ModelPage(BaseModel):
    models: list[ModelEntry]
    next: str | None = Field(description="The path of the next page, if there is one.")


class Pin(Strict):
    version: StrictInt = Field(ge=1, lt=10**9)


def split_tag(text: str) -> tuple[str, str | None]:
    if not text.isprintable():
        raise InputError(f"A tag is printable text, as KEY:VALUE, not {quote(text)}.")
    key, *value = re.split("[:=]", text, maxsplit=1)
    return key, value[0] if value else None


@router.get("/models", response_model=ModelPage, responses=problems(422))
def list_models(
    request: Request,
    shared: Shared,
    limit: Limit = 100,
    after: After = None,
    name: Annotated[str | None, Query(pattern=r"^[A-Za-z0-9_.-]{1,100}$", description="Its versions only.")] = None,
    status: Status | None = None,
    tag: Annotated[
        list[str] | None, Query(max_length=100, description="KEY:VALUE, or KEY alone. All must hold.")
    ] = None,
) -> Response:
    """The models, newest first."""
    # To pass over a misspelt filter would list models that were not meant.
    if slips := [parameter for parameter in request.query_params if parameter.startswith("tag") and parameter != "tag"]:
        raise InputError(f"There is no parameter {listing(slips)}. Filter with tag=KEY:VALUE.")
    records, following = shared.store.models.page(limit, after, name, status, map(split_tag, tag or ()))
    return reply({"models": [entry(record) for record in records], "next": next_page(request, following)})


@router.get("/models/{id}", response_model=ModelDocument, responses=problems(404, 422))
async def get_model(request: Request, shared: Shared, reference: Reference, wait: Wait = 0) -> Response:
    """A job's progress, or a model's summary."""
    return reply(await on_model(shared, reference, lambda model: await_document(request, model.id, wait)))


@router.delete("/models/{id}", status_code=204, responses=problems(404, 409, 422, 507))
def delete_model(request: Request, shared: Shared, reference: Reference, keep: Keep = None) -> None:
    """Delete one model, and stop its fit if it is running.

    A name with several versions is a 409: give `name@version`, or `keep`. A pinned version must be released first.
    """
    if unknown := request.query_params.keys() - {"keep"}:
        raise InputError(f"There is no parameter {listing(unknown)}, so nothing was deleted. The only one is `keep`.")
    shared.store.models.delete(reference, keep)


@router.post("/models/{id}/cancel", response_model=ModelDocument, responses=problems(404, 409, 507))
def cancel(shared: Shared, reference: Reference) -> Response:
    """Stop the fit, and keep the record. A name stops all its unfinished versions, and gives the newest of them."""
    return reply(read_document(shared.store, shared.store.models.cancel(reference)))


@router.put(
    "/models/{name}/pin",
    response_model=ModelDocument,
    responses=problems(404, 409, 422, 507),
    openapi_extra=json_body(Pin, examples.PIN),
)
async def pin(request: Request, shared: Shared, name: Name) -> Response:
    """Hold a name at a version."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _PIN_BYTES:
            raise TooLarge('The body is too long for a pin. Send only {"version": 2}.')
    version = Pin.parse(decode(body, shared.settings.max_nesting)).version
    await asyncio.to_thread(shared.store.models.pin, name, version)
    return await get_model(request, shared, f"{name}@{version}")


@router.delete("/models/{name}/pin", status_code=204, responses=problems(404, 507))
def unpin(shared: Shared, name: Name) -> None:
    """Let a name follow its newest version again."""
    shared.store.models.pin(name, None)
