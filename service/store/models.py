"""Models, their versions and their pins."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from glm_engine import InputError, quote
from service.problems import Conflict, NotFound
from service.store.database import ID, Database, page
from service.store.folders import Folders
from service.store.schema import artifacts, models, names

Status = Literal["queued", "running", "ready", "failed", "cancelled"]
Artifact = Literal["model", "curvature", "summary", "report"]
UNFINISHED = ("queued", "running")

ModelRecord = sa.Row[Any]
"""A row of the `models` table, with `pinned`: the version at which its name is held."""

_REFERENCE = re.compile(r"([\w.-]{1,100})(?:@(\d{1,9}))?", re.ASCII)
_WITH_NAMES = models.outerjoin(names, models.c.name == names.c.name)
_RECORDS = sa.select(*(c for c in models.c if c.name != "task"), names.c.pinned).select_from(_WITH_NAMES)
_ENTRIES = sa.select(models.c.id, models.c.name, models.c.version, models.c.status)


class Entry(NamedTuple):
    id: str
    name: str | None
    version: int | None
    status: Status

    def require_ready(self) -> None:
        if self.status in UNFINISHED:
            raise Conflict(f"Model {self.id} is {self.status}, not ready. Wait with GET /models/{self.id}?wait=60.")
        if self.status != "ready":
            raise Conflict(f"Model {self.id} is not ready: its status is {self.status}. See GET /models/{self.id}.")


class Fitted(NamedTuple):
    """What is stored of a ready model."""

    spec: dict[str, Any]
    headline: dict[str, Any]
    """The small part of the summary, for lists."""
    artifacts: Mapping[str, bytes]

    @staticmethod
    def of(result: Mapping[str, Any]) -> "Fitted":
        """From a task's flat result, whose bytes are the artifacts."""
        return Fitted(result["spec"], result["headline"], {k: v for k, v in result.items() if isinstance(v, bytes)})


class Models:
    def __init__(self, database: Database, folders: Folders) -> None:
        self._database = database
        self._folders = folders

    def resolve(self, reference: str) -> Entry:
        """An id, `name@version`, or a name: its pinned version, else its newest ready one, else its newest."""
        with self._database.connect() as connection:
            return _resolve(connection, reference)

    def get(self, model_id: str) -> ModelRecord:
        if not (found := self._database.read(_RECORDS.where(models.c.id == model_id))):
            raise _no_model(model_id)
        return found[0]

    def page(
        self, limit: int, after: int | None = None, name: str | None = None, status: Status | None = None
    ) -> tuple[Sequence[ModelRecord], int | None]:
        wanted = [column == value for column, value in ((models.c.name, name), (models.c.status, status)) if value]
        return page(self._database, _RECORDS.where(*wanted), limit, after)

    def ready_versions(self, name: str) -> list[int]:
        query = sa.select(models.c.version).where(models.c.name == name, models.c.status == "ready")
        return sorted(row.version for row in self._database.read(query))

    def artifact(self, model_id: str, kind: Artifact) -> bytes | None:
        query = sa.select(artifacts.c.content).where(artifacts.c.model == model_id, artifacts.c.kind == kind)
        return next((row.content for row in self._database.read(query)), None)

    def add_ready(self, model_id: str, fitted: Fitted) -> None:
        with self._database.write() as connection:
            insert(self._database, connection, model_id, fitted.spec, status="ready", finished_at=time.time())
            attach(connection, model_id, fitted)

    def cancel(self, model_id: str) -> None:
        unfinished = models.update().where(models.c.id == model_id, models.c.status.in_(UNFINISHED))
        with self._database.write() as connection:
            connection.execute(unfinished.values(status="cancelled", owner=None, finished_at=time.time()))
            status = _resolve(connection, model_id).status
        if status != "cancelled":
            raise Conflict(f"The fit has already ended as {status}, so there is nothing to cancel.")
        self._folders.remove_work(model_id)

    def delete(self, reference: str) -> None:
        with self._database.write() as connection:
            self._database.take_turns(connection)
            entry = _resolve(connection, reference)
            pin = connection.scalar(sa.select(names.c.pinned).where(names.c.name == entry.name))
            if pin is not None and pin == entry.version:
                raise Conflict(f"This version is pinned. Release it first with DELETE /models/{entry.name}/pin.")
            connection.execute(models.delete().where(models.c.id == entry.id))
        self._folders.remove_work(entry.id)

    def pin(self, name: str, version: int | None) -> None:
        """Hold a name at a ready version, or with None release it."""
        with self._database.write() as connection:
            self._database.take_turns(connection)
            entry = _resolve(connection, name if version is None else f"{name}@{version}")
            if entry.name != name:
                raise NotFound(f"There is no model named {quote(name)}. A pin takes a name, not an id or a version.")
            if version is not None:
                entry.require_ready()
            connection.execute(names.update().where(names.c.name == name).values(pinned=version))


def insert(database: Database, connection: sa.Connection, model_id: str, spec: dict[str, Any], **columns: Any) -> None:
    """Add a row, as the next version of its name if it has one."""
    version = None
    if name := spec.get("name"):
        if ID.fullmatch(name):
            raise InputError(f"The name {quote(name)} has the form of an id. Choose another.")
        count = database.upsert(names, {"name": name, "last_version": 1}, last_version=names.c.last_version + 1)
        version = connection.scalar(count.returning(names.c.last_version))
    row = {"id": model_id, "name": name, "version": version, "spec": spec, "progress": {}, "created_at": time.time()}
    connection.execute(models.insert(), row | columns)


def attach(connection: sa.Connection, model_id: str, fitted: Fitted) -> None:
    connection.execute(
        models.update().where(models.c.id == model_id), {"spec": fitted.spec, "headline": fitted.headline}
    )
    rows = [{"model": model_id, "kind": kind, "content": content} for kind, content in fitted.artifacts.items()]
    connection.execute(artifacts.insert(), rows)


def _resolve(connection: sa.Connection, reference: str) -> Entry:
    if parts := _REFERENCE.fullmatch(reference):
        name, version = parts.groups()
        named = _ENTRIES.where(models.c.name == name)
        if version:
            queries = [named.where(models.c.version == int(version))]
        elif ID.fullmatch(name):
            queries = [_ENTRIES.where(models.c.id == name)]
        else:
            pin = sa.select(names.c.pinned).where(names.c.name == name).scalar_subquery()
            newest = named.order_by(models.c.version.desc()).limit(1)
            served = newest.where(
                models.c.status == "ready", models.c.version == sa.func.coalesce(pin, models.c.version)
            )
            queries = [served, newest]
        for query in queries:
            if row := connection.execute(query).first():
                return Entry(*row)
    raise _no_model(reference)


def _no_model(reference: str) -> NotFound:
    return NotFound(f"There is no model {quote(reference)}. GET /models lists them.")
