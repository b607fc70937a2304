"""What a task works with: the request's body, the store, and the ways to read models and rows from them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from glm_engine import Files, InputError, Model, Needs, Table, quote
from service import formats
from service.formats.json_body import is_json, read_json
from service.jobs import rows
from service.jobs.requests import StoredRows, with_target
from service.problems import NotFound, TooLarge
from service.settings import Settings
from service.store import Store

SMALL_BYTES = 512 * 1024


class Heavy(Exception):
    """The task turns out to be too large for a thread, and has changed nothing yet."""


Request = TypeVar("Request", bound=StoredRows)


@dataclasses.dataclass
class Context:
    """`folder` holds the request's body, and keeps what its job will need."""

    settings: Settings
    store: Store
    folder: Path
    in_helper: bool

    def weigh(self, size: float) -> None:
        if size > SMALL_BYTES and not self.in_helper:
            raise Heavy

    @contextlib.contextmanager
    def file_limits(self, most_bytes: int) -> Iterator[formats.FileLimits]:
        """A small file may unpack into a large one."""
        size = most_bytes if self.in_helper else min(most_bytes, 4 * SMALL_BYTES)
        try:
            yield dataclasses.replace(self.settings.file_limits, decompressed_bytes=size)
        except TooLarge:
            self.weigh(math.inf)
            raise

    def body(self) -> bytes:
        return (self.folder / rows.BODY).read_bytes()

    def model(self, model_id: str) -> Model:
        document = self.store.models.document(model_id)
        self.weigh(len(document))
        return self._load(model_id, document)

    def copy(self, model: Model, with_curvature: bool) -> None:
        """So that the job does not depend on this model being kept."""
        (self.folder / rows.PARENT).write_bytes(model.to_json(with_curvature))

    def _load(self, model_id: str, document: bytes) -> Model:
        return Model.from_json(document, lambda: self.store.models.artifact(model_id, "curvature"), limits=None)

    def labelled_rows(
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
        body, own = self.body(), {key: query[key] for key in query.keys() & shape.model_fields}
        reading = {key: query[key] for key in query.keys() - own}
        options, empty_rows = formats.ReadOptions.parse(formats.with_charset(reading, content_type)), 0
        if is_json(content_type, body):
            parsed = read_json(body, self.settings.max_nesting)
            request, table = shape.parse(own | parsed.fields), with_target(parsed, model)
        else:
            with self.file_limits(self.settings.max_body_bytes) as limits:
                request = shape.parse(own)
                wanted = partial(needs, request) if needs else None
                table, empty_rows = formats.read_labelled(body, options, limits, model, wanted)
        request.require_one_source(table)
        return request, table, empty_rows

    def column_names(self, stored: StoredRows, table: Table | None, model: Model | None = None) -> list[str]:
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

    def locate(
        self, stored: StoredRows, table: Table | None, wanted: Needs, model: Model | None
    ) -> tuple[rows.Origin, Table | None]:
        """The origin, and its rows unless they are too many to hold."""
        origin = self.origin(stored, wanted)
        if stored.dataset is None or origin.streamed:
            return origin, table
        self.weigh(self._description(stored.dataset)["rows"] * len(wanted.columns))
        return origin, Table.of(self.reopen(origin, model))

    def origin(self, stored: StoredRows, wanted: Needs) -> rows.Origin:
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

    def reopen(self, origin: rows.Origin, model: Model | None) -> Table | Files:
        return rows.reopen(self.settings, self.store.folders, self.folder, origin, model)

    def asked(
        self,
        shape: type[Request],
        model: Model,
        needs: Callable[[Request, Sequence[str]], Needs],
        content_type: str,
        query: dict[str, Any],
    ) -> tuple[Request, Table | Files]:
        """The request and its rows. `needs` says which of the rows' columns to read."""
        request, table, _ = self.labelled_rows(shape, model, content_type, query, needs)
        origin, table = self.locate(request, table, needs(request, self.column_names(request, table, model)), model)
        if table is None:
            self.weigh(math.inf)
        return request, self.reopen(origin, model) if table is None else table
