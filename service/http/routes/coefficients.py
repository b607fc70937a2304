"""All of a model's coefficients, a page at a time."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from glm_engine.model.summary import Coefficient
from service.http.openapi import problems
from service.http.routes.documents import After, Limit, Reference, Shared, next_page, reply

router = APIRouter(tags=["Models"])


class CoefficientPage(BaseModel):
    coefficients: list[Coefficient]
    next: str | None = Field(description="The path of the next page, if there is one.")


@router.get("/models/{id}/coefficients", response_model=CoefficientPage, responses=problems(404, 409, 422))
async def coefficients(
    request: Request, shared: Shared, reference: Reference, limit: Limit = 1000, after: After = None
) -> Response:
    """Those that are not 0, largest first. A summary lists only the largest of a long sparse term."""
    model, start = (await shared.cache.get(reference)).model, after or 0

    def page() -> Response:
        rows = [row.model_dump() for row in model.coefficients(start, limit + 1)]
        following = start + limit if len(rows) > limit else None
        return reply({"coefficients": rows[:limit], "next": next_page(request, following)})

    return await asyncio.to_thread(page)
