"""The effects of some changes on a block of rows, summed by group, with their gradients for the delta method."""

from functools import cached_property

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.encoding import Variables
from glm_engine.design.matrix import Design
from glm_engine.errors import InputError, quote
from glm_engine.model.linear import Linear
from glm_engine.model.margins.changes import Change, Setting
from glm_engine.model.margins.design_slopes import DesignSlope
from glm_engine.model.margins.mean_slopes import jacobian, jacobian_along, mean_shape
from glm_engine.model.prediction import Predictor
from glm_engine.spec import PredictOptions
from glm_engine.terms.calculation import evaluate, slope

_AS_TRAINED = PredictOptions()


class BlockEffects:
    """Each result is groups × means × (the weighted sum, and then its gradient in predictors × columns)."""

    def __init__(self, predictor: Predictor, table: Table, weight: Array, groups: Array, count: int) -> None:
        self.predictor, self.family, self.encoding = predictor, predictor.family, predictor.file.encoding
        self.table, self.weight, self.groups, self.count = table, weight, groups, count
        self.given = self._linear(table)
        self._last_start: tuple[Setting, Array] | None = None

    def of(self, change: Change) -> Array:
        """Raises `InputError` if the model cannot predict the changed rows."""
        if change.settings is None:
            return self._slope(change.column)
        before, after = change.settings
        # A factor's contrasts follow each other, and all start from its first level.
        if self._last_start is None or self._last_start[0] != before:
            self._last_start = before, self._mean(before)
        return self._mean(after) - self._last_start[1]

    def _mean(self, setting: Setting) -> Array:
        found = self._linear(setting.applied(self.table, self.predictor.file))
        gradient = self._transposed(found.design, jacobian(self.family, found.eta))
        return self._joined(np.atleast_2d(self.family.mean(found.eta).T), gradient)

    def _slope(self, column: str) -> Array:
        (eta, design, _, coefficients, _, _), linear = self.given, self.family.predictors
        moved = DesignSlope(self._variables, column).of(design)
        self._require_determined(moved, column)
        change = moved.times(_without_intercept(coefficients)).T + self._offset_slope(column)
        if not np.isfinite(change).all():
            raise self.table.refuse(column, ~np.isfinite(change).all(axis=0), "must give a finite slope", "")
        by_eta = jacobian(self.family, eta)[:, :linear]
        gradient = self._transposed(design, jacobian_along(self.family, eta, change))
        gradient[:, :, :linear, 1:] += self._transposed(moved, by_eta)[..., 1:]
        return self._joined((by_eta * change).sum(axis=1), gradient)

    def _offset_slope(self, column: str) -> Array:
        spec, table, expression_of = self.predictor.spec, self.table, self.encoding.calculations.expression
        total = np.zeros(table.rows)
        if spec.offset is not None:
            total += slope(expression_of(spec.offset), column, table)
        if spec.exposure is not None and column in (exposure := expression_of(spec.exposure)).columns():
            total += slope(exposure, column, table) / evaluate(exposure, table)
        return total

    def _require_determined(self, moved: Design, column: str) -> None:
        if (probe := self.predictor.probe) is None:
            return
        file, at = self.predictor.file, self.encoding.numeric_positions[column]
        if np.abs(moved.times(_without_intercept(probe))).max() * ((file.high[at] - file.low[at]) or 1) > 1:
            raise InputError(f"{quote(column)} is aliased, so the training data cannot determine its slope.")

    def _linear(self, table: Table) -> Linear:
        found = self.predictor.linear(table, _AS_TRAINED)
        self.predictor.require_valid(table, found, self.family.mean(found.eta))
        return found

    @cached_property
    def _variables(self) -> Variables:
        return Variables(self.encoding, self.table, self.encoding.numbers(self.table))

    def _transposed(self, design: Design, by_row: Array) -> Array:
        """From means × predictors × rows to groups × means × predictors × columns."""
        (dense, codes, values), width = design, self.encoding.width
        weighted = (by_row * self.weight).reshape(-1, self.table.rows)
        sums, first_coded = np.zeros((len(weighted), self.count, width)), 1 + dense.shape[1]
        cells = self.groups * width + first_coded + codes
        for own, into in zip(weighted, sums, strict=True):
            into[:, 0] = self._by_group(own)
            into[:, 1:first_coded] = own @ dense if self.count == 1 else self._by_group(own * dense.T)
            for slot, cell in enumerate(cells):
                shares = own * values[slot] if slot < len(values) else own
                into += np.bincount(cell, shares, into.size).reshape(into.shape)
        return sums.swapaxes(0, 1).reshape(self.count, *by_row.shape[:2], width)

    def _by_group(self, values: Array) -> Array:
        """Sums over the last axis, with the groups first."""
        sums = [np.bincount(self.groups, own, self.count) for own in values.reshape(-1, self.table.rows)]
        return np.transpose(sums).reshape(self.count, *values.shape[:-1])

    def _joined(self, by_row: Array, gradient: Array) -> Array:
        means, _ = mean_shape(self.family)
        sums = self._by_group(by_row * self.weight)
        return np.concatenate([sums[..., None], gradient.reshape(self.count, means, -1)], axis=2)


def _without_intercept(coefficients: Array) -> Array:
    return np.vstack([0 * coefficients[:1], coefficients[1:]])
