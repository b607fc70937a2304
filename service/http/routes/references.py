"""Work on the model that an id, a name or `name@version` stands for, while its versions come and go."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from service.http.services import Services
from service.problems import Problem
from service.store.models import Entry

T = TypeVar("T")


async def on_model(shared: Services, reference: str, work: Callable[[Entry], Awaitable[T]]) -> T:
    """If the model is deleted under `work`, start again with the version that has the name now."""
    model = await asyncio.to_thread(shared.store.models.resolve, reference)
    while True:
        try:
            return await work(model)
        except Problem as problem:
            if problem.status != HTTPStatus.NOT_FOUND:
                raise
            tried, model = model, await asyncio.to_thread(shared.store.models.resolve, reference)
            if model.id == tried.id:
                raise


async def on_ready_model(shared: Services, reference: str, work: Callable[[str], Awaitable[T]]) -> T:
    """The same for a model that must be ready. `work` gets its id."""

    def checked(model: Entry) -> Awaitable[T]:
        model.require_ready()
        return work(model.id)

    return await on_model(shared, reference, checked)
