"""The commands that apply a model to a file: `predict` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli import printing
from service.cli.options import (
    BYTES,
    FILE,
    OUTPUT,
    comma_list,
    given,
    model_path,
    read_bytes,
    reads_a_file,
    uses_the_server,
    write_bytes,
)

if TYPE_CHECKING:
    from service.cli.client import Client


@click.command()
@click.argument("model")
@click.argument("file", type=FILE)
@click.option(
    "-o",
    "--output",
    type=OUTPUT,
    help="Write here: CSV, or by its ending .tsv, .parquet or .arrow. Default: standard output.",
)
@click.option(
    "--include",
    multiple=True,
    callback=comma_list,
    metavar="LIST",
    help="Add any of eta, variance, interval, prediction_interval and contributions.",
)
@click.option("--level", type=float, help="The interval's confidence level. Default: 0.95.")
@click.option(
    "--quantiles",
    multiple=True,
    callback=comma_list,
    metavar="LIST",
    help="Add quantiles of the outcome, such as 0.05,0.95.",
)
@click.option(
    "--unseen",
    type=click.Choice(["error", "average"]),
    help="What a level that training never saw gets. Default: error.",
)
@reads_a_file
@uses_the_server
def predict(
    client: "Client", model: str, file: Path, output: Path | None, reading: dict[str, str], **options: Any
) -> None:
    """Write the rows of FILE with their predictions.

    MODEL is an id, a name or name@version. FILE is any file that `train` takes.

    \b
      glm-service predict motor new.csv --include interval -o priced.csv
    """
    from service.cli.scored_rows import REPLY_TYPE, scored_rows

    content = read_bytes(file)
    headers = {
        "Content-Type": BYTES,
        "Accept": "application/json" if client.as_json else REPLY_TYPE,
    }
    reply = client.request(
        "POST", model_path(model, "predict"), params=reading | given(options), content=content, headers=headers
    )
    ending = output.suffix.lower() if output else ""
    write_bytes(
        reply.content + b"\n" if client.as_json else scored_rows(content, reading, reply.content, ending), output
    )


@click.command()
@click.argument("model")
@click.argument("file", type=FILE)
@reads_a_file
@uses_the_server
def evaluate(client: "Client", model: str, file: Path, reading: dict[str, str]) -> None:
    """Score MODEL on the labelled rows of FILE."""
    client.print(client.upload(model_path(model, "evaluate"), file, reading), printing.document_text)


COMMANDS = [predict, evaluate]
