"""Models, their versions and their pins."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from glm_engine import InputError, quote
from service.problems import Conflict, NotFound
from service.store.database import ID, Database, page
from service.store.folders import Folders
from service.store.jobs import UNFINISHED, Status, stop
from service.store.schema import artifacts, jobs, models, names, tags

Artifact = Literal["model", "curvature", "summary", "report"]

ModelRecord = sa.Row[Any]
"""A model with its fit's state. Of its name, `pinned` is the version at which it is held and `served` that in use."""

_REFERENCE = re.compile(r"([\w.-]{1,100})(?:@(\d{1,9}))?", re.ASCII)
_VERSIONS = models.alias("versions")
_PREFERRED = (
    sa.select(_VERSIONS.c.version)
    .where(_VERSIONS.c.name == names.c.name, _VERSIONS.c.precedence.is_not(None))
    .order_by(_VERSIONS.c.converged.desc(), _VERSIONS.c.precedence.desc())
    .limit(1)
)
_SERVED = sa.func.coalesce(names.c.pinned, _PREFERRED.scalar_subquery()).label("served")
# A model that was not fitted here has no job.
_WITH_JOBS = models.outerjoin(jobs, jobs.c.id == models.c.id)
STATUS = sa.func.coalesce(jobs.c.status, "ready").label("status")
_FINISHED_AT = sa.case((jobs.c.id.is_(None), models.c.created_at), else_=jobs.c.finished_at).label("finished_at")
_PROGRESS = sa.func.coalesce(jobs.c.progress, sa.literal_column("'{}'")).label("progress")
RECORDS = sa.select(
    models, STATUS, _PROGRESS, jobs.c.problem, jobs.c.started_at, _FINISHED_AT, names.c.pinned, _SERVED
).select_from(_WITH_JOBS.outerjoin(names, models.c.name == names.c.name))
_ENTRIES = sa.select(models.c.id, models.c.name, models.c.version, STATUS).select_from(_WITH_JOBS)


class Entry(NamedTuple):
    id: str
    name: str | None
    version: int | None
    status: Status

    @property
    def title(self) -> str:
        """As a person would ask for it."""
        return f"{self.name}@{self.version}" if self.version else self.id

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

    @property
    def converged(self) -> bool:
        return all(finding["code"] != "not_converged" for finding in self.headline["findings"])

    @staticmethod
    def of(result: Mapping[str, Any]) -> "Fitted":
        """From a task's flat result, whose bytes are the artifacts."""
        return Fitted(result["spec"], result["headline"], {k: v for k, v in result.items() if isinstance(v, bytes)})


class Models:
    def __init__(self, database: Database, folders: Folders) -> None:
        self._database = database
        self._folders = folders

    def resolve(self, reference: str) -> Entry:
        """An id, `name@version`, or a name: the version that it serves, or with none ready its newest."""
        with self._database.connect() as connection:
            return _resolve(connection, reference)

    def get(self, model_id: str) -> ModelRecord:
        if not (found := self._database.read(RECORDS.where(models.c.id == model_id))):
            raise _no_model(model_id)
        return found[0]

    def served(self, name: str) -> ModelRecord | None:
        with self._database.connect() as connection:
            return served_record(connection, name)

    def page(
        self,
        limit: int,
        after: int | None = None,
        name: str | None = None,
        status: Status | None = None,
        tags: Iterable[tuple[str, str | None]] = (),
    ) -> tuple[Sequence[ModelRecord], int | None]:
        wanted = [column == value for column, value in ((models.c.name, name), (STATUS, status)) if value]
        return page(self._database, RECORDS.where(*wanted, *starmap(tagged, tags)), limit, after)

    def ready_versions(self, name: str) -> list[int]:
        query = sa.select(models.c.version).where(models.c.name == name, models.c.ready)
        return sorted(row.version for row in self._database.read(query))

    def ready_names(self) -> list[str]:
        query = sa.select(models.c.name).where(models.c.name.is_not(None), models.c.ready).distinct()
        return sorted(row.name for row in self._database.read(query))

    def document(self, model_id: str) -> bytes:
        """The model file of a ready model."""
        if (document := self.artifact(model_id, "model")) is None:
            raise _no_model(model_id)
        return document

    def artifact(self, model_id: str, kind: Artifact) -> bytes | None:
        """None if the model has no such artifact. If it has been deleted, that is an error instead."""
        wanted = sa.and_(artifacts.c.model == models.c.id, artifacts.c.kind == kind)
        query = sa.select(artifacts.c.content).select_from(models.outerjoin(artifacts, wanted))
        if not (found := self._database.read(query.where(models.c.id == model_id))):
            raise _no_model(model_id)
        content: bytes | None = found[0].content
        return content

    def add_ready(self, model_id: str, fitted: Fitted) -> None:
        with self._database.write() as connection:
            self._database.take_turns(connection)
            insert(self._database, connection, model_id, fitted.spec)
            attach(connection, model_id, fitted)

    def cancel(self, reference: str) -> str:
        """Stop a fit, or all the unfinished versions of a name. Returns the id of the newest."""
        with self._database.write() as connection:
            self._database.take_turns(connection)
            stopped = stop(connection, jobs.c.id.in_(sa.select(models.c.id).where(_covered_by(reference))))
            entries = _entries(connection, reference)
        for model_id in stopped:
            self._folders.remove_work(model_id)
        newest = next((entry for entry in entries if entry.id in stopped), entries[0])
        if newest.status != "cancelled":
            raise Conflict(f"The fit has already ended as {newest.status}, so there is nothing to cancel.")
        return newest.id

    def delete(self, reference: str, keep: int | None = None) -> None:
        """Delete one model; or with `keep`, all the versions of a name but that many and the one that it serves."""
        with self._database.write() as connection:
            self._database.take_turns(connection)
            doomed = [_only(connection, reference)] if keep is None else _surplus(connection, reference, keep)
            for entry in doomed:
                connection.execute(jobs.delete().where(jobs.c.id == entry.id))
                connection.execute(models.delete().where(models.c.id == entry.id))
        for entry in doomed:
            self._folders.remove_work(entry.id)
        self._database.shrink()

    def pin(self, name: str, version: int | None) -> None:
        """Hold a name at a ready version, or with None release it."""
        with self._database.write() as connection:
            self._database.take_turns(connection)
            entry = _entries(connection, name if version is None else f"{name}@{version}", most=1)[0]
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
    row = {"id": model_id, "name": name, "version": version, "spec": spec, "created_at": time.time()}
    connection.execute(models.insert(), row | columns)
    if pairs := spec.get("tags"):
        connection.execute(tags.insert(), [{"model": model_id, "key": key, "value": pairs[key]} for key in pairs])


