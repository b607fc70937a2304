"""The commands that apply a model to a file: `predict` and `score`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.following import discard, follow, uploaded
from service.cli.jobs import job_text, result_text, write_dataset
from service.cli.options import (
    FILE,
    OUTPUT,
    TABLE_OUTPUT,
    Command,
    comma_list,
    given,
    model_path,
    reads_a_file,
    table_type,
    together,
    uses_the_server,
    write_bytes,
)

if TYPE_CHECKING:
    from service.cli.client import Client


_prediction = together(
    click.option(
        "--include",
        multiple=True,
        callback=comma_list,
        metavar="LIST",
        help="Add any of eta, variance, interval, prediction_interval and contributions.",
    ),
    click.option("--level", type=float, help="The interval's confidence level. Default: 0.95."),
    click.option(
        "--quantiles",
        multiple=True,
        callback=comma_list,
        metavar="LIST",
        help="Add quantiles of the outcome, such as 0.05,0.95.",
    ),
    click.option(
        "--unseen",
        type=click.Choice(["error", "average"]),
        help="What a level that training never saw gets. Default: error.",
    ),
    click.option("--threshold", type=float, help="The probability from which the label is the positive class."),
    click.option("--top-k", type=int, metavar="K", help="Add the likeliest K classes and their probabilities."),
    click.option(
        "--on-error",
        type=click.Choice(["fail", "null"]),
        help="With null, a bad row keeps its place, and the column `error` says why. Default: fail.",
    ),
)


def _keep(default: str) -> Callable[[Command], Command]:
    text = f"The columns to write beside the predictions. Default: {default}."
    return click.option("--keep", multiple=True, callback=comma_list, metavar="LIST", help=text)


@click.command()
@click.argument("model")
@click.argument("file", type=FILE)
@TABLE_OUTPUT
@_keep("all")
@_prediction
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
    from service.cli.client import as_body

    if client.as_json and (options["keep"] or options["on_error"]):
        raise click.UsageError("--json takes neither --keep nor --on-error. For rows as JSON, write to a .jsonl file.")
    path, params = model_path(model, "predict"), reading | given(options)
    with as_body(file) as body:
        if client.as_json:
            write_bytes(client.request("POST", path, params=params, **body).content + b"\n", output)
        else:
            client.download("POST", f"{path}/file", output, table_type(output), params=params, **body)


@click.command()
@click.argument("model")
@click.argument("file", type=FILE, required=False)
@click.option("--dataset", metavar="ID", help="A data set that is on the server, in place of FILE.")
@click.option("--files", metavar="GLOB", help="Parquet files below the server's GLM_FILES_ROOT, in place of FILE.")
@click.option(
    "-o", "--output", type=OUTPUT, help="Move the result here, in the form that `predict` would. - is standard output."
)
@_keep("none")
@_prediction
@click.option("--wait/--no-wait", default=True, help="Wait for the job (the default), or return once it is queued.")
@reads_a_file
@uses_the_server
def score(
    client: "Client",
    model: str,
    file: Path | None,
    output: Path | None,
    wait: bool,
    reading: dict[str, str],
    **options: Any,
) -> None:
    """Predict in a job on the server, which survives restarts. Ctrl-C cancels it.

    Without --output, the result stays on the server as a data set, for `download`.

    \b
      glm-service score motor --files "policies/*.parquet" --keep policy --on-error null -o priced.parquet
    """
    if sum(source is not None for source in (file, options["dataset"], options["files"])) != 1:
        raise click.UsageError("Give one of FILE, --dataset and --files.")
    if output and not wait:
        raise click.UsageError("With --no-wait there is no result to write yet. Fetch it later with `download`.")
    with contextlib.ExitStack() as upload:
        if file:
            options["dataset"] = upload.enter_context(uploaded(client, file, reading, keep=not wait))["id"]
        job = follow(client, client.json("POST", model_path(model, "score"), json=given(options)), wait)
    if not output:
        client.print(job, job_text)
        return
    try:
        write_dataset(client, job["dataset"], output)
    except BaseException:
        click.echo(job_text(job), err=True)
        raise
    discard(client, job["dataset"])
    click.echo(result_text(job["result"]), err=True)


COMMANDS = [predict, score]
