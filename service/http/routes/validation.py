"""A model against rows: its scores, another model's, and drift from the rows that it was trained on."""

import asyncio
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from glm_engine import Finding
from glm_engine.model.validation.documents import ActualAndExpected, Scores
from service.formats import ReadOptions
from service.http.body import receive
from service.http.openapi import json_body, problems, query_parameters
from service.http.routes import examples
from service.http.routes.documents import Label, Reference, Shared, reply
from service.http.routes.references import on_ready_model
from service.http.routes.training import Rows, reading
from service.http.services import Services
from service.jobs.tasks.validation import Comparing, Drifting, Evaluating, TwoModels
from service.store import Store

router = APIRouter(tags=["Validation"])

_HTML = {"text/html": {"schema": {"type": "string"}}}
_DATASETS_OFFERED = 100
_LISTS = ("by", "variables", "names")


class EvaluationRequest(Rows, Evaluating):
    """Labelled rows. With a file as the body, the other fields go in the query."""


class ComparisonRequest(Rows, Comparing):
    """Two models and labelled rows. With a file as the body, the other fields go in the query."""


class DriftRequest(Rows, Drifting):
    """Rows, with or without their target."""


class GroupTotals(ActualAndExpected):
    levels: list[Label | None] = Field(description="One for each of the table's columns. Null is a missing value.")


class TotalsByGroup(BaseModel):
    columns: list[str]
    groups: list[GroupTotals]


class Evaluation(Scores):
    """A score that does not apply to the family is absent, and one that these rows leave undefined is null."""

    model: str = Field(description="The id of the model that was scored.")
    by: list[TotalsByGroup] = Field([], description="A table for each entry of the request's `by`.")
    findings: list[Finding]


class Rates(BaseModel):
    actual: float | None
    first: float | None = Field(description="What the first model expects.")
    second: float | None


class LiftDecile(Rates):
    """A tenth of the weight, by the second model's prediction relative to the first's. The figures are rates."""

    decile: int
    rows: int
    weight: float | None


class ChangeBand(Rates):
    """The rows whose prediction changes by more than `lower` and at most `upper`. The figures are totals."""

    lower: float | None
    upper: float | None
    rows: int
    share: float | None = Field(description="Of the weight.")


class LikelihoodRatio(BaseModel):
    larger: int = Field(description="Which model has the other's terms and more: 0 or 1.")
    statistic: float
    df: int
    p_value: float


class Comparison(BaseModel):
    models: list[str] = Field(description="Their ids.")
    rows: int
    scores: list[Evaluation]
    difference: float | None = Field(description="The second's mean deviance less the first's. Below 0, it is better.")
    std_error: float | None = Field(description="Of the difference, from each row's own.")
    double_lift: list[LiftDecile] = []
    dislocation: list[ChangeBand] = []
    labels_changed: float | None = Field(None, description="The share of rows on whose label the classifiers differ.")
    likelihood_ratio: LikelihoodRatio | None = Field(description="If they are nested fits of the same rows.")
    notes: list[str]


class Shift(BaseModel):
    psi: float = Field(description="The population stability index.")
    p_value: float = Field(description="The chance of so large a shift in a fresh sample of the training data.")
    drifted: bool = Field(description="Whether the shift is both large and beyond chance.")
    mean: float | None = None
    training_mean: float | None = None


class ColumnShift(Shift):
    name: str
    missing: float = Field(description="The share of rows with no value.")
    training_missing: float
    outside: float = Field(0, description="For a number, the share of rows outside the training range.")
    is_time: bool = Field(False, description="Whether it is a time, whose means count days since 1970.")
    unseen: float = Field(0, description="For labels, the share of rows with a new level.")
    new_levels: list[Label] = Field([], description="The commonest 20.")


class PredictionShift(Shift):
    """Of the mean without offset, exposure or trials."""

    rows: int = Field(description="Those that have all that a prediction needs.")
    label: Label | None = Field(None, description="With several classes, the one that has shifted most.")


class OutcomeShift(ActualAndExpected):
    drifted: bool


class Drift(BaseModel):
    model: str
    rows: int
    drifted: bool = Field(description="Whether any column has, or the prediction, or the outcome.")
    columns: list[ColumnShift]
    prediction: PredictionShift | None
    outcome: OutcomeShift | None = Field(description="Actual against expected, if the rows have the target.")
    notes: list[str] = Field(description="What could not be looked at.")


