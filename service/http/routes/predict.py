"""The routes that predict. They are plain Starlette, since FastAPI would double the time of a small prediction."""

import asyncio
from time import monotonic

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from service.formats import table_type
from service.formats.json_body import is_json
from service.http.body import read
from service.http.routes import NoRoute
from service.http.services import Services, services
from service.predict import protocol
from service.predict.question import Form, Reply, option_fields
from service.problems import Unavailable

_JSON_LENGTH = protocol.JSON_LENGTH.encode()
_CLOSING_CHECK_SECONDS = 0.2


async def predict(request: Request) -> Reply:
    """E[y|x] for each row. The options of a file go in the query, and `Accept` may ask for a table."""
    scope, headers, body = request.scope, request.scope["headers_by_name"], await read(request)
    query = option_fields(request.query_params.multi_items()) if scope["query_string"] else {}
    as_json = "format" not in query and is_json(headers.get(b"content-type", b"").decode("latin-1"), body)
    reply_type = table_type(headers[b"accept"].decode("latin-1")) if b"accept" in headers else None
    reference = scope["path_params"]["id"]
    return await _answer(request, reference, Form("json" if as_json else "file", reference, query, reply_type), body)


async def infer(request: Request) -> Reply:
    """Predict from one tensor `X`, or one tensor for each column. The outputs are the fields of /predict."""
    return await _answer_in("v2", request)


async def predict_v1(request: Request) -> Reply:
    """Predict from `instances`: row objects, or lists in the order of the model's inputs."""
    return await _answer_in("v1", request)


class _PredictionRoute(Route):
    """Its endpoint returns a `Reply`."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self
        if scope["method"] != "POST":
            raise NoRoute(405, scope["method"], scope["path"], {"Allow": "POST"})
        body, media_type, header = await self.endpoint(Request(scope, receive))
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", media_type.encode())]
        if header:
            headers.append((header[0].encode(), header[1].encode()))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


PREDICT = _PredictionRoute("/models/{id}/predict", predict, methods=["POST"])
INFER = _PredictionRoute("/v2/models/{name}/infer", infer, methods=["POST"])
INFER_VERSION = _PredictionRoute(
    "/v2/models/{name}/versions/{version}/infer", infer, methods=["POST"], name="infer_version"
)
PREDICT_V1 = _PredictionRoute("/v1/models/{name}:predict", predict_v1, methods=["POST"])
ROUTES = [PREDICT, INFER, INFER_VERSION, PREDICT_V1]


async def _answer_in(kind: str, request: Request) -> Reply:
    scope, body = request.scope, await read(request)
    path, length = scope["path_params"], protocol.json_length(scope["headers_by_name"].get(_JSON_LENGTH), body)
    return await _answer(request, protocol.reference(path), Form(kind, path["name"], None, None, length), body)


async def _answer(request: Request, reference: str, form: Form, body: bytes) -> Reply:
    """On the event loop if that is quick, and otherwise in another process."""
    shared = services(request)
    served = await shared.cache.get(reference)
    answer = await shared.batcher.answer(form, body, served)
    if answer is None:
        work = asyncio.create_task(shared.lanes.answer(form, body, served))
        await _while_wanted(work, request, shared)
        answer = work.result()
    reply, request.scope["rows"] = answer
    return reply


async def _while_wanted(work: "asyncio.Task[object]", request: Request, shared: Services) -> None:
    """Wait for the work. It is cancelled if the client leaves, or the server must stop."""
    left = asyncio.ensure_future(request.receive())  # After the body, the only message is that the client has gone.
    try:
        while not work.done():
            if left.done():
                raise ClientDisconnect
            if monotonic() >= shared.closes_at:
                raise Unavailable("The server is stopping, and the prediction was not finished. Send it again.")
            await asyncio.wait([work, left], timeout=_CLOSING_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        work.cancel()
