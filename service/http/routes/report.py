"""The pages for a browser: a model's report, and the list of models."""

import asyncio
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from glm_engine.family_names import FamilyName
from service.http.openapi import problems
from service.http.routes.documents import After, Reference, Shared, reply
from service.http.routes.references import on_model
from service.pages.problems import as_page, is_browser
from service.problems import Conflict, Problem
from service.store.jobs import Status
from service.store.models import Entry
from service.store.overview import UNNAMED, Filters, overview

router = APIRouter(tags=["Pages"])

Filter = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]
_HTML = {"text/html": {"schema": {"type": "string"}}}


class Alive(BaseModel):
    status: Literal["alive"]


@router.get("/models/{id}/report", response_class=Response, responses={200: {"content": _HTML}, **problems(404, 409)})
async def report(request: Request, shared: Shared, reference: Reference) -> Response:
    """One self-contained page with the findings, the summary and plots. It holds no training rows."""

    async def draw(model: Entry) -> Response:
        try:
            model.require_ready()
        except Conflict as problem:
            return as_page(request, problem, await asyncio.to_thread(shared.store.models.get, model.id))
        drawn = await shared.helpers.run_in_turn("report", model_id=model.id, is_live=is_browser(request))
        return HTMLResponse(drawn["content"], headers={"Vary": "Accept"})

    try:
        return await on_model(shared, reference, draw)
    except Problem as problem:
        return as_page(request, problem)


@router.get("/", response_model=Alive, responses={200: {"content": _HTML}, **problems(422)})
def home(
    request: Request,
    shared: Shared,
    after: After = None,
    q: Filter = "",
    name: Filter = "",
    status: Filter = "",
    family: Filter = "",
    tag: Filter = "",
) -> Response:
    """In a browser, the models by name, with links to their reports. Other clients get KServe's liveness reply.

    `q` holds words to find in names, ids, families, formulas, targets and tags. `tag` is a key, or key=value.
    """
    if is_browser(request):
        from service.pages.rendering import render

        filters = Filters(*map(str.strip, (q, name, status, family, tag)))
        groups, following = overview(shared.store.database, filters, after)
        page = render(
            "models.html",
            groups=groups,
            following=following,
            is_later=after is not None,
            filters=filters,
            asked={field: value for field, value in filters._asdict().items() if value},
            statuses=["served", *get_args(Status)],
            families=get_args(FamilyName),
            unnamed=UNNAMED,
        )
        response: Response = HTMLResponse(page)
    else:
        response = reply({"status": "alive"})
    response.headers["Vary"] = "Accept"
    return response
