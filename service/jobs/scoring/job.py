"""A scoring job: checked before it is queued, and run by a worker."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from glm_engine import Files, Model, PredictOptions
from glm_engine.data.sources import row_groups
from glm_engine.data.table import require
from glm_engine.spec import Progress
from service import formats
from service.formats.datasets import opened
from service.formats.values import converters
from service.jobs import rows
from service.jobs.process import Message
from service.jobs.requests import BulkOptions, Scoring
from service.jobs.scoring.batches import scored
from service.jobs.scoring.predictor import BatchPredictor
from service.jobs.scoring.result import ResultFile
from service.jobs.usage import Usage
from service.settings import MIB, Settings
from service.store.folders import Folders, sync

_NO_LIMITS = formats.FileLimits(sys.maxsize, sys.maxsize, sys.maxsize)


def predictor_for(model: Model, request: BulkOptions, keep: Sequence[str], stored: Path | None) -> BatchPredictor:
    """For files, or for a stored data set, which may hold its cells as the text that was uploaded."""
    predictor = BatchPredictor(model, request.options, request.on_error == "null", keep=dict.fromkeys(keep))
    if stored is None:
        return predictor
    with opened(stored, model.needs, model) as (_, conversion):
        kept = converters(stored, list(predictor.keep))
        return replace(predictor, conversion=conversion if conversion.converters else None, keep=kept)


def check(model: Model, options: PredictOptions, keep: Sequence[str], names: Sequence[str]) -> None:
    """Raise what would fail every row: a missing column, or an option that this model cannot serve."""
    require([*model.needs.columns, *keep], names)
    model.predict({name: np.empty(0) for name in model.needs.columns}, options)


def run(settings: Settings, folders: Folders, job: Message, progress: Progress) -> Message:
    """A message for `ScoredFile`."""
    folder, origin, request = folders.work / job["id"], rows.Origin(**job["source"]), Scoring.parse(job["request"])
    with rows.still_there():
        model = Model.from_json((folder / rows.PARENT).read_bytes(), limits=None)
        stored = folders.dataset(origin.dataset) if origin.dataset else None
        predictor = predictor_for(model, request, request.keep, stored)
    if stored:
        files = Files([stored], settings.dask_scheduler if origin.streamed else None)
    else:
        files = rows.find_files(settings, origin.files or "", model)
    # An attempt that has lost its claim may still be writing, so each has a folder of its own.
    for earlier in range(job["attempt"]):
        shutil.rmtree(folder / f"attempt-{earlier}", ignore_errors=True)
    (own := folder / f"attempt-{job['attempt']}").mkdir()
    written, result = own / "scores.part", own / "scores.parquet"
    count, usage = write_scores(predictor, files, written, progress)
    description = formats.ingest(written, result, formats.ReadOptions(), _NO_LIMITS)
    sync(result)
    summary: dict[str, Any] = {"rows": count, "failed_rows": count - usage.rows, "empty_rows": origin.empty_rows}
    summary |= {"unseen_rows": usage.unseen, "extrapolated_rows": usage.extrapolated, "mean": usage.mean}
    return {"file": str(result), "description": description.model_dump(mode="json"), "summary": summary}


def write_scores(predictor: BatchPredictor, files: Files, path: Path, progress: Progress) -> tuple[int, Usage]:
    """Gives the number of rows, and the usage of those that have a prediction."""
    groups = row_groups(files, predictor.columns)
    np.empty(30 * MIB, np.uint8)  # Once this is freed, glibc keeps its heap, and does not map each batch's arrays anew.
    total, usage = sum(group.rows for group in groups), Usage()

    def tables() -> Iterator[pa.Table]:
        nonlocal usage
        done = 0
        progress({"rows": done, "total_rows": total})
        for scores in scored(predictor, groups, files.scheduler):
            done, usage = done + scores.table.num_rows, usage.plus(scores.usage)
            progress({"rows": done, "total_rows": total})
            yield scores.table

    ResultFile(path, predictor.keep).write(tables())
    return total, usage
