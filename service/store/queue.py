"""The queue: the `status` column of the jobs table, claimed by pools of workers under a lease."""

import bisect
import contextlib
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.problems import Problem, Unavailable
from service.settings import Settings
from service.store import datasets, models
from service.store.database import Database
from service.store.folders import Folders, sync
from service.store.jobs import UNFINISHED, Kind
from service.store.models import Fitted
from service.store.promotion import Verdict, decide
from service.store.schema import fit_times, jobs, pools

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
    kind: Kind
    attempt: int
    deaths: int
    task: dict[str, Any]

    def update(self, **values: Any) -> sa.Update:
        held = (jobs.c.id == self.id, jobs.c.status == "running", jobs.c.attempts == self.attempt)
        return jobs.update().where(*held).values(values)


class ScoredFile(NamedTuple):
    """The result of a scoring job."""

    file: str
    """In its work folder, and on disk."""
    description: dict[str, Any]
    summary: dict[str, Any]


Outcome = Fitted | ScoredFile | Problem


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

    def submit(
        self, job_id: str, spec: dict[str, Any] | None, task: dict[str, Any], idempotency: Idempotency | None
    ) -> str:
        """Put the job and its work folder on disk. Returns its id, or that of the job which this request repeats.

        A fit has the `spec` of the model that it will make. Any other task names its `kind` and its `model`.
        """
        folder, dataset = self._folders.work / job_id, task.get("dataset")
        sync(*folder.iterdir(), folder, folder.parent)
        row = {"id": job_id, "kind": task.get("kind", "fit"), "model": task.get("model", job_id), "dataset": dataset}
        row |= {"status": "queued", "task": task, "progress": {}, "input_bytes": self._input_bytes(job_id, task)}
        if idempotency:
            row |= {"idempotency_key": idempotency.key, "fingerprint": idempotency.fingerprint}
        with self._database.write() as connection:
            self._database.take_turns(connection)
            if earlier := self._admit(connection, idempotency):
                return earlier
            if dataset:
                datasets.hold(connection, dataset)
            connection.execute(jobs.insert(), row | {"created_at": time.time()})
            if spec is not None:
                models.insert(self._database, connection, job_id, spec, dataset=dataset, parent=task.get("parent"))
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
            query = sa.select(jobs.c.id, jobs.c.fingerprint).where(jobs.c.idempotency_key == idempotency.key)
            if earlier := connection.execute(query).first():
                if earlier.fingerprint != idempotency.fingerprint:
                    raise Problem(422, "This Idempotency-Key was used for a different request. Send a new key.")
                return str(earlier.id)
        waiting = connection.execute(sa.select(sa.func.count()).where(jobs.c.status == "queued")).scalar_one()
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
            taken = jobs.update().where(jobs.c.id == job_id)
            taken = taken.values(status="running", owner=pool, attempts=jobs.c.attempts + 1, started_at=time.time())
            row = connection.execute(taken.returning(jobs.c.kind, jobs.c.attempts, jobs.c.deaths, jobs.c.task)).one()
        return Claim(job_id, *row)

    def report(self, claim: Claim, progress: dict[str, Any]) -> bool:
        """Record the progress, and tell whether the claim still holds."""
        with self._database.write(announce=False) as connection:
            return bool(connection.execute(claim.update(progress=progress)).rowcount)

    def finish(
        self,
        claim: Claim,
        outcome: Outcome,
        progress: dict[str, Any],
        seconds: float,
        verdict: Verdict | None = None,
    ) -> bool:
        """End the job, unless the claim is lost. If the `verdict` is `Outdated`, nothing changes."""
        ending: dict[str, Any] = {"status": "ready", "progress": progress, "owner": None, "finished_at": time.time()}
        if isinstance(outcome, Problem):
            ending |= {"status": "failed", "problem": outcome.document()}
        elif isinstance(outcome, ScoredFile):
            ending["result"] = outcome.summary
        with self._database.write(announce=False) as connection:
            self._database.take_turns(connection)
            if not connection.execute(claim.update(**ending)).rowcount:
                return False
            if isinstance(outcome, Fitted):
                decision = decide(connection, claim.id, verdict, outcome.converged) if verdict else {}
                models.attach(connection, claim.id, outcome, **decision)
            elif isinstance(outcome, ScoredFile):
                datasets.insert(connection, self._folders, claim.id, Path(outcome.file), outcome.description)
            if claim.kind == "fit":
                self._time_fit(connection, ending["status"], seconds)
            self._database.notify(connection)
        if isinstance(outcome, Problem):
            self._folders.discard(claim.id)
        else:
            self._folders.remove_work(claim.id)
        self._database.changes.announce()  # Only now, so that a client who waited finds its rows gone.
        return True

    def _time_fit(self, connection: sa.Connection, status: str, seconds: float) -> None:
        bucket = {"status": status, "bucket": bisect.bisect_left(FIT_SECONDS_BOUNDS, seconds)}
        sums = {"fits": fit_times.c.fits + 1, "seconds": fit_times.c.seconds + seconds}
        connection.execute(self._database.upsert(fit_times, bucket | {"fits": 1, "seconds": seconds}, **sums))

    def release(self, claim: Claim, deaths: int) -> None:
        with self._database.write() as connection:
            connection.execute(claim.update(**_REQUEUED, deaths=deaths))

    def renew(self, pool: str, workers: int, held: Collection[str]) -> dict[str, float]:
        """Renew a pool's lease on these jobs, give up its others, and return when each pool last did the same."""
        sign = {"workers": workers, "seen_at": time.time()}
        with self._database.write(announce=False) as connection:
            connection.execute(self._database.upsert(pools, {"id": pool} | sign, **sign))
            # A claim can be committed although its reply was lost.
            connection.execute(_requeue(pool).where(jobs.c.id.not_in(held)))
            owners = connection.scalars(sa.select(jobs.c.owner).where(jobs.c.status == "running"))
            return dict.fromkeys(owners, 0.0) | {row.id: row.seen_at for row in connection.execute(sa.select(pools))}

    def retire(self, pool: str) -> int:
        """Forget a pool that has stopped or died, and queue its jobs again."""
        with self._database.write() as connection:
            connection.execute(pools.delete().where(pools.c.id == pool))
            return connection.execute(_requeue(pool)).rowcount

    def sweep(self) -> None:
        """Delete the work folders that a crash left behind."""
        for folder in self._folders.work.iterdir():
            job = self._database.read(sa.select(jobs.c.status).where(jobs.c.id == folder.name))
            with contextlib.suppress(FileNotFoundError):
                # A folder without a job may belong to a request in flight, on any machine.
                idle = time.time() - max(path.stat().st_mtime for path in (folder, *folder.glob("*")))
                if job[0].status not in UNFINISHED if job else idle > _ABANDONED_SECONDS:
                    self._folders.remove_work(folder.name)

    def depths(self) -> dict[str, int]:
        counts = sa.select(jobs.c.status, sa.func.count().label("waiting"))
        counts = counts.where(jobs.c.status.in_(UNFINISHED)).group_by(jobs.c.status)
        return dict.fromkeys(UNFINISHED, 0) | {row.status: row.waiting for row in self._database.read(counts)}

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
    job = sa.select(jobs.c.id).where(jobs.c.status == "queued").limit(1)
    if small:
        job = job.where(jobs.c.input_bytes <= small.input_bytes, jobs.c.attempts <= small.attempts)
        job = job.order_by(jobs.c.attempts, jobs.c.input_bytes)
    return job.order_by(jobs.c.position)


def _requeue(pool: str) -> sa.Update:
    return jobs.update().where(jobs.c.status == "running", jobs.c.owner == pool).values(_REQUEUED)
