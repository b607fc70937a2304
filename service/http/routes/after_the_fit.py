"""The questions that follow a fit: marginal effects, residuals and the covariance matrix."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from service.http.openapi import problems
from service.http.routes import examples
from service.http.routes.documents import Label, Reference, Shared, reply
from service.http.routes.references import on_ready_model
from service.http.routes.training import Rows
from service.http.routes.validation import answer, takes_rows
from service.jobs.tasks.after_the_fit import AskingMargins, AskingResiduals

router = APIRouter(tags=["After the fit"])


class MarginsRequest(Rows, AskingMargins):
    """Rows, which need no target. With a file as the body, the other fields go in the query."""


class ResidualsRequest(Rows, AskingResiduals):
    """Labelled rows. Leverage and Cook's distance mean what they do in R if these are the training rows."""


class Margin(BaseModel):
    variable: str
    contrast: str = Field(description='"slope", "+1", or one value against another, as in "south - north".')
    class_: Label | None = Field(alias="class", description="Whose probability or share changes, if there are several.")
    by: dict[str, Label | None] = Field(description="The group's level in each entry of `by`.")
    rows: int
    estimate: float | None
    std_error: float | None
    statistic: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


class Margins(BaseModel):
    model: str
    rows: int
    weights: str | None = Field(description="The column by which the averages are weighted, if any.")
    margins: list[Margin]
    notes: list[str] = Field(description="Why an estimate or an error is null.")


class Residuals(BaseModel):
    model: str
    row: list[int] = Field(
        description="Each one's position among the rows given. Those that do not count are left out."
    )
    deviance: list[float | None]
    pearson: list[float | None]
    leverage: list[float | None]
    cooks_distance: list[float | None]


class CovarianceMatrix(BaseModel):
    model: str
    names: list[str]
    classes: list[Label] | None = Field(description="Each coefficient's, where each class has its own.")
    matrix: list[list[float | None]]


@router.post(
    "/models/{id}/margins",
    response_model=Margins,
    responses=problems(404, 409, 422, 507),
    openapi_extra=takes_rows(MarginsRequest, AskingMargins, examples.LABELLED),
)
async def margins(request: Request, shared: Shared, reference: Reference) -> Response:
    """Average marginal effects and contrasts over these rows, with standard errors."""
    return await answer("margins", request, shared, reference)


@router.post(
    "/models/{id}/residuals",
    response_model=Residuals,
    responses=problems(404, 409, 422, 507),
    openapi_extra=takes_rows(ResidualsRequest, AskingResiduals, examples.LABELLED),
)
async def residuals(request: Request, shared: Shared, reference: Reference) -> Response:
    """Each row's deviance and Pearson residual, leverage and Cook's distance."""
    return await answer("residuals", request, shared, reference)


@router.get("/models/{id}/covariance", response_model=CovarianceMatrix, responses=problems(404, 409, 422))
async def covariance(
    shared: Shared,
    reference: Reference,
    names: Annotated[list[str], Query(description="Only these coefficients. Repeat it for each.")] = [],  # noqa: B006
) -> Response:
    """The covariance matrix of the coefficients, of the kind that the model was trained with."""

    async def read(model_id: str) -> Response:
        folder = shared.store.folders.work
        return reply(await shared.helpers.run("covariance", folder, 0, model_id=model_id, names=names or None))

    return await on_ready_model(shared, reference, read)
