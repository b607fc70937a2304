"""The commands that show jobs and fetch their results."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from glm_engine.printing.cells import table
from service.cli import printing
from service.cli.options import STATUS, TABLE_OUTPUT, given, table_type, uses_the_server

if TYPE_CHECKING:
    from service.cli.client import Client


@click.command()
@click.argument("job", required=False)
@click.option("--kind", type=click.Choice(["fit", "score"]), help="Only those of this kind.")
@STATUS
@uses_the_server
def jobs(client: "Client", job: str | None, **filters: str | None) -> None:
    """List the jobs, newest first, or show the one whose id is JOB."""
    if job:
        client.print(client.json("GET", f"/jobs/{quote(job, safe='')}"), job_text)
    else:
        client.print(client.listing("jobs", given(filters)), _jobs_text)


@click.command()
@click.argument("dataset")
@TABLE_OUTPUT
@uses_the_server
def download(client: "Client", dataset: str, output: Path | None) -> None:
    """Write the rows of the data set whose id is DATASET, such as the result of `score`."""
    write_dataset(client, dataset, output)


def write_dataset(client: "Client", dataset: str, output: Path | None) -> None:
    media_type = table_type(output, "application/json" if client.as_json else "text/csv")
    client.download("GET", f"/datasets/{quote(dataset, safe='')}/content", output, media_type)


def job_text(job: dict[str, Any]) -> str:
    title = f"Job {job['id']} ({job['kind']})"
    if job["result"]:
        return f"{title}: {result_text(job['result'])} The result is the data set {job['dataset']}."
    return f"{title}: {printing.progress(job)}\n{job['error'] or ''}".rstrip()


def result_text(result: dict[str, Any]) -> str:
    counts = {
        "failed_rows": "with an error",
        "unseen_rows": "with an unseen level",
        "extrapolated_rows": "extrapolated",
    }
    parts = [f"Scored {result['rows']:,} rows", *(f"{result[key]:,} {counts[key]}" for key in counts if result[key])]
    skipped = f" {result['empty_rows']:,} empty rows of the file were skipped." * bool(result["empty_rows"])
    return ", ".join(parts) + "." + skipped


def _jobs_text(listing: dict[str, Any]) -> str:
    rows = [
        [job["id"], job["kind"], job["status"], job["model"], job["created_at"][:19].replace("T", " ")]
        for job in listing["jobs"]
    ]
    return table(["Id", "Kind", "Status", "Model", "Created (UTC)"], rows, 5) if rows else "No jobs yet."