def takes_rows(shape: type[BaseModel], own: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    fields = [field for field in query_parameters(own) if field["name"] not in ("dataset", "files")]
    return json_body(shape, example, files=True) | {"parameters": fields + query_parameters(ReadOptions)}


@router.post(
    "/models/{id}/evaluate",
    response_model=Evaluation,
    responses=problems(404, 409, 422, 507),
    openapi_extra=takes_rows(EvaluationRequest, Evaluating, examples.LABELLED),
)
async def evaluate(request: Request, shared: Shared, reference: Reference) -> Response:
    """Scores on labelled rows, and actual against expected: in all, and for the groups of `by`."""
    return await answer("evaluate", request, shared, reference)


@router.post(
    "/models/{id}/drift",
    response_model=Drift,
    responses=problems(404, 409, 422, 507),
    openapi_extra=takes_rows(DriftRequest, Drifting, examples.LABELLED),
)
async def drift(request: Request, shared: Shared, reference: Reference) -> Response:
    """How far these rows, and the predictions for them, have moved from the training rows."""
    return await answer("drift", request, shared, reference)


@router.post(
    "/compare",
    response_model=Comparison,
    responses={200: {"content": _HTML}, **problems(404, 409, 422, 507)},
    openapi_extra=takes_rows(
        ComparisonRequest, Comparing, {"rows": {"models": ["claims@1", "claims"]} | examples.LABELLED["rows"]}
    ),
)
async def compare(request: Request) -> Response:
    """Two models on the same rows. With `Accept: text/html`, the reply is a page with plots."""
    as_page = request.headers.get("accept", "").startswith("text/html")
    async with receive(request) as body:
        found = await body.run("compare", as_page=as_page, **_reading(request))
    response = HTMLResponse(found["content"]) if as_page else reply(found)
    response.headers["Vary"] = "Accept"
    return response


@router.get("/compare", response_class=Response, responses={200: {"content": _HTML}, **problems(404, 409, 422, 507)})
async def comparison_page(
    request: Request,
    shared: Shared,
    models: Annotated[str, Query(description="Two, with a comma between.", examples=["claims@1,claims"])],
    dataset: Annotated[str | None, Query(description="The id of an uploaded data set.")] = None,
    files: Annotated[str | None, Query(description="A Parquet glob below GLM_FILES_ROOT.")] = None,
    where: Annotated[str | None, Query(description="Takes only the rows for which it holds.")] = None,
    unseen: Annotated[str, Query(description="As in prediction.")] = "error",
) -> Response:
    """The comparison's page for a browser, on rows that the server has. Without any, a choice of its data sets."""
    if dataset is None and files is None:
        return HTMLResponse(await asyncio.to_thread(_choice_of_rows, shared.store, models))
    fields = {"models": models.split(","), "dataset": dataset, "files": files, "where": where, "unseen": unseen}
    async with receive(request) as body:
        await asyncio.to_thread(body.append, [orjson.dumps(fields)])
        found = await body.run("compare", as_page=True, content_type="application/json", query={})
    return HTMLResponse(found["content"])


def _choice_of_rows(store: Store, models: str) -> str:
    from service.pages.rendering import render

    references = TwoModels.parse({"models": models.split(",")}).models
    for reference in references:
        store.models.resolve(reference).require_ready()
    return render("choose_rows.html", references=references, datasets=store.datasets.page(_DATASETS_OFFERED)[0])


async def answer(task: str, request: Request, shared: Services, reference: str) -> Response:
    async with receive(request) as body:
        found = await on_ready_model(
            shared, reference, lambda model_id: body.run(task, model_id=model_id, **_reading(request))
        )
    return reply(found)


def _reading(request: Request) -> dict[str, Any]:
    """In a query, a list is repeated. Models may also have commas between them, which an expression may hold."""
    arguments, query = reading(request), request.query_params
    arguments["query"] |= {name: query.getlist(name) for name in _LISTS if name in query}
    if "models" in query:
        arguments["query"]["models"] = ",".join(query.getlist("models")).split(",")
    return arguments
