"""The queue: the `status` column of the models table, claimed by pools of workers under a lease."""

import bisect
import contextlib
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.problems import Problem, Unavailable
from service.settings import Settings
from service.store import datasets
from service.store.database import Database
from service.store.folders import Folders, sync
from service.store.models import UNFINISHED, Fitted, attach, insert
from service.store.schema import fit_times, models, pools

FIT_SECONDS_BOUNDS = (0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0)
_ABANDONED_SECONDS = 3600
_REQUEUED: dict[str, Any] = {"status": "queued", "owner": None, "progress": {}, "started_at": None}


class Idempotency(NamedTuple):
    key: str
    fingerprint: str
    """A digest of the request, to tell a retry from a key used twice."""


class Claim(NamedTuple):
    """One attempt at a job. Once the job is cancelled or claimed again, nothing done in its name has any effect."""

    id: str
    attempt: int
    deaths: int
    task: dict[str, Any]

    def update(self, **values: Any) -> sa.Update:
        held = (models.c.id == self.id, models.c.status == "running", models.c.attempts == self.attempt)
        return models.update().where(*held).values(values)


class Small(NamedTuple):
    """The queued jobs that have at most this much input, and have been started at most this often."""

    input_bytes: int
    attempts: int


class Queue:
    def __init__(self, database: Database, folders: Folders, settings: Settings) -> None:
        self._database = database
        self._folders = folders
        self._settings = settings

    def admit(self, idempotency: Idempotency | None) -> str | None:
        """The job that this request already made, if any. Otherwise, refuses it if the queue is full."""
        with self._database.connect() as connection:
            return self._admit(connection, idempotency)

    def submit(self, job_id: str, spec: dict[str, Any], task: dict[str, Any], idempotency: Idempotency | None) -> str:
        """Put the job and its work folder on disk. Returns its id, or that of the job which this request repeats."""
        folder = self._folders.work / job_id
        sync(*folder.iterdir(), folder, folder.parent)
        columns = {"status": "queued", "task": task, "dataset": task.get("dataset"), "parent": task.get("parent")}
        columns["input_bytes"] = self._input_bytes(job_id, task)
        if idempotency:
            columns |= {"idempotency_key": idempotency.key, "fingerprint": idempotency.fingerprint}
        with self._database.write() as connection:
            self._database.take_turns(connection)
            if earlier := self._admit(connection, idempotency):
                return earlier
            if dataset := task.get("dataset"):
                datasets.hold(connection, dataset)
            insert(self._database, connection, job_id, spec, **columns)
        return job_id

    def _input_bytes(self, job_id: str, task: dict[str, Any]) -> int | None:
        if task.get("source", {}).get("files"):
            return None
        files = list((self._folders.work / job_id).iterdir())
        if dataset := task.get("dataset"):
            files.append(self._folders.dataset(dataset))
        with contextlib.suppress(FileNotFoundError):  # The data set has just been deleted, which `submit` reports.
            return sum(file.stat().st_size for file in files)
        return None

    def _admit(self, connection: sa.Connection, idempotency: Idempotency | None) -> str | None:
        if idempotency:
            query = sa.select(models.c.id, models.c.fingerprint).where(models.c.idempotency_key == idempotency.key)
            if earlier := connection.execute(query).first():
                if earlier.fingerprint != idempotency.fingerprint:
                    raise Problem(422, "This Idempotency-Key was used for a different request. Send a new key.")
                return str(earlier.id)
        waiting = connection.execute(sa.select(sa.func.count()).where(models.c.status == "queued")).scalar_one()
        if waiting >= self._settings.max_queue:
            detail = f"The queue is full, with {waiting} jobs waiting. Try again later, or raise GLM_MAX_QUEUE."
            raise Problem(429, detail, headers={"Retry-After": "5"})
        return None

    def holds(self, small: Small | None = None) -> bool:
        """Whether a job waits. While the database is down, none can be had."""
        with contextlib.suppress(Unavailable):
            return bool(self._database.read(_next_job(small)))
        return False

    def claim(self, pool: str, small: Small | None = None) -> Claim | None:
        if not self.holds(small):
            return None
        with self._database.write(announce=False) as connection:
            if (job_id := connection.scalar(_next_job(small).with_for_update(skip_locked=True))) is None:
                return None
            taken = models.update().where(models.c.id == job_id)
            taken = taken.values(status="running", owner=pool, attempts=models.c.attempts + 1, started_at=time.time())
            row = connection.execute(taken.returning(models.c.attempts, models.c.deaths, models.c.task)).one()
        return Claim(job_id, *row)

    def report(self, claim: Claim, progress: dict[str, Any]) -> bool:
        """Record the progress, and tell whether the claim still holds."""
        with self._database.write(announce=False) as connection:
            return bool(connection.execute(claim.update(progress=progress)).rowcount)

    def finish(self, claim: Claim, outcome: Fitted | Problem, progress: dict[str, Any], seconds: float) -> bool:
        """End the job, unless the claim is lost."""
        status, problem = ("failed", outcome.document()) if isinstance(outcome, Problem) else ("ready", None)
        ending = claim.update(status=status, problem=problem, progress=progress, owner=None, finished_at=time.time())
        bucket = {"status": status, "bucket": bisect.bisect_left(FIT_SECONDS_BOUNDS, seconds)}
        sums = {"fits": fit_times.c.fits + 1, "seconds": fit_times.c.seconds + seconds}
        with self._database.write(announce=False) as connection:
            if not connection.execute(ending).rowcount:
                return False
            if isinstance(outcome, Fitted):
                attach(connection, claim.id, outcome)
            connection.execute(self._database.upsert(fit_times, bucket | {"fits": 1, "seconds": seconds}, **sums))
            self._database.notify(connection)
        self._folders.remove_work(claim.id)
        self._database.changes.announce()  # Only now, so that a client who waited finds its rows gone.
        return True

    def release(self, claim: Claim, deaths: int) -> None:
        with self._database.write() as connection:
            connection.execute(claim.update(**_REQUEUED, deaths=deaths))

    def renew(self, pool: str, workers: int, jobs: Collection[str]) -> dict[str, float]:
        """Renew a pool's lease on these jobs, give up its others, and return when each pool last did the same."""
        sign = {"workers": workers, "seen_at": time.time()}
        with self._database.write(announce=False) as connection:
            connection.execute(self._database.upsert(pools, {"id": pool} | sign, **sign))
            # A claim can be committed although its reply was lost.
            connection.execute(_requeue(pool).where(models.c.id.not_in(jobs)))
            owners = connection.scalars(sa.select(models.c.owner).where(models.c.status == "running"))
            return dict.fromkeys(owners, 0.0) | {row.id: row.seen_at for row in connection.execute(sa.select(pools))}

    def retire(self, pool: str) -> int:
        """Forget a pool that has stopped or died, and queue its jobs again."""
        with self._database.write() as connection:
            connection.execute(pools.delete().where(pools.c.id == pool))
            return connection.execute(_requeue(pool)).rowcount

    def sweep(self) -> None:
        """Delete the work folders that a crash left behind."""
        for folder in self._folders.work.iterdir():
            job = self._database.read(sa.select(models.c.status).where(models.c.id == folder.name))
            with contextlib.suppress(FileNotFoundError):
                # A folder without a job may belong to a request in flight, on any machine.
                idle = time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("*")))
                if job[0].status not in UNFINISHED if job else idle > _ABANDONED_SECONDS:
                    self._folders.remove_work(folder.name)

    def depths(self) -> dict[str, int]:
        counts = sa.select(models.c.status, sa.func.count().label("jobs"))
        counts = counts.where(models.c.status.in_(UNFINISHED)).group_by(models.c.status)
        return dict.fromkeys(UNFINISHED, 0) | {row.status: row.jobs for row in self._database.read(counts)}

    def living_workers(self) -> int:
        recent = pools.c.seen_at > time.time() - self._settings.lease_seconds
        return sum(row.workers for row in self._database.read(sa.select(pools.c.workers).where(recent)))

    def fit_times(self, status: str) -> tuple[list[int], float]:
        """How many fits fell in each bucket, and their seconds in all."""
        rows = self._database.read(sa.select(fit_times).where(fit_times.c.status == status))
        fits = {row.bucket: row.fits for row in rows}
        return [fits.get(at, 0) for at in range(len(FIT_SECONDS_BOUNDS) + 1)], sum(row.seconds for row in rows)


def _next_job(small: Small | None) -> sa.Select[Any]:
    """The oldest; or of the small ones, that which is likeliest to be short."""
    job = sa.select(models.c.id).where(models.c.status == "queued").limit(1)
    if small:
        job = job.where(models.c.input_bytes <= small.input_bytes, models.c.attempts <= small.attempts)
        job = job.order_by(models.c.attempts, models.c.input_bytes)
    return job.order_by(models.c.position)


def _requeue(pool: str) -> sa.Update:
    return models.update().where(models.c.status == "running", models.c.owner == pool).values(_REQUEUED)
