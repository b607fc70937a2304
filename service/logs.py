"""Logs as one JSON object a line on standard error. They never hold a key or a row's values."""

import asyncio
import contextlib
import logging
import os
import traceback
from datetime import UTC, datetime
from typing import Any, Protocol

import orjson

# A pipe takes this much in one piece, so the lines of several processes never mix.
_ATOMIC_WRITE = 4096
_FLUSH_SECONDS = 0.05
_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z

log = logging.getLogger("service")


def event(message: str, level: int = logging.INFO, **fields: Any) -> None:
    log.log(level, message, extra={"fields": fields})


def defect(error: BaseException, **fields: Any) -> None:
    log.error("unexpected error", exc_info=error, extra={"fields": fields})


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": datetime.now(UTC), "level": record.levelname.lower(), "message": record.getMessage()}
        line |= getattr(record, "fields", {})
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote the data; its type and its frames cannot.
            line |= {"error": type(error).__name__, "frames": traceback.format_tb(error.__traceback__)}
        return orjson.dumps(line, default=str, option=orjson.OPT_UTC_Z).decode()


class Version(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str | None: ...

    @property
    def version(self) -> int | None: ...


class AccessLog:
    """A line for each request. It skips `logging` and writes in batches, to cost two microseconds and not thirty."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._scheduled = False

    def add(self, request_id: str, method: str, path: str, status: int, seconds: float, model: Version | None) -> None:
        fields = {
            "time": datetime.now(UTC),
            "level": "info",
            "message": "request",
            "request_id": request_id,
            "method": method,
            "path": path[:200],
            "status": status,
            "microseconds": int(seconds * 1e6),
        }
        if model:
            fields["model"], fields["name"], fields["version"] = model.id, model.name, model.version
        line = orjson.dumps(fields, option=_LINE)
        if len(self._pending) + len(line) > _ATOMIC_WRITE:
            self.flush()
        self._pending += line
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self._flush_on_time)

    def flush(self) -> None:
        with contextlib.suppress(OSError):  # A full disk or a closed pipe must not fail a request.
            os.write(2, self._pending)
        self._pending.clear()

    def _flush_on_time(self) -> None:
        self._scheduled = False
        self.flush()
