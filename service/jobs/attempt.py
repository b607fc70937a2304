"""One job on one worker."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from service.jobs.process import Child
from service.jobs.trials import TrialRun
from service.logs import event
from service.store.queue import Claim

# For each kind of job, what a message calls it and how to ask less of it.
_WORDS = {"fit": ("fit", "Fit fewer rows, terms or epochs"), "score": ("scoring", "Score fewer rows or columns")}


class BrokenOff(Exception):
    """The attempt is over, with no answer from its worker."""

    def __init__(self, reusable: bool) -> None:
        self.reusable = reusable
        """Whether the worker can take another job."""


@dataclass
class Attempt:
    worker: Child
    claim: Claim
    trial: TrialRun | None
    progress: dict[str, Any] = field(default_factory=dict)
    began: float = field(default_factory=monotonic)

    @property
    def seconds(self) -> float:
        return monotonic() - self.began

    @property
    def words(self) -> tuple[str, str]:
        return _WORDS[self.claim.kind]

    @property
    def subject(self) -> dict[str, Any]:
        """How the log names the job."""
        return {"model" if self.claim.kind == "fit" else "job": self.claim.id}

    def log(self, what: str, **fields: Any) -> None:
        event(f"{self.claim.kind} {what}", **self.subject, **fields)
