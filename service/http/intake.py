"""A request's body as every route gets it: inflated if it came compressed, and cut off at its limit of size."""

import asyncio
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from starlette.types import Message, Receive

from glm_engine import InputError
from service.problems import Problem, TooLarge
from service.settings import MIB, Settings

_INFLATED = (b"gzip", b"x-gzip", b"deflate")
# Any other value is passed over, since some clients put their text's character set there.
_REFUSED = (b"br", b"zstd", b"compress")
# An export holds up to 24 bytes of curvature for each pair of coefficients, in base64.
_CURVATURE_BYTES = 32


class _Limit(NamedTuple):
    size: int
    remedy: str

    def refusal(self, inflated: bool) -> TooLarge:
        when = " once decompressed" if inflated else ""
        return TooLarge(f"The body is larger than the limit of {self.size:,} bytes{when}. {self.remedy}")


class Intake:
    def __init__(self, settings: Settings) -> None:
        body, curvature = settings.max_body_bytes, _CURVATURE_BYTES * settings.max_curvature**2
        self._usual = _Limit(
            body,
            "Send fewer rows at a time, or raise GLM_MAX_BODY_BYTES. Rows to train on or to score can go to /datasets.",
        )
        self._upload = _Limit(settings.max_upload_bytes, "Send it as Parquet, or raise GLM_MAX_UPLOAD_BYTES.")
        self._by_path = {
            "/datasets": self._upload,
            "/models/import": _Limit(body + curvature, "Raise GLM_MAX_BODY_BYTES."),
        }
        self._inflated = _Limit(settings.max_decompressed_bytes, "Send less, or raise GLM_MAX_DECOMPRESSED_BYTES.")

    def checked(self, path: str, headers: Mapping[bytes, bytes], receive: Receive) -> Receive:
        limit = self._upload if path.endswith("/predict/file") else self._by_path.get(path, self._usual)
        if b"transfer-encoding" in headers:
            receive = _counted(receive, limit, inflated=False)
        elif int(headers.get(b"content-length", 0)) > limit.size:
            raise limit.refusal(inflated=False)
        encoding = headers.get(b"content-encoding", b"").lower()
        if encoding in _INFLATED:
            return _counted(_Inflating(receive, encoding.decode()), min(limit, self._inflated), inflated=True)
        if encoding in _REFUSED:
            detail = f"A body cannot be sent as {encoding.decode()}. Compress it with gzip, or not at all."
            raise Problem(415, detail, headers={"Accept-Encoding": "gzip, deflate"})
        return receive


def _counted(receive: Receive, limit: _Limit, inflated: bool) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit.size:
            raise limit.refusal(inflated)
        return message

    return counted


class _Inflating:
    """Gives the body a mebibyte at a time at most, however far it inflates."""

    def __init__(self, receive: Receive, encoding: str) -> None:
        self._receive, self._encoding = receive, encoding
        self._stream = _new_stream()
        self._unread, self._more_to_come, self._empty = b"", True, True

    async def __call__(self) -> Message:
        if not self._unread:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._unread, self._more_to_come = message.get("body", b""), message.get("more_body", False)
        # A client may name an encoding on every request, even on those with no body.
        self._empty = self._empty and not self._unread
        body = await asyncio.to_thread(self._inflate) if self._unread else b""
        more = self._more_to_come or bool(self._unread)
        if not (more or self._stream.eof or self._empty):
            raise InputError(f"The body is not one whole {self._encoding} stream. Send it again.")
        return {"type": "http.request", "body": body, "more_body": more}

    def _inflate(self) -> bytes:
        body = bytearray()
        while self._unread and len(body) < MIB:
            if self._stream.eof:  # gzip files may be joined end to end.
                self._stream = _new_stream()
            try:
                body += self._stream.decompress(self._unread, MIB - len(body))
            except zlib.error:
                raise InputError(
                    f"The body is not {self._encoding} data. Compress it, or leave out Content-Encoding."
                ) from None
            self._unread = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        return bytes(body)


def _new_stream() -> "zlib._Decompress":
    return zlib.decompressobj(zlib.MAX_WBITS | 32)  # It takes either header: gzip's, or zlib's for deflate.
