"""How well a classifier's labels and ranking do, and the threshold at which they would do best."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import quote
from glm_engine.model.file import ModelFile
from glm_engine.model.labelling import likeliest
from glm_engine.model.summary import Finding
from glm_engine.model.validation.passes import Sums
from glm_engine.model.validation.ranking import Ranking, area, round_between
from glm_engine.model.validation.scorer import Scored
from glm_engine.stored import finite

RARE_SHARE = 0.25
"""With more positives than this, the threshold 0.5 is seldom far from the best."""
# A better threshold is named if fewer than this share of the positives are found, and F1 would rise by this much.
_LOW_RECALL, _F1_GAIN = 0.4, 0.1
# With fewer positives the best threshold is noise.
_FEWEST_POSITIVES = 30
# Labelling rows at random also raises F1. The better threshold must pick positives this much more often than that.
_LEAST_LIFT = 1.5


def class_sums(scored: Scored, threshold: float, most_scores: int | None) -> Sums:
    """The confusion matrix, and a ranking of each class against the rest. Of two classes, only the last has one."""
    actual, weight, mean = scored.outcome.y.astype(np.intp), scored.outcome.weight, scored.mean
    count, family = len(scored.scorer.file.classes or ()), scored.scorer.family
    confusion = np.bincount(actual * count + likeliest(mean, threshold), weight, count * count).reshape(count, count)
    scores = dict(enumerate(mean.T)) if mean.ndim == 2 else {1: mean if family.has_likelihood else scored.own[0]}
    rankings = Sums(
        (at, Ranking(score, [weight * (actual == at), weight * (actual != at)], most_scores))
        for at, score in scores.items()
    )
    return Sums(confusion=confusion, rankings=rankings)


def class_scores(file: ModelFile, sums: Sums) -> dict[str, Any]:
    classes, confusion, rankings = file.classes or [], sums["confusion"], list(sums["rankings"].values())
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    by_class = {"precision": hits / predicted, "recall": hits / actual, "f1": 2 * hits / (actual + predicted)}
    is_whole = (confusion == np.rint(confusion)).all() and confusion.max() < 2**53
    scores: dict[str, Any] = {
        "classes": classes,
        "accuracy": float(hits.sum() / confusion.sum()),
        "confusion_matrix": (confusion.astype(int) if is_whole else confusion).tolist(),
    }
    if len(rankings) == 1:
        levels, (positive, negative) = rankings[0].sorted()
        scores |= {name: finite(values[1]) for name, values in by_class.items()}
        scores |= {name: finite(value) for name, value in _areas(positive, negative).items()}
        if file.family.has_likelihood:
            scores["best_threshold"] = _best_threshold(levels, positive, negative)
        return scores

    # As in scikit-learn, the mean is over the classes that occur or are predicted, and what is undefined counts as 0.
    scores |= {name: float(np.nan_to_num(values)[actual + predicted > 0].mean()) for name, values in by_class.items()}
    areas = [_areas(*ranking.sorted()[1]) for ranking in rankings]
    for name in areas[0]:
        by_class[name] = np.array([own[name] for own in areas])
        scores[name] = finite(by_class[name][actual > 0].mean())
    rows = [{name: finite(values[at]) for name, values in by_class.items()} for at in range(len(classes))]
    return scores | {"by_class": [{"label": label} | row for label, row in zip(classes, rows, strict=True)]}


def _areas(positive: Array, negative: Array) -> dict[str, Any]:
    hits, labelled = _from_each_score(positive), _from_each_score(positive + negative)
    return {"auc": area(positive, negative), "average_precision": positive @ (hits / labelled) / positive.sum()}


def _from_each_score(weights: Array) -> Array:
    """The weight at or above it."""
    return np.cumsum(weights[::-1])[::-1]


def _best_threshold(levels: Array, positive: Array, negative: Array) -> dict[str, float] | None:
    hits, labelled = _from_each_score(positive), _from_each_score(positive + negative)
    if not hits[0]:
        return None
    f1 = 2 * hits / (hits[0] + labelled)
    at = int(f1.argmax())
    threshold = round_between(float(levels[at - 1]) if at else 0.0, float(levels[at]))
    found = {"precision": hits[at] / labelled[at], "recall": hits[at] / hits[0], "f1": f1[at]}
    return {"threshold": threshold} | {name: float(value) for name, value in found.items()}


def threshold_findings(scores: dict[str, Any], target: list[str], rows: str) -> list[Finding]:
    """If the labels miss most rows of a rare class, where another threshold would not. `rows` says which rows."""
    if not (best := scores.get("best_threshold")):
        return []
    confusion, positive = np.array(scores["confusion_matrix"]), scores["classes"][1]
    share = confusion[1].sum() / confusion.sum()
    is_poor = share <= RARE_SHARE and scores["recall"] < _LOW_RECALL
    is_better = best["f1"] - scores["f1"] >= min(_F1_GAIN, best["f1"] / 2) and best["precision"] >= _LEAST_LIFT * share
    if not (is_poor and is_better and share * scores["rows"] >= _FEWEST_POSITIVES):
        return []
    message = (
        f"Only {100 * share:.2g}% of {rows} are {quote(positive)}, so the accuracy of {scores['accuracy']:.3f} says "
        f"little: at the threshold {scores['threshold']:g}, `label` finds {scores['recall']:.1%} of those. With "
        f"`threshold` set to {best['threshold']:g} it finds {best['recall']:.0%}, and {best['precision']:.0%} of the "
        f"rows that it picks are right. F1 then rises from {scores['f1']:.2f} to {best['f1']:.2f}."
    )
    return [Finding(code="threshold", message=message, columns=target, classes=[positive])]
