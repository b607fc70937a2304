"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

import contextlib
import importlib
import logging
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa

from service.logs import event
from service.problems import DiskFull, Problem, Unavailable
from service.store.changes import Changes
from service.store.schema import REVISION

ID = re.compile(r"[0-9a-f]{24}")
_CHANNEL = "glm_changes"
_SQLITE_NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
_POSTGRES_NO_SPACE = "53100"
_POSTGRES_READ_ONLY = "25006"
_SQLITE_BUSY_SECONDS = 30
# No prepared statements: behind a pooler such as PgBouncer, each transaction may reach another session.
_POSTGRES_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "prepare_threshold": None}
_INCREMENTAL_VACUUM = 2
# 16 MiB. Other writers get their turn between such steps.
_PAGES_FREED_AT_ONCE = 4096


class Database:
    def __init__(self, url: str | None, default_file: Path) -> None:
        self.changes = Changes()
        address = _address(url) if url else sa.URL.create("sqlite", database=str(default_file))
        self.embedded = address.drivername == "sqlite"
        self.engine = sa.create_engine(
            address,
            json_serializer=lambda value: orjson.dumps(value).decode(),
            json_deserializer=orjson.loads,
            hide_parameters=True,
            pool_pre_ping=not self.embedded,
            connect_args={"timeout": _SQLITE_BUSY_SECONDS} if self.embedded else _POSTGRES_OPTIONS,
        )
        if self.embedded:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
        # SQLite's writers poll for their turn; those of one process can simply queue.
        self._turn = threading.Lock() if self.embedded else contextlib.nullcontext()

    def read(self, query: sa.Executable) -> Sequence[sa.Row[Any]]:
        with self.connect() as connection:
            return connection.execute(query).all()

    @contextlib.contextmanager
    def write(self, announce: bool = True) -> Iterator[sa.Connection]:
        """A transaction that is on disk when the block ends."""
        with self._turn, self.connect() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            if announce:
                self.notify(connection)
            connection.commit()
        if announce:
            self.changes.announce()

    @contextlib.contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError) as error:
            raise _explain(getattr(error, "orig", None)) from error
        except sa.exc.InternalError as error:
            if getattr(error.orig, "sqlstate", None) != _POSTGRES_READ_ONLY:
                raise
            self.engine.dispose()  # After a failover, only a new connection reaches the new primary.
            raise Unavailable("The database is read-only, so nothing was stored. Try again shortly.") from error

    def notify(self, connection: sa.Connection) -> None:
        """Tell other machines of a change, when this transaction commits."""
        if not self.embedded:
            connection.exec_driver_sql(f"NOTIFY {_CHANNEL}")

    def take_turns(self, connection: sa.Connection) -> None:
        """Run the rest of this transaction apart from all others that ask the same. SQLite's always do."""
        if not self.embedded:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock(hashtext('{_CHANNEL}'))")

    def upsert(self, table: sa.Table, row: dict[str, Any], **changes: Any) -> Any:
        """A statement that inserts `row`, or else applies `changes` to the row with its key."""
        dialect = importlib.import_module(f"sqlalchemy.dialects.{self.engine.name}")
        return dialect.insert(table).values(row).on_conflict_do_update(index_elements=table.primary_key, set_=changes)

    def shrink(self) -> None:
        """Give the space of deleted rows back to the disk. PostgreSQL's autovacuum sees to its own."""
        if not self.embedded:
            return
        # The rows are gone whatever happens here, and the next call frees what this one leaves.
        with contextlib.suppress(Problem, sqlite3.OperationalError), self.connect() as connection:
            file = connection.connection
            free_pages = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            for _ in range(0, free_pages, _PAGES_FREED_AT_ONCE):
                with self._turn:
                    file.executescript(f"PRAGMA incremental_vacuum({_PAGES_FREED_AT_ONCE})")
            try:
                # Writers wait while this waits for readers, of which one may be a long backup.
                file.executescript("PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                file.execute(f"PRAGMA busy_timeout={1000 * _SQLITE_BUSY_SECONDS}")

    def migrate(self) -> None:
        self._upgrade_tables()
        if self.embedded:
            self._allow_shrinking()

    def _allow_shrinking(self) -> None:
        """SQLite must rewrite a file once before it can free pages. Without room for that, the next start tries."""
        try:
            with self.connect() as connection:
                if connection.exec_driver_sql("PRAGMA auto_vacuum").scalar_one() == _INCREMENTAL_VACUUM:
                    return
                connection.exec_driver_sql(f"PRAGMA auto_vacuum={_INCREMENTAL_VACUUM}")
                connection.exec_driver_sql("VACUUM")
        except Problem as problem:
            event("store not compacted", logging.WARNING, cause=problem.detail)
        self.shrink()

    def _upgrade_tables(self) -> None:
        with self.connect() as connection:
            versioned = sa.inspect(connection).has_table("alembic_version")
            if versioned and connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == REVISION:
                return  # Importing Alembic would add a third to the time that a start takes.
        from alembic import command, config, util

        with self._without_cascades(), self.write(announce=False) as connection:
            self.take_turns(connection)
            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
            try:
                command.upgrade(alembic, "head")
            except util.CommandError:
                raise Problem(500, "The store was written by a newer glm-service. Upgrade this one.") from None

    @contextlib.contextmanager
    def _without_cascades(self) -> Iterator[None]:
        """SQLite alters a table by copying it and dropping the old one, which would delete all that refers to it."""

        def switch_off(connection: sqlite3.Connection, *_: object) -> None:
            if self.embedded:
                connection.execute("PRAGMA foreign_keys=OFF")

        sa.event.listen(self.engine, "checkout", switch_off)
        try:
            yield
        finally:
            sa.event.remove(self.engine, "checkout", switch_off)
            self.engine.dispose()

    def listen(self) -> None:
        """From now on, hear of the changes that other machines make."""
        if not self.embedded:
            threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def _listen(self) -> None:
        while True:
            with contextlib.suppress(Problem, self.engine.dialect.loaded_dbapi.Error), self.connect() as connection:
                try:
                    connection.exec_driver_sql(f"LISTEN {_CHANNEL}")
                    connection.commit()
                    for _ in connection.connection.notifies():
                        self.changes.announce()
                finally:
                    connection.invalidate()
            time.sleep(1)


def page(
    database: Database, query: sa.Select[Any], limit: int, after: int | None
) -> tuple[Sequence[sa.Row[Any]], int | None]:
    """Rows from the newest down, and the `after` of the next page."""
    position = query.selected_columns.position
    query = query if after is None else query.where(position < after)
    rows = database.read(query.order_by(position.desc()).limit(limit + 1))
    return rows[:limit], rows[limit - 1].position if len(rows) > limit else None


def _address(url: str) -> sa.URL:
    url = re.sub(r"^postgres(ql)?(\+psycopg)?://", "postgresql+psycopg://", url)
    if not url.startswith(("sqlite:///", "postgresql+psycopg://")):
        raise Problem(500, "GLM_DATABASE_URL must begin with postgresql://. Correct it, or unset it to use SQLite.")
    if url.startswith("postgresql") and not find_spec("psycopg"):
        raise Problem(500, "PostgreSQL needs the `postgres` extra. Install it, or unset GLM_DATABASE_URL.")
    try:
        return sa.make_url(url)
    except ValueError:
        form = "postgresql://USER:PASSWORD@HOST:PORT/NAME"
        raise Problem(500, f"GLM_DATABASE_URL is malformed. Write {form}, and percent-encode the password.") from None


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # Transactions begin where we say so.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "journal_size_limit=16777216"):
        connection.execute(f"PRAGMA {pragma}")
    # Freed pages are cut off the file. Blanking them first would need as much room again, on a disk that may be full.
    connection.execute("PRAGMA secure_delete=FAST")


def _explain(cause: object) -> Problem:
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    if code in (*_SQLITE_NO_SPACE, _POSTGRES_NO_SPACE):
        return DiskFull()
    return Unavailable("The database does not answer. Try again shortly; models already loaded still predict.")
