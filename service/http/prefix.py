"""Links that work behind a proxy which serves the API under a path prefix, such as /glm."""

import re

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from service.problems import Problem

# Plain segments only: the prefix is written into pages and headers, where `//host` would name another site.
_PREFIX = re.compile(r"(/[A-Za-z0-9_.~@:+-]+)*")


class UnderPrefix:
    """Puts back the prefix and the scheme that the proxy took off. FastAPI builds /docs and redirects from them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
        if not _PREFIX.fullmatch(prefix):
            raise Problem(400, "X-Forwarded-Prefix must be a plain path, such as /glm. Correct it in the proxy.")
        scope["root_path"], scope["path"] = prefix, prefix + scope["path"]
        if headers.get("x-forwarded-proto") == "https":
            scope["scheme"] = "https"
        await self._app(scope, receive, send)


def link(request: HTTPConnection, path: str) -> str:
    """One of our paths, as the client must ask for it."""
    return f"{request.scope.get('root_path', '')}{path}"
