"""Routes for which FastAPI's own work would be most of the time."""

from collections.abc import Callable
from typing import Any

from fastapi.routing import APIRoute
from starlette.routing import compile_path


class DirectRoute(APIRoute):
    """FastAPI documents it, and the gateway calls it. The endpoint takes the request and returns a response."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        extra = options.get("openapi_extra") or {}
        given = extra.get("parameters", [])
        absent = [name for name in compile_path(path)[2] if all(name != known["name"] for known in given)]
        implied = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in absent]
        options["openapi_extra"] = extra | {"parameters": implied + given}
        super().__init__(path, endpoint, **options)
