"""The immutable fitted model."""

import base64
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from glm_engine.data.columns import Array, Label
from glm_engine.data.table import Table, require
from glm_engine.data.times import from_days, spell_times
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.sparse_tables import conformed
from glm_engine.errors import InputError, quote
from glm_engine.model.coefficients import coefficient_page, summary_of
from glm_engine.model.covariance import StoredCovariance, covariance_matrix
from glm_engine.model.exposures import Exposures
from glm_engine.model.file import Curvature, ModelFile
from glm_engine.model.frames import Captions
from glm_engine.model.margins.averages import MarginOptions, margins
from glm_engine.model.migration import migrated
from glm_engine.model.predicted import Prediction
from glm_engine.model.prediction import Predictor
from glm_engine.model.residuals import residuals
from glm_engine.model.summary import Coefficient, Summary
from glm_engine.model.validation.documents import Histograms
from glm_engine.model.validation.drift import drift
from glm_engine.model.validation.evaluation import EvaluateOptions, evaluate
from glm_engine.model.validation.passes import RowOptions
from glm_engine.model.validation.scorer import scoring_spec
from glm_engine.plan import Needs
from glm_engine.printing.summary import request_lines, summary_html
from glm_engine.spec import Limits, PredictOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glm_engine.report.notebook import Report

_DEFAULTS = PredictOptions()
_LIMITS = Limits()
MOST_LISTED = 100_000
"""A level takes up to 300 bytes in a summary, so a term of this many takes 30 MB."""
_MOST_EXAMPLES = 100


class Input(NamedTuple):
    name: str
    levels: list[Label] | None
    """None for a number or a time."""
    time: bool = False


