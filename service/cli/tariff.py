"""The commands that make a tariff: `combine` and `table`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glm_engine.printing.rating import rating_text
from service.cli import printing
from service.cli.options import NAME, OUTPUT, TAGS, given, model_path, uses_the_server, write_bytes

if TYPE_CHECKING:
    from service.cli.client import Client

_FORMATS = ("json", "csv", "xlsx")
# A few pages. With more rows of curves than this, the command points to --bands.
_FEW_ROWS = 200


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--loading", type=float, help="A constant by which the product is multiplied. Default: 1.")
@NAME
@TAGS
@click.option(
    "--target", metavar="COLUMN", help="What `evaluate` compares with. Default: the parts' targets multiplied."
)
@click.option("--family", metavar="NAME", help="Whose deviance `evaluate` gives. Default: tweedie.")
@click.option("--power", type=float, help="Tweedie's power. Default: 1.5.")
@uses_the_server
def combine(client: "Client", models: tuple[str, ...], **options: Any) -> None:
    """Multiply MODELS into one model, which outlives them.

    \b
      glm-service combine frequency severity --loading 1.06 --name premium
    """
    if any(isinstance(value, float) and not abs(value) < float("inf") for value in options.values()):
        raise click.UsageError("Numbers must be finite.")
    client.print(client.json("POST", "/models/combine", json=given(options) | {"product": models}), printing.model_text)


@click.command()
@click.argument("model")
@click.option("--format", "kind", type=click.Choice(_FORMATS), help="Default: the output's ending, or text to read.")
@click.option(
    "--base", type=click.Choice(["largest", "first"]), help="The level whose relativity is 1. Default: largest."
)
@click.option("--bands", type=int, metavar="N", help="Cut each number into at most N bands, and say what that costs.")
@click.option("-o", "--output", type=OUTPUT, help="Write here. Default: standard output.")
@uses_the_server
def table(client: "Client", model: str, kind: str | None, output: Path | None, **options: Any) -> None:
    """Print or save the rating table of MODEL.

    \b
      glm-service table premium --bands 6
      glm-service table premium -o premium.xlsx
    """
    path, kind = model_path(model, "table"), kind or (output.suffix[1:].lower() if output else "")
    if not kind and (output is None or str(output) == "-"):
        client.print(rating := client.json("GET", path, params=given(options)), rating_text)
        curves = (own for own in rating["tables"] if any(axis["read"] == "line" for axis in own["axes"]))
        if sum(len(own["rows"]) for own in curves) > _FEW_ROWS:
            click.echo("For a shorter table, set --bands.", err=True)
        return
    if kind not in _FORMATS:
        raise click.UsageError("Name a file that ends in .json, .csv or .xlsx, or give --format.")
    if kind == "xlsx" and output is None and sys.stdout.isatty():
        raise click.UsageError("A workbook is binary. Name a file with --output.")
    write_bytes(client.request("GET", path, params=given(options) | {"format": kind}).content, output)


COMMANDS = [combine, table]
