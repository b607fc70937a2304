"""How short fits get past long ones.

Nothing in a request tells how long its fit will take. So while every worker is on a long fit, a spare worker gives the
small jobs in the queue a trial each. A job that outlasts its trial goes back to its place in the queue.
"""

from service.jobs.process import Child
from service.settings import MIB
from service.store.queue import Queue, Small

LONG_FIT_SECONDS = 1.0
"""Behind fits that are shorter than this, the queue moves quickly enough."""

# The spare works beside the others, so it must not take the memory that they need.
_MOST_INPUT_BYTES = 16 * MIB
_MOST_MEMORY = 512 * MIB
# A second trial, since the first may have been cut short.
CANDIDATES = Small(_MOST_INPUT_BYTES, attempts=1)
_UNTRIED = Small(_MOST_INPUT_BYTES, attempts=0)

# Processor time, because a fit gets little of it on a busy machine. The most leaves room to compile a kernel.
_LEAST_SECONDS = 1.0
_MOST_SECONDS = 15.0


class TrialRun:
    def __init__(self, worker: Child, queue: Queue) -> None:
        self._worker = worker
        self._queue = queue
        self._seconds_before = worker.processor_seconds()
        self._memory_before = worker.memory()

    def is_over(self) -> bool:
        seconds = self._worker.processor_seconds() - self._seconds_before
        memory = self._worker.memory() - self._memory_before
        if seconds > _MOST_SECONDS or memory > _MOST_MEMORY:
            return True
        return seconds > _LEAST_SECONDS and self._queue.holds(_UNTRIED)
