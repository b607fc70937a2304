"""The one prediction path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.shards import InMemory
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.encoding import INTERCEPT, Encoding
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import read_offset, read_trials
from glm_engine.design.variables import all_finite
from glm_engine.errors import MAX_FAULTS, Fault, InputError, listing
from glm_engine.families.base import Predictors
from glm_engine.families.special import normal_quantile
from glm_engine.model.file import ModelFile
from glm_engine.model.intervals import interval
from glm_engine.spec import PredictOptions

_ROWS_AT_ONCE = 2**15


@dataclass
class Prediction:
    mean: Array
    classes: list[Label] | None = None
    label: Any = None
    signed_distance: Array | None = None
    eta: Array | None = None
    variance: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    quantiles: Any = None
    contributions: dict[str, Array] | None = None
    extrapolated: list[dict[str, Any]] | None = None

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if value is not None}


class Predictor:
    """A stored model, laid out for speed."""

    def __init__(self, file: ModelFile, root: Callable[[], Array]) -> None:
        self.file, self.family, self.spec, self.root = file, file.family, file.spec, root
        self.coefficients = np.ascontiguousarray(np.array(file.coefficients).T)
        self.shape = np.array(file.shape)
        self.low, self.high = np.array([file.low]), np.array([file.high])
        self.probe = np.array(file.undetermined.probe)[:, None] if file.undetermined else None
        self.classes = file.classes
        self.labels = _label_array(file.classes) if "classes" in self.family.target else None
        self.length = float(np.linalg.norm(self.coefficients[1:]))

    @np.errstate(all="ignore")
    def predict(self, table: Table, options: PredictOptions) -> Prediction:
        if table.rows > _ROWS_AT_ONCE:
            parts = InMemory(blocks_of(table.select(self.file.needs.columns), self.low.size + 1))
            return _joined(parts.collect(lambda part: self.predict(part, options)))
        found = self.linear(table, options)
        mean, trials = self.family.mean(found.eta), read_trials(table, self.spec)
        self.require_valid(table, found, mean)
        prediction = Prediction(_scaled(mean, trials), self.classes, extrapolated=found.extrapolated)
        if self.labels is not None:
            prediction.label = self._named(mean.argmax(axis=1) if mean.ndim == 2 else mean >= 0.5)
        if self.family.form is None:
            prediction.signed_distance = found.eta[0] / self.length if self.length else np.zeros(table.rows)
        if options.include or options.quantiles:
            self._add_options(prediction, table, found, mean, trials, options)
        return prediction

    def linear(self, table: Table, options: PredictOptions) -> "Linear":
        encoding, coefficients = (
            self._averaging if options.unseen == "average" else (self.file.encoding, self.coefficients)
        )
        numbers, extrapolated = encoding.numbers(table), None
        inside = (numbers >= self.low) & (numbers <= self.high)
        if np.count_nonzero(inside) < inside.size:
            extrapolated = _outside(table, encoding, numbers, inside)
        design = encoding.design(table, numbers)
        if self.probe is not None and (not encoding.spare or "interval" in options.include):
            self._require_determined(table, design, encoding)
        eta, offset = design.times(coefficients).T, read_offset(table, self.spec, zero_exposure=True)
        if offset is not None:
            eta += offset
        predictors = [*eta, *self.shape[:, None]] if len(self.shape) else eta
        return Linear(predictors, design, encoding, coefficients, offset, extrapolated)

    def require_valid(self, table: Table, found: "Linear", mean: Array) -> None:
        if not all_finite(mean if self.family.form else found.eta):
            bad = ~np.isfinite(mean if self.family.form else found.eta.T).reshape(table.rows, -1).all(axis=1)
            problem = f"has a mean that overflows, or that is impossible for the {self.family.name} family"
            raise self._refuse(table, found, bad, problem, "Its values lie far from the training data; check them.")

    def _add_options(
        self,
        prediction: Prediction,
        table: Table,
        found: "Linear",
        mean: Array,
        trials: Array | None,
        options: PredictOptions,
    ) -> None:
        family, include = self.family, options.include
        if "eta" in include:
            prediction.eta = _by_row(np.array(found.eta[: family.predictors]).T)
        if "contributions" in include:
            prediction.contributions = _contributions(found, self.spec.intercept)
        if family.form is None and ({"variance", "interval"} & set(include) or options.quantiles):
            raise InputError(
                "The perceptron offers no probabilities, so no variance, interval or quantiles. Use bernoulli."
            )
        if "interval" in include:
            root = self._padded(self.root().swapaxes(0, 1)) if found.encoding.spare else self.root().swapaxes(0, 1)
            df = self.file.summary.df_residual if family.estimates_dispersion else None
            bounds = interval(family, found.design, found.eta, root, options.level, df)
            prediction.lower, prediction.upper = (_scaled(bound, trials) for bound in bounds)
        if "variance" in include or options.quantiles:
            if (dispersion := self.file.summary.dispersion) is None:
                raise InputError("The fit left no residual degrees of freedom, so the variance of y is unknown.")
            variance = _scaled(dispersion * family.variance(mean, self.shape, found.eta), trials)
            if not all_finite(variance):
                bad = ~np.isfinite(variance).reshape(table.rows, -1).all(axis=1)
                raise self._refuse(table, found, bad, "has a variance that overflows", "Check its values.")
            prediction.variance = variance if "variance" in include else None
            if options.quantiles:
                prediction.quantiles = self._quantiles(
                    np.array(options.quantiles), prediction.mean, variance, found.eta
                )

    def _quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        mean, variance = mean[..., None], variance[..., None]
        # A law this narrow is normal to nine digits, and the search for its exact quantiles would fail.
        narrow = (variance <= 1e-9 * mean * mean) & self.family.unbounded
        found = self.family.quantiles(levels, np.where(narrow, 0.5, mean), np.where(narrow, 0.1, variance), eta)
        if found is None:
            raise InputError(f"The classes of the {self.family.name} family have no order, so they have no quantiles.")
        if self.family.target == "classes":
            return self._named(found)
        found = np.where(narrow | (variance == 0), mean + np.sqrt(variance) * normal_quantile(levels), found)
        return np.ascontiguousarray(np.moveaxis(found, -1, 1))

    def _named(self, positions: Array) -> Any:
        assert self.labels is not None
        labels = self.labels.take(positions)
        return labels.tolist() if labels.dtype.hasobject else labels

    @cached_property
    def _averaging(self) -> tuple[Encoding, Array]:
        """The encoding with a spare level in each factor, and coefficients that give it the average effect."""
        plain, undetermined = self.file.encoding, self.file.undetermined
        encoding = Encoding(variables=plain.variables, terms=plain.terms, fills=plain.fills, spare=True)
        self._spare = encoding
        return encoding, self._padded(self.coefficients + (np.array(undetermined.shift).T if undetermined else 0))

    def _padded(self, values: Array) -> Array:
        """Values by design column, extended to the spare levels by their training-weighted means."""
        plain, spare = self.file.encoding, self._spare
        weights = np.append(np.zeros(1 + plain.dense_width), self.file.cell_weights)
        padded = np.zeros((spare.width, *values.shape[1:]))
        padded[0] = values[0]
        for placed, widened in zip(plain.placed, spare.placed, strict=True):
            grid = plain.grid(placed)
            table = values[grid]
            for axis, variable in enumerate(placed.term.variables):
                if variable in placed.factors:
                    shares = np.moveaxis(weights[grid], axis, 0).reshape(grid.shape[axis], -1).sum(axis=1)
                    average = np.tensordot(shares / shares.sum(), table, (0, axis))
                    table = np.concatenate([table, np.expand_dims(average, axis)], axis)
            padded[spare.grid(widened)] = table
        return padded

    def _require_determined(self, table: Table, design: Design, encoding: Encoding) -> None:
        assert self.probe is not None
        if (bad := np.abs(design.times(self._padded(self.probe) if encoding.spare else self.probe)[:, 0]) > 1).any():
            columns = self.file.encoding.columns_of(np.array(self.file.aliased))
            problem = f"has a combination of {listing(columns)} that the training data cannot determine"
            remedy = (
                "It has no interval." if encoding.spare else 'To get the average effect, set `unseen` to "average".'
            )
            raise _row_error(table, bad, columns[:1] * MAX_FAULTS, problem, remedy)

    def _refuse(self, table: Table, found: "Linear", bad: Any, problem: str, remedy: str) -> InputError:
        """Blames, in each row, the column whose term is largest."""
        rows = np.flatnonzero(bad)[:MAX_FAULTS]
        offset = None if found.offset is None else found.offset[rows]
        parts = _contributions(found._replace(design=found.design.take(rows), offset=offset), False)
        encoding = found.encoding
        columns = [
            *{placed.name: encoding.columns_of(np.array([placed.start]))[0] for placed in encoding.placed}.values()
        ]
        columns += [name for name in (self.spec.offset, self.spec.exposure) if name is not None][:1]
        sizes = [np.nan_to_num(np.abs(part), nan=np.inf).reshape(len(rows), -1).max(axis=1) for part in parts.values()]
        blamed = [columns[at] for at in np.argmax(sizes, axis=0)] if sizes else []
        return _row_error(table, bad, blamed, problem, remedy)


class Linear(NamedTuple):
    eta: Predictors
    design: Design
    encoding: Encoding
    coefficients: Array
    offset: Array | None
    extrapolated: list[dict[str, Any]] | None


def _row_error(table: Table, bad: Array, columns: list[str], problem: str, remedy: str) -> InputError:
    rows = table.row_numbers(np.flatnonzero(bad)[:MAX_FAULTS]).tolist()
    blamed = [*columns, *[None] * MAX_FAULTS]
    faults = [Fault(column, row, f"The row {problem}.") for column, row in zip(blamed, rows, strict=False)]
    return InputError(f"Row {rows[0]} {problem}{f' (see {listing(columns[:1])})' if columns else ''}. {remedy}", faults)


def _outside(table: Table, encoding: Encoding, numbers: Array, inside: Array) -> list[dict[str, Any]]:
    rows, columns = np.divmod((~inside).ravel().nonzero()[0], inside.shape[1])
    # What is not finite is never inside.
    if not all_finite(numbers[rows, columns]):
        encoding.require_finite(table, numbers)
    found: dict[int, list[int]] = {}
    for column, row in zip(columns.tolist(), table.row_numbers(rows).tolist(), strict=True):
        found.setdefault(column, []).append(row)
    return [{"column": encoding.numeric_columns[column], "rows": found[column]} for column in sorted(found)]


def _contributions(found: Linear, intercept: bool) -> dict[str, Array]:
    """They sum to η."""
    (dense, codes, values), coefficients, encoding = found.design, found.coefficients, found.encoding
    parts = {INTERCEPT: np.tile(coefficients[0], (len(dense), 1))} if intercept else {}
    first_slots = accumulate((placed.width for placed in encoding.coded_terms), initial=0)
    slots = {placed.start: slot for placed, slot in zip(encoding.coded_terms, first_slots, strict=False)}
    for placed in encoding.placed:
        if placed.factors:
            own = slice(slots[placed.start], slots[placed.start] + placed.width)
            effects = coefficients[1 + dense.shape[1] :][codes[own]]
            part = (effects * values[own, :, None] if placed.numbers else effects).sum(axis=0)
        else:
            part = dense[:, placed.start - 1 : placed.span.stop - 1] @ coefficients[placed.span]
        parts[placed.name] = parts.get(placed.name, 0) + part  # `x` and `C(x)` share a name.
    if found.offset is not None:
        parts["(offset)"] = found.offset[:, None]
    return {name: _by_row(part) for name, part in parts.items()}


def _by_row(values: Array) -> Array:
    return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)


def _scaled(values: Array, trials: Array | None) -> Array:
    return np.ascontiguousarray(values if trials is None else values * trials)


def _label_array(classes: Any) -> Array:
    kinds = set(map(type, classes))
    return np.array(
        classes, None if kinds == {float} or (kinds == {int} and max(map(abs, classes)) < 2**63) else object
    )


def _joined(parts: list[Prediction]) -> Prediction:
    def join(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: join([value[name] for value in values]) for name in values[0]}
        return np.concatenate(values) if isinstance(values[0], np.ndarray) else [v for value in values for v in value]

    outside: dict[str, list[int]] = {}
    for entry in (entry for part in parts for entry in part.extrapolated or ()):
        outside.setdefault(entry["column"], []).extend(entry["rows"])
    names = parts[0].fields().keys() - {"classes", "extrapolated"}
    return Prediction(
        **{name: join([getattr(part, name) for part in parts]) for name in names},
        classes=parts[0].classes,
        extrapolated=[{"column": column, "rows": rows} for column, rows in outside.items()] or None,
    )
