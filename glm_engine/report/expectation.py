"""Rows beside what a model expects of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.outcome import read_outcome, usable
from glm_engine.report.drawable import Drawable
from glm_engine.report.features import features_of
from glm_engine.spec import PredictOptions

_PLAIN = PredictOptions()


class Expectation(NamedTuple):
    """Rows beside what the model expects of them. The last axis runs over rows, and any first over classes."""

    weight: Array
    """The prior weight times exposure or trials."""
    actual: Array
    """Like `expected` and `variance`, it adds up over rows; divided by the weight, it is a rate."""
    expected: Array
    variance: Array
    score: Array
    """What ranks the rows: the expected rate, or the perceptron's θᵀx."""
    features: dict[str, Array]
    """Numbers, or positions among the feature's levels."""


def fitted(model: Drawable, table: Table, names: Sequence[str]) -> list[Expectation]:
    """The rows that count, in blocks, with these features."""
    table, _ = usable(table.select(model.training_needs.columns), model.spec, model.file.encoding.calculations)
    width = model.file.encoding.dense_width - model.file.encoding.sparse_width + len(model.file.classes or ())
    return InMemory(blocks_of(table, width + 1)).collect(lambda block: _fitted(model, block, names))


def _fitted(model: Drawable, table: Table, names: Sequence[str]) -> Expectation:
    file, spec, predictor, family = model.file, model.spec, model.predictor, model.predictor.family
    y, weight, _, trials = read_outcome(table, spec, file.target, file.classes if "classes" in family.target else None)
    eta = predictor.linear(table, _PLAIN).eta
    mean, weight = family.mean(eta), weight if trials is None else weight * trials
    variance: Any = predictor.unit_variance(table, mean, eta) if family.has_likelihood else np.zeros(table.rows)
    if family.target == "classes":
        y = y == np.arange(family.classes)[:, None]
    actual, expected, variance = (np.atleast_2d(values) * weight for values in (y, mean.T, variance.T))
    score = np.atleast_2d(mean.T if family.has_likelihood else eta[0])
    if spec.exposure is not None:
        weight, score = weight * table.numbers(spec.exposure), score / table.numbers(spec.exposure)
    factors, fills, numbers = file.encoding.factors, file.encoding.fills, file.encoding.reader(table)
    known = features_of(model)

    def read(name: str) -> Array:
        if known[name].levels:
            return factors[name].encode(table, numbers)
        return np.nan_to_num(numbers(name), nan=fills[name]) if name in fills else numbers(name)

    variance *= file.summary.dispersion or np.nan
    return Expectation(weight, actual, expected, variance, score, {name: read(name) for name in names})
