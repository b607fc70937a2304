"""uvicorn's HTTP connection, with guards: a limit on headers, an end to stalls, and offers to upgrade declined."""

import asyncio
from http import HTTPStatus
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.problems import MEDIA_TYPE, Problem

# Twice what nginx lets through.
_HEAD_BYTES = 2**16
_CHECKS_IN_A_STALL = 4


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, stall_seconds: float, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._stall_seconds = stall_seconds
        # Bytes since the last that were of use. The parser holds a header or trailer silently until it ends.
        self._held_bytes = 0
        self._in_request = True
        self._unanswered = 0
        self._steps = 0
        self._head_without_offer = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # This only stops uvicorn's idle timer. Given the data, it would drop whatever follows an offer to upgrade.
        super().data_received(b"")
        self._held_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError as error:
            refusal = error.__context__
            self._refuse(refusal if isinstance(refusal, Problem) else _malformed())
        if self._held_bytes > _HEAD_BYTES:
            self._refuse(_head_too_large())

    def _parse(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            # Java and `curl --http2` offer HTTP/2, and the parser then skips the body. So parse it again, plain.
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            head, self._head_without_offer = self._head_without_offer, b""
            return head + data[offer.args[0] :]
        return b""

    def on_message_begin(self) -> None:
        self._in_request = True
        self._steps += 1
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._held_bytes > _HEAD_BYTES and len(self._head(self.headers)) > _HEAD_BYTES:
            raise _head_too_large()
        self._held_bytes = 0
        if not self.parser.should_upgrade():
            self._unanswered += 1
            self._steps += 1
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise _malformed()
        else:
            self._head_without_offer = self._head([header for header in self.headers if header[0] != b"upgrade"])

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        self._steps += 1
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._head_without_offer:
            self._in_request = False
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        self._steps += 1
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._steps += 1
        super().resume_writing()

    def _head(self, headers: list[tuple[bytes, bytes]]) -> bytes:
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([start, *map(b": ".join, headers), b"", b""])

    def _watch(self, before: tuple[int, int] | None, seconds: float) -> None:
        """Close the connection if it waits for the client, and nothing has moved for too long."""
        unsent = self.transport.get_write_buffer_size()
        awaited = self._in_request and self.transport.is_reading()
        if (now := (self._steps, unsent)) != before or not (unsent or awaited or not self._unanswered):
            seconds = 0
        if unsent and seconds >= self._stall_seconds:
            self.transport.abort()
        elif awaited and seconds >= self._stall_seconds and self._steps:
            self._refuse(Problem(408, f"The request stalled for {self._stall_seconds:g} seconds. Send it again."))
        elif seconds >= (self._stall_seconds if awaited else self.timeout_keep_alive):
            self.transport.close()
        pause = self._stall_seconds / _CHECKS_IN_A_STALL
        self._watchdog = self.loop.call_later(pause, self._watch, now, seconds + pause)

    def _refuse(self, problem: Problem) -> None:
        if self.transport.is_closing():
            return
        body = orjson.dumps(problem.document())
        head = f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}\r\nconnection: close\r\n"
        head += f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n\r\n"
        self.transport.write(head.encode() + body)
        self.transport.close()


def _malformed() -> Problem:
    return Problem(400, "The request is not valid HTTP/1.1. Call this server with http://, and without HTTP/2.")


def _head_too_large() -> Problem:
    return Problem(431, f"The URL and headers are larger than the limit of {_HEAD_BYTES:,} bytes. Send fewer.")
