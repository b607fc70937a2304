"""The stored model: a versioned JSON document that holds no training rows, and its curvature as a binary value."""

import io
import math
import zipfile
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.data.packed import PackedMatrix
from glm_engine.design.encoding import Encoding
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.outcome import is_rate
from glm_engine.design.size import check_size, is_wide_walk
from glm_engine.errors import InputError
from glm_engine.families import FAMILIES, family_for
from glm_engine.families.base import Family
from glm_engine.model.exposures import Exposures
from glm_engine.model.summary import ConstraintKind, Statistics, Variance
from glm_engine.model.validation.documents import Histograms
from glm_engine.plan import Needs, check_stored, training_needs
from glm_engine.spec import Level, Limits, Spec
from glm_engine.stored import Stored
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.variables import Number, Slopes, Variable

Matrix = list[list[float]]
SHAPE_NAMES = ("theta", "precision", "thresholds")
"""The parameters that the summary works out from `shape`."""
_MAX_WIDTH = 10**7


class Undetermined(Stored):
    probe: list[float] = Field(description="The training data does not determine a row x with |xᵀprobe| > 1.")
    shift: Matrix = Field(description="Added to the coefficients, it gives such rows the average effect.")


class Expansion(Stored):
    """A small model's loss, to second order about its optimum."""

    theta: list[float]
    loss: float
    hessian: Matrix


class Memory(Stored):
    """What an update needs to know of the earlier rows, besides the curvature."""

    free: list[int] = Field(description="Positions in the flattened table of coefficients and shapes.")
    centre: list[float]
    spread: list[float]
    weight: float = Field(gt=0)
    prior_weight: float = Field(gt=0)
    loss: float = 0.0
    pearson: float = 0.0
    null: Expansion | None = None
    drift: tuple[list[float], list[float], float] | None = Field(None, description="What earlier updates have missed.")


class GroupEffects(Variance):
    """One coefficient of a random effect. Its groups' effects are among the model's coefficients."""

    predictor: int = Field(ge=0)
    columns: tuple[int, int] = Field(description="The first group's, and how many groups training saw.")
    credibilities: list[Annotated[float, Field(ge=0, le=1)]]
    std_errors: list[float | None] | None


