"""Jobs as a client sees them. `queue.py` hands them to the workers."""

import time
from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa

from glm_engine import quote
from service.problems import Conflict, NotFound
from service.store.database import ID, Database, page
from service.store.folders import Folders
from service.store.schema import jobs

Kind = Literal["fit", "score"]
Status = Literal["queued", "running", "ready", "failed", "cancelled"]
UNFINISHED = ("queued", "running")

JobRecord = sa.Row[Any]


class Jobs:
    def __init__(self, database: Database, folders: Folders) -> None:
        self._database = database
        self._folders = folders

    def get(self, job_id: str) -> JobRecord:
        if ID.fullmatch(job_id) and (found := self._database.read(sa.select(jobs).where(jobs.c.id == job_id))):
            return found[0]
        raise NotFound(f"There is no job {quote(job_id)}. GET /jobs lists them.")

    def page(
        self, limit: int, after: int | None = None, kind: Kind | None = None, status: Status | None = None
    ) -> tuple[Sequence[JobRecord], int | None]:
        wanted = [column == value for column, value in ((jobs.c.kind, kind), (jobs.c.status, status)) if value]
        return page(self._database, sa.select(jobs).where(*wanted), limit, after)

    def cancel(self, job_id: str) -> None:
        if self.get(job_id).status in UNFINISHED:
            with self._database.write() as connection:
                stop(connection, jobs.c.id == job_id)
        if (status := self.get(job_id).status) != "cancelled":
            raise Conflict(f"The job has already ended as {status}, so there is nothing to cancel.")
        self._folders.discard(job_id)

    def delete(self, job_id: str) -> None:
        """Stop a scoring job and forget it. A data set that it has made stays."""
        if self.get(job_id).kind == "fit":
            raise Conflict(f"A fit's record lasts as long as its model. Use DELETE /models/{job_id}.")
        with self._database.write() as connection:
            status = connection.scalar(jobs.delete().where(jobs.c.id == job_id).returning(jobs.c.status))
        if status in UNFINISHED:
            self._folders.discard(job_id)


def stop(connection: sa.Connection, which: sa.ColumnElement[bool]) -> Sequence[str]:
    """Cancel those of these jobs that are unfinished, and give their ids."""
    unfinished = jobs.update().where(which, jobs.c.status.in_(UNFINISHED))
    cancelling = unfinished.values(status="cancelled", owner=None, finished_at=time.time())
    return connection.scalars(cancelling.returning(jobs.c.id)).all()