def attach(connection: sa.Connection, model_id: str, fitted: Fitted, **decision: Any) -> None:
    """Make a model ready. Unless a promotion's `decision` says otherwise, its name prefers it to earlier versions."""
    columns = {"spec": fitted.spec, "headline": fitted.headline, "converged": fitted.converged}
    columns |= {"ready": True, "precedence": models.c.version} | decision
    connection.execute(models.update().where(models.c.id == model_id).values(columns))
    rows = [{"model": model_id, "kind": kind, "content": content} for kind, content in fitted.artifacts.items()]
    connection.execute(artifacts.insert(), rows)


def tagged(key: str, value: str | None = None) -> sa.ColumnElement[bool]:
    """Whether a model has this tag, with this value if one is given."""
    found = sa.exists().where(tags.c.model == models.c.id, tags.c.key == key)
    return found if value is None else found.where(tags.c.value == value)


def served_record(connection: sa.Connection, name: str) -> ModelRecord | None:
    return connection.execute(RECORDS.where(models.c.name == name, models.c.version == _SERVED)).first()


def _covered_by(reference: str) -> sa.ColumnElement[bool]:
    """An id and `name@version` cover one model, and a name all its versions."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise _no_model(reference)
    name, version = parts.groups()
    if version:
        return sa.and_(models.c.name == name, models.c.version == int(version))
    return models.c.id == name if ID.fullmatch(name) else models.c.name == name


def _entries(connection: sa.Connection, reference: str, most: int | None = None) -> list[Entry]:
    """The models that a reference covers, newest first."""
    query = _ENTRIES.where(_covered_by(reference)).order_by(models.c.version.desc()).limit(most)
    if not (entries := [Entry(*row) for row in connection.execute(query)]):
        raise _no_model(reference)
    return entries


def _served_version(name: str) -> sa.Select[Any]:
    return sa.select(_SERVED).where(names.c.name == name)


def _resolve(connection: sa.Connection, reference: str) -> Entry:
    served = _ENTRIES.where(_covered_by(reference), models.c.version == _served_version(reference).scalar_subquery())
    if row := connection.execute(served).first():
        return Entry(*row)
    newest = _entries(connection, reference, most=1)[0]
    if newest.name != reference or newest.status != "ready":
        return newest
    if row := connection.execute(served).first():  # It has become ready since the first look.
        return Entry(*row)
    raise Conflict(
        f"The name {quote(reference)} serves no version, since none that is left was promoted. "
        f"Pin one, or ask for it as {reference}@{newest.version}."
    )


def _only(connection: sa.Connection, reference: str) -> Entry:
    """The model to delete. A name never picks among versions, or a retried request would delete a second one."""
    entry, *others = _entries(connection, reference, most=2)
    if others:
        raise Conflict(
            f"The name {quote(reference)} has several versions. Delete one, as {reference}@VERSION; "
            "or set `keep` to N, to delete all but the newest N and the one being served."
        )
    pinned = connection.scalar(sa.select(names.c.pinned).where(names.c.name == entry.name))
    if pinned is not None and pinned == entry.version:
        raise Conflict(f"This version is pinned. Release it first with DELETE /models/{entry.name}/pin.")
    return entry


def _surplus(connection: sa.Connection, name: str, keep: int) -> list[Entry]:
    entries = _entries(connection, name)
    if entries[0].name != name:
        raise InputError("`keep` goes with a name, not with an id or a version. Give the name, or leave `keep` out.")
    served = connection.scalar(_served_version(name))
    return [entry for entry in entries[keep:] if entry.version != served]


def _no_model(reference: str) -> NotFound:
    return NotFound(f"There is no model {quote(reference)}. GET /models lists them.")
