"""Checking a request to score in bulk, and predicting a whole file."""

from typing import Any

from glm_engine import InputError, Model
from service import formats
from service.formats.json_decoding import decode
from service.jobs import rows
from service.jobs.process import Message
from service.jobs.requests import BulkOptions, Scoring
from service.jobs.tasks.context import Context
from service.problems import Conflict


def prepare_scoring(context: Context, model_id: str) -> Message:
    from service.jobs.scoring import job

    model, request = context.model(model_id), Scoring.parse(decode(context.body(), context.settings.max_nesting))
    if (request.dataset is None) == (request.files is None):
        raise InputError("Give the rows as either `dataset` or `files`. To get a data set, upload to /datasets.")
    job.check(model, request.options, request.keep, context.column_names(request, None, model))
    origin = context.origin(request, model.needs)
    context.copy(model, with_curvature=request.needs_covariance)
    (context.folder / rows.BODY).unlink()
    task = {"kind": "score", "model": model_id, "request": request.model_dump(mode="json")}
    return {"spec": None, "task": task | {"source": origin._asdict(), "dataset": origin.dataset}}


def predict_file(
    context: Context, document: bytes, reading: dict[str, str], fields: dict[str, Any], media_type: str
) -> Message:
    from service.jobs.scoring.whole_file import WholeFile

    def require_wanted(_progress: object) -> None:
        if not context.folder.exists():
            raise Conflict("The client has left.")

    context.weigh(len(document))
    model = Model.from_json(document, limits=None)
    request, result = BulkOptions.parse(fields), context.folder / "result"
    with context.file_limits(context.settings.max_decompressed_bytes) as limits:
        file = WholeFile(context.folder / rows.BODY, formats.ReadOptions.parse(reading), limits, model)
    context.weigh(file.description.rows * model.predictor.costs.of(request.options).row_values)
    usage = file.predict(request, require_wanted)
    file.write(list(dict.fromkeys(request.keep)), media_type, result)
    return {"file": str(result), "usage": list(usage)}
