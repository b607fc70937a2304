"""Data sets, uploaded or scored: a row each, and a Parquet file."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from glm_engine import listing, quote
from service.problems import Conflict, NotFound
from service.store.database import ID, Database, page
from service.store.folders import Folders, sync
from service.store.jobs import UNFINISHED
from service.store.schema import datasets, jobs

DatasetRecord = sa.Row[Any]


class Datasets:
    def __init__(self, database: Database, folders: Folders) -> None:
        self._database = database
        self._folders = folders

    def add(self, dataset_id: str, file: Path, description: dict[str, Any]) -> DatasetRecord:
        sync(file)
        with self._database.write(announce=False) as connection:
            return insert(connection, self._folders, dataset_id, file, description)

    def get(self, dataset_id: str) -> DatasetRecord:
        with self._database.connect() as connection:
            return _find(connection, dataset_id, sa.select(datasets))

    def page(self, limit: int, after: int | None = None) -> tuple[Sequence[DatasetRecord], int | None]:
        return page(self._database, sa.select(datasets), limit, after)

    def delete(self, dataset_id: str) -> None:
        with self._database.write(announce=False) as connection:
            hold(connection, dataset_id)
            users = sa.select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED), jobs.c.dataset == dataset_id)
            if waiting := connection.scalars(users).all():
                raise Conflict(f"The data set is needed by job {listing(waiting, 3)}. Wait for it, or cancel it.")
            # The file goes first: on a full disk, that makes room for the transaction.
            self._folders.dataset(dataset_id).unlink(missing_ok=True)
            connection.execute(datasets.delete().where(datasets.c.id == dataset_id))


def insert(
    connection: sa.Connection, folders: Folders, dataset_id: str, file: Path, description: dict[str, Any]
) -> DatasetRecord:
    """Keep a file that is already on disk. A transaction that failed may have moved it before."""
    row = {"id": dataset_id, "description": description, "created_at": time.time()}
    record = connection.execute(datasets.insert().values(row).returning(datasets)).one()
    kept = folders.dataset(dataset_id)
    if file.exists():
        file.rename(kept)
    sync(kept, kept.parent)
    return record


def hold(connection: sa.Connection, dataset_id: str) -> DatasetRecord:
    """The data set's row, which nobody else can delete until the transaction ends."""
    return _find(connection, dataset_id, sa.select(datasets).with_for_update())


def _find(connection: sa.Connection, dataset_id: str, query: sa.Select[Any]) -> DatasetRecord:
    if ID.fullmatch(dataset_id) and (record := connection.execute(query.where(datasets.c.id == dataset_id)).first()):
        return record
    raise NotFound(f"There is no data set {quote(dataset_id)}. GET /datasets lists them.")
