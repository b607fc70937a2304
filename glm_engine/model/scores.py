"""How well a model does on labelled rows. Every score is weighted by the model's weights, if the rows have them."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table, require
from glm_engine.design.outcome import Outcome, read_outcome, usable
from glm_engine.errors import InputError
from glm_engine.model.prediction import Predictor
from glm_engine.spec import PredictOptions
from glm_engine.stored import finite


def evaluate(predictor: Predictor, table: Table, options: PredictOptions) -> dict[str, Any]:
    file, family, spec = predictor.file, predictor.family, predictor.spec
    spec = spec.model_copy(update={"covariance": "model"} | ({} if spec.weights in table.names else {"weights": None}))
    columns = file.training_needs(spec).columns
    require(columns, table.names)
    table, _ = usable(table.select(columns), spec)
    if not table.rows:
        raise InputError("There are no rows to score.")
    outcome = read_outcome(table, spec, file.target, file.classes if "classes" in family.target else None)
    found = predictor.linear(table, options)
    mean = family.mean(found.eta)
    predictor.require_valid(table, found, mean)
    scores: dict[str, Any] = {"rows": table.rows}
    if family.form:
        y, weight = family.response(outcome.y, outcome.trials), outcome.weight * _or_ones(outcome.trials)
        loss, dispersion = family.derive(y, found.eta).loss, np.float64(file.likelihood_dispersion or np.nan)
        deviance = weight @ family.deviance(y, found.eta, loss) if family.has_deviance else np.nan
        log_likelihood = family.saturated(y, weight, dispersion) - weight @ loss / dispersion
        scores |= {"deviance": finite(deviance), "mean_deviance": finite(deviance / outcome.weight.sum())}
        scores["log_likelihood"] = finite(log_likelihood)
        if "classes" in family.target:
            scores["cross_entropy"] = finite(np.average(loss, weights=weight))
    if "classes" in family.target:
        scores |= {"classes": file.classes} | _of_classes(outcome, mean, found.eta[0] if family.form is None else mean)
    else:
        miss = (mean - outcome.y.T).reshape(table.rows, -1) * np.reshape(_or_ones(outcome.trials), (-1, 1))
        scores["rmse"] = finite(np.sqrt(np.average(np.square(miss).mean(axis=1), weights=outcome.weight)))
        scores["mae"] = finite(np.average(np.abs(miss).mean(axis=1), weights=outcome.weight))
    if family.form and mean.ndim == 1:
        exposure = 1.0 if spec.exposure is None else table.numbers(spec.exposure)
        weight = outcome.weight * _or_ones(outcome.trials)
        scores |= _of_ranking(weight * outcome.y, weight * mean, weight * exposure, mean / exposure) | (
            {"gini": finite(2 * (scores["auc"] or np.nan) - 1)} if "auc" in scores else {}
        )
    return scores


def _or_ones(values: Array | None) -> Any:
    return 1.0 if values is None else values


def _of_classes(outcome: Outcome, mean: Array, ranking: Array) -> dict[str, Any]:
    actual, weight = outcome.y.astype(np.intp), outcome.weight
    count, label = (mean.shape[1], mean.argmax(axis=1)) if mean.ndim == 2 else (2, mean >= 0.5)
    confusion = np.bincount(actual * count + label, weight, count * count).reshape(count, count)
    # With more than two classes: the mean, over those present, of each against the rest.
    pairs = [(actual == k, mean[:, k]) for k in np.unique(actual)] if mean.ndim == 2 else [(actual == 1, ranking)]
    return {
        "accuracy": float(confusion.trace() / confusion.sum()),
        "auc": finite(np.mean([_area(score, weight * own, weight * ~own) for own, score in pairs])),
        "confusion_matrix": (confusion.astype(int) if (weight == 1).all() else confusion).tolist(),
    }


def _area(score: Array, up: Array, across: Array) -> Any:
    """The chance that a unit of `up` scores above a unit of `across`. Ties count half."""
    group = np.unique(score, return_inverse=True)[1]
    up, across = np.bincount(group, up), np.bincount(group, across)
    return up @ (np.cumsum(across) - across / 2) / (up.sum() * across.sum())


def _of_ranking(actual: Array, expected: Array, size: Array, rate: Array) -> dict[str, Any]:
    """Rows are ranked by their predicted rate, and measured by their weight times exposure or trials."""
    rate = np.round(rate / (scale := np.abs(rate).max() or 1), 12) * scale  # Exposure must not break ties by rounding.
    order = np.argsort(rate, kind="stable")
    decile = np.minimum((np.cumsum(size[order]) - size[order] / 2) / size.sum() * 10, 9).astype(np.intp)
    rows, weights, actuals, expecteds = (
        np.bincount(decile, v, 10) for v in (None, size[order], actual[order], expected[order])
    )
    return {
        "gini": finite(2 * _area(rate, actual, size) - 1) if actual.min() >= 0 else None,
        "deciles": [
            {"decile": at + 1, "rows": int(rows[at]), "weight": finite(weights[at])}
            | {"actual": finite(actuals[at] / weights[at]), "expected": finite(expecteds[at] / weights[at])}
            for at in np.flatnonzero(rows).tolist()
        ],
    }
