"""The one path from a request to a prediction. A protocol only says how its bodies are read and written."""

import asyncio
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from glm_engine import InputError, Model, Prediction, PredictOptions, Table
from service.problems import TooLarge
from service.services import services
from service.serving.cache import Served
from service.settings import Settings

# Work of about a millisecond stays on the event loop, where handing it to a thread would cost more than it frees.
INLINE_BYTES = 512 * 1024
_TINY_BYTES = 4096
_INLINE_VALUES = 100_000
_DEFAULTS = PredictOptions()


class Reply(Response):
    """A 200 whose headers are given as they are sent."""

    status_code, background = 200, None

    def __init__(self, body: bytes, media_type: bytes, *headers: tuple[bytes, bytes]) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), (b"content-type", media_type), *headers]


class Question(NamedTuple):
    table: Table
    options: PredictOptions
    write: Callable[[Prediction], Response]
    slow: bool = False
    """Whether `write` must run off the event loop however few the rows."""


Reader = Callable[[bytes, Served, Settings], Question]


async def answer(request: Request, ref: str, body: bytes, read: Reader, slow: bool = False) -> Response:
    """Predict with the model `ref`. `slow` says that `read` may take long even on a small body."""
    shared = services(request)
    served, settings = await shared.cache.get(ref), shared.settings
    if slow or len(body) > INLINE_BYTES:
        question = await asyncio.to_thread(read, body, served, settings)
    else:
        question = read(body, served, settings)
    model, options, rows = served.model, question.options, question.table.rows
    if (values := rows * _values_per_row(model, options)) > settings.max_reply_values:
        raise TooLarge(
            f"The reply would hold about {values:,} numbers, and the limit is {settings.max_reply_values:,}. "
            "Send fewer rows at a time, or ask for less."
        )
    large = values + rows * len(model.inputs) > _INLINE_VALUES
    # Intervals may read the store, and they and quantiles may import SciPy.
    if question.slow or large or options.quantiles or "interval" in options.include:
        response = await asyncio.to_thread(lambda: question.write(model.predict(question.table, options)))
    elif len(body) > _TINY_BYTES:
        response = question.write(model.predict(question.table, options))
    else:
        # Tiny requests spend their time fetching code. Yielding lets those that came together take each step together.
        await asyncio.sleep(0)
        prediction = model.predict(question.table, options)
        await asyncio.sleep(0)
        response = question.write(prediction)
    request.scope["rows"] = rows
    return response


def _values_per_row(model: Model, options: PredictOptions) -> int:
    outputs = 1 + len(options.quantiles) + len(options.include)
    if "contributions" in options.include:
        outputs += len(model.summary.terms) or len(model.inputs)
    classes = len(model.summary.classes or ())
    return outputs * classes if classes > 2 else outputs


async def receive(request: Request) -> tuple[bytes, dict[bytes, bytes]]:
    """The body as it was before any Content-Encoding, and the headers."""
    chunks, more = [], True
    while more:  # `request.body()` does the same through a generator, at several times the cost.
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        more = message.get("more_body", False)
    body, headers = b"".join(chunks), dict(request.scope["headers"][::-1])
    if (encoding := headers.get(b"content-encoding")) in (b"gzip", b"deflate"):
        body = await _inflated(body, encoding.decode(), services(request).settings)
    return body, headers


async def _inflated(body: bytes, encoding: str, settings: Settings) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = await asyncio.to_thread(stream.decompress, body, settings.max_body_bytes + 1)
    except zlib.error:
        raise InputError(f"The body is not {encoding} data. Correct it, or leave out Content-Encoding.") from None
    if len(body) > settings.max_body_bytes:
        raise TooLarge(f"The body is over {settings.max_body_bytes:,} bytes once decompressed. Send fewer rows.")
    if not stream.eof or stream.unused_data:
        raise InputError(f"The body is not one whole {encoding} stream. Send it again.")
    return body


def parse_options(fields: dict[str, Any]) -> PredictOptions:
    return PredictOptions.parse(fields) if fields else _DEFAULTS


def option_fields(parameters: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Options from a query or from flat parameters, where a list is repeated or written with commas."""
    fields: dict[str, Any] = {}
    for name, value in parameters:
        if name in ("include", "quantiles"):
            items = value if isinstance(value, list) else [item.strip() for item in str(value).split(",") if item]
            fields.setdefault(name, []).extend(items)
        else:
            fields[name] = value
    return fields


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def json_reply(value: Any) -> Response:
    return Reply(to_json(value), b"application/json")
