"""The worker process: a job in; a fitted model, its verdict or a file of scores out."""

import signal
import threading
import warnings
from time import monotonic
from typing import Any

from glm_engine import FitWarning, Model, Spec, train, update, warm_up
from glm_engine.spec import Progress
from service.jobs import promotion, rows
from service.jobs.process import Message, Parent
from service.jobs.results import fitted
from service.pages.report import aggregate
from service.problems import Conflict
from service.settings import Settings
from service.store.folders import Folders

_PROGRESS_SECONDS = 0.05


def fit(settings: Settings, folders: Folders, job: Message, progress: Progress) -> Message:
    folder, limits = folders.work / job["id"], settings.engine_limits
    parent = Model.from_json((folder / rows.PARENT).read_bytes(), limits=None) if job.get("parent") else None
    origin = rows.Origin(**job["source"])
    data = rows.reopen(settings, folders, folder, origin, parent)
    model = update(parent, data, limits, progress) if parent else train(data, Spec.parse(job["spec"]), limits, progress)
    return fitted(rows.noting_empty_rows(model, origin), job["name"], report=aggregate(model, data))


def score(settings: Settings, folders: Folders, job: Message, progress: Progress) -> Message:
    from service.jobs.scoring.job import run

    return run(settings, folders, job, progress)


_WORK = {"fit": fit, "score": score, "judge": promotion.judge}


class _Worker:
    def __init__(self) -> None:
        self._parent = Parent()
        self._folders = Folders(self._parent.settings.data_dir)
        self._unwanted = False
        self._latest: dict[str, Any] = {}
        self._sent_at = 0.0
        self._sending = threading.Lock()
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_unwanted", True))

    def run(self) -> None:
        # The findings go to the client. They name levels, so not to the log.
        warnings.simplefilter("ignore", FitWarning)
        rows.warm_up()
        self._parent.serve(self._handle, warm_up)

    def _handle(self, job: Message) -> Message:
        self._unwanted, self._latest, self._sent_at = False, {}, 0.0
        try:
            return _WORK[job["kind"]](self._parent.settings, self._folders, job, self._progress)
        finally:
            self._parent.send({"progress": self._latest})
            rows.release_memory()

    def _progress(self, progress: dict[str, Any]) -> None:
        if self._unwanted:
            raise Conflict("The job was cancelled.")
        with self._sending:
            self._latest = progress
            if monotonic() - self._sent_at > _PROGRESS_SECONDS:
                self._sent_at = monotonic()
                self._parent.send({"progress": progress})


if __name__ == "__main__":
    _Worker().run()
