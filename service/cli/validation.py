"""The commands that hold a model against a file: `evaluate`, `compare` and `drift`."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli import validation_text
from service.cli.following import uploaded
from service.cli.options import (
    FILE,
    OUTPUT,
    given,
    model_path,
    read_bytes,
    reads_a_file,
    together,
    uses_the_server,
    write_bytes,
)

if TYPE_CHECKING:
    from service.cli.client import Client

# A server holds a body in memory, but streams a data set.
_LARGEST_BODY = 2**23
_DRIFTED = 5

takes_rows = together(
    click.argument("file", type=FILE, required=False),
    click.option("--dataset", metavar="ID", help="A data set that is on the server, in place of FILE."),
    click.option("--where", metavar="TEXT", help='Take only the rows for which this holds: "year == 2024".'),
)
_unseen = click.option(
    "--unseen",
    type=click.Choice(["error", "average"]),
    help="What a level that training never saw gets. Default: error.",
)


@click.command()
@click.argument("model")
@takes_rows
@click.option(
    "--by",
    multiple=True,
    metavar="TEXT",
    help='Add actual against expected by a column, an expression such as "cut(age, 5)", or a:b. May be repeated.',
)
@click.option("--level", type=float, help="The intervals' confidence level. Default: 0.95.")
@click.option("--threshold", type=float, help="The probability from which a row is labelled positive.")
@click.option("--top-k", type=int, metavar="K", help="Add how often the class is among the likeliest K.")
@_unseen
@reads_a_file
@uses_the_server
def evaluate(client: "Client", model: str, by: tuple[str, ...], **options: Any) -> None:
    """Score MODEL on the labelled rows of FILE.

    \b
      glm-service evaluate motor 2024.csv --by region --by "cut(age, c(25, 45, 65))"
    """
    with rows_request(client, by=list(by) or None, **options) as request:
        client.print(client.json("POST", model_path(model, "evaluate"), **request), validation_text.scores_text)


@click.command()
@click.argument("first")
@click.argument("second")
@takes_rows
@click.option("-o", "--output", type=OUTPUT, help="Also write a page with plots here, as HTML.")
@_unseen
@reads_a_file
@uses_the_server
def compare(client: "Client", first: str, second: str, output: Path | None, **options: Any) -> None:
    """Compare the models FIRST and SECOND on the labelled rows of FILE.

    \b
      glm-service compare motor@1 motor@2 2024.csv -o comparison.html
    """
    with rows_request(client, models=[first, second], **options) as request:
        found = client.json("POST", "/compare", **request)
        client.print(found, lambda found: validation_text.comparison_text(found, [first, second]))
        if output:
            headers = request.pop("headers", {}) | {"Accept": "text/html"}
            write_bytes(client.request("POST", "/compare", headers=headers, **request).content, output)


@click.command()
@click.argument("model")
@takes_rows
@click.option("--check", is_flag=True, help=f"Exit with the code {_DRIFTED} if anything has drifted.")
@reads_a_file
@uses_the_server
def drift(client: "Client", model: str, check: bool, **options: Any) -> None:
    """Show how far the rows of FILE have moved from those that MODEL was trained on.

    If FILE has the target, actual is also held against expected.
    """
    with rows_request(client, **options) as request:
        found = client.json("POST", model_path(model, "drift"), **request)
    client.print(found, validation_text.drift_text)
    if check and found["drifted"]:
        raise SystemExit(_DRIFTED)


@contextlib.contextmanager
def rows_request(
    client: "Client", file: Path | None, dataset: str | None, reading: dict[str, str], **options: Any
) -> Iterator[dict[str, Any]]:
    """The arguments of a request that has these rows and options."""
    if (file is None) == (dataset is None):
        raise click.UsageError("Give either a FILE or --dataset.")
    fields = given(options)
    if not all(math.isfinite(value) for value in fields.values() if isinstance(value, float)):
        raise click.UsageError("Numbers must be finite.")
    if file is None:
        yield {"json": fields | {"dataset": dataset}}
    elif file.is_file() and file.stat().st_size <= _LARGEST_BODY:
        yield {
            "params": reading | fields,
            "content": read_bytes(file),
            "headers": {"Content-Type": "application/octet-stream"},
        }
    else:
        with uploaded(client, file, reading, keep=False) as kept:
            yield {"json": fields | {"dataset": kept["id"]}}


COMMANDS = [evaluate, compare, drift]
