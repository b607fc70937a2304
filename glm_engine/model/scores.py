"""How well a model does on labelled rows. Every score is weighted by the model's weights, if the rows have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table, require
from glm_engine.design.outcome import Outcome, as_rate, read_outcome, usable
from glm_engine.errors import InputError, column_error, suggestion
from glm_engine.families.base import Family, Predictors
from glm_engine.model.file import ModelFile
from glm_engine.model.prediction import Predictor
from glm_engine.spec import PredictOptions, Spec
from glm_engine.stored import finite

# Levels with equal estimates differ in their last digits, and must still tie.
_TIED_DIGITS = 12


def scoring_spec(file: ModelFile, names: Sequence[str]) -> Spec:
    """The request as it holds for rows with these columns, which need no clusters and may have no weights."""
    spec = file.spec.ungrouped().model_copy(update={"where": None})
    if spec.weights is None or set(file.encoding.calculations.sources([spec.weights])) <= set(names):
        return spec
    used = set(file.training_needs(file.spec).columns)
    if near := suggestion(spec.weights, (name for name in names if name not in used)):
        remedy = "Rename it or, to score without weights, leave it out."
        raise column_error(spec.weights, f"holds the model's weights, and is not in the data.{near} {remedy}")
    return spec.model_copy(update={"weights": None})


def evaluate(predictor: Predictor, table: Table, options: PredictOptions) -> dict[str, Any]:
    file, family = predictor.file, predictor.family
    spec = scoring_spec(file, table.names)
    columns = file.training_needs(spec).columns
    require(columns, table.names)
    table, _ = usable(table.select(columns), spec, file.encoding.calculations)
    if not table.rows:
        raise InputError("There are no rows to score.")
    outcome = read_outcome(table, spec, file.target, file.classes if "classes" in family.target else None)
    own = predictor.predictors(table, options)
    mean = family.mean(_shifted(own, outcome.offset))
    scores: dict[str, Any] = {"rows": table.rows, "weights": spec.weights}
    if family.has_likelihood:
        scores |= _of_likelihood(file, as_rate(outcome, table, spec) if file.is_rate else outcome, own)
    if "classes" in family.target:
        scores |= {"classes": file.classes} | _of_classes(outcome, mean, own[0] if not family.has_likelihood else mean)
    else:
        miss = (mean - outcome.y.T).reshape(table.rows, -1)
        if spec.trials is not None:  # Then a count is predicted, and not a probability.
            miss *= table.numbers(spec.trials)[:, None]
        scores["rmse"] = finite(np.sqrt(np.average(np.square(miss).mean(axis=1), weights=outcome.weight)))
        scores["mae"] = finite(np.average(np.abs(miss).mean(axis=1), weights=outcome.weight))
    if family.has_likelihood and mean.ndim == 1:
        scores |= _of_ranking(family, outcome, own[0], mean)
    return scores


def _of_likelihood(file: ModelFile, outcome: Outcome, own: Predictors) -> dict[str, Any]:
    family, eta = file.family, _shifted(own, outcome.offset)
    y, weight = family.response(outcome.y, outcome.trials), outcome.weight * _or_ones(outcome.trials)
    loss, dispersion = family.derive(y, eta).loss, np.float64(file.likelihood_dispersion or np.nan)
    deviance = weight @ family.deviance(y, eta, loss) if family.has_deviance else np.nan
    scores = {
        "deviance": finite(deviance),
        "mean_deviance": finite(deviance / outcome.weight.sum()),
        "log_likelihood": finite(family.saturated(y, weight, dispersion) - weight @ loss / dispersion),
    }
    if "classes" in family.target:
        scores["cross_entropy"] = finite(np.average(loss, weights=weight))
    return scores


def _shifted(eta: Predictors, offset: Array | None) -> Predictors:
    return eta if offset is None else [eta[0] + offset, *eta[1:]]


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


def _of_ranking(family: Family, outcome: Outcome, own: Array, mean: Array) -> dict[str, Any]:
    """Rows are ranked by what the model itself says of them: an offset or an exposure is given, and is no skill."""
    ranking = mean
    if outcome.offset is not None:
        ranking = -own if family.link.name.startswith("inverse") else own
    ranking = np.round(ranking / (np.abs(ranking).max() or 1), _TIED_DIGITS)
    weight = size = outcome.weight * _or_ones(outcome.trials)
    if outcome.offset is not None and family.link.name == "log":
        size = weight * np.exp(outcome.offset)
    actual = weight * outcome.y
    against = weight - actual if family.target == "two classes" else size
    return {
        "gini": finite(2 * _area(ranking, actual, against) - 1) if actual.min() >= 0 else None,
        "deciles": _deciles(ranking, size, actual, weight * mean),
    }


def _deciles(ranking: Array, size: Array, actual: Array, expected: Array) -> list[dict[str, Any]]:
    """Rows that tie share their sums equally, so that their order does not matter."""
    _, tie, counts = np.unique(ranking, return_inverse=True, return_counts=True)
    size, actual, expected = (np.repeat(np.bincount(tie, part) / counts, counts) for part in (size, actual, expected))
    decile = np.digitize((np.cumsum(size) - size / 2) / size.sum(), np.arange(1, 10) / 10)
    rows, weights, actuals, expecteds = (np.bincount(decile, part, 10) for part in (None, size, actual, expected))
    return [
        {"decile": at + 1, "rows": int(rows[at]), "weight": finite(weights[at])}
        | {"actual": finite(actuals[at] / weights[at]), "expected": finite(expecteds[at] / weights[at])}
        for at in np.flatnonzero(rows).tolist()
    ]
