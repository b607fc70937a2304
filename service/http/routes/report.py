"""The pages for a browser: a model's report, and the list of models."""

import asyncio
import sys
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from service.http.openapi import problems
from service.http.routes.documents import After, Reference, Shared, reply
from service.http.routes.references import on_ready_model

router = APIRouter(tags=["Pages"])

_MODELS_ON_A_PAGE = 100
_HTML = {"text/html": {"schema": {"type": "string"}}}
_one_at_a_time = asyncio.Lock()  # So that a helper is always left for uploads.


class Alive(BaseModel):
    status: Literal["alive"]


@router.get("/models/{id}/report", response_class=Response, responses={200: {"content": _HTML}, **problems(404, 409)})
async def report(shared: Shared, reference: Reference) -> Response:
    """One self-contained page with the findings, the summary and plots. It holds no training rows."""

    async def draw(model_id: str) -> Response:
        async with _one_at_a_time:
            # Drawing holds the interpreter's lock, so it counts as large, and goes to a helper process.
            drawn = await shared.helpers.run("report", shared.store.folders.work, sys.maxsize, model_id=model_id)
        return HTMLResponse(drawn["content"])

    return await on_ready_model(shared, reference, draw)


@router.get("/", response_model=Alive, responses={200: {"content": _HTML}, **problems(422)})
def home(request: Request, shared: Shared, after: After = None) -> Response:
    """In a browser, the models with links to their reports. Other clients get the liveness reply that KServe gives."""
    if "text/html" in request.headers.get("accept", ""):
        from service.pages.rendering import render

        records, following = shared.store.models.page(_MODELS_ON_A_PAGE, after)
        response: Response = HTMLResponse(render("models.html", records=records, following=following))
    else:
        response = reply({"status": "alive"})
    response.headers["Vary"] = "Accept"
    return response
