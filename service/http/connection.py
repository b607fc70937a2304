"""An HTTP/1.1 connection: httptools parses its requests, and they are answered one after another.

It stands in for uvicorn's own, which has no limit on headers, never ends a stall, drops the body of a request that
offers HTTP/2, and adds a fifth to the time of a prediction.
"""

import asyncio
from collections import deque
from typing import Any, cast
from urllib.parse import unquote

import httptools
import orjson
from uvicorn import Config
from uvicorn.server import ServerState

from service.http.exchange import Exchange, Headers, reply_head
from service.problems import MEDIA_TYPE, Problem

# Twice what nginx lets through by default.
_HEAD_BYTES = 2**16
_CHECKS_IN_A_STALL = 4
_ASGI = {"version": "3.0", "spec_version": "2.3"}


class Connection(asyncio.Protocol):
    def __init__(self, config: Config, server_state: ServerState, stall_seconds: float, **_: Any) -> None:
        self._app, self._server = config.loaded_app, server_state
        self._stall_seconds, self._idle_seconds = stall_seconds, config.timeout_keep_alive
        self._loop = asyncio.get_running_loop()
        self._parser = self._new_parser()
        self._unanswered: deque[Exchange] = deque()
        self._arrival: asyncio.Future[None] = self._loop.create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        # Since the last head or piece of a body. The parser holds a header or a trailer silently until it ends.
        self._held_bytes = 0
        self._head_without_offer = b""
        self._client_owes_more = True
        self._steps = 0

    # The transport's calls, and the server's.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._address = (transport.get_extra_info("sockname") or ("", 0))[:2]
        self._server.connections.add(self)  # type: ignore[arg-type]
        task = self._loop.create_task(self._answer_in_order())
        self._server.tasks.add(task)
        task.add_done_callback(self._server.tasks.discard)
        self._watch(None, 0)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.connections.discard(self)
        self._watchdog.cancel()
        self.writable.set()
        self._announce_arrival()
        for exchange in self._unanswered:
            exchange.wake()

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError as error:
            cause = error.__context__
            self._refuse(cause if isinstance(cause, Problem) else _malformed())
        if self._held_bytes > _HEAD_BYTES:
            self._refuse(_head_too_large())

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self._steps += 1
        self.writable.set()

    def shutdown(self) -> None:
        """The server is stopping. What has been asked is answered first."""
        if self._unanswered:
            self._unanswered[-1].keep_alive = False
        else:
            self.transport.close()

    # Parsing.

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # What follows a last request is ignored.
        return parser

    def _parse(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            # Java and `curl --http2` offer HTTP/2, and the parser then skips the body. So parse it again, plain.
            self._parser = self._new_parser()
            head, self._head_without_offer = self._head_without_offer, b""
            return head + data[offer.args[0] :]
        return b""

    def on_message_begin(self) -> None:
        self._url, self._head_bytes, self._expects_continue = b"", 0, False
        self._headers: Headers = []
        self._client_owes_more = True
        self._steps += 1

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.rstrip(b" \t")
        self._headers.append((name, value))
        self._head_bytes += len(name) + len(value)
        if name == b"expect":
            self._expects_continue = value.lower() == b"100-continue"

    def on_headers_complete(self) -> None:
        if len(self._url) + self._head_bytes > _HEAD_BYTES:
            raise _head_too_large()
        self._held_bytes = 0
        parser, headers, self._headers = self._parser, self._headers, []  # Trailers must not pass for headers.
        method, version = parser.get_method(), parser.get_http_version()
        if parser.should_upgrade():
            self._head_without_offer = _head_without_offer(method, self._url, version, headers)
            return
        url = httptools.parse_url(self._url)
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "server": self._address,
            "scheme": "http",
            "method": method.decode(),
            "root_path": "",
            "path": unquote(url.path.decode("ascii")),
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": headers,
        }
        self._newest = Exchange(self, scope, version == "1.1" and parser.should_keep_alive(), self._expects_continue)
        if self._unanswered:
            self.transport.pause_reading()
        self._unanswered.append(self._newest)
        self._steps += 1
        self._announce_arrival()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        self._steps += 1
        self._newest.add(body)

    def on_message_complete(self) -> None:
        if not self._head_without_offer:
            self._client_owes_more = False
            self._newest.body_is_whole = True
            self._newest.wake()

    # Answering.

    def _announce_arrival(self) -> None:
        if not self._arrival.done():
            self._arrival.set_result(None)

    async def _answer_in_order(self) -> None:
        transport, unanswered = self.transport, self._unanswered
        try:
            while not transport.is_closing():
                if not unanswered:
                    transport.resume_reading()
                    self._arrival = self._loop.create_future()
                    await self._arrival
                    continue
                exchange = unanswered[0]
                await self._app(exchange.scope, exchange.receive, exchange.send)
                unanswered.popleft()
                self._steps += 1
                # Only by closing can we tell the client that a reply broke off.
                if not (exchange.answered and exchange.keep_alive):
                    break
        finally:
            transport.close()

    def read_on(self) -> None:
        """Unless requests already wait behind the one that is being answered."""
        if len(self._unanswered) <= 1:
            self.transport.resume_reading()

    def common_headers(self) -> Headers:
        return self._server.default_headers

    # Guards.

    def _watch(self, before: tuple[int, int] | None, seconds: float) -> None:
        """Close the connection once it has waited too long for its client, with nothing moving."""
        unsent = self.transport.get_write_buffer_size()
        awaited = self._client_owes_more and self.transport.is_reading()
        idle = not self._unanswered
        if (now := (self._steps, unsent)) != before or not (unsent or awaited or idle):
            seconds = 0
        if unsent and seconds >= self._stall_seconds:
            self.transport.abort()
        elif awaited and self._steps and seconds >= self._stall_seconds:
            self._refuse(Problem(408, f"The request stalled for {self._stall_seconds:g} seconds. Send it again."))
        elif seconds >= (self._stall_seconds if awaited else self._idle_seconds):
            self.transport.close()
        pause = self._stall_seconds / _CHECKS_IN_A_STALL
        self._watchdog = self._loop.call_later(pause, self._watch, now, seconds + pause)

    def _refuse(self, problem: Problem) -> None:
        """Close the connection. Say why, unless that could pass for the reply to an earlier request."""
        earlier = any(exchange.body_is_whole or exchange.reply_began for exchange in self._unanswered)
        if not (earlier or self.transport.is_closing()):
            body = orjson.dumps(problem.document())
            headers = [(b"content-type", MEDIA_TYPE.encode()), (b"content-length", b"%d" % len(body))]
            self.transport.write(reply_head(problem.status, [*headers, (b"connection", b"close")]) + body)
        self.transport.close()


def _head_without_offer(method: bytes, url: bytes, version: str, headers: Headers) -> bytes:
    if method == b"CONNECT":  # It is an offer in itself.
        raise _malformed()
    lines = [b"%b: %b" % header for header in headers if header[0] != b"upgrade"]
    return b"\r\n".join([b"%b %b HTTP/%b" % (method, url, version.encode()), *lines, b"\r\n"])


def _malformed() -> Problem:
    return Problem(400, "The request is not valid HTTP/1.1. Call this server with http://, and in HTTP/1.1.")


def _head_too_large() -> Problem:
    return Problem(431, f"The URL and headers are larger than the limit of {_HEAD_BYTES:,} bytes. Shorten them.")
