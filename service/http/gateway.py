"""The one layer that every request passes: request id, access, body limit, errors, log and metrics.

It is a single piece of plain ASGI because a one-row prediction has about 80 microseconds in all.
"""

import asyncio
import gc
import itertools
import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from time import perf_counter

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.http.access import Access
from service.http.services import Services
from service.problems import MEDIA_TYPE, Problem, TooLarge, as_problem

_SAFE_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_REQUEST_ID = b"x-request-id"
_CLIENT_LEFT = 499
_HEAD_START_SECONDS = 0.05


class Gateway:
    """Answers a POST to `direct_routes` itself. The app of all other routes is built behind the first requests."""

    def __init__(self, build_app: Callable[[], ASGIApp], direct_routes: Sequence[Route], services: Services) -> None:
        self._build_app = build_app
        self._direct = direct_routes
        self._direct_route = lru_cache(maxsize=256)(self._find_direct_route)
        self._services = services
        self._settings = services.settings
        self._access = Access(services.settings)
        self._log = logs.AccessLog()
        self._request_ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._live(receive, send)
            return
        began, method, path = perf_counter(), scope["method"], scope["path"]
        headers = dict(scope["headers"][::-1])  # Of two with one name, the routes too read the first.
        request_id = headers.get(_REQUEST_ID)
        if request_id is None or not _SAFE_REQUEST_ID.fullmatch(request_id):
            request_id = next(self._request_ids)
        scope["services"], scope["request_id"] = self._services, request_id.decode()
        scope["headers_by_name"] = headers

        try:
            self._access.check(path, headers, scope["http_version"])
            receive = self._limit_body(path, headers, receive)
            if method == "POST" and (found := self._direct_route(path)):
                scope["route"], scope["path_params"] = found
                body, media_type, header = await found[0].endpoint(Request(scope, receive))
                length, scope["status"] = b"%d" % len(body), 200
                sent = [(b"content-length", length), (b"content-type", media_type.encode()), (_REQUEST_ID, request_id)]
                if header:
                    sent.append((header[0].encode(), header[1].encode()))
                await send({"type": "http.response.start", "status": 200, "headers": sent})
                await send({"type": "http.response.body", "body": body})
            else:
                await (await asyncio.shield(self._app))(scope, receive, _marking(scope, send))
        except ClientDisconnect:
            scope["status"] = _CLIENT_LEFT
        except Exception as error:
            problem = as_problem(error) or _defect(error, scope["request_id"])
            if "status" not in scope:
                await _response(problem, path)(scope, receive, _marking(scope, send))

        seconds, status = perf_counter() - began, scope.get("status", 0)
        template = scope["route"].path if "route" in scope else "none"
        self._services.metrics.count(method, template, status, seconds, scope.get("rows", 0))
        if self._settings.access_log:
            self._log.add(scope["request_id"], method, path, status, seconds)

    def _find_direct_route(self, path: str) -> tuple[Route, dict[str, str]] | None:
        matches = ((route, route.path_regex.fullmatch(path)) for route in self._direct)
        return next(((route, match.groupdict()) for route, match in matches if match), None)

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


def _marking(scope: Scope, send: Send) -> Send:
    """Adds the request id to a reply, and notes its status."""

    async def marked(message: Message) -> None:
        if "status" not in scope:
            scope["status"] = message["status"]
            message["headers"] = [*message["headers"], (_REQUEST_ID, scope["request_id"].encode())]
        await send(message)

    return marked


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
