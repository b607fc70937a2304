"""The one layer that every request passes: request id, access, body limit, errors, log and metrics.

It is a single piece of plain ASGI because a one-row prediction has about 80 microseconds in all.
"""

import asyncio
import gc
import itertools
import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from time import perf_counter

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.access import Access
from service.problems import MEDIA_TYPE, Problem, TooLarge, as_problem
from service.services import Services

_SAFE_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_CLIENT_LEFT = 499
_HEAD_START_SECONDS = 0.05


class Gateway:
    """Answers `direct_routes` itself. The app of all the others is built behind the first requests."""

    def __init__(self, build_app: Callable[[], ASGIApp], direct_routes: Sequence[Route], services: Services) -> None:
        self._build_app = build_app
        self._direct = [(route.methods or (), route.path_regex.fullmatch, route) for route in direct_routes]
        self._services = services
        self._settings = services.settings
        self._access = Access(services.settings)
        self._log = logs.AccessLog()
        self._request_ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._live(receive, send)
            return
        began, status = perf_counter(), 0
        method, path = scope["method"], scope["path"]
        headers = dict(scope["headers"][::-1])  # Of two with one name, the routes too read the first.
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _SAFE_REQUEST_ID.fullmatch(request_id):
            request_id = next(self._request_ids)
        scope["services"], scope["request_id"] = self._services, request_id.decode()

        async def reply(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        try:
            self._access.check(path, headers)
            receive = self._limit_body(path, headers, receive)
            for methods, matches, route in self._direct:
                if method in methods and (match := matches(path)):
                    scope["route"], scope["path_params"] = route, match.groupdict()
                    response = await route.endpoint(Request(scope, receive))
                    await response(scope, receive, reply)
                    break
            else:
                await (await asyncio.shield(self._app))(scope, receive, reply)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            problem = as_problem(error) or _defect(error, scope["request_id"])
            if not status:
                await _response(problem, path)(scope, receive, reply)

        seconds = perf_counter() - began
        template = scope["route"].path if "route" in scope else "none"
        self._services.metrics.count(method, template, status, seconds, scope.get("rows", 0))
        if self._settings.access_log:
            self._log.add(scope["request_id"], method, path, status, seconds)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, lambda: self._app)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        self._log.flush()
        await send({"type": "lifespan.shutdown.complete"})

    @cached_property
    def _app(self) -> "asyncio.Task[ASGIApp]":
        def build() -> ASGIApp:
            app = self._build_app()
            gc.freeze()
            return app

        return asyncio.create_task(asyncio.to_thread(build))

    def _limit_body(self, path: str, headers: dict[bytes, bytes], receive: Receive) -> Receive:
        upload = path == "/datasets"
        limit = self._settings.max_upload_bytes if upload else self._settings.max_body_bytes
        if b"transfer-encoding" not in headers:
            if int(headers.get(b"content-length", 0)) > limit:
                raise _too_large(limit, upload)
            return receive
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise _too_large(limit, upload)
            return message

        return counted


def _too_large(limit: int, upload: bool) -> TooLarge:
    remedy = (
        "Send it as Parquet, or raise GLM_MAX_UPLOAD_BYTES."
        if upload
        else "Send fewer rows at a time, upload them to /datasets, or raise GLM_MAX_BODY_BYTES."
    )
    return TooLarge(f"The body is larger than the limit of {limit:,} bytes. {remedy}")


def _defect(error: Exception, request_id: str) -> Problem:
    logs.defect(error, request_id=request_id)
    return Problem(500, f"The server failed unexpectedly. Its log has the cause under request id {request_id}.")


def _response(problem: Problem, path: str) -> Response:
    if path.startswith(("/v1/", "/v2")):  # The Open Inference Protocol has an error form of its own.
        return Response(orjson.dumps({"error": problem.detail}), problem.status, problem.headers, "application/json")
    return Response(orjson.dumps(problem.document()), problem.status, problem.headers, MEDIA_TYPE)
