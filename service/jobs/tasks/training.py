"""Checking a request to train or to update, before it is queued."""

from typing import Any

from glm_engine import Spec, Table, check, check_update, needs
from service.formats.json_body import read_json
from service.jobs import promotion, rows
from service.jobs.process import Message
from service.jobs.requests import Training, Updating, training_fields
from service.jobs.results import retagged
from service.jobs.tasks.context import Context


def prepare_training(context: Context) -> Message:
    """Refuse what can be checked cheaply, and leave the job's rows in the folder."""
    body = read_json(context.body(), context.settings.max_nesting)
    fields, table = training_fields(body), body.table
    request = Training.parse(fields)
    asked = {key: value for key, value in fields.items() if key in Spec.model_fields}
    spec, limits = Spec.parse(asked), context.settings.engine_limits
    origin, table = context.locate(request, table, needs(spec, context.column_names(request, table), limits), None)
    resolved = spec if table is None else check(table, spec, limits)
    task = {"spec": spec.model_dump(mode="json", exclude_unset=True)}
    if request.promote:
        promotion.check(request.promote, resolved)
        task["promote"] = request.promote.model_dump()
    return _job(context, resolved, request.name, origin, table, **task)


def prepare_update(context: Context, model_id: str, content_type: str, query: dict[str, str]) -> Message:
    model = context.model(model_id)
    request, table, empty_rows = context.labelled_rows(Updating, model, content_type, query)
    origin, table = context.locate(request, table, model.training_needs, model)
    origin = origin._replace(empty_rows=origin.empty_rows + empty_rows)
    if table is not None:
        check_update(model, table, context.settings.engine_limits)
    model = retagged(model, request.tags)
    context.copy(model, with_curvature=True)
    return _job(context, model.spec, request.name, origin, table, parent=model_id)


def _job(
    context: Context, shown: Spec, name: str | None, origin: rows.Origin, table: Table | None, **task: Any
) -> Message:
    (context.folder / rows.BODY).unlink()
    if table is not None and origin.dataset is None:
        # The version that is served when the fit ends may need any of the other columns.
        others = rows.storable(table, origin.columns) if "promote" in task else []
        rows.keep(table.select(origin.columns + others), context.folder)
    task |= {"name": name, "source": origin._asdict(), "dataset": origin.dataset}
    return {"spec": shown.model_dump(mode="json") | {"name": name}, "task": task}
