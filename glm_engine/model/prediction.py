"""The one prediction path."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory
from glm_engine.data.table import Table, require
from glm_engine.design.encoding import Encoding
from glm_engine.design.matrix import Design, row_products
from glm_engine.design.outcome import calculated_target, read_offset, read_trials
from glm_engine.design.sparse_tables import conformed
from glm_engine.errors import MAX_FAULTS, BadRows, Fault, InputError, listing
from glm_engine.families.base import Predictors
from glm_engine.families.special import normal_quantile
from glm_engine.model.averaging import Averaging
from glm_engine.model.cost import Costs
from glm_engine.model.file import Curvature, ModelFile
from glm_engine.model.intervals import interval, prediction_interval, predictor_covariance
from glm_engine.model.labelling import likeliest, threshold_of, top_classes
from glm_engine.model.linear import Linear, by_row, contributions_of, named_contributions
from glm_engine.model.predicted import Marks, Prediction
from glm_engine.model.ranges import Ranges
from glm_engine.model.separated import Separated
from glm_engine.spec import PredictOptions
from glm_engine.terms.calculation import all_finite


class Predictor:
    """A stored model, laid out for speed."""

    def __init__(self, file: ModelFile, curvature: Callable[[], Curvature]) -> None:
        self.file, self.family, self.spec, self.curvature = file, file.family, file.spec, curvature
        self.coefficients = np.ascontiguousarray(np.asarray(file.coefficients).T)
        self.shape = np.array(file.shape)
        self.ranges = Ranges(file.low, file.high)
        self.probe = np.array(file.undetermined.probe)[:, None] if file.undetermined else None
        self.separated = Separated(file) if file.separated else None
        self.classes = file.classes
        self.calculations = file.encoding.calculations
        self.target = calculated_target(file.spec, file.target, self.calculations)
        self.labels = _label_array(file.classes) if "classes" in self.family.target else None
        self.length = float(np.linalg.norm(self.coefficients[1:]))
        self.costs = Costs(file)

    def predict(self, table: Table, options: PredictOptions) -> Prediction:
        blocks = self.blocks(table, options)
        if len(blocks) == 1:
            return self._predict_block(blocks[0], options)
        return Prediction.joined(InMemory(blocks).collect(lambda block: self._predict_block(block, options)))

    def blocks(self, table: Table, options: PredictOptions) -> list[Table]:
        """The table in slices that each take little memory and time, whatever the model."""
        table = conformed(table, self.file.encoding)
        if table.rows <= (step := self.costs.of(options).block_rows):
            return [table]
        require(self.file.needs.columns, table.names)
        table = table.select(self.file.needs.columns)
        return [table.take(slice(start, start + step)) for start in range(0, table.rows, step)]

    def predictors(self, table: Table, options: PredictOptions) -> Predictors:
        """η of every row without its offset, if with it each gives a valid mean."""
        parts = []
        for block in self.blocks(table, options):
            found = self.linear(block, options)
            self.require_valid(block, found, self.family.mean(found.eta))
            # Summed anew, because a subtraction would round equal rows apart.
            parts.append(found.design.times(found.coefficients, row_products).T)
        return self._with_shape(np.concatenate(parts, axis=1))

    @np.errstate(all="ignore")
    def _predict_block(self, table: Table, options: PredictOptions) -> Prediction:
        table = self.with_calculated(table)
        found = self.linear(table, options)
        mean, trials = self.family.mean(found.eta), read_trials(table, self.spec)
        self.require_valid(table, found, mean)
        prediction = Prediction(
            _scaled(mean, trials), self.classes, extrapolated=found.extrapolated, target=self.target
        )
        if found.encoding.open_groups:
            prediction.unseen = _unseen(table, found)
        if self.separated:
            prediction.separated = self.separated.rows(table, found)
        threshold = threshold_of(self.file, options.threshold, options.top_k)
        if self.labels is not None:
            prediction.label = self._named(likeliest(mean, threshold))
        if options.top_k:
            positions, prediction.top_probabilities = top_classes(mean, options.top_k)
            prediction.top_classes = self._named(positions)
        if not self.family.has_likelihood:
            prediction.signed_distance = found.eta[0] / self.length if self.length else np.zeros(table.rows)
        if options.include or options.quantiles:
            self._add_options(prediction, table, found, mean, trials, options)
        return prediction

    def with_calculated(self, table: Table) -> Table:
        """With the offset, the exposure and the trials as columns, if they are calculations."""
        return self.calculations.added(table, (self.spec.offset, self.spec.exposure, self.spec.trials))

    def linear(self, table: Table, options: PredictOptions) -> Linear:
        table = self.with_calculated(table)
        encoding, coefficients = self.file.encoding, self.coefficients
        if options.unseen == "average":
            encoding, coefficients = self.averaging.encoding, self.averaging.coefficients
        numbers, extrapolated = encoding.numbers(table), None
        inside = self.ranges.hold(numbers)
        if np.count_nonzero(inside) < inside.size:
            extrapolated = _outside(table, encoding, numbers, inside)
        design = encoding.design(table, numbers)
        if self.probe is not None and (not encoding.spare or options.needs_covariance):
            self._require_determined(table, design, encoding)
        eta, offset = design.times(coefficients, row_products).T, read_offset(table, self.spec, zero_exposure=True)
        if offset is not None:
            eta += offset
        return Linear(self._with_shape(eta), design, encoding, coefficients, offset, extrapolated)

    def _with_shape(self, eta: Array) -> Predictors:
        return [*eta, *self.shape[:, None]] if len(self.shape) else eta

    def unit_variance(self, table: Table, mean: Array, eta: Predictors) -> Array:
        """At dispersion 1, for one trial. Where a rate was fitted, it grows in step with the exposure."""
        if not self.file.is_rate or self.spec.exposure is None:
            return self.family.variance(mean, self.shape, eta)
        exposure = table.numbers(self.spec.exposure)
        return np.where(exposure > 0, exposure * self.family.variance(mean / exposure, self.shape, eta), 0)

    def require_valid(self, table: Table, found: Linear, mean: Array) -> None:
        if not all_finite(mean if self.family.has_likelihood else found.eta):
            bad = ~np.isfinite(mean if self.family.has_likelihood else found.eta.T).reshape(table.rows, -1).all(axis=1)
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
            prediction.contributions = named_contributions(found, self.spec.intercept)
        if not family.has_likelihood and ("variance" in include or options.needs_covariance or options.quantiles):
            raise InputError(
                "The perceptron offers no probabilities, so no variance, interval or quantiles. Use bernoulli."
            )
        if self.file.summary.parts and ({"variance", "prediction_interval"} & set(include) or options.quantiles):
            raise InputError(
                "A product of models has a mean but no distribution, so no `variance`, `prediction_interval` or "
                "`quantiles`. Ask its parts for those."
            )
        if "interval" in include:
            root = self._root_for(found)
            bounds = interval(family, found.design, found.eta, root, options.level, self.file.summary.df_test)
            prediction.lower, prediction.upper = (_scaled(bound, trials) for bound in bounds)
        if "prediction_interval" in include:
            bounds = self._prediction_interval(table, found, trials, options.level)
            prediction.prediction_lower, prediction.prediction_upper = bounds
        if "variance" in include or options.quantiles:
            if (dispersion := self.file.summary.dispersion) is None:
                raise InputError(
                    "The fit left no residual degrees of freedom, so the variance of y is unknown. "
                    "Train on more rows, or leave out `variance` and `quantiles`."
                )
            variance = _scaled(dispersion * self.unit_variance(table, mean, found.eta), trials)
            if not all_finite(variance):
                bad = ~np.isfinite(variance).reshape(table.rows, -1).all(axis=1)
                raise self._refuse(table, found, bad, "has a variance that overflows", "Check its values.")
            prediction.variance = variance if "variance" in include else None
            if options.quantiles:
                prediction.quantiles = self._quantiles(
                    np.array(options.quantiles), prediction.mean, variance, found.eta
                )

    def _prediction_interval(
        self, table: Table, found: Linear, trials: Array | None, level: float
    ) -> tuple[Array, Array]:
        family, summary = self.family, self.file.summary
        if family.target != "number":
            raise InputError(
                f"A prediction interval needs a target that is one number, which the {family.name} family's is not. "
                'For the error in its means, include "interval".'
            )
        error = np.sqrt(predictor_covariance(found.design, self._root_for(found))[:, 0, 0])

        def quantile(tail: float, eta: Predictors) -> Array:
            is_valid = np.isfinite(family.mean(eta))
            eta = [np.where(is_valid, eta[0], found.eta[0]), *eta[1:]]
            mean = family.mean(eta)
            variance = _scaled((summary.dispersion or 0) * self.unit_variance(table, mean, eta), trials)
            values = self._quantiles(np.array([tail]), _scaled(mean, trials), variance, eta)[:, 0]
            return np.where(is_valid & np.isfinite(values), values, np.nan)

        return prediction_interval(family, summary, found.eta, error, level, quantile)

    def _root_for(self, found: Linear) -> Array:
        return self._padded_root if found.encoding.spare else self._root_by_column

    def _quantiles(self, levels: Array, mean: Array, variance: Array, eta: Predictors) -> Any:
        mean, variance = mean[..., None], variance[..., None]
        # A law this narrow is normal to nine digits, and the search for its exact quantiles would fail.
        narrow = (variance <= 1e-9 * mean * mean) & self.family.unbounded
        found = self.family.quantiles(levels, np.where(narrow, 0.5, mean), np.where(narrow, 0.1, variance), eta)
        if found is None:
            raise InputError(
                f"The classes of the {self.family.name} family have no order, so they have no quantiles. "
                "Leave out `quantiles`, or train with the ordinal family."
            )
        if self.family.target == "classes":
            return self._named(found)
        found = np.where(narrow | (variance == 0), mean + np.sqrt(variance) * normal_quantile(levels), found)
        return np.ascontiguousarray(np.moveaxis(found, -1, 1))

    def _named(self, positions: Array) -> Any:
        assert self.labels is not None
        labels = self.labels.take(positions)
        return labels.tolist() if labels.dtype.hasobject else labels

    @cached_property
    def averaging(self) -> Averaging:
        return Averaging(self.file)

    @cached_property
    def _root_by_column(self) -> Array:
        return np.ascontiguousarray(self.curvature().root.swapaxes(0, 1))

    @cached_property
    def _padded_root(self) -> Array:
        return self.averaging.padded(self._root_by_column, self.curvature().shared)

    def _require_determined(self, table: Table, design: Design, encoding: Encoding) -> None:
        assert self.probe is not None
        if (
            bad := np.abs(design.times(self.averaging.padded(self.probe) if encoding.spare else self.probe)[:, 0]) > 1
        ).any():
            involved = self.file.aliased or np.flatnonzero(np.abs(self.probe) > 1)
            columns = self.file.encoding.columns_of(np.array(involved))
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
    detail = f"Row {rows[0]} {problem}{f' (see {listing(columns[:1])})' if columns else ''}. {remedy}"
    return InputError(detail, faults, BadRows(table.row_numbers(np.flatnonzero(bad)), None, problem))


def _outside(table: Table, encoding: Encoding, numbers: Array, inside: Array) -> Marks:
    order: Any = "F" if inside.flags.f_contiguous else "C"
    rows, columns = np.unravel_index((~inside).ravel(order).nonzero()[0], inside.shape, order)
    # What is not finite is never inside.
    if not all_finite(numbers[rows, columns]):
        encoding.require_finite(table, numbers)
    found: dict[int, list[int]] = {}
    for column, row in zip(columns.tolist(), table.row_numbers(rows).tolist(), strict=True):
        found.setdefault(column, []).append(row)
    return [{"column": encoding.numeric_columns[column], "rows": found[column]} for column in sorted(found)]


def _unseen(table: Table, found: Linear) -> Marks | None:
    """The rows whose group a random effect has not met, and so gives the effect 0."""
    rows = {name: np.flatnonzero(found.design.codes[slot] == code) for name, slot, code in found.encoding.open_groups}
    return [{"column": name, "rows": table.row_numbers(own).tolist()} for name, own in rows.items() if len(own)] or None


def _scaled(values: Array, trials: Array | None) -> Array:
    return np.ascontiguousarray(values if trials is None else values * trials)


def _label_array(classes: Any) -> Array:
    kinds = set(map(type, classes))
    return np.array(
        classes, None if kinds == {float} or (kinds == {int} and max(map(abs, classes)) < 2**63) else object
    )
