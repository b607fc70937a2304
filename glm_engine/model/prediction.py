"""The one prediction path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.shards import InMemory
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding
from glm_engine.design.matrix import Design
from glm_engine.design.outcome import read_offset, read_trials
from glm_engine.design.variables import all_finite
from glm_engine.errors import MAX_FAULTS, Fault, InputError, listing
from glm_engine.families.base import Predictors
from glm_engine.families.special import normal_quantile
from glm_engine.model.averaging import Averaging
from glm_engine.model.file import ModelFile
from glm_engine.model.intervals import interval
from glm_engine.model.linear import Linear, by_row, contributions_of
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

    def predict(self, table: Table, options: PredictOptions) -> Prediction:
        if table.rows <= _ROWS_AT_ONCE:
            return self._predict_block(table, options)
        parts = InMemory(blocks_of(table.select(self.file.needs.columns), self.low.size + 1))
        return _joined(parts.collect(lambda part: self._predict_block(part, options)))

    @np.errstate(all="ignore")
    def _predict_block(self, table: Table, options: PredictOptions) -> Prediction:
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

    def linear(self, table: Table, options: PredictOptions) -> Linear:
        encoding, coefficients = self.file.encoding, self.coefficients
        if options.unseen == "average":
            encoding, coefficients = self._averaging.encoding, self._averaging.coefficients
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

    def require_valid(self, table: Table, found: Linear, mean: Array) -> None:
        if not all_finite(mean if self.family.form else found.eta):
            bad = ~np.isfinite(mean if self.family.form else found.eta.T).reshape(table.rows, -1).all(axis=1)
            problem = f"has a mean that overflows, or that is impossible for the {self.family.name} family"
            raise self._refuse(table, found, bad, problem, "Its values lie far from the training data; check them.")

    def _add_options(
        self,
        prediction: Prediction,
        table: Table,
        found: Linear,
        mean: Array,
        trials: Array | None,
        options: PredictOptions,
    ) -> None:
        family, include = self.family, options.include
        if "eta" in include:
            prediction.eta = by_row(np.array(found.eta[: family.predictors]).T)
        if "contributions" in include:
            prediction.contributions = contributions_of(found, self.spec.intercept)
        if family.form is None and ({"variance", "interval"} & set(include) or options.quantiles):
            raise InputError(
                "The perceptron offers no probabilities, so no variance, interval or quantiles. Use bernoulli."
            )
        if "interval" in include:
            root = self.root().swapaxes(0, 1)
            root = self._averaging.padded(root) if found.encoding.spare else root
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
    def _averaging(self) -> Averaging:
        return Averaging(self.file)

    def _require_determined(self, table: Table, design: Design, encoding: Encoding) -> None:
        assert self.probe is not None
        if (
            bad := np.abs(design.times(self._averaging.padded(self.probe) if encoding.spare else self.probe)[:, 0]) > 1
        ).any():
            columns = self.file.encoding.columns_of(np.array(self.file.aliased))
            problem = f"has a combination of {listing(columns)} that the training data cannot determine"
            remedy = (
                "It has no interval." if encoding.spare else 'To get the average effect, set `unseen` to "average".'
            )
            raise _row_error(table, bad, columns[:1] * MAX_FAULTS, problem, remedy)

    def _refuse(self, table: Table, found: Linear, bad: Any, problem: str, remedy: str) -> InputError:
        """Blames, in each row, the column whose term is largest."""
        rows = np.flatnonzero(bad)[:MAX_FAULTS]
        offset = None if found.offset is None else found.offset[rows]
        parts = contributions_of(found._replace(design=found.design.take(rows), offset=offset), False)
        encoding = found.encoding
        columns = [
            *{placed.name: encoding.columns_of(np.array([placed.start]))[0] for placed in encoding.placed}.values()
        ]
        columns += [name for name in (self.spec.offset, self.spec.exposure) if name is not None][:1]
        sizes = [np.nan_to_num(np.abs(part), nan=np.inf).reshape(len(rows), -1).max(axis=1) for part in parts.values()]
        blamed = [columns[at] for at in np.argmax(sizes, axis=0)] if sizes else []
        return _row_error(table, bad, blamed, problem, remedy)


def _row_error(table: Table, bad: Array, columns: list[str], problem: str, remedy: str) -> InputError:
    rows = table.row_numbers(np.flatnonzero(bad)[:MAX_FAULTS]).tolist()
    blamed = [*columns, *[None] * MAX_FAULTS]
    faults = [Fault(column, row, f"The row {problem}.") for column, row in zip(blamed, rows, strict=False)]
    return InputError(f"Row {rows[0]} {problem}{f' (see {listing(columns[:1])})' if columns else ''}. {remedy}", faults)


def _outside(table: Table, encoding: Encoding, numbers: Array, inside: Array) -> list[dict[str, Any]]:
    order: Any = "F" if inside.flags.f_contiguous else "C"
    rows, columns = np.unravel_index((~inside).ravel(order).nonzero()[0], inside.shape, order)
    # What is not finite is never inside.
    if not all_finite(numbers[rows, columns]):
        encoding.require_finite(table, numbers)
    found: dict[int, list[int]] = {}
    for column, row in zip(columns.tolist(), table.row_numbers(rows).tolist(), strict=True):
        found.setdefault(column, []).append(row)
    return [{"column": encoding.numeric_columns[column], "rows": found[column]} for column in sorted(found)]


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
