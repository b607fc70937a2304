"""What the commands that start a job share: an upload that lasts as long as the job, and waiting for its end."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glm_engine.printing.cells import printable
from service.cli import printing

if TYPE_CHECKING:
    from service.cli.client import Client

_POLL_SECONDS = 0.25


@contextlib.contextmanager
def uploaded(client: "Client", file: Path, reading: dict[str, str], keep: bool) -> Iterator[dict[str, Any]]:
    dataset = client.upload("/datasets", file, reading)
    for warning in dataset["warnings"]:
        click.echo(f"Note: {printable(warning)}", err=True)
    try:
        yield dataset
    except (Exception, KeyboardInterrupt):
        keep = False
        raise
    finally:
        if keep:
            click.echo(f"The data set is kept as {dataset['id']}.", err=True)
        else:
            discard(client, dataset["id"])


def discard(client: "Client", dataset: str) -> None:
    with contextlib.suppress(click.ClickException):  # A failure here must not hide the job's own result.
        client.request("DELETE", f"/datasets/{dataset}")


def follow(client: "Client", job: dict[str, Any], wait: bool) -> dict[str, Any]:
    """Show the progress of a model or a job until it ends, and give its last document. Ctrl-C cancels it."""
    path, work = (f"/jobs/{job['id']}", "job") if "kind" in job else (f"/models/{job['id']}", "fit")
    try:
        while wait and job["status"] in ("queued", "running"):
            _show_progress(printing.progress(job))
            job = client.json("GET", path, params={"wait": _POLL_SECONDS})
    except KeyboardInterrupt:
        client.request("POST", f"{path}/cancel")
        click.echo(f"\nThe {work} was cancelled.", err=True)
        raise
    finally:
        _show_progress("")
    if job["status"] in ("failed", "cancelled"):
        raise client.refusal({"detail": job["error"] or f"The {work} was cancelled.", "errors": job["errors"]}, job)
    return job


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r{text[:78]:<78}\r", nl=False, err=True)
