"""The blocking part of each request that brings rows or a model. It reads the store and never writes to it."""

import dataclasses
from pathlib import Path
from typing import Any

from pydantic import Field

import glm_engine
from glm_engine import Files, InputError, Model, Needs, Spec, Strict, Table, check, check_update, needs, quote
from service import formats
from service.formats.json_body import JsonBody, is_json, read_json
from service.formats.json_decoding import decode
from service.jobs import rows
from service.jobs.process import Message
from service.jobs.results import fitted
from service.problems import NotFound
from service.settings import Settings
from service.store import Store


class Stock(Strict):
    """Rows that the server already has."""

    dataset: str | None = Field(None, description="The id of an uploaded data set.")
    files: str | None = Field(None, max_length=1000, description="A Parquet glob below GLM_FILES_ROOT.")


class Naming(Strict):
    name: str | None = Spec.model_fields["name"]  # type: ignore[assignment]


class Training(Spec, Stock):
    pass


class Updating(Naming, Stock):
    pass


@dataclasses.dataclass
class Tasks:
    """Each public method takes JSON and returns a message, so that it can run in a thread or in a helper."""

    settings: Settings
    store: Store
    folder: Path

    def prepare_training(self) -> Message:
        """Refuse what can be checked cheaply, and leave the job's rows in the folder."""
        fields, table, target = read_json(self._body(), self.settings.max_nesting)
        if target is not None and fields.get("formula") is None:
            if fields.get("target") not in (None, target):
                raise InputError("With `X` and `y`, the target is `y`. Leave `target` out, or send the rows as `data`.")
            fields["target"] = target
        request = Training.parse(fields)
        asked = {key: value for key, value in fields.items() if key not in Stock.model_fields}
        spec = Spec.parse(asked)
        source, table = self._locate(request, table, needs(spec, self._column_names(request, table)), None)
        resolved = spec if table is None else check(table, spec, self.settings.engine_limits)
        return self._job(resolved, request.name, source, table, spec=spec.model_dump(mode="json", exclude_unset=True))

    def prepare_update(self, model_id: str, content_type: str, query: dict[str, str]) -> Message:
        model = self._model(model_id)
        fields, table = self._labelled_rows(model, content_type, query)
        request = Updating.parse({key: query[key] for key in query.keys() & Naming.model_fields} | fields)
        self._column_names(request, table)
        source, table = self._locate(request, table, model.training_needs, model)
        if table is not None:
            check_update(model, table, self.settings.engine_limits)
        # A copy, so that the job does not depend on its parent being kept.
        (self.folder / rows.PARENT).write_bytes(model.to_json(with_curvature=True))
        return self._job(model.spec, request.name, source, table, parent=model_id)

    def evaluate(self, model_id: str, content_type: str, query: dict[str, str]) -> Message:
        model = self._model(model_id)
        fields, table = self._labelled_rows(model, content_type, query)
        request = Stock.parse(fields)
        self._column_names(request, table)
        source, table = self._locate(request, table, model.training_needs, model)
        return {"model": model_id, **model.evaluate(self._reopen(source, model) if table is None else table)}

    def ingest(self, query: dict[str, str]) -> Message:
        options = formats.ReadOptions.parse(query)
        kept = self.folder / "dataset.parquet"
        description = formats.ingest(self.folder / rows.BODY, kept, options, self.settings.file_limits)
        return {"file": str(kept), "description": description.model_dump(mode="json")}

    def import_model(self, name: str | None) -> Message:
        body = self._body()
        decode(body, self.settings.max_nesting)
        return fitted(Model.from_json(body), Naming.parse({"name": name}).name)

    def export(self, model_id: str, form: str) -> Message:
        model = self._model(model_id)
        if form == "json":
            return {"content": model.to_json(with_curvature=True)}
        return {"content": glm_engine.to_onnx(model) if form == "onnx" else glm_engine.to_sql(model).encode()}

    def _body(self) -> bytes:
        file = self.folder / rows.BODY
        body = file.read_bytes()
        file.unlink()
        return body

    def _model(self, model_id: str) -> Model:
        if (document := self.store.models.artifact(model_id, "model")) is None:
            raise NotFound(f"Model {model_id} has just been deleted.")
        return Model.from_json(document, lambda: self.store.models.artifact(model_id, "curvature"))

    def _labelled_rows(
        self, model: Model, content_type: str, query: dict[str, str]
    ) -> tuple[dict[str, Any], Table | None]:
        body = self._body()
        if is_json(content_type, body):
            parsed = read_json(body, self.settings.max_nesting)
            return parsed.fields, _with_target(parsed, model)
        options = formats.ReadOptions.parse({key: query[key] for key in query.keys() - Naming.model_fields})
        limits = dataclasses.replace(self.settings.file_limits, decompressed_bytes=self.settings.max_body_bytes)
        return {}, formats.read(body, options, limits, model.training_needs, model)

    def _column_names(self, stock: Stock, table: Table | None) -> list[str]:
        if sum(source is not None for source in (table, stock.dataset, stock.files)) != 1:
            raise InputError("Give the rows in exactly one way: `data`, `X` with `y`, `dataset` or `files`.")
        if table is not None:
            return list(table.names)
        if stock.dataset is not None:
            return list(self._description(stock.dataset)["columns"])
        return rows.column_names(rows.find_files(self.settings, stock.files or "")[0])

    def _description(self, dataset: str) -> Any:
        try:
            return self.store.datasets.get(dataset).description
        except NotFound:
            raise InputError(f"There is no data set {quote(dataset)}. Upload the file to /datasets first.") from None

    def _locate(
        self, stock: Stock, table: Table | None, wanted: Needs, model: Model | None
    ) -> tuple[rows.Source, Table | None]:
        """The source, and its rows unless they are too many to hold."""
        source = rows.Source(list(wanted.columns), list(wanted.labels), stock.dataset, stock.files)
        if stock.dataset is None:
            return source, table
        if self._description(stock.dataset)["rows"] * len(wanted.columns) > self.settings.stream_cells:
            return source._replace(streamed=True), None
        return source, Table.of(self._reopen(source, model))

    def _reopen(self, source: rows.Source, model: Model | None) -> Table | Files:
        return rows.reopen(self.settings, self.store.folders, self.folder, source, model)

    def _job(self, shown: Spec, name: str | None, source: rows.Source, table: Table | None, **task: Any) -> Message:
        if table is not None and source.dataset is None:
            rows.keep(table.select(source.columns), self.folder)
        task |= {"name": name, "source": source._asdict(), "dataset": source.dataset}
        return {"spec": shown.model_dump(mode="json") | {"name": name}, "task": task}


def _with_target(body: JsonBody, model: Model) -> Table | None:
    """`y` under the name by which the model knows its target."""
    if body.table is None or body.target is None or not (target := model.spec.target):
        return body.table
    known, given = ([names] if isinstance(names, str) else names for names in (target, body.target))
    if len(known) != len(given):
        raise InputError(f"Each row of `y` must hold {len(known)} value(s), as in training, not {len(given)}.")
    return body.table.with_columns({name: body.table[sent] for name, sent in zip(known, given, strict=True)})
