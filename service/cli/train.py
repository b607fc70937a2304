"""The commands that fit a model: `train` and `update`."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli import printing
from service.cli.following import follow, uploaded
from service.cli.options import FILE, NAME, TAGS, comma_list, given, model_path, reads_a_file, together, uses_the_server

if TYPE_CHECKING:
    from service.cli.client import Client

_NOT_PROMOTED = 4
_PENALTY = ("alpha", "l1_ratio", "standardize", "folds", "n_alphas", "group")
_SOLVER = ("method", "max_iter", "tol", "learning_rate", "epochs", "shuffle", "seed")


def _number_or_word(_context: click.Context, _option: click.Parameter, value: str | None) -> float | str | None:
    with contextlib.suppress(ValueError, TypeError):
        return float(value)  # type: ignore[arg-type]
    return value


def _constraints(
    context: click.Context, option: click.Parameter, pairs: tuple[tuple[str, str], ...]
) -> dict[str, dict[str, Any]] | None:
    """Several rules for one name make one constraint. The server judges the fields and their values."""
    found: dict[str, dict[str, Any]] = {}
    for name, rule in pairs:
        field, has_value, text = rule.partition("=")
        if not has_value:
            field, text = "monotone", rule
        value = text.split(",") if field == "order" else _number_or_word(context, option, text)
        if field in found.setdefault(name, {}):
            raise click.BadParameter(f"{name} is given `{field}` twice.")
        found[name][field] = value
    return found or None


_specification = together(
    click.option(
        "--family",
        required=True,
        metavar="NAME",
        help="Such as gaussian, bernoulli, poisson, gamma or softmax. `families` lists them.",
    ),
    click.option("--formula", metavar="TEXT", help='As in R: "claims ~ s(age) + C(zone) + (1 | postcode)".'),
    click.option(
        "--target",
        multiple=True,
        metavar="COLUMN",
        help="The column to predict, in place of a formula. For dirichlet, one for each share.",
    ),
    click.option(
        "--features",
        multiple=True,
        callback=comma_list,
        metavar="LIST",
        help="Columns, with commas between. Default: all that have no other role.",
    ),
    click.option(
        "--categorical",
        multiple=True,
        callback=comma_list,
        metavar="LIST",
        help="Columns that are labels although they hold numbers.",
    ),
    NAME,
    TAGS,
    click.option("--link", metavar="NAME", help="Default: the family's first."),
    click.option("--intercept/--no-intercept", default=None, help="Default: with an intercept."),
    click.option("--exposure", metavar="COLUMN", help="Time or volume at risk. Its logarithm is added to the offset."),
    click.option("--offset", metavar="COLUMN", help="Added to the linear predictor."),
    click.option("--weights", metavar="COLUMN", help="Prior weights. Like the last two, it may be a calculation."),
    click.option("--where", metavar="CONDITION", help='Train on the rows for which it holds: "year < 2024".'),
    click.option("--trials", metavar="COLUMN", help="The binomial's number of trials."),
    click.option(
        "--classes",
        multiple=True,
        callback=comma_list,
        metavar="LIST",
        help="The order of the classes. Default: sorted.",
    ),
    click.option("--positive-class", metavar="LABEL", help="Which of two classes counts as 1. Default: the last."),
    click.option(
        "--power", callback=_number_or_word, metavar="NUMBER", help="Tweedie's power, or `estimate`. Default: 1.5."
    ),
    click.option("--theta", type=float, help="The negative binomial's theta. Default: estimated."),
    click.option(
        "--missing",
        type=click.Choice(["error", "drop", "impute"]),
        help="What to do with missing values. Default: error.",
    ),
    click.option(
        "--covariance",
        type=click.Choice(["model", "robust", "HC0", "HC1", "HC3"]),
        help="The kind of standard errors. Default: model.",
    ),
    click.option(
        "--cluster", multiple=True, metavar="COLUMN", help="Cluster the standard errors by it. Twice for two ways."
    ),
    click.option(
        "--tests",
        type=click.Choice(["wald", "likelihood"]),
        help="With likelihood: likelihood-ratio tests and profile intervals. Default: wald.",
    ),
    click.option("--firth", is_flag=True, default=None, help="Reduce bias by Firth's method."),
    click.option("--holdout", "holdout_fraction", type=float, help="Score this share of the rows, and fit the others."),
    click.option("--holdout-group", metavar="COLUMN", help="Hold out whole groups of this column."),
    click.option("--holdout-seed", type=int, help="Draws other rows to hold out."),
    click.option("--holdout-where", metavar="TEXT", help='Hold out the rows for which this holds: "year == 2024".'),
    click.option(
        "--promote",
        is_flag=True,
        help=f"Take over --name only if no worse on the held-out rows. If not, exit with the code {_NOT_PROMOTED}.",
    ),
    click.option("--promote-metric", metavar="NAME", help="The score that decides. Default: deviance."),
    click.option("--promote-tolerance", type=float, help="How much worse it may be, as a share. Default: 0."),
    click.option("--threshold", type=float, help="The probability from which the label is the positive class."),
    click.option(
        "--constraint",
        "constraints",
        nargs=2,
        multiple=True,
        callback=_constraints,
        metavar="NAME RULE",
        help="For a column: increasing, decreasing, order=LIST. For a coefficient: min=N, max=N, fixed=N, ratio=N.",
    ),
    click.option(
        "--alpha",
        callback=_number_or_word,
        metavar="NUMBER",
        help="The penalty's strength, or `cv` to choose it. Default: no penalty.",
    ),
    click.option("--l1-ratio", type=float, help="0 is ridge (the default), 1 is lasso."),
    click.option("--standardize/--no-standardize", default=None, help="Penalise in standard deviations (the default)."),
    click.option("--folds", type=int, help="Folds for --alpha cv. Default: 5."),
    click.option("--fold-group", "group", metavar="COLUMN", help="Keep each of its groups in one fold."),
    click.option("--n-alphas", type=int, help="Strengths to try for --alpha cv. Default: 30."),
    click.option(
        "--smoothing-method",
        type=click.Choice(["REML", "ML"]),
        help="What chooses the strengths of smooths and random effects. Default: REML.",
    ),
    click.option("--smoothing-select", is_flag=True, default=None, help="Let each smooth shrink to nothing."),
    click.option("--smoothing-gamma", type=float, help="Above 1, smoother fits. Default: 1."),
    click.option("--solver", "method", type=click.Choice(["newton", "sgd", "gd"]), help="Default: newton."),
    click.option("--max-iter", type=int, help="Newton iterations at most."),
    click.option("--tol", type=float, help="The solver's tolerance."),
    click.option("--learning-rate", type=float, help="Apply the textbook rule literally, at this rate."),
    click.option("--epochs", type=int, help="Passes of sgd, gd or the perceptron."),
    click.option("--shuffle", is_flag=True, default=None, help="Shuffle the rows in each pass."),
    click.option("--seed", type=int, help="Seeds the shuffle and the folds."),
)
_upload = together(
    click.option("--wait/--no-wait", default=True, help="Wait for the fit (the default), or return once it is queued."),
    click.option("--keep-data", is_flag=True, help="Keep the uploaded file on the server as a data set."),
    reads_a_file,
    uses_the_server,
)


@click.command()
@click.argument("file", type=FILE, required=False)
@_specification
@click.option("--dataset", metavar="ID", help="A data set that is on the server, in place of FILE.")
@_upload
def train(
    client: "Client",
    file: Path | None,
    dataset: str | None,
    reading: dict[str, str],
    wait: bool,
    keep_data: bool,
    **options: Any,
) -> None:
    """Fit a model to FILE, and print its summary.

    FILE is CSV, TSV, xlsx, Parquet, Arrow, JSON Lines or LIBSVM, gzipped or not; - is standard input. Ctrl-C cancels
    the fit.

    \b
      glm-service train claims.csv --family poisson --formula "n ~ age + region" --exposure years --name motor
      glm-service train churn.xlsx --family bernoulli --target left --alpha cv --l1-ratio 1
    """
    if (file is None) == (dataset is None):
        raise click.UsageError("Give either a FILE or --dataset.")
    if file is None:
        _follow(client, client.json("POST", "/train", json=_request(options, {}) | {"dataset": dataset}), wait)
        return
    with uploaded(client, file, reading, keep_data or not wait) as rows:
        request = _request(options, rows["types"]) | {"dataset": rows["id"]}
        _follow(client, client.json("POST", "/train", json=request), wait)


@click.command()
@click.argument("model")
@click.argument("file", type=FILE)
@NAME
@TAGS
@_upload
def update(
    client: "Client", model: str, file: Path, reading: dict[str, str], wait: bool, keep_data: bool, **options: Any
) -> None:
    """Make a new model that has also learned from the rows of FILE.

    MODEL is an id, a name or name@version, and stays as it is.
    """
    with uploaded(client, file, reading, keep_data or not wait) as rows:
        request = given(options) | {"dataset": rows["id"]}
        _follow(client, client.json("POST", model_path(model, "update"), json=request), wait)


def _request(options: dict[str, Any], types: dict[str, str]) -> dict[str, Any]:
    request = given(options)
    if targets := list(request.pop("target")):
        request["target"] = targets[0] if len(targets) == 1 else targets
    if "," in (target := request.get("target", "")) and target not in types:
        request["target"] = target.split(",")
    for group, names in (("penalty", _PENALTY), ("solver", _SOLVER)):
        if fields := {name: request.pop(name) for name in names if name in request}:
            request[group] = fields
    if clusters := list(request.pop("cluster")):
        request["covariance"] = {"cluster": clusters[0] if len(clusters) == 1 else clusters}
    if request.pop("promote"):
        request["promote"] = {}
    for group in ("holdout", "promote", "smoothing"):
        if own := [name for name in request if name.startswith(f"{group}_")]:
            request[group] = {name.removeprefix(f"{group}_"): request.pop(name) for name in own}
    # A file's true and false are booleans; the server itself matches the text 1 to the number.
    if types.get(str(_target_of(request))) == "boolean":
        spelled = {"true": True, "false": False}
        if "classes" in request:
            request["classes"] = [spelled.get(label.lower(), label) for label in request["classes"]]
        if "positive_class" in request:
            request["positive_class"] = spelled.get(request["positive_class"].lower(), request["positive_class"])
    try:
        json.dumps(request, allow_nan=False)
    except ValueError:
        raise click.UsageError("Numbers must be finite.") from None
    return request


def _target_of(request: dict[str, Any]) -> object:
    return request.get("target") or request.get("formula", "").partition("~")[0].strip(" `")


def _follow(client: "Client", model: dict[str, Any], wait: bool) -> None:
    model = follow(client, model, wait)
    client.print(model, printing.model_text)
    promotion = model["promotion"]
    if promotion and "metric" in promotion and not promotion["promoted"]:  # Only `promote` gives a metric.
        raise SystemExit(_NOT_PROMOTED)


COMMANDS = [train, update]