class ModelFile(Stored):
    format: Literal["glm-service-model"] = "glm-service-model"
    format_version: Literal[2] = 2
    spec: Spec
    summary: Statistics
    target: list[str] = Field(min_length=1)
    encoding: Encoding
    coefficients: PackedMatrix = Field(description="Predictors × design columns, on the columns' own scale.")
    shape: list[float]
    std_errors: list[float | None] | None = Field(None, description="In the order of the summary's coefficients.")
    profile_intervals: list[tuple[float | None, float | None]] | None = Field(None, description="In the same order.")
    random_effects: list[GroupEffects] = []
    binding: dict[ConstraintKind, list[int]] = Field({}, description="The columns that constraints hold.")
    is_rate: bool = Field(False, description="Whether the target was divided by the exposure, and weighted by it.")
    low: list[float] = Field(description="Of each numeric column in training.")
    high: list[float]
    cell_weights: list[float] = Field(description="The training weight of each coded column.")
    exposures: Exposures | None = Field(None, description="For the rating table. The first release kept none.")
    aliased: list[int] = []
    undetermined: Undetermined | None = None
    separated: Matrix | None = Field(None, description="A row x rests on an infinite estimate if some |xᵀp| > 1.")
    likelihood_dispersion: float | None = Field(None, description="The φ at which the log-likelihood is taken.")
    no_intervals: str | None = Field(None, description="Why there are none.")
    no_updates: str | None = None
    memory: Memory | None = None
    column_hashes: dict[str, str] = Field({}, description="Of the training data.")
    histograms: Histograms | None = None
    curvature: str | None = Field(None, description="The binary value in base64, in an exported file.")

    @property
    def classes(self) -> list[Level] | None:
        return self.summary.classes

    @property
    def family(self) -> Family:
        return family_for(self.spec, len(self.classes or self.target), power=self.summary.parameters.get("power"))

    @property
    def column_weights(self) -> Array:
        """With 0 for the columns that are not coded."""
        return np.pad(self.cell_weights, (self.encoding.coded.start, 0))

    @cached_property
    def needs(self) -> Needs:
        """What a prediction reads."""
        spec, encoding = self.spec, self.encoding
        others = encoding.calculations.sources([spec.offset, spec.exposure, spec.trials])
        read = [name for name in encoding.calculations.label_columns if name in others and name not in encoding.factors]
        labels = [name for name in (*encoding.factors, *read) if name not in encoding.numeric_columns]
        labels += [name for name, own in encoding.sparse_inputs.items() if own.is_text]
        return Needs(list(dict.fromkeys(encoding.columns + others)), labels)

    def training_needs(self, spec: Spec) -> Needs:
        return training_needs(spec, self.target, self.needs, self.encoding.calculations)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """An imported file is untrusted: once it passes, no index or shape in it can fail a prediction."""
        encoding, kind, classes = self.encoding, FAMILIES[self.spec.family].target, self.classes or []
        power = self.summary.parameters.get("power", None if self.spec.power == "estimate" else 1.5)
        _require(isinstance(power, float) and 1 < power < 2, "power")
        _require(len(set(classes)) == len(classes) and (len(classes) > 1) == (kind != "number"), "classes")
        _require(kind != "two classes" or len(classes) == 2, "classes")
        _require(
            len(self.target) in ({len(classes)} if kind == "shares" else {1, len(classes) * (kind == "classes")}),
            "target",
        )
        _require(encoding.width - encoding.sparse_width <= _MAX_WIDTH and not encoding.spare, "encoding")
        family, width = self.family, encoding.width
        _require(_is_matrix(self.coefficients, family.predictors, width), "coefficients")
        _require(len(self.shape) == family.shapes and (family.shapes < 2 or self.shape == sorted(self.shape)), "shape")
        _require(len(self.low) == len(self.high) == len(encoding.numeric_columns), "low and high")
        _require(len(self.cell_weights) == width - encoding.coded.start, "cell_weights")
        _require(not self.exposures or self.exposures.fits(encoding), "set of exposures")
        parts = self.summary.parts
        _require(not parts or sum(part.terms for part in parts) == len(encoding.terms), "set of parts")
        _require(all(0 <= column < width for column in self.aliased), "aliased")
        _require(all(0 <= column < width for own in self.binding.values() for column in own), "binding")
        _require((self.summary.dispersion or 0) >= 0 and (self.summary.df_residual or 0) >= 0, "dispersion")
        _require(not self.is_rate or is_rate(self.spec), "is_rate")
        _require(all(len(probe) == width for probe in self.separated or ()), "separated")
        _require(not family.shapes or self.summary.parameters.keys().isdisjoint(SHAPE_NAMES), "set of parameters")
        for name in ("std_errors", "profile_intervals"):
            if self[name] is not None:
                _require(len(self[name]) == len(listed_coefficients(encoding, self.spec, family)[0]), name)
        if found := self.undetermined:
            _require(len(found.probe) == width and _is_matrix(found.shift, family.predictors, width), "undetermined")
        self._check_random_effects()
        if self.memory:
            self._check_memory(self.memory, family.predictors + family.shapes)
        return self

    def _check_random_effects(self) -> None:
        random = (placed for placed in self.encoding.placed if isinstance(placed.term, RandomEffect))
        # The last of a run's columns is the unseen group's.
        runs = {(first, own.cells - 1) for own in random for first in range(own.start, own.span.stop, own.cells)}
        for effects in self.random_effects:
            _, count = effects.columns
            _require(effects.columns in runs and effects.predictor < len(self.coefficients), "random_effects")
            _require(len(effects.credibilities) == count, "random_effects")
            _require(effects.std_errors is None or len(effects.std_errors) == count, "random_effects")
            _require(effects.std_dev >= 0, "random_effects")
        unseen = [row[first + count] for first, count in runs for row in self.coefficients]
        _require(not any(unseen), "effect for an unseen group")

    def _check_memory(self, memory: Memory, size: int) -> None:
        width, null, drift = self.encoding.width, memory.null, memory.drift
        if is_wide_walk(self.encoding, self.spec, len(self.coefficients)):
            _require(not (memory.free or memory.centre or memory.spread or drift), "memory")
            return
        _require(len(memory.spread) == width and min(memory.spread) > 0, "memory")
        _require(not drift or len(drift[0]) == len(drift[1]) == len(memory.free), "memory")
        _require(len(memory.centre) == self.encoding.dense_width, "memory")
        _require(memory.free == sorted({at for at in memory.free if 0 <= at < size * width}), "memory")
        _require(not null or _is_matrix(null.hessian, len(null.theta), len(null.theta)), "memory")

    def require_trainable(self, limits: Limits) -> None:
        """Refuse what no fit within these limits could have written, so that a small file cannot cause a large job."""
        encoding, summary, memory, spec = self.encoding, self.summary, self.memory, self.spec
        predictors = len(self.coefficients)
        if (classes := len(self.classes or ())) > limits.classes:
            raise InputError(f"The model has {classes} classes; the limit is {limits.classes}.")
        check_size(encoding, predictors, limits)
        check_stored(spec, self.target, encoding.columns, limits)
        # To give an unseen level the average effect, each factor gets one more level.
        spare = (p.width * math.prod(encoding.size_of(at) + 1 for at in p.factors) for p in encoding.placed)
        _require((sum(spare) - encoding.sparse_width) * predictors <= _MAX_WIDTH, "encoding")
        _require(all(any(True for _ in leaf.expression.columns()) for leaf in encoding.leaves), "encoding")
        _require(all(_is_learned(variable, limits) for variable in encoding.variables), "encoding")
        _require(0 < summary.rows < 2**63 and (summary.df_residual or 0) < 2**63, "count of rows")
        _require(all(_is_parameter(*named) for named in summary.parameters.items()), "set of parameters")
        _require(min([0, *self.cell_weights, self.likelihood_dispersion or 0]) == 0, "weighting")
        _require(all(0 <= high - low < math.inf for low, high in zip(self.low, self.high, strict=True)), "range")
        _require(not memory or memory.pearson >= 0, "memory")
        # Nothing may be charged that the summary does not show.
        unlisted = np.array(self.coefficients)
        unlisted[listed_coefficients(encoding, spec, self.family)] = 0
        unlisted[:, encoding.marks(placed for placed in encoding.placed if not placed.term.is_listed)] = 0
        unlisted[:, 0] *= not encoding.spanning_terms
        _require(not unlisted.any(), "coefficient for a reference level")
        _require(not spec.theta or math.isclose(math.log(spec.theta), self.shape[0], abs_tol=1e-12), "theta")
        _require(spec.power in (None, "estimate", summary.parameters.get("power", spec.power)), "power")


