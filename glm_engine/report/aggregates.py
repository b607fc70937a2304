"""What a report keeps of the training rows: sums over groups of them, taken right after the fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from glm_engine.data.files import Files
from glm_engine.data.table import Table
from glm_engine.model import effects
from glm_engine.model.model import Model
from glm_engine.report.bins import FEWEST_ROWS, Bins, class_of, searcher
from glm_engine.report.clusters import clusters
from glm_engine.report.sample import sample, spread
from glm_engine.report.scales import Array, Scale

MOST_CLASSES = 8
_MOST_TERMS = 20
_MOST_ROWS, _MOST_VALUES = 2**20, 2**24
_PILOT_ROWS = 8192
_SCORE_BINS, _SCORE_GROUPS = 1024, 100


@dataclass(frozen=True)
class Aggregates:
    rows: int
    complete: bool
    """Whether those are all the rows of the fit, and not a sample."""
    classes: list[int]
    """The positions of the classes that are shown; [0] if the mean is one number."""
    confusion: list[list[float]]
    """Actual × predicted, over the classes shown and then any others together."""
    scales: dict[str, Scale]
    by_feature: dict[str, Bins]
    by_score: list[Bins]
    """For each class."""
    areas: list[float | None]
    """Under each class's ROC or gains curve."""
    clusters: list[list[float]]
    """With two features, groups of neighbouring rows: their class, rows, two mean positions and actual rate."""
    format_version: int = 1

    @staticmethod
    @np.errstate(all="ignore")
    def of(model: Model, data: Table | Files) -> "Aggregates":
        return _aggregates(model.abridged, data)

    def to_bytes(self) -> bytes:
        return orjson.dumps(self, default=np.ndarray.tolist)

    @staticmethod
    def from_bytes(value: bytes) -> "Aggregates":
        def bins(fields: dict[str, Any]) -> Bins:
            return Bins(np.array(fields["edges"], float), np.array(fields["sums"], float))

        kept = orjson.loads(value)
        kept["scales"] = {name: Scale(**fields) for name, fields in kept["scales"].items()}
        kept["by_feature"] = {name: bins(fields) for name, fields in kept["by_feature"].items()}
        kept["by_score"] = list(map(bins, kept["by_score"]))
        return Aggregates(**kept)


def strongest(strengths: dict[tuple[str, ...], float]) -> list[tuple[str, ...]]:
    """The terms that a report draws, in the formula's order."""
    kept = set(sorted(strengths, key=lambda term: -strengths[term])[:_MOST_TERMS])
    return [term for term in strengths if term in kept]


def is_classifier(model: Model) -> bool:
    return model.summary.classes is not None and model.spec.family != "dirichlet"


def _aggregates(model: Model, data: Table | Files) -> Aggregates:
    features, columns = effects.features(model), model.training_needs.columns
    names = list(dict.fromkeys(name for term in strongest(effects.strengths(model)) for name in term))
    width = len(columns) + 4 * len(model.summary.classes or ())
    tables, complete = sample(data, columns, min(_MOST_ROWS, _MOST_VALUES // width))
    blocks = [block for table in tables for block in effects.fitted(model, table, names)]
    rows, totals = sum(len(block.weight) for block in blocks), sum(block.actual.sum(axis=1) for block in blocks)
    classes = sorted(np.argsort(np.negative(totals), kind="stable")[:MOST_CLASSES].tolist())
    confusion = _confusion(blocks, classes).tolist() if is_classifier(model) else []
    if rows < 2 * FEWEST_ROWS:
        return Aggregates(rows, complete, classes, confusion, {}, {}, [], [], [])

    picks = [spread(len(block.weight), -(-len(block.weight) * _PILOT_ROWS // rows)) for block in blocks]

    def pilot(parts: list[Array]) -> Array:
        return np.concatenate([part[at] for part, at in zip(parts, picks, strict=True)])

    scales = {name: Scale.of(features[name], pilot([block.features[name] for block in blocks])) for name in names}
    shown = blocks if len(classes) == len(blocks[0].score) else [_only(block, classes) for block in blocks]

    def rank(at: int) -> Bins:
        own = [_only(block, slice(at, at + 1)) for block in blocks]
        return _by_score(own, pilot([block.score[0] for block in own]))

    with ThreadPoolExecutor(2) as pool:
        each: Any = pool.map if rows > _PILOT_ROWS else map
        ranked, binned = each(rank, classes), each(lambda name: _by_feature(shown, name, scales[name]), names)
        ranked, by_feature = list(ranked), dict(zip(names, binned, strict=True))
    areas = [_area(bins, is_classifier(model)) for bins in ranked]
    groups = clusters(blocks, scales, bool(model.summary.classes)) if len(features) == len(names) == 2 else []
    by_score = [bins.merged(_SCORE_GROUPS) for bins in ranked]
    return Aggregates(rows, complete, classes, confusion, scales, by_feature, by_score, areas, groups)


def _only(block: effects.Expectation, classes: list[int] | slice) -> effects.Expectation:
    return block._replace(
        **{name: getattr(block, name)[classes] for name in ("actual", "expected", "variance", "score")}
    )


def _confusion(blocks: list[effects.Expectation], classes: list[int]) -> Array:
    places = np.full(max(len(blocks[0].actual), 2), len(classes))
    places[classes] = np.arange(len(classes))
    count, total = places.max() + 1, np.zeros(1)
    for block in blocks:
        actual, predicted = (places[class_of(values, block.weight)] for values in (block.actual, block.expected))
        total = total + np.bincount(actual * count + predicted, block.weight, count * count)
    return total.reshape(count, count)


def _by_feature(blocks: list[effects.Expectation], name: str, scale: Scale) -> Bins:
    placed = ((scale.positions(block.features[name]), block) for block in blocks)
    edges = scale.start + scale.step * np.arange(scale.count + 1)
    bins = Bins.of(edges, ((scale.bins(at), None if scale.levels else at, block) for at, block in placed))
    return bins.without_thin() if scale.levels else bins.merged()


def _by_score(blocks: list[effects.Expectation], pilot: Array) -> Bins:
    """Narrow bins of about equal size. Their edges lie next to single rows' scores, so they are numbered instead."""
    scores = np.unique(np.sort(pilot)[:: -(-len(pilot) // _SCORE_BINS)])
    # Equal rates differ in their last digits once they are divided by exposure. No edge may come between them.
    edges = (scores[:-1] / 2 + scores[1:] / 2)[np.diff(scores) > 1e-12 * np.abs(scores[1:])]
    search = searcher(edges, cells=8 * len(pilot))
    return Bins.of(np.arange(len(edges) + 2), ((search(block.score[0]), None, block) for block in blocks))


def _area(bins: Bins, two_classes: bool) -> float | None:
    across, up = bins.curve(two_classes)
    return float(np.trapezoid(up, across)) if bins.sums[3].min() >= 0 else None
