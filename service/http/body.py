"""A request's body: in memory for a prediction, and otherwise streamed into a work folder."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from service.http.services import Services, services
from service.jobs.process import Message
from service.jobs.rows import BODY

_WRITE_BYTES = 2**20
# More than this may be megabytes, which take milliseconds to copy.
_FEW_CHUNKS = 16


async def read(receive: Receive) -> bytes:
    """As `request.body()`, which goes through a generator at several times the cost."""
    chunks, more = [], True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        more = message.get("more_body", False)
    return b"".join(chunks) if len(chunks) < _FEW_CHUNKS else await asyncio.to_thread(b"".join, chunks)


@dataclass
class Received:
    shared: Services
    folder: Path
    size: int = 0
    keep: bool = False
    """Whether the folder outlasts the request."""

    @property
    def id(self) -> str:
        return self.folder.name

    async def run(self, task: str, **arguments: Any) -> Message:
        """Run one of `service.jobs.tasks` on the body."""
        return await self.shared.helpers.run(task, self.folder, self.size, **arguments)

    def digest(self) -> str:
        with (self.folder / BODY).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def append(self, chunks: list[bytes]) -> None:
        with (self.folder / BODY).open("ab") as file:
            file.writelines(chunks)


@contextlib.asynccontextmanager
async def receive(request: Request) -> AsyncIterator[Received]:
    shared = services(request)
    received = Received(shared, await asyncio.to_thread(shared.store.folders.new_work))
    try:
        chunks, written = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            received.size += len(chunk)
            if received.size - written >= _WRITE_BYTES:
                await asyncio.to_thread(received.append, chunks)
                chunks, written = [], received.size
        await asyncio.to_thread(received.append, chunks)
        yield received
    finally:
        if not received.keep:
            await asyncio.to_thread(shared.store.folders.remove_work, received.id)
