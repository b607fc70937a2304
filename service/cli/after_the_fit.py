"""The commands that question a fitted model: `margins`, `residuals` and `covariance`."""

import contextlib
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glm_engine.printing.cells import Document, cell, table
from glm_engine.printing.coefficients import significance
from service.cli.following import uploaded
from service.cli.options import OUTPUT, comma_list, model_path, reads_a_file, uses_the_server, write_bytes
from service.cli.validation import rows_request, takes_rows

if TYPE_CHECKING:
    from service.cli.client import Client


@click.command()
@click.argument("model")
@takes_rows
@click.option(
    "--variables", multiple=True, callback=comma_list, metavar="LIST", help="Columns. Default: all that terms use."
)
@click.option(
    "--contrast",
    "contrasts",
    nargs=2,
    multiple=True,
    metavar="COLUMN LIST",
    help="Compare these values of a column, each with the first.",
)
@click.option("--by", multiple=True, metavar="TEXT", help="Average within groups of a column or an expression.")
@click.option("--level", type=float, help="The intervals' confidence level. Default: 0.95.")
@reads_a_file
@uses_the_server
def margins(
    client: "Client",
    model: str,
    variables: Any,
    contrasts: tuple[tuple[str, str], ...],
    by: tuple[str, ...],
    **options: Any,
) -> None:
    """Show how MODEL's average prediction over the rows of FILE changes with each column.

    \b
      glm-service margins churn customers.csv --variables calls,plan --by region
      glm-service margins motor policies.csv --contrast age 30,40,50
    """
    if contrasts:
        variables = dict.fromkeys(variables or ()) | {name: _values(text) for name, text in contrasts}
    with contextlib.ExitStack() as stack:
        if contrasts and options["file"] and not options["dataset"]:  # They do not fit in a query.
            kept = stack.enter_context(uploaded(client, options["file"], options["reading"], keep=False))
            options |= {"file": None, "dataset": kept["id"]}
        request = stack.enter_context(rows_request(client, variables=variables, by=list(by) or None, **options))
        client.print(client.json("POST", model_path(model, "margins"), **request), _margins_text)


@click.command()
@click.argument("model")
@takes_rows
@click.option("-o", "--output", type=OUTPUT, help="Write here. Default: standard output.")
@reads_a_file
@uses_the_server
def residuals(client: "Client", model: str, output: Path | None, **options: Any) -> None:
    """Write the residuals, leverage and Cook's distance of each labelled row of FILE, as CSV."""
    with rows_request(client, **options) as request:
        found = client.json("POST", model_path(model, "residuals"), **request)
    if client.as_json:
        write_bytes(json.dumps(found).encode() + b"\n", output)
        return
    del found["model"]
    rows = (["" if value is None else str(value) for value in row] for row in zip(*found.values(), strict=True))
    write_bytes("".join(",".join(row) + "\n" for row in (found, *rows)).encode(), output)


@click.command()
@click.argument("model")
@click.argument("names", nargs=-1)
@uses_the_server
def covariance(client: "Client", model: str, names: tuple[str, ...]) -> None:
    """Show the covariance matrix of MODEL's coefficients, or of those in NAMES."""
    client.print(client.json("GET", model_path(model, "covariance"), params={"names": names}), _covariance_text)


def _values(text: str) -> list[Any]:
    """Numbers and booleans as JSON spells them. The rest is text, as is 007."""

    def value(item: str) -> Any:
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(item), int | float) and math.isfinite(found):
                return found
        return item

    return [value(item.strip()) for item in text.split(",")]


def _margins_text(found: Document) -> str:
    entries = found["margins"]
    by, has_classes = list(entries[0]["by"]) if entries else [], any(own["class"] is not None for own in entries)

    def row(own: Document) -> list[Any]:
        names = [own["variable"], own["contrast"], *[own["class"]] * has_classes, *own["by"].values()]
        figures = (cell(own[name], 4) for name in ("estimate", "std_error", "lower", "upper"))
        return [*names, *figures, *significance(own["p_value"])]

    names = ["Variable", "Contrast", *["Class"] * has_classes, *by]
    header = [*names, "Estimate", "Std. Error", "Lower", "Upper", "p-value", "   "]
    heading = f"Averaged over {found['rows']:,} rows" + (
        f", weighted by {found['weights']}" if found["weights"] else ""
    )
    return "\n\n".join([heading, table(header, map(row, entries), len(names)), *found["notes"]])


def _covariance_text(found: Document) -> str:
    names = found["names"]
    if found["classes"]:
        names = [f"{label}/{name}" for label, name in zip(found["classes"], names, strict=True)]
    return table(["", *names], ([name, *row] for name, row in zip(names, found["matrix"], strict=True)))


COMMANDS = [margins, residuals, covariance]
