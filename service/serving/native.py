"""Our own form of a prediction: JSON or a file going in, JSON or a table coming out."""

import sys
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from glm_engine import InputError, Prediction, PredictOptions, Table, suggestion
from service import formats
from service.formats import FileLimits, ReadOptions, media
from service.formats.json_body import is_json, read_json
from service.problems import TooLarge
from service.serving.cache import Served
from service.serving.prediction import (
    INLINE_BYTES,
    Question,
    Reply,
    answer,
    json_reply,
    option_fields,
    parse_options,
    receive,
)
from service.settings import Settings

_READING = frozenset(ReadOptions.model_fields)
_AS_FOUND = ReadOptions()
_ARROW_STREAM = b"\xff\xff\xff\xff"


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
    if body.startswith(_ARROW_STREAM) and query.keys().isdisjoint(_READING) and _arrow_is_loaded():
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
        near = next(filter(None, (suggestion(name, ["data", "X"]) for name in islice(fields, 20))), "")
        raise InputError(
            f'The body has no rows.{near} Send them as `data` or `X`, such as {{"data": [{{"age": 31}}]}}.'
        )
    return _question(table, parse_options(query | fields), reply_type, served)


def _read_file(
    query: dict[str, Any], reply_type: str | None, most: int | None, body: bytes, served: Served, settings: Settings
) -> Question:
    reading = {name: value for name, value in query.items() if name in _READING}
    options = parse_options({name: value for name, value in query.items() if name not in reading})
    # A body is held in memory, so it may not inflate to the size that an upload may.
    size = min(most or settings.max_body_bytes, settings.max_body_bytes, settings.max_decompressed_bytes)
    limits = FileLimits(size, settings.max_rows, settings.max_columns)
    how = ReadOptions.parse(reading) if reading else _AS_FOUND
    table = formats.read(body, how, limits, served.model.needs, served.model)
    return _question(table, options, reply_type, served)


def _question(table: Table, options: PredictOptions, reply_type: str | None, served: Served) -> Question:
    def write(prediction: Prediction) -> Response:
        if reply_type is None:
            return json_reply({"model": served.id, **prediction.fields()})
        content = formats.write_prediction(prediction, options, reply_type)
        label = f"{reply_type}; charset=utf-8" if reply_type == media.CSV else reply_type
        return Reply(content, label.encode(), (b"x-model-id", served.id.encode()))

    slow = reply_type is not None and not (reply_type == media.ARROW_STREAM and _arrow_is_loaded())
    return Question(table, options, write, slow)
