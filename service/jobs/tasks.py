"""The blocking part of each request that brings rows or a model. It reads the store and never writes to it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import glm_engine
from glm_engine import Files, InputError, Model, Needs, Spec, Table, check, check_update, needs, quote
from service import formats
from service.formats.json_body import is_json, read_json
from service.formats.json_decoding import decode
from service.jobs import promotion, rows
from service.jobs.process import Message
from service.jobs.requests import (
    BulkOptions,
    Renaming,
    Scoring,
    StoredRows,
    Training,
    Updating,
    training_fields,
    with_target,
)
from service.jobs.results import fitted, retagged
from service.jobs.tariff import combined, table_file
from service.pages.report import stored_report
from service.problems import Conflict, NotFound, TooLarge
from service.settings import Settings
from service.store import Store

SMALL_BYTES = 512 * 1024


class Heavy(Exception):
    """The task turns out to be too large for a thread, and has changed nothing yet."""


Request = TypeVar("Request", bound=StoredRows)


@dataclasses.dataclass
class Tasks:
    """Each public method takes JSON and returns a message, so that it can run in a thread or in a helper."""

    settings: Settings
    store: Store
    folder: Path
    in_helper: bool

    def prepare_training(self) -> Message:
        """Refuse what can be checked cheaply, and leave the job's rows in the folder."""
        body = read_json(self._body(), self.settings.max_nesting)
        fields, table = training_fields(body), body.table
        request = Training.parse(fields)
        asked = {key: value for key, value in fields.items() if key in Spec.model_fields}
        spec, limits = Spec.parse(asked), self.settings.engine_limits
        origin, table = self._locate(request, table, needs(spec, self._column_names(request, table), limits), None)
        resolved = spec if table is None else check(table, spec, limits)
        task = {"spec": spec.model_dump(mode="json", exclude_unset=True)}
        if request.promote:
            promotion.check(request.promote, resolved)
            task["promote"] = request.promote.model_dump()
        return self._job(resolved, request.name, origin, table, **task)

    def prepare_update(self, model_id: str, content_type: str, query: dict[str, str]) -> Message:
        model = self._model(model_id)
        request, table, empty_rows = self._labelled_rows(Updating, model, content_type, query)
        origin, table = self._locate(request, table, model.training_needs, model)
        origin = origin._replace(empty_rows=origin.empty_rows + empty_rows)
        if table is not None:
            check_update(model, table, self.settings.engine_limits)
        model = retagged(model, request.tags)
        self._copy(model, with_curvature=True)
        return self._job(model.spec, request.name, origin, table, parent=model_id)

    def prepare_scoring(self, model_id: str) -> Message:
        from service.jobs.scoring import job

        model, request = self._model(model_id), Scoring.parse(decode(self._body(), self.settings.max_nesting))
        if (request.dataset is None) == (request.files is None):
            raise InputError("Give the rows as either `dataset` or `files`. To get a data set, upload to /datasets.")
        job.check(model, request.options, request.keep, self._column_names(request, None, model))
        origin = self._origin(request, model.needs)
        self._copy(model, with_curvature=request.needs_covariance)
        (self.folder / rows.BODY).unlink()
        task = {"kind": "score", "model": model_id, "request": request.model_dump(mode="json")}
        return {"spec": None, "task": task | {"source": origin._asdict(), "dataset": origin.dataset}}

    def predict_file(
        self, document: bytes, reading: dict[str, str], fields: dict[str, Any], media_type: str
    ) -> Message:
        from service.jobs.scoring.whole_file import WholeFile

        def require_wanted(_progress: object) -> None:
            if not self.folder.exists():
                raise Conflict("The client has left.")

        self._weigh(len(document))
        model = Model.from_json(document, limits=None)
        request, result = BulkOptions.parse(fields), self.folder / "result"
        with self._file_limits(self.settings.max_decompressed_bytes) as limits:
            file = WholeFile(self.folder / rows.BODY, formats.ReadOptions.parse(reading), limits, model)
        self._weigh(file.description.rows * model.predictor.costs.of(request.options).row_values)
        usage = file.predict(request, require_wanted)
        file.write(list(dict.fromkeys(request.keep)), media_type, result)
        return {"file": str(result), "usage": list(usage)}

    def ingest(self, query: dict[str, str]) -> Message:
        options = formats.ReadOptions.parse(query)
        kept = self.folder / "dataset.parquet"
        with self._file_limits(self.settings.max_decompressed_bytes) as limits:
            description = formats.ingest(self.folder / rows.BODY, kept, options, limits)
        return {"file": str(kept), "description": description.model_dump(mode="json")}

    def import_model(self, **fields: Any) -> Message:
        body, request = self._body(), Renaming.parse(fields)
        decode(body, self.settings.max_nesting)
        return fitted(retagged(Model.from_json(body, limits=self.settings.engine_limits), request.tags), request.name)

    def combine(self) -> Message:
        fields = decode(self._body(), self.settings.max_nesting)
        return combined(fields, self.store.models, self._model, self.settings.engine_limits)

    def rating_table(self, model_id: str, query: dict[str, Any]) -> Message:
        return {"content": table_file(self._model(model_id), query)}

    def export(self, model_id: str, form: str) -> Message:
        model = self._model(model_id)
        if form == "json":
            return {"content": model.to_json(with_curvature=True)}
        return {"content": glm_engine.to_onnx(model) if form == "onnx" else glm_engine.to_sql(model).encode()}

    def report(self, model_id: str, is_live: bool = False) -> Message:
        return {"content": stored_report(self._model(model_id), self.store, model_id, is_live).encode()}

    def _weigh(self, size: float) -> None:
        if size > SMALL_BYTES and not self.in_helper:
            raise Heavy

    @contextlib.contextmanager
    def _file_limits(self, most_bytes: int) -> Iterator[formats.FileLimits]:
        """A small file may unpack into a large one."""
        size = most_bytes if self.in_helper else min(most_bytes, 4 * SMALL_BYTES)
        try:
            yield dataclasses.replace(self.settings.file_limits, decompressed_bytes=size)
        except TooLarge:
            self._weigh(math.inf)
            raise

    def _body(self) -> bytes:
        return (self.folder / rows.BODY).read_bytes()

    def _model(self, model_id: str) -> Model:
        document = self.store.models.document(model_id)
        self._weigh(len(document))
        return self._load(model_id, document)

    def _copy(self, model: Model, with_curvature: bool) -> None:
        """So that the job does not depend on this model being kept."""
        (self.folder / rows.PARENT).write_bytes(model.to_json(with_curvature))

    def _load(self, model_id: str, document: bytes) -> Model:
        return Model.from_json(document, lambda: self.store.models.artifact(model_id, "curvature"), limits=None)

    def _labelled_rows(
        self,
        shape: type[Request],
        model: Model,
        content_type: str,
        query: dict[str, str],
        needs: Callable[[Request, Sequence[str]], Needs] | None = None,
    ) -> tuple[Request, Table | None, int]:
        """With a file as the body, the request's own fields come in the query, among the file's options.

        Also gives the number of empty rows that the file held.
        """
        body, own = self._body(), {key: query[key] for key in query.keys() & shape.model_fields}
        reading = {key: query[key] for key in query.keys() - own}
        options, empty_rows = formats.ReadOptions.parse(formats.with_charset(reading, content_type)), 0
        if is_json(content_type, body):
            parsed = read_json(body, self.settings.max_nesting)
            request, table = shape.parse(own | parsed.fields), with_target(parsed, model)
        else:
            with self._file_limits(self.settings.max_body_bytes) as limits:
                request = shape.parse(own)
                wanted = partial(needs, request) if needs else None
                table, empty_rows = formats.read_labelled(body, options, limits, model, wanted)
        request.require_one_source(table)
        return request, table, empty_rows

    def _column_names(self, stored: StoredRows, table: Table | None, model: Model | None = None) -> list[str]:
        stored.require_one_source(table)
        if table is not None:
            return list(table.names)
        if stored.dataset is not None:
            return list(self._description(stored.dataset)["columns"])
        return rows.find_files(self.settings, stored.files or "", model).names

    def _description(self, dataset: str) -> Any:
        try:
            return self.store.datasets.get(dataset).description
        except NotFound:
            raise InputError(f"There is no data set {quote(dataset)}. Upload the file to /datasets first.") from None

    def _locate(
        self, stored: StoredRows, table: Table | None, wanted: Needs, model: Model | None
    ) -> tuple[rows.Origin, Table | None]:
        """The origin, and its rows unless they are too many to hold."""
        origin = self._origin(stored, wanted)
        if stored.dataset is None or origin.streamed:
            return origin, table
        self._weigh(self._description(stored.dataset)["rows"] * len(wanted.columns))
        return origin, Table.of(self._reopen(origin, model))

    def _origin(self, stored: StoredRows, wanted: Needs) -> rows.Origin:
        origin = rows.Origin(list(wanted.columns), list(wanted.labels), stored.dataset, stored.files)
        if stored.files is not None:
            rows.find_files(self.settings, stored.files)
        if stored.dataset is None:
            return origin
        description = formats.Description.model_validate(self._description(stored.dataset))
        streamed = description.rows * len(wanted.columns) > self.settings.stream_cells
        return origin._replace(
            streamed=streamed, dataset_version=description.format_version, empty_rows=description.empty_rows
        )

    def _reopen(self, origin: rows.Origin, model: Model | None) -> Table | Files:
        return rows.reopen(self.settings, self.store.folders, self.folder, origin, model)

    def _job(self, shown: Spec, name: str | None, origin: rows.Origin, table: Table | None, **task: Any) -> Message:
        (self.folder / rows.BODY).unlink()
        if table is not None and origin.dataset is None:
            # The version that is served when the fit ends may need any of the other columns.
            others = rows.storable(table, origin.columns) if "promote" in task else []
            rows.keep(table.select(origin.columns + others), self.folder)
        task |= {"name": name, "source": origin._asdict(), "dataset": origin.dataset}
        return {"spec": shown.model_dump(mode="json") | {"name": name}, "task": task}
