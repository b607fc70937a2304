"""The fields that come beside the rows in a request that has any."""

from typing import Any, Literal

from pydantic import Field

from glm_engine import InputError, Model, PredictOptions, Spec, Strict, Table
from glm_engine.spec import Several, Tags
from service.formats.json_body import JsonBody


class StoredRows(Strict):
    """Rows that the server already has."""

    dataset: str | None = Field(None, description="The id of an uploaded data set.")
    files: str | None = Field(None, max_length=1000, description="A Parquet glob below GLM_FILES_ROOT.")

    def require_one_source(self, table: Table | None) -> None:
        if sum(source is not None for source in (table, self.dataset, self.files)) != 1:
            raise InputError("Give the rows in exactly one way: `data`, `X` with `y`, `dataset` or `files`.")

    def fields_of(self, options: type[Strict]) -> dict[str, Any]:
        """Of a request that also has these options, for the engine, which knows nothing of stored rows."""
        return self.model_dump(include=set(options.model_fields))


class Naming(Strict):
    name: str | None = Spec.model_fields["name"]  # type: ignore[assignment]


Metric = Literal[
    "deviance", "mean_deviance", "log_likelihood", "rmse", "mae", "gini",
    "cross_entropy", "accuracy", "auc", "average_precision", "precision", "recall", "f1",
]  # fmt: skip


class Promote(Strict):
    """The new version takes over its name only if it scores no worse, on the held-out rows, than the served one."""

    metric: Metric = "deviance"
    tolerance: float = Field(0, ge=0, description="How much worse it may score, as a share of the served one's score.")


class Training(Spec, StoredRows):
    promote: Promote | None = None


class Renaming(Naming):
    """For a model that is made from another."""

    tags: Tags | None = Field(None, description="Default: those of the model from which it is made.")


class Updating(Renaming, StoredRows):
    pass


class BulkOptions(PredictOptions):
    """For predictions that are written beside their rows."""

    keep: Several[str] = Field([], description="Columns to copy into the result, such as an id.")
    on_error: Literal["fail", "null"] = Field(
        "fail", description='With "null", a row that cannot be predicted keeps its place, and `error` says why.'
    )

    @property
    def options(self) -> PredictOptions:
        return PredictOptions(**{name: getattr(self, name) for name in PredictOptions.model_fields})


class Scoring(BulkOptions, StoredRows):
    """Give one of `dataset` and `files`."""


def training_fields(body: JsonBody) -> dict[str, Any]:
    """The fields, with `y` as the target if it was sent."""
    if body.target is None or body.fields.get("formula") is not None:
        return body.fields
    if body.fields.get("target") not in (None, body.target):
        raise InputError("With `X` and `y`, the target is `y`. Leave `target` out, or send the rows as `data`.")
    return body.fields | {"target": body.target}


def with_target(body: JsonBody, model: Model) -> Table | None:
    """The rows, with `y` under the name by which the model knows its target."""
    if body.table is None or body.target is None:
        return body.table
    known, given = model.target, [body.target] if isinstance(body.target, str) else body.target
    if len(known) != len(given):
        raise InputError(f"Each row of `y` must hold {len(known)} value(s), as in training, not {len(given)}.")
    return body.table.with_columns({name: body.table[sent] for name, sent in zip(known, given, strict=True)})
