"""The commands that list, show, move, pin and delete models."""

import re
import sys
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from service.cli import printing
from service.cli.jobs import download, jobs
from service.cli.options import FILE, NAME, OUTPUT, STATUS, TAGS, given, model_path, uses_the_server, write_bytes

if TYPE_CHECKING:
    from service.cli.client import Client

_EXPORTS = ("json", "onnx", "sql", "html")
_ID = re.compile(r"[0-9a-f]{24}")


@click.command()
@click.option("--name", metavar="NAME", help="Only the versions of this name.")
@STATUS
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Only those with this tag. May be repeated.")
@uses_the_server
def models(client: "Client", **filters: Any) -> None:
    """List the models, newest first."""
    client.print(client.listing("models", given(filters)), printing.models_text)


@click.command()
@click.argument("model")
@uses_the_server
def show(client: "Client", model: str) -> None:
    """Print the summary of MODEL: an id, a name or name@version."""
    client.print(client.json("GET", model_path(model)), printing.model_text)


@click.command()
@click.argument("name", required=False)
@uses_the_server
def families(client: "Client", name: str | None) -> None:
    """List the families, or describe the one called NAME."""
    if name:
        client.print(client.json("GET", f"/families/{quote(name, safe='')}"), printing.document_text)
    else:
        client.print(client.json("GET", "/families"), printing.families_text)


@click.command()
@click.argument("model")
@click.option(
    "--format", "kind", type=click.Choice(_EXPORTS), help="html is the report. Default: the output's ending, or json."
)
@click.option("-o", "--output", type=OUTPUT, help="Write here. Default: standard output.")
@uses_the_server
def export(client: "Client", model: str, kind: str | None, output: Path | None) -> None:
    """Save MODEL as JSON, ONNX or SQL, or its report as HTML.

    \b
      glm-service export motor -o motor.sql
    """
    ending = output.suffix[1:].lower() if output else ""
    kind = kind or (ending if ending in _EXPORTS else "json")
    if kind == "onnx" and output is None and sys.stdout.isatty():
        raise click.UsageError("ONNX is binary. Name a file with --output.")
    if kind == "html":
        reply = client.request("GET", model_path(model, "report"))
    else:
        reply = client.request("GET", model_path(model, "export"), params={"format": kind})
    write_bytes(reply.content, output)


@click.command("import")
@click.argument("file", type=FILE)
@NAME
@TAGS
@uses_the_server
def import_model(client: "Client", file: Path, name: str | None, tags: dict[str, str] | None) -> None:
    """Add the model that `export` saved as JSON in FILE."""
    pairs = tags and [f"{key}:{value}" for key, value in tags.items()]
    model = client.upload("/models/import", file, given({"name": name, "tag": pairs}), "application/json")
    client.print(model, lambda model: f"Imported as {printing.reference(model)}.")


@click.command()
@click.argument("name")
@click.argument("version", type=int)
@uses_the_server
def pin(client: "Client", name: str, version: int) -> None:
    """Hold NAME at VERSION, whatever is trained later."""
    client.request("PUT", model_path(name, "pin"), json={"version": version})
    client.print({"name": name, "version": version}, lambda _: f"{name} is pinned at version {version}.")


@click.command()
@click.argument("name")
@uses_the_server
def unpin(client: "Client", name: str) -> None:
    """Let NAME follow its newest ready version again."""
    client.request("DELETE", model_path(name, "pin"))
    client.print({"name": name, "version": None}, lambda _: f"{name} follows its newest version.")


@click.command()
@click.argument("model")
@uses_the_server
def cancel(client: "Client", model: str) -> None:
    """Stop the fit of MODEL, or the job with that id, and keep its record. A name stops all its unfinished versions."""
    from service.cli.client import Refused

    try:
        stopped = client.json("POST", model_path(model, "cancel"))
    except Refused as refusal:
        if refusal.status != HTTPStatus.NOT_FOUND or not _ID.fullmatch(model):
            raise
        stopped = client.json("POST", f"/jobs/{model}/cancel")
    client.print(stopped, lambda stopped: f"Cancelled {printing.reference(stopped)}.")


@click.command()
@click.argument("model")
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    metavar="N",
    help="Delete every version of the name but the newest N and the one being served.",
)
@uses_the_server
def delete(client: "Client", model: str, keep: int | None) -> None:
    """Delete MODEL, and stop its fit if that is running.

    \b
    A name with several versions needs a version or --keep:
      glm-service delete motor@2
      glm-service delete motor --keep 3
    """
    options = given({"keep": keep})
    client.request("DELETE", model_path(model), params=options)
    spared = "" if keep is None else f", all but the newest {keep} and the version being served"
    client.print({"deleted": model} | options, lambda _: f"Deleted {model}{spared}.")


COMMANDS = [models, show, families, export, import_model, pin, unpin, cancel, delete, jobs, download]
