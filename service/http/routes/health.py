"""Health checks and metrics."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from service.http.routes.documents import Shared
from service.http.services import services
from service.problems import Unavailable

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    workers: int


@router.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return Health()


@router.get("/health/ready")
async def ready(request: Request) -> Readiness:
    """The database answers, and at least one worker lives."""
    if not (workers := await asyncio.to_thread(services(request).store.queue.living_workers)):
        raise Unavailable("No worker is running, so jobs would wait. Start one with `glm-service worker`.")
    return Readiness(workers=workers)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(shared: Shared) -> Response:
    """In Prometheus's text format, summed over this server's processes."""
    return Response(shared.metrics.render(), media_type="text/plain; version=0.0.4")
