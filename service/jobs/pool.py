"""Keeps workers alive, gives them the queue's jobs, and holds the lease on those jobs.

Only the pool talks to the database. It knows for certain whether its workers live, so a slow worker never loses
a job, and a worker of low priority never holds a lock.
"""

import contextlib
import logging
import math
import secrets
import signal
import threading
import time
from functools import partial
from time import monotonic
from typing import Any

from service.jobs import trials
from service.jobs.attempt import Attempt, BrokenOff
from service.jobs.process import TICK_SECONDS, Child, Died, Message
from service.jobs.supervisor import Supervisor
from service.logs import defect, event
from service.problems import DiskFull, NotFound, Problem, Unavailable
from service.settings import Settings
from service.store import Store
from service.store.models import Fitted
from service.store.promotion import Outdated, Verdict
from service.store.queue import Claim, Outcome, ScoredFile

MOST_DEATHS = 3
_ABORT_SECONDS = 1.0
_SWEEP_SECONDS = 300
_STORE_DOWN = (Unavailable, DiskFull)


class Pool:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._queue = store.queue
        self._models = store.models
        self._changes = store.changes
        self._id = secrets.token_hex(8)
        self._claiming = threading.Lock()
        self._jobs: list[Claim] = []
        self._deadline = math.inf
        self._stopping = False
        self._stopped = threading.Event()
        self._long_fits: set[Child] = set()
        spawn = partial(Child, "service.jobs.worker", settings, settings.fit_nice)
        supervisor = partial(Supervisor, spawn=spawn, stopped=lambda: self._draining)
        self._slots = [supervisor("worker", use=partial(self._feed, spare=False)) for _ in range(settings.fit_workers)]
        self._spare = supervisor("spare worker", use=partial(self._feed, spare=True))
        self._lease = threading.Thread(target=self._keep_lease, daemon=True)

    def start(self) -> None:
        for slot in self._slots:
            slot.start()
        if self._slots:
            self._lease.start()

    def set_deadline(self) -> None:
        """Give the jobs a last while, in which requests may still wait for them."""
        self._deadline = min(self._deadline, monotonic() + self._settings.drain_seconds)

    def stop(self) -> None:
        """Take no more jobs. Those that are not done by the deadline go back to the queue."""
        self.set_deadline()
        self._stopping = True
        if self._slots:
            self._changes.announce()
            for slot in (*self._slots, self._spare):
                slot.join()
            self._stopped.set()
            self._lease.join()
            with contextlib.suppress(*_STORE_DOWN):
                self._queue.retire(self._id)

    @property
    def _draining(self) -> bool:
        return self._stopping or monotonic() > self._deadline

    @property
    def _blocked(self) -> bool:
        """Whether every worker is on a long fit. Whoever sets a single worker wants one fit at a time, even so."""
        return len(self._long_fits) == len(self._slots) > 1

    def _feed(self, worker: Child, spare: bool) -> None:
        while not worker.receive():  # It is still starting.
            if self._draining:
                return
        event("worker ready", pid=worker.pid)
        while not self._draining:
            seen = self._changes.count
            worker.receive(0)
            if not (claim := self._claim(spare)):
                self._changes.wait(seen)
                continue
            try:
                if not self._run(Attempt(worker, claim, trials.TrialRun(worker, self._queue) if spare else None)):
                    return
            finally:
                self._long_fits.discard(worker)
                with self._claiming:
                    self._jobs.remove(claim)

    def _claim(self, spare: bool) -> Claim | None:
        if spare and not self._blocked:
            return None
        with self._claiming, contextlib.suppress(*_STORE_DOWN):
            if claim := self._queue.claim(self._id, trials.CANDIDATES if spare else None):
                self._jobs.append(claim)
            return claim
        return None

    def _run(self, attempt: Attempt) -> bool:
        """See one job through, and tell whether the worker can take another."""
        claim = attempt.claim
        attempt.log("started", pid=attempt.worker.pid, request_id=claim.task["request_id"])
        try:
            outcome = _outcome(claim, self._ask(attempt))
            while True:
                with contextlib.suppress(Outdated):
                    self._finish(attempt, outcome, self._compare(attempt, outcome))
                    return True
        except BrokenOff as end:
            return end.reusable
        except Died as death:
            self._count_death(attempt, death)
            raise

    def _ask(self, attempt: Attempt, **step: Any) -> Message:
        """The worker's answer, unless the job has to be broken off first."""
        worker, claim, checked = attempt.worker, attempt.claim, monotonic()
        worker.send({"id": claim.id, "kind": claim.kind, "attempt": claim.attempt, **claim.task, **step})
        while (message := worker.receive()) is None or "progress" in message:
            attempt.progress = (message and message["progress"]) or attempt.progress
            if monotonic() - checked >= TICK_SECONDS:
                checked = monotonic()
                self._check(attempt)
        return message

    def _check(self, attempt: Attempt) -> None:
        worker = attempt.worker
        if monotonic() > self._deadline:
            raise BrokenOff(reusable=False)
        if excess := self._over_limit(attempt):
            worker.end()
            self._finish(attempt, Problem(422, excess))
            raise BrokenOff(reusable=False)
        if not self._still_wanted(attempt):
            raise BrokenOff(reusable=_abort(worker))
        if attempt.trial and attempt.trial.is_over():
            raise BrokenOff(reusable=self._put_back(attempt))
        if not attempt.trial and attempt.seconds > trials.LONG_FIT_SECONDS:
            self._note_long_fit(worker)

    def _compare(self, attempt: Attempt, outcome: Outcome) -> Verdict | None:
        """With `promote`: the new model against the version that is served now, which may differ from a moment ago."""
        if not (isinstance(outcome, Fitted) and attempt.claim.task.get("promote")):
            return None
        served_id, served = self._served(attempt)
        answer = self._ask(attempt, kind="judge", new=outcome.artifacts["model"], **served)
        if "problem" in answer:
            return Verdict(served_id, False, answer["problem"]["detail"], attempt.claim.task["promote"])
        return Verdict(served_id, **answer)

    def _served(self, attempt: Attempt) -> tuple[str | None, Message]:
        while True:
            with contextlib.suppress(NotFound, Unavailable):
                if not (record := self._models.served(attempt.claim.task["name"])):
                    return None, {}
                return record.id, {"served": self._models.document(record.id), "served_version": record.version}
            time.sleep(TICK_SECONDS)
            self._check(attempt)

    def _note_long_fit(self, worker: Child) -> None:
        self._long_fits.add(worker)
        if self._blocked and self._queue.holds(trials.CANDIDATES):
            self._spare.start()

    def _put_back(self, attempt: Attempt) -> bool:
        """The work must have stopped before another worker may use the job's folder."""
        reusable = _abort(attempt.worker)
        if not reusable:
            attempt.worker.end()
        with contextlib.suppress(*_STORE_DOWN):
            self._queue.release(attempt.claim, attempt.claim.deaths)
        attempt.log("put back")
        return reusable

    def _over_limit(self, attempt: Attempt) -> str | None:
        work, less = attempt.words
        if attempt.seconds > (most := self._settings.max_fit_seconds):
            return f"The {work} passed its time limit of {most:g} seconds. {less}, or raise GLM_MAX_FIT_SECONDS."
        if attempt.worker.memory() > (most := self._settings.max_fit_bytes):
            return f"The {work} passed its memory limit of {most:,} bytes. {less}, or raise GLM_MAX_FIT_BYTES."
        return None

    def _still_wanted(self, attempt: Attempt) -> bool:
        with contextlib.suppress(*_STORE_DOWN):
            return self._queue.report(attempt.claim, attempt.progress)
        return True

    def _count_death(self, attempt: Attempt, death: Died) -> None:
        # Whoever kills every process may reach the worker first. That is a restart, and must not count.
        time.sleep(0.5)
        if self._draining:
            return
        if (deaths := attempt.claim.deaths + 1) < MOST_DEATHS:
            with contextlib.suppress(*_STORE_DOWN):
                self._queue.release(attempt.claim, deaths)
            return
        work, less = attempt.words
        detail = (
            f"The worker died {MOST_DEATHS} times during this {work}, last of {death}. "
            f"The usual cause is a lack of memory. {less}, or give the server more."
        )
        self._finish(attempt, Problem(422, detail))

    def _finish(self, attempt: Attempt, outcome: Outcome, verdict: Verdict | None = None) -> None:
        """A result is kept until the store can take it."""
        seconds = attempt.seconds
        while monotonic() <= self._deadline + _ABORT_SECONDS:
            try:
                if self._queue.finish(attempt.claim, outcome, attempt.progress, seconds, verdict):
                    status = "failed" if isinstance(outcome, Problem) else "ready"
                    attempt.log("ended", status=status, seconds=round(seconds, 3))
                return
            except _STORE_DOWN as problem:
                event("result not stored yet", logging.WARNING, **attempt.subject, cause=problem.detail)
                time.sleep(1)
            except Exception as error:
                if isinstance(error, Outdated) or isinstance(outcome, Problem):
                    raise
                defect(error, **attempt.subject)
                outcome = Problem(422, "The database refused the result. If it is a very large model, fit fewer terms.")

    def _renew(self) -> dict[str, float]:
        with self._claiming, contextlib.suppress(*_STORE_DOWN):
            # A worker that is being replaced counts, or a cancelled fit could make the server look unready.
            return self._queue.renew(self._id, len(self._slots), [claim.id for claim in self._jobs])
        return {}

    def _keep_lease(self) -> None:
        """Renew our lease, and take back the jobs of pools whose lease we have watched stand still.

        Only our own clock is read, and only time in which the database answered counts. So neither a wrong clock
        on another machine nor an outage makes a living pool look dead.
        """
        watched: dict[tuple[str, float], float] = {}
        swept = -math.inf
        while True:
            try:
                renewals, now = self._renew(), monotonic()
                watched = {renewal: watched.get(renewal, now) for renewal in renewals.items()}
                for (pool, _), since in watched.items():
                    if now - since > self._settings.lease_seconds and (jobs := self._queue.retire(pool)):
                        event("jobs reclaimed", logging.WARNING, jobs=jobs)
                if now - swept > _SWEEP_SECONDS:
                    self._queue.sweep()
                    swept = now
            except _STORE_DOWN:
                watched = {}
            except Exception as error:
                defect(error)
            if self._stopped.wait(self._settings.lease_seconds / 6):
                return


def _abort(worker: Child) -> bool:
    """Ask the worker to drop its job, and tell whether it did so in time."""
    worker.signal(signal.SIGUSR1)
    deadline = monotonic() + _ABORT_SECONDS
    while monotonic() < deadline:
        if (message := worker.receive()) and "progress" not in message:
            return True
    return False


def _outcome(claim: Claim, message: Message) -> Outcome:
    if "problem" in message:
        return Problem.from_document(message["problem"])
    return Fitted.of(message) if claim.kind == "fit" else ScoredFile(**message)