class Model:
    def __init__(
        self, file: ModelFile, curvature: Callable[[], Curvature | None], most_listed: int | None = None
    ) -> None:
        self.file, self.spec, self.target = file, file.spec, file.target
        self.needs, self.training_needs = file.needs, file.training_needs(file.spec)
        self._load_curvature, self._most_listed = curvature, most_listed
        self._deferred: dict[str, Callable[[], Any]] = {}

    def replaced(self, **fields: Any) -> "Model":
        """The same model, with these fields of its file changed."""
        # A copy would keep what the file had worked out from its old fields.
        kept = {name: getattr(self.file, name) for name in ModelFile.model_fields}
        changed = Model(ModelFile.model_construct(**kept | fields), self._load_curvature)
        changed._deferred = self._deferred
        return changed

    def with_summary(self, **fields: Any) -> "Model":
        return self.replaced(summary=self.file.summary.model_copy(update=fields))

    def deferring(self, **makers: Callable[[], Any]) -> "Model":
        """With fields of its file that are made on first use: a caller of the library may never need them."""
        changed = self.replaced()
        changed._deferred = self._deferred | makers
        return changed

    def _made(self, field: str) -> Any:
        return self.file[field] or (self._deferred[field]() if field in self._deferred else None)

    def __repr__(self) -> str:
        coefficients, _ = listed_coefficients(self.file.encoding, self.spec, self.file.family)
        return f"<Model {self.spec.family}: {len(coefficients)} coefficients, {self.file.summary.rows} rows>"

    def _repr_html_(self) -> str:
        summary = self.abridged.summary.model_dump()
        return summary_html(summary, request_lines(self.spec.model_dump(), summary))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_json, (self.to_json(with_curvature=True), None, None)

    def predict(self, data: Any, options: PredictOptions | None = None, **fields: Any) -> Prediction:
        """E[y|x] for each row. The options are those of `PredictOptions`, as an object or by name."""
        table, options = Table.of(data), _merged(options, fields)
        try:
            prediction = self.predictor.predict(table, options)
        except InputError:
            # Names all the missing columns, at no cost to a good request.
            require(self.needs.columns, conformed(table, self.file.encoding).names)
            raise
        prediction.captions = Captions(data.index if hasattr(data, "iloc") else None, options.quantiles)
        return prediction

    def report(self, data: Any = None) -> "Report":
        """The report as one HTML page. Given labelled rows, it also compares the model with them."""
        from glm_engine.report.notebook import report

        return report(self, data)

    def plot(self, *columns: str, data: Any = None, class_: Label | None = None) -> "Figure":
        """The effect of a column, of several together, or of a term. Labelled rows add their exposure."""
        from glm_engine.report.notebook import plot

        return plot(self, columns, data, class_)

    def prepare(self) -> None:
        """Do now what the first prediction would have to. With a million levels, that takes a while."""
        _ = self.predictor, self.inputs, [factor.index for factor in self.file.encoding.factors.values()]
        if self.file.encoding.sparse_terms:
            import_module("scipy.sparse")
        if self.file.encoding.width - self.file.encoding.sparse_width > MOST_LISTED:
            _ = self.predictor.averaging

    def evaluate(self, data: Any, options: PredictOptions | None = None, **fields: Any) -> dict[str, Any]:
        """Scores on labelled rows, and actual against expected. The options are those of `EvaluateOptions`."""
        shared = options.model_dump(include=set(EvaluateOptions.model_fields)) if options else {}
        return evaluate(self.predictor, data, EvaluateOptions.parse(shared | fields))

    def drift(self, data: Any, where: str | None = None) -> dict[str, Any]:
        """How far these rows, and the predictions for them, have moved from the training rows."""
        return drift(self.predictor, self.histograms, data, RowOptions.parse({"where": where}))

    def margins(self, data: Any, **fields: Any) -> dict[str, Any]:
        """Average marginal effects and contrasts over these rows. The options are those of `MarginOptions`."""
        covariance = StoredCovariance.of(self.file, self.curvature)
        return margins(self.predictor, covariance, data, MarginOptions.parse(fields))

    def residuals(self, data: Any, where: str | None = None, most_rows: int | None = None) -> dict[str, Array]:
        """Each labelled row's deviance and Pearson residual, leverage and Cook's distance, as columns."""
        return residuals(self.predictor, self.curvature, data, RowOptions.parse({"where": where}), most_rows)

    def covariance(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """The covariance matrix of the summary's coefficients, or of those that are named."""
        return covariance_matrix(self.file, self.curvature, names)

    def scoring_needs(self, names: Sequence[str]) -> Needs:
        """What `evaluate` reads of rows that have these columns."""
        return self.file.training_needs(scoring_spec(self.file, names))

    @cached_property
    def summary(self) -> Summary:
        return summary_of(self.file, self._most_listed)

    def coefficients(self, start: int = 0, count: int = 1000) -> list[Coefficient]:
        """A page of the coefficients that are not 0, largest first. It reaches those that a summary leaves out."""
        if start < 0 or count < 1:
            raise InputError("A page of coefficients needs a `start` of 0 or more, and a `count` of 1 or more.")
        return coefficient_page(self.file, start, count)

    @property
    def abridged(self) -> "Model":
        """The same model, with a summary that is small enough to send: it lists no term of very many levels."""
        is_small = all(placed.cells <= MOST_LISTED for placed in self.file.encoding.placed)
        return self if is_small else Model(self.file, lambda: self.curvature, MOST_LISTED)

    @cached_property
    def inputs(self) -> list[Input]:
        factors = self.file.encoding.factors
        known = {name: [level for level in factor.levels if level is not None] for name, factor in factors.items()}
        return [Input(name, known.get(name), name in self.file.encoding.times) for name in self.needs.columns]

    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of one input row."""
        file, spec = self.file, self.spec
        ranges = dict(zip(file.encoding.numeric_columns, zip(file.low, file.high, strict=True), strict=True))
        nullable = {name for name, factor in file.encoding.factors.items() if None in factor.levels}
        properties: dict[str, Any] = {}
        for name, levels, time in self.inputs:
            null = ["null"] * (name in nullable or (levels is None and name in file.encoding.fills))
            kind = "string" if time or (levels and isinstance(levels[0], str)) else "number"
            properties[name] = {"type": [kind, *null] if null else kind}
            if name in file.encoding.sparse_inputs:
                properties[name] = file.encoding.sparse_inputs[name].json_schema
            elif levels is not None and name in file.encoding.open_columns:
                properties[name]["examples"] = levels[:_MOST_EXAMPLES]
                properties[name]["description"] = "A group. One that training did not see has the effect 0."
            elif levels is not None:
                properties[name]["enum"] = levels + [None] * len(null)
            elif time:
                first, last = spell_times(from_days(np.array(ranges[name])))
                properties[name]["description"] = f"A date or an instant in ISO form. Trained from {first} to {last}."
            elif name in (spec.exposure, spec.trials):
                properties[name] |= {"minimum": 0} | ({"type": "integer"} if name == spec.trials else {})
            elif name in ranges:
                properties[name]["description"] = "Trained from {:g} to {:g}.".format(*ranges[name])
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": properties,
            "required": list(properties),
        }

    def to_json(self, with_curvature: bool = False) -> bytes:
        value = self.curvature_bytes() if with_curvature else None
        embedded = {"curvature": base64.b64encode(value).decode()} if value else {}
        deferred = {"histograms": self.histograms, "exposures": self.exposures}
        return self.file.model_copy(update=deferred | embedded).model_dump_json().encode()

    def curvature_bytes(self) -> bytes | None:
        return self.curvature.to_bytes() if self.curvature else None

    @staticmethod
    def from_json(
        document: bytes | str, curvature: Callable[[], bytes | None] | None = None, limits: Limits | None = _LIMITS
    ) -> "Model":
        """The document is untrusted, and held to `limits`; None suits one that was accepted before.

        `curvature` fetches the binary value, if intervals or an update need it.
        """
        try:
            file = ModelFile.model_validate(migrated(from_json(document)))
            embedded = file.curvature and Curvature.from_bytes(base64.b64decode(file.curvature), file)
            if limits:
                file.require_trainable(limits)
                if embedded and len(embedded.gradient) > limits.curvature:
                    raise InputError(f"The model's `curvature` has more rows than the limit of {limits.curvature}.")
        except ValueError as error:
            raise _not_a_model(error) from None
        if not {"format", "format_version"} <= file.model_fields_set:
            raise InputError("This is not a model file: it lacks `format` or `format_version`.")

        def load() -> Curvature | None:
            value = curvature() if curvature and not embedded else None
            return Curvature.from_bytes(value, file) if value else embedded or None

        return Model(file.model_copy(update={"curvature": None}) if embedded else file, load)

    @cached_property
    def curvature(self) -> Curvature | None:
        return self._load_curvature()

    @cached_property
    def histograms(self) -> Histograms | None:
        """Of the training rows. None if the model was stored without."""
        return cast(Histograms | None, self._made("histograms"))

    @cached_property
    def exposures(self) -> Exposures | None:
        """The same for their exposure, which the rating table shows."""
        return cast(Exposures | None, self._made("exposures"))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.file, self._covariance)

    def _covariance(self) -> Curvature:
        if self.file.no_intervals or not self.curvature:
            reason = self.file.no_intervals or "it was loaded without its curvature"
            raise InputError(f"This model gives no intervals: {reason}.")
        return self.curvature


def _merged(options: PredictOptions | None, fields: dict[str, Any]) -> PredictOptions:
    """An option that is given by name overrides the object's."""
    return PredictOptions.parse(dict(options or _DEFAULTS) | fields) if fields else options or _DEFAULTS


def _not_a_model(error: ValueError) -> InputError:
    if not isinstance(error, ValidationError):
        return error if isinstance(error, InputError) else InputError(f"This is not a valid model file: {error}.")
    first = error.errors(include_url=False)[0]
    if first["loc"] == ("format_version",):
        return InputError("The model file has a `format_version` that this release does not know. Upgrade glm-service.")
    place = f" at {quote('.'.join(map(str, first['loc'])))}" if first["loc"] else ""
    return InputError(f"This is not a valid model file{place}: {first['msg'].removeprefix('Value error, ')[:200]}.")
