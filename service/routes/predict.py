"""Predictions, from JSON or a file, as JSON or a table."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from glm_engine import InputError, Prediction, PredictOptions, Table
from service import formats
from service.formats import ReadOptions, media
from service.formats.json_body import is_json, read_json
from service.problems import TooLarge
from service.routes.direct import DirectRoute
from service.routes.documentation import json_body, problems, query_parameters
from service.serving.cache import Served
from service.serving.prediction import INLINE_BYTES, Question, answer, json_reply, option_fields, parse_options, receive
from service.settings import Settings

router = APIRouter(tags=["Predictions"], route_class=DirectRoute)

_Cell = float | str | bool | None
_Numbers = list[float | None] | list[list[float | None]]
_ARROW_STREAM = b"\xff\xff\xff\xff"


class PredictionRequest(PredictOptions):
    data: dict[str, list[_Cell]] | list[dict[str, _Cell]] | None = Field(None, description="Columns, or row objects.")
    X: list[list[_Cell]] | None = Field(None, description="A matrix, whose columns are named x0, x1, ….")


class Extrapolation(BaseModel):
    column: str
    rows: list[int]


class PredictionReply(BaseModel):
    model: str = Field(description="The id of the model that answered.")
    mean: _Numbers = Field(description="E[y|x] for each row.")
    classes: list[float | str | bool] = []
    label: list[float | str | bool] = Field([], description="Each row's likeliest class.")
    signed_distance: _Numbers = Field([], description="The perceptron's (wᵀx + b) / ‖w‖.")
    eta: _Numbers = []
    variance: _Numbers = []
    lower: _Numbers = []
    upper: _Numbers = []
    quantiles: list[list[Any]] = Field([], description="For each row, the quantiles of y|x in the order asked for.")
    contributions: dict[str, _Numbers] = Field({}, description="Each term's part of `eta`.")
    extrapolated: list[Extrapolation] = Field([], description="What lies outside the training range.")


_MODEL = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "An id, a name (its newest ready version, unless pinned) or name@version.",
    "schema": {"type": "string"},
    "example": "claims",
}
EXAMPLE_ROW = {"age": 35, "region": "S", "years": 1}
_EXAMPLES = {
    "one row": {"data": [EXAMPLE_ROW]},
    "columns, with options": {
        "data": {"age": [35, 50], "region": ["S", "N"], "years": [1, 0.5]},
        "include": ["eta", "interval"],
        "quantiles": [0.05, 0.95],
    },
}
_TABLES = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in media.TABLE_TYPES}


@router.post(
    "/models/{id}/predict",
    responses={200: {"model": PredictionReply, "content": _TABLES}, **problems(404, 409, 422)},
    openapi_extra=json_body(PredictionRequest, _EXAMPLES, files=True)
    | {"parameters": [_MODEL, *query_parameters(PredictOptions), *query_parameters(ReadOptions)]},
)
async def predict(request: Request) -> Response:
    """E[y|x] for each row. The options of a file go in the query, and `Accept` may ask for a table."""
    body, headers = await receive(request)
    ref, reply_type = (
        request.scope["path_params"]["id"],
        formats.table_type(headers.get(b"accept", b"").decode("latin-1")),
    )
    query = option_fields(request.query_params.multi_items()) if request.scope["query_string"] else {}
    if "format" not in query and is_json(headers.get(b"content-type", b"").decode("latin-1"), body):
        return await answer(request, ref, body, partial(_read_json, query, reply_type))
    # Small Arrow needs no parsing, so a thread would be most of its cost. A tight limit keeps out what inflates.
    if body.startswith(_ARROW_STREAM) and query.keys().isdisjoint(ReadOptions.model_fields) and _arrow_is_loaded():
        with suppress(TooLarge):
            return await answer(request, ref, body, partial(_read_file, query, reply_type, INLINE_BYTES))
    return await answer(request, ref, body, partial(_read_file, query, reply_type, None), slow=True)


def _arrow_is_loaded() -> bool:
    return "pyarrow.compute" in sys.modules


def _read_json(
    query: dict[str, Any], reply_type: str | None, body: bytes, served: Served, settings: Settings
) -> Question:
    fields, table, _ = read_json(body, settings.max_nesting)
    if table is None:
        PredictionRequest.parse(fields)  # A misspelt `data` gets its suggestion.
        raise InputError('The body has no rows. Send them as `data` or `X`, such as {"data": [{"age": 31}]}.')
    return _question(table, parse_options(query | fields), reply_type, served)


def _read_file(
    query: dict[str, Any], reply_type: str | None, most: int | None, body: bytes, served: Served, settings: Settings
) -> Question:
    reading = {name: value for name, value in query.items() if name in ReadOptions.model_fields}
    options = parse_options({name: value for name, value in query.items() if name not in reading})
    # A body is held in memory, so it may not inflate to the size that an upload may.
    size = min(most or settings.max_body_bytes, settings.max_body_bytes, settings.max_decompressed_bytes)
    limits = replace(settings.file_limits, decompressed_bytes=size)
    table = formats.read(body, ReadOptions.parse(reading), limits, served.model.needs, served.model)
    return _question(table, options, reply_type, served)


def _question(table: Table, options: PredictOptions, reply_type: str | None, served: Served) -> Question:
    def write(prediction: Prediction) -> Response:
        if reply_type is None:
            return json_reply({"model": served.id, **prediction.fields()})
        content = formats.write_prediction(prediction, options, reply_type)
        return Response(content, 200, {"x-model-id": served.id}, reply_type)

    slow = reply_type is not None and not (reply_type == media.ARROW_STREAM and _arrow_is_loaded())
    return Question(table, options, write, slow)
