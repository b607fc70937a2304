"""One request and its reply, as ASGI's `receive` and `send`."""

import asyncio
from http import HTTPStatus
from typing import Protocol

from starlette.types import Message, Scope

Headers = list[tuple[bytes, bytes]]

# Of a body that its route has not yet asked for. Most predictions are smaller, and so arrive with no pause.
_UNREAD_BYTES = 2**19
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}
_NO_CONTENT = (204, 304)


class Wire(Protocol):
    """What an exchange needs of its connection."""

    transport: asyncio.Transport
    writable: asyncio.Event

    def read_on(self) -> None: ...

    def common_headers(self) -> Headers: ...


class Exchange:
    def __init__(self, wire: Wire, scope: Scope, keep_alive: bool, expects_continue: bool) -> None:
        self._wire, self.scope = wire, scope
        self.keep_alive, self._expects_continue = keep_alive, expects_continue
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._news: asyncio.Future[None] | None = None
        self.body_is_whole = self._body_is_given = False
        self._head = b""
        self.reply_began = self._has_content = self._chunked = self.answered = False

    def add(self, body: bytes) -> None:
        """What arrives after an early refusal is dropped, so that the connection stays usable."""
        if self.answered:
            return
        self._unread.append(body)
        self._unread_bytes += len(body)
        if self._unread_bytes > _UNREAD_BYTES:
            self._wire.transport.pause_reading()
        self.wake()

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def receive(self) -> Message:
        transport = self._wire.transport
        while not (self.answered or transport.is_closing()):
            if self._unread or (self.body_is_whole and not self._body_is_given):
                body, self._unread, self._unread_bytes = b"".join(self._unread), [], 0
                self._body_is_given = self.body_is_whole
                return {"type": "http.request", "body": body, "more_body": not self.body_is_whole}
            if self._expects_continue and not (self.reply_began or self.body_is_whole):
                self._expects_continue = False
                transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._wire.read_on()
            self._news = asyncio.get_running_loop().create_future()
            await self._news
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if not self.reply_began:
            self._begin_reply(message["status"], message["headers"])
            return
        wire = self._wire
        if not wire.writable.is_set():
            await wire.writable.wait()
        if wire.transport.is_closing():
            return
        body = message.get("body", b"") if self._has_content else b""
        self.answered = not message.get("more_body", False)
        if self._chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + (b"0\r\n\r\n" if self.answered else b"")
        wire.transport.writelines([self._head, body])
        self._head = b""

    def _begin_reply(self, status: int, headers: Headers) -> None:
        """The head is held back, to leave in one packet with the body."""
        self.reply_began = True
        self._has_content = status not in _NO_CONTENT and self.scope["method"] != "HEAD"
        headers = self._wire.common_headers() + headers
        if self._has_content and b"content-length" not in dict(headers) and self.scope["http_version"] == "1.1":
            self._chunked = True
            headers.append((b"transfer-encoding", b"chunked"))
        # A client that was never asked for its body may or may not send it.
        if self._expects_continue and not self.body_is_whole:
            self.keep_alive = False
        if not self.keep_alive:
            headers.append((b"connection", b"close"))
        self._head = reply_head(status, headers)


def reply_head(status: int, headers: Headers) -> bytes:
    head = b"\r\n".join([_STATUS_LINES[status], *map(b": ".join, headers), b"\r\n"])
    if not head.count(b"\r") == head.count(b"\n") == len(headers) + 2:
        raise ValueError("A header holds a line break.")
    return head
