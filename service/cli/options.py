"""The options and arguments that several commands share."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from service.cli.saving import write_chunks

Command = Callable[..., None]
DEFAULT_URL = "http://127.0.0.1:8000"
FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
NAME = click.option("--name", metavar="NAME", help="Make the model the next version of this name.")
STATUS = click.option(
    "--status",
    type=click.Choice(["queued", "running", "ready", "failed", "cancelled"]),
    help="Only those with this status.",
)
TABLE_OUTPUT = click.option(
    "-o",
    "--output",
    type=OUTPUT,
    help="Write here: CSV, or by its ending .tsv, .parquet, .arrow or .jsonl. Default: standard output.",
)
_TABLE_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".parquet": "application/vnd.apache.parquet",
    ".arrow": "application/vnd.apache.arrow.file",
    ".feather": "application/vnd.apache.arrow.file",
    ".jsonl": "application/x-ndjson",
}


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [re.split("[:=]", value, maxsplit=1) for value in values]
    if any(len(pair) < 2 for pair in pairs):
        raise click.BadParameter("Write each as KEY=VALUE.")
    return dict(pairs) or None


TAGS = click.option(
    "--tag", "tags", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Tag the model. May be repeated."
)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


connection = together(
    click.option(
        "--url",
        metavar="URL",
        help=f"The server. Default: $GLM_URL, or {DEFAULT_URL}. Its key is read from $GLM_API_KEY.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the server's JSON, for scripts."),
)

_READ_OPTIONS = {
    "format": ("NAME", "The file's format: csv, tsv, xlsx, parquet, arrow, jsonl or libsvm."),
    "encoding": ("NAME", "The file's encoding, where it is not UTF-8, UTF-16 or Windows-1252."),
    "separator": ("CHAR", "What separates the file's cells: a character, or comma, semicolon, tab, space or pipe."),
    "decimal": ("MARK", "The file's decimal mark: point or comma."),
    "date_order": ("ORDER", "Whether the file's dates have the day or the month first: dmy or mdy."),
    "header": ("BOOL", "Whether the file has column names. With false they are x0, x1, …"),
    "header_row": ("N", "The number of rows above the file's column names."),
    "footer_rows": ("N", "The number of rows to leave out at the file's end."),
    "sheet": ("NAME", "The workbook's sheet."),
    "missing_values": ("LIST", "Further cells that mean missing, such as -999,?"),
    "types": ("LIST", "Types for the file's columns, such as zip:label,age:number"),
    "first_index": ("N", "Whether a LIBSVM file's columns count from 0 or 1."),
}


def reads_a_file(command: Command) -> Command:
    """Add the options that say how to read a file. The command gets those given as `reading`."""

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        reading = given({name: values.pop(name) for name in _READ_OPTIONS})
        command(reading=reading, **values)

    options = [
        click.option("--" + name.replace("_", "-"), metavar=metavar, help=text)
        for name, (metavar, text) in _READ_OPTIONS.items()
    ]
    return together(*options)(gathered)


def uses_the_server(command: Command) -> Command:
    """Add the connection's options, which may also stand before the command. The command gets a `client`."""

    @functools.wraps(command)
    def connected(url: str | None, as_json: bool, **values: Any) -> None:
        from service.cli.client import Client

        outer = click.get_current_context().obj or {}
        try:
            with Client(
                url or outer.get("url") or os.environ.get("GLM_URL") or DEFAULT_URL,
                as_json or bool(outer.get("as_json")),
            ) as client:
                command(client, **values)
        except KeyboardInterrupt:
            raise SystemExit(130) from None

    return connection(connected)


def comma_list(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """An option that takes a list: with commas, or given several times."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()] if values else None


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def model_path(model: str, action: str = "") -> str:
    if not model.strip("."):
        raise click.UsageError("MODEL must be an id, a name or name@version.")
    return f"/models/{quote(model, safe='@')}{action and '/'}{action}"


def table_type(output: Path | None, default: str = "text/csv") -> str:
    return _TABLE_TYPES.get(output.suffix.lower() if output else "", default)


def read_bytes(file: Path) -> bytes:
    with click.open_file(file, "rb") as opened:
        return bytes(opened.read())


def write_bytes(content: bytes, output: Path | None) -> None:
    write_chunks([content], output)
