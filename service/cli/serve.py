"""The commands that run on the server's machine."""

import contextlib
import gc
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from service.settings import Settings

_data_dir = click.option("--data-dir", metavar="DIR", help="Where models and data sets are kept.  [default: glm-data]")
_fit_workers = click.option("--fit-workers", type=int, metavar="N", help="Long fits that run at once.  [default: 2]")


@click.command()
@click.option("--host", help="Any address but loopback requires an API key.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="[default: 8000]")
@_data_dir
@click.option("--workers", type=int, metavar="N", help="Processes that answer requests.  [default: 1]")
@_fit_workers
def serve(**options: Any) -> None:
    """Run the service.

    Each option is also a variable, such as GLM_PORT. The other settings are in docs/deployment.md.
    """
    gc.disable()  # Until the imports are done: they leave no garbage, and looking for it is a sixth of their time.
    with _settings(options) as settings:
        # Before the slow imports, so that a client who comes early waits and is not turned away.
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
        from service import server

        server.serve(settings, listener)


@click.command()
@_data_dir
@_fit_workers
def worker(**options: Any) -> None:
    """Run fits, and answer no requests.

    Give it the same GLM_DATABASE_URL and data directory as the servers.
    """
    with _settings(options) as settings:
        from service import server

        if not settings.fit_workers:
            raise click.UsageError("--fit-workers must be at least 1.")
        server.work(settings)


@click.command()
@_data_dir
@click.option("--to", "database_url", metavar="URL", help="An empty database.  [default: GLM_DATABASE_URL]")
def move_store(**options: Any) -> None:
    """Copy the SQLite store into PostgreSQL.

    Stop the server first. Data sets stay in the data directory, and the SQLite file is left as it is.
    """
    with _settings(options) as settings:
        from service.store import Store
        from service.store.move import move

        source, target = Store(settings.model_copy(update={"database_url": None})), Store(settings)
        if not source.folders.database.exists():
            raise click.ClickException(f"There is no store in {settings.data_dir}. Name its folder with --data-dir.")
        if target.database.embedded:
            raise click.UsageError("Name the target with --to postgresql://… or GLM_DATABASE_URL.")
        source.database.migrate()
        target.database.migrate()
        counts = move(source.database, target.database)
        click.echo(f"Copied {counts['models']} models and {counts['datasets']} data sets.")


@contextlib.contextmanager
def _settings(options: dict[str, Any]) -> Iterator["Settings"]:
    """The settings, and a one-line message for whatever keeps a command from starting."""
    from pydantic import ValidationError

    from service.problems import Problem
    from service.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        raise click.UsageError(f"GLM_{str(fault['loc'][0]).upper()}: {fault['msg']}.") from None
    try:
        yield settings
    except (Problem, OSError) as error:
        raise click.ClickException(str(error)) from None


COMMANDS = [serve, worker, move_store]
