"""Streams a request's body into a work folder, so that no upload is held in memory."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import Request

from service.http.services import Services, services
from service.jobs.process import Message
from service.jobs.rows import BODY

_WRITE_BYTES = 2**20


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
        """Run a method of `service.jobs.tasks.Tasks` on the body."""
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