class Curvature(NamedTuple):
    root: Array
    """Predictors × columns × rank; its product with its transpose is the covariance. Empty if there is none."""
    gradient: Array
    positions: Array
    """Of the entries that are not 0 in the flattened upper triangle of the solver's Hessian."""
    entries: Array
    shared: Array
    """Marks the root's columns that hold each level's own variance in the largest factor. Between levels, that is 0."""
    model_root: Array = np.empty((0, 0, 0))
    """Where `root` is a sandwich's, that of the model-based covariance, which leverage needs."""

    @staticmethod
    def of(root: Array, shared: int, gradient: Array, rows: Array, columns: Array, entries: Array) -> "Curvature":
        positions = rows.astype(np.int64) * len(gradient) + columns.astype(np.int64)
        return Curvature(root, gradient, positions, entries, np.arange(root.shape[2]) >= root.shape[2] - shared)

    @property
    def hessian(self) -> Array:
        upper = np.zeros((len(self.gradient),) * 2)
        np.put(upper, self.positions, self.entries)
        return np.asarray(upper + np.triu(upper, 1).T)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, **self._asdict())
        return buffer.getvalue()

    @staticmethod
    def from_bytes(value: bytes, file: ModelFile) -> "Curvature":
        try:
            with zipfile.ZipFile(io.BytesIO(value)) as archive:
                _require(all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist()), "curvature")
                names = [name for name in Curvature._fields if f"{name}.npy" in archive.namelist()]
                arrays = {name: np.lib.format.read_array(archive.open(f"{name}.npy")) for name in names}
            # Format 1 set no factor apart.
            arrays.setdefault("shared", np.zeros(arrays["root"].shape[2], bool))
            found, size = Curvature(**arrays), len(file.memory.free) if file.memory else 0
            table = len(file.coefficients) + len(file.shape), file.encoding.width
            _require([array.dtype for array in found] == [float, float, np.int64, float, bool, float], "curvature")
            _require(found.shared.shape == found.root.shape[2:], "root")
            _require(all(np.isfinite(array).all() for array in found), "curvature")
            for root in (found.root, found.model_root):
                _require(root.ndim == 3 and (not root.size or root.shape[:2] == table), "root")
            _require(found.root.size > 0 or file.no_intervals is not None, "root")
            # The textbook rule goes on without a Hessian, so an update of it keeps none.
            shapes = [(size,), (0,)] if file.spec.solver.learning_rate else [(size,)]
            _require(found.gradient.shape in shapes and found.positions.shape == found.entries.shape, "curvature")
            _require(bool(((found.positions >= 0) & (found.positions < size * size)).all()), "curvature")
        except Exception as error:  # The readers of zip and npy files raise a dozen kinds at damage.
            raise InputError("The model's `curvature` is damaged. Export the model again.") from error
        return found


def _is_matrix(values: Matrix | Array, rows: int, columns: int) -> bool:
    return len(values) == rows and all(len(row) == columns for row in values)


def _is_learned(variable: Variable, limits: Limits) -> bool:
    if isinstance(variable, Slopes):  # A part with no columns would hide how many the others make.
        sizes = (math.prod(max(part.size - first, 1) for part, first in own) for own in variable.coded_products)
        return sum(sizes) <= limits.coefficients
    # The support describes the rows of one fit, and is not stored.
    return not (isinstance(variable, Number) and variable.support)


def _is_parameter(name: str, value: Any) -> bool:
    if name == "loading":
        return isinstance(value, int | float) and 0 < value < 1e308
    if name in ("alpha", "updates", "mistakes", "margin"):
        return (name == "margin" and value is None) or (isinstance(value, int | float) and abs(value) < 1e300)
    values = value if isinstance(value, list) else [value]
    return all(
        part is None or isinstance(part, str) or (isinstance(part, int | float) and abs(part) < 1e308)
        for part in values
    )


def _require(holds: bool, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} does not fit the rest of the model")
