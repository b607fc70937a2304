"""The one layer that every request passes: request id, access, the body's size and encoding, errors, log and metrics.

It is a single piece of plain ASGI because a one-row prediction has about 80 microseconds in all.
"""

import itertools
import re
import secrets
from collections.abc import Awaitable
from time import perf_counter

import orjson
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.http.access import Access
from service.http.intake import Intake
from service.http.services import Services
from service.pages.problems import problem_page
from service.problems import MEDIA_TYPE, Problem, as_problem

_SAFE_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_REQUEST_ID = b"x-request-id"
_CLIENT_LEFT = 499


class Gateway:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services
        self._access = Access(services.settings)
        self._intake = Intake(services.settings)
        self._log = logs.AccessLog() if services.settings.access_log else None
        self._request_ids = map(f"{secrets.token_hex(6)}-%x".encode().__mod__, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            if self._log:
                self._log.flush()
            return
        began, method, path = perf_counter(), scope["method"], scope["path"]
        headers = dict(scope["headers"][::-1])  # Of two with one name, the routes too read the first.
        request_id = headers.get(_REQUEST_ID)
        if request_id is None or not _SAFE_REQUEST_ID.fullmatch(request_id):
            request_id = next(self._request_ids)
        scope["services"], scope["request_id"] = self._services, request_id.decode()
        scope["headers_by_name"] = headers
        status = 0

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message["headers"], (_REQUEST_ID, request_id)]
            return send(message)

        try:
            self._access.check(path, headers, scope["http_version"])
            await self._app(scope, self._intake.checked(path, headers, receive), send_with_id)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            problem = as_problem(error) or _defect(error, scope["request_id"])
            if not status:
                await _response(problem, path, headers)(scope, receive, send_with_id)

        seconds = perf_counter() - began
        template = scope["route"].path if "route" in scope else "none"
        metrics, model, usage = self._services.metrics, scope.get("model"), scope.get("usage")
        metrics.count(method, template, status, seconds, usage.rows if usage else 0)
        if model:
            metrics.models.count(model, usage, refused=400 <= status != _CLIENT_LEFT)
        if self._log:
            self._log.add(scope["request_id"], method, path, status, seconds, model)


def _defect(error: Exception, request_id: str) -> Problem:
    logs.defect(error, request_id=request_id)
    return Problem(500, f"The server failed unexpectedly. Its log has the cause under request id {request_id}.")


def _response(problem: Problem, path: str, headers: dict[bytes, bytes]) -> Response:
    if headers.get(b"sec-fetch-dest") == b"document":  # A browser's window. Some programs, too, accept text/html.
        return problem_page(problem, path)
    if path.startswith(("/v1/", "/v2")):  # The Open Inference Protocol has an error form of its own.
        return Response(orjson.dumps({"error": problem.detail}), problem.status, problem.headers, "application/json")
    return Response(orjson.dumps(problem.document()), problem.status, problem.headers, MEDIA_TYPE)
