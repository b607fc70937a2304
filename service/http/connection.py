"""uvicorn's HTTP connection, with a leaner exchange for the usual prediction.

uvicorn is built for bodies and replies that stream. On a prediction, which is read and answered whole, that costs a
tenth of the time and two more copies of the body. Whatever is unusual is left to uvicorn.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

_PREDICTING = (b"/predict", b":predict", b"/infer")
# The most that is held for a request that nobody has yet checked.
_MOST_BYTES = 2**19
_MOST_URL_BYTES = 2**11


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport, self.loop)))

    def on_headers_complete(self) -> None:
        parser, (path, _, query) = self.parser, self.url.partition(b"?")
        if (
            path.endswith(_PREDICTING)
            and len(self.url) < _MOST_URL_BYTES
            and path.startswith(b"/")
            and b"%" not in path
            and b"#" not in self.url
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (self.expect_100_continue or parser.should_upgrade())
            and (self.cycle is None or self.cycle.response_complete)
            and int(dict(self.headers).get(b"content-length", _MOST_BYTES)) < _MOST_BYTES
        ):
            self.scope.update({"method": "POST", "path": path.decode("ascii"), "raw_path": path, "query_string": query})
            self.cycle = _Exchange(self)
            self._start_asgi_task(self.cycle, self.app)
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if isinstance(self.cycle, _Exchange):
            self.cycle.chunks.append(body)
        else:
            super().on_body(body)


class _Exchange(RequestResponseCycle):
    """One request and its reply, each in one piece."""

    keep_alive = more_body = True
    disconnected = response_started = response_complete = False
    _arrival: "asyncio.Future[None] | None" = None

    def __init__(self, connection: Connection) -> None:
        self.scope, self.transport, self.flow = connection.scope, connection.transport, connection.flow
        self.logger, self.on_response = connection.logger, connection.on_response_complete
        self.default_headers = connection.server_state.default_headers
        self.chunks: list[bytes] = []

    @property
    def message_event(self) -> Any:  # type: ignore[override]
        """What the connection sets when the body is complete, or the client has left."""
        return self

    def set(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def receive(self) -> Any:
        if self.more_body and not self.disconnected:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        if self.disconnected:
            return {"type": "http.disconnect"}
        body, self.chunks = b"".join(self.chunks), []
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(self, message: Any) -> None:
        if not self.response_started:
            self.response_started, self._start = True, message
            return
        if self.flow.write_paused and not self.disconnected:
            await self.flow.drain()
        if self.disconnected:
            return
        headers = self.default_headers + self._start["headers"] + [(b"connection", b"close")] * (not self.keep_alive)
        self.transport.write(STATUS_LINE[self._start["status"]] + b"\r\n".join(map(b": ".join, headers)) + b"\r\n\r\n")
        self.transport.write(message["body"])
        self.response_complete = True
        if not self.keep_alive:
            self.transport.close()
        self.on_response()


class _Gathering:
    """A transport that holds what is written until the end of the loop's turn, and sends it in one call."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._call_soon = transport, loop.call_soon
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._call_soon(self._flush)
        self._pending.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending and not self.is_closing():
            self._transport.writelines(pending)
