"""The routes that predict. They are plain Starlette, since FastAPI would double the time of a small prediction."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from time import monotonic
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from service.formats import table_type, with_charset
from service.formats.json_body import is_json
from service.http.body import read
from service.http.routes import NoRoute
from service.http.services import Services
from service.predict import protocol
from service.predict.question import Form, option_fields
from service.problems import Unavailable

T = TypeVar("T")
_JSON_LENGTH = protocol.JSON_LENGTH.encode()
_CLOSING_CHECK_SECONDS = 0.2
# To match a path afresh takes a twentieth of a small prediction's time.
_PATHS_KEPT = 256


def predict(scope: Scope, body: bytes) -> tuple[str, Form]:
    """E[y|x] for each row. The options of a file go in the query, and `Accept` may ask for a table."""
    reference, headers = scope["path_params"]["id"], scope["headers_by_name"]
    query = option_fields(QueryParams(scope["query_string"]).multi_items()) if scope["query_string"] else {}
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    as_json = "format" not in query and is_json(content_type, body)
    if not as_json:
        query = with_charset(query, content_type)
    reply_type = table_type(headers[b"accept"].decode("latin-1")) if b"accept" in headers else None
    return reference, Form("json" if as_json else "file", reference, query, reply_type)


def infer(scope: Scope, body: bytes, kind: str = "v2") -> tuple[str, Form]:
    """Predict from one tensor `X`, or one tensor for each column. The outputs are the fields of /predict."""
    path, length = scope["path_params"], protocol.json_length(scope["headers_by_name"].get(_JSON_LENGTH), body)
    return protocol.reference(path), Form(kind, path["name"], None, None, length)


def predict_v1(scope: Scope, body: bytes) -> tuple[str, Form]:
    """Predict from `instances`: row objects, or lists in the order of the model's inputs."""
    return infer(scope, body, "v1")


class PredictionRoute(Route):
    """Its endpoint tells which model is asked, and in what form. The rest is the same for every protocol."""

    def __init__(self, path: str, endpoint: Callable[[Scope, bytes], tuple[str, Form]], name: str | None = None):
        super().__init__(path, endpoint, methods=["POST"], name=name)
        match = super().matches
        self._match = lru_cache(_PATHS_KEPT)(lambda path: match({"type": "http", "method": "POST", "path": path}))

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return self._match(scope["path"])

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self
        if scope["method"] != "POST":
            raise NoRoute(405, scope["method"], scope["path"], {"Allow": "POST"})
        shared: Services = scope["services"]
        body = await read(receive)
        reference, form = self.endpoint(scope, body)
        served = scope["model"] = await shared.cache.get(reference)
        answer = await shared.batcher.answer(form, body, served)
        if answer is None:
            answer = await while_wanted(shared.lanes.answer(form, body, served), receive, shared)
        (content, media_type, header), scope["usage"] = answer
        headers = [(b"content-length", b"%d" % len(content)), (b"content-type", media_type.encode())]
        if header:
            headers.append((header[0].encode(), header[1].encode()))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": content})


PREDICT = PredictionRoute("/models/{id}/predict", predict)
INFER = PredictionRoute("/v2/models/{name}/infer", infer)
INFER_VERSION = PredictionRoute("/v2/models/{name}/versions/{version}/infer", infer, "infer_version")
PREDICT_V1 = PredictionRoute("/v1/models/{name}:predict", predict_v1)
ROUTES = [PREDICT, INFER, INFER_VERSION, PREDICT_V1]


async def while_wanted(answering: Awaitable[T], receive: Receive, shared: Services) -> T:
    """The work is cancelled if the client leaves, or the server must stop."""
    work = asyncio.ensure_future(answering)
    left = asyncio.ensure_future(receive())  # After the body, the only message is that the client has gone.
    try:
        while not work.done():
            if left.done():
                raise ClientDisconnect
            if monotonic() >= shared.closes_at:
                raise Unavailable("The server is stopping, and the prediction was not finished. Send it again.")
            await asyncio.wait([work, left], timeout=_CLOSING_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        return work.result()
    finally:
        left.cancel()
        work.cancel()
