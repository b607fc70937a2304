"""The routes that predict, and where each step runs: on the event loop, in a thread or in a helper process.

They need no FastAPI, so a server answers them before it has imported that.
"""

import asyncio
import sys
import zlib
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route

from glm_engine import InputError
from service.formats import media, table_type
from service.formats.json_body import is_json
from service.http.services import services
from service.predict import native, protocol
from service.predict.cache import Served
from service.predict.lockstep import Lockstep
from service.predict.prediction import READERS, answer, weigh
from service.predict.question import Form, Question, Reply, option_fields
from service.problems import TooLarge
from service.settings import MIB, Settings

T = TypeVar("T")

# Work of about a millisecond stays on the event loop, where handing it to a thread would cost more than it frees.
_INLINE_BYTES = MIB // 2
_INLINE_VALUES = 100_000
# JSON parsers hold the interpreter's lock, so on more than this a thread would stall every other request.
_THREAD_JSON_BYTES = 4 * MIB
_ARROW_STREAM = b"\xff\xff\xff\xff"
_JSON_LENGTH = protocol.JSON_LENGTH.encode()
_threads = ThreadPoolExecutor(4, "prediction")
_lockstep = Lockstep()


async def predict(request: Request) -> Reply:
    """E[y|x] for each row. The options of a file go in the query, and `Accept` may ask for a table."""
    scope, headers, body = request.scope, request.scope["headers_by_name"], await _receive(request)
    query = option_fields(request.query_params.multi_items()) if scope["query_string"] else {}
    as_json = "format" not in query and is_json(headers.get(b"content-type", b"").decode("latin-1"), body)
    reply_type = table_type(headers[b"accept"].decode("latin-1")) if b"accept" in headers else None
    ref = scope["path_params"]["id"]
    return await _respond(request, ref, Form("json" if as_json else "file", ref, query, reply_type), body)


async def infer(request: Request) -> Reply:
    """Predict from one tensor `X`, or one tensor for each column. The outputs are the fields of /predict."""
    return await _respond_in("v2", request)


async def predict_v1(request: Request) -> Reply:
    """Predict from `instances`: row objects, or lists in the order of the model's inputs."""
    return await _respond_in("v1", request)


PREDICT = Route("/models/{id}/predict", predict, methods=["POST"])
INFER = Route("/v2/models/{name}/infer", infer, methods=["POST"])
INFER_VERSION = Route("/v2/models/{name}/versions/{version}/infer", infer, methods=["POST"], name="infer_version")
PREDICT_V1 = Route("/v1/models/{name}:predict", predict_v1, methods=["POST"])
ROUTES = [PREDICT, INFER, INFER_VERSION, PREDICT_V1]


async def _respond_in(kind: str, request: Request) -> Reply:
    scope, body = request.scope, await _receive(request)
    path, length = scope["path_params"], protocol.json_length(scope["headers_by_name"].get(_JSON_LENGTH), body)
    return await _respond(request, protocol.reference(path), Form(kind, path["name"], None, None, length), body)


async def _respond(request: Request, ref: str, form: Form, body: bytes) -> Reply:
    shared = services(request)
    served, settings = await shared.cache.get(ref), shared.settings
    if form.kind != "file" and (form.json_length or len(body)) > _THREAD_JSON_BYTES:
        # The model goes with it, so that this too works while the database is down.
        given = {"model_id": served.id, "version": served.version, "document": await _in_thread(served.model.to_json)}
        done = await shared.helpers.run(
            "predict", shared.store.folders.work, len(body), **given, form=[*form], body=body
        )
        request.scope["rows"] = done.pop("rows")
        return Reply(**done)
    question, reply = await _lockstep.run(_inline(form, body, served, settings))
    if question is None:
        question = await _in_thread(READERS[form.kind], form, body, served, settings)
        weigh(question, served.model, settings)
    reply = reply or await _in_thread(answer, question, served.model)
    request.scope["rows"] = question.table.rows
    return reply


def _inline(
    form: Form, body: bytes, served: Served, settings: Settings
) -> Generator[None, None, tuple[Question | None, Reply | None]]:
    """As many of the steps as are quick enough for the event loop."""
    if (question := _read_inline(form, body, served, settings)) is None:
        return None, None
    (table, options, write), model = question, served.model
    large = weigh(question, model, settings) + table.rows * len(model.inputs) > _INLINE_VALUES
    slow_reply = form.reply_type and not (form.reply_type == media.ARROW_STREAM and _arrow_is_loaded())
    # Intervals may read the store, and they and quantiles may import SciPy.
    if large or slow_reply or options.quantiles or "interval" in options.include:
        return question, None
    yield
    prediction = model.predict(table, options)
    yield
    return question, write(prediction)


def _read_inline(form: Form, body: bytes, served: Served, settings: Settings) -> Question | None:
    if len(body) > _INLINE_BYTES:
        return None
    if form.kind != "file":
        return READERS[form.kind](form, body, served, settings)
    # Arrow alone among files needs no parsing. The tight limit keeps out a small body that inflates.
    if body.startswith(_ARROW_STREAM) and native.READ_OPTIONS.isdisjoint(form.query or ()) and _arrow_is_loaded():
        with suppress(TooLarge):
            return native.from_file(form, body, served, settings, _INLINE_BYTES)
    return None


def _arrow_is_loaded() -> bool:
    return "pyarrow.compute" in sys.modules


async def _in_thread(call: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, call, *arguments)


async def _receive(request: Request) -> bytes:
    """The body as it was before any Content-Encoding."""
    chunks, more = [], True
    while more:  # `request.body()` does the same through a generator, at several times the cost.
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        more = message.get("more_body", False)
    body = b"".join(chunks) if len(chunks) < 16 else await _in_thread(b"".join, chunks)
    if (encoding := request.scope["headers_by_name"].get(b"content-encoding")) in (b"gzip", b"deflate"):
        body = await _in_thread(_inflate, body, encoding.decode(), services(request).settings.max_body_bytes)
    return body


def _inflate(body: bytes, encoding: str, limit: int) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = stream.decompress(body, limit + 1)
    except zlib.error:
        raise InputError(f"The body is not {encoding} data. Correct it, or leave out Content-Encoding.") from None
    if len(body) > limit:
        raise TooLarge(f"The body is over {limit:,} bytes once decompressed. Send fewer rows at a time.")
    if not stream.eof or stream.unused_data:
        raise InputError(f"The body is not one whole {encoding} stream. Send it again.")
    return body
