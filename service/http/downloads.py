"""Replies that hold any number of rows, and are streamed."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from service.formats import media
from service.http.openapi import BINARY
from service.problems import Problem

_CHUNK = 2**20
_FILE_TYPES = (*media.TABLE_TYPES, media.TSV, media.JSON_LINES)


class RowObjects(BaseModel):
    data: list[dict[str, Any]]


# Bytes come first, because a generated client reads every format as the first type listed.
ROWS: dict[str, Any] = {
    "description": "The rows, as `Accept` asks. The default is CSV.",
    "model": RowObjects,
    "content": BINARY | dict.fromkeys(_FILE_TYPES, BINARY["application/octet-stream"]),
}


def accepted(request: Request) -> str:
    if media_type := media.rows_type(request.headers.get("accept") or "*/*"):
        return media_type
    raise Problem(406, f"`Accept` names no type in which rows can be sent: {', '.join(_FILE_TYPES)} or {media.JSON}.")


def send_file(path: Path, media_type: str, headers: dict[str, str] | None = None) -> Response:
    """The file is opened now, so it may be deleted at once."""
    file = path.open("rb")

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, _CHUNK), b"")

    length = {"content-length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(chunks(), headers=(headers or {}) | length, media_type=media_type)
