"""The HTTP application: the gateway, and behind it the routes that predict and then all the others."""

import asyncio
import contextlib
import gc
import sys
from collections.abc import AsyncIterator
from functools import cached_property

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from service.http.gateway import Gateway
from service.http.routes import predict
from service.http.services import Services

_HEAD_START_SECONDS = 0.05
# More than a batch of requests holds. At the default of 700, the collector would search every batch for garbage.
_OBJECTS_IN_FLIGHT = 10_000
# How long a thread may keep the event loop from the interpreter. The default is 5 ms, at each of its many calls.
_SWITCH_SECONDS = 1e-4


def create_app(services: Services) -> ASGIApp:
    gc.set_threshold(_OBJECTS_IN_FLIGHT)
    sys.setswitchinterval(_SWITCH_SECONDS)
    api = _LateApi()
    router = Router(predict.ROUTES, redirect_slashes=False, default=api, lifespan=api.lifespan)
    return Gateway(router.app, services)


class _LateApi:
    """FastAPI and its routes are a third of the time that a start takes, so they load behind the first predictions."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        del scope["router"]  # FastAPI looks for its own there.
        api = await asyncio.shield(self._loading)
        await api(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, lambda: self._loading)
        yield

    @cached_property
    def _loading(self) -> "asyncio.Task[ASGIApp]":
        return asyncio.create_task(asyncio.to_thread(_load_api))


def _load_api() -> ASGIApp:
    from service.http.api import create_api

    api = create_api()
    gc.freeze()
    return api
