"""What a report keeps of the training rows: sums over groups of them, taken right after the fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from glm_engine.data.shards import InMemory
from glm_engine.data.table import Table
from glm_engine.design.holdout import Split, split_columns
from glm_engine.errors import InputError
from glm_engine.report.bins import FEWEST_ROWS, Bins, class_of, searcher
from glm_engine.report.clusters import clusters, occupied, truth_table
from glm_engine.report.drawable import Drawable
from glm_engine.report.expectation import Expectation, fitted
from glm_engine.report.features import features_of, strengths_of
from glm_engine.report.sample import sample, spread
from glm_engine.report.scales import Array, Scale, place_of
from glm_engine.report.text import class_names
from glm_engine.report.time_parts import as_drawn, with_time_parts

MOST_CLASSES = 8
_MOST_TERMS = 30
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
    occupied: list[tuple[list[str], list[list[bool]]]] = field(default_factory=list)
    """For each pair of numbers that is drawn as a map, the cells of a grid that have enough rows."""
    format_version: int = 1

    @property
    def is_truth_table(self) -> bool:
        return bool(self.clusters) and not self.by_score

    def occupied_at(self, points: dict[str, Array]) -> Array | None:
        """Whether these positions of two numbers lie in or between such cells. None if that is not known."""
        from scipy.ndimage import binary_closing

        for names, cells in self.occupied:
            if set(names) == points.keys() and np.any(cells):
                filled: Array = binary_closing(np.pad(cells, 1), np.ones((3, 3)))[1:-1, 1:-1]
                across, up = (self.scales[name].cells(points[name], len(cells)) for name in names)
                return np.asarray(filled[across, up])
        return None

    @staticmethod
    @np.errstate(all="ignore")
    def of(model: Drawable, data: Any, without_holdout: bool = False) -> "Aggregates":
        """`without_holdout` suits the very rows that the model was trained on."""
        columns = model.training_needs.columns
        if is_split := without_holdout and model.file.summary.holdout is not None:
            columns = list(dict.fromkeys([*columns, *split_columns(model.spec, data.names)]))
        width = len(columns) + 4 * len(model.file.classes or ())
        tables, complete = sample(data, columns, min(_MOST_ROWS, _MOST_VALUES // width))
        if is_split:
            split = Split(model.spec, data.names, InMemory(tables))
            tables = [table.take(split.is_fitted(table)) for table in tables]
        return _aggregates(as_drawn(model), [with_time_parts(model, table) for table in tables], complete)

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


def drawn_terms(model: Drawable) -> list[tuple[str, ...]]:
    """The strongest, in the formula's order. A longitude and a latitude make a map, even if they do not interact."""
    strengths = strengths_of(model)
    kept = set(sorted(strengths, key=lambda term: -strengths[term])[:_MOST_TERMS])
    terms, place = [term for term in strengths if term in kept], place_of(features_of(model))
    return [*terms, place] if place and set(place) not in map(set, terms) else terms


def shown_predictors(model: Drawable, kept: Aggregates | None, only: int | None = None) -> tuple[list[int], list[str]]:
    """Their positions, and their classes' names."""
    if model.spec.family not in ("softmax", "dirichlet"):
        return [0], [""]
    predictors = kept.classes if kept else list(range(len(model.summary.classes or ())))[:MOST_CLASSES]
    predictors = predictors if only is None else [only]
    return predictors, class_names(model, predictors)


def is_classifier(model: Drawable) -> bool:
    return model.summary.classes is not None and model.spec.family != "dirichlet"


def _aggregates(model: Drawable, tables: list[Table], complete: bool) -> Aggregates:
    features, terms = features_of(model), drawn_terms(model)
    names = list(dict.fromkeys(name for term in terms for name in term))
    if not (blocks := [block for table in tables for block in fitted(model, table, names)]):
        raise InputError("None of the rows counts, so the model cannot be compared with them.")
    rows, totals = sum(len(block.weight) for block in blocks), sum(block.actual.sum(axis=1) for block in blocks)
    classes = sorted(np.argsort(np.negative(totals), kind="stable")[:MOST_CLASSES].tolist())
    confusion = _confusion(blocks, classes, model.spec.threshold).tolist() if is_classifier(model) else []
    if rows < 2 * FEWEST_ROWS:
        corners = truth_table(blocks, features) if is_classifier(model) else []
        scales = {name: Scale.of(features[name], blocks[0].features[name]) for name in names if corners}
        return Aggregates(rows, complete, classes, confusion, scales, {}, [], [], corners)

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
    pairs = (term for term in terms if len(term) == 2 and not any(scales[name].levels for name in term))
    cells = [(list(pair), occupied(blocks, {name: scales[name] for name in pair})) for pair in pairs]
    return Aggregates(rows, complete, classes, confusion, scales, by_feature, by_score, areas, groups, cells)


def _only(block: Expectation, classes: list[int] | slice) -> Expectation:
    return block._replace(
        **{name: getattr(block, name)[classes] for name in ("actual", "expected", "variance", "score")}
    )


def _confusion(blocks: list[Expectation], classes: list[int], threshold: float | None) -> Array:
    places = np.full(max(len(blocks[0].actual), 2), len(classes))
    places[classes] = np.arange(len(classes))
    count, total = places.max() + 1, np.zeros(1)
    for block in blocks:
        actual = places[class_of(block.actual, block.weight)]
        predicted = places[class_of(block.expected, block.weight, threshold)]
        total = total + np.bincount(actual * count + predicted, block.weight, count * count)
    return total.reshape(count, count)


def _by_feature(blocks: list[Expectation], name: str, scale: Scale) -> Bins:
    placed = ((scale.positions(block.features[name]), block) for block in blocks)
    edges = scale.start + scale.step * np.arange(scale.count + 1)
    bins = Bins.of(edges, ((scale.bins(at), None if scale.levels else at, block) for at, block in placed))
    return bins.without_thin() if scale.levels else bins.merged()


def _by_score(blocks: list[Expectation], pilot: Array) -> Bins:
    """Narrow bins of about equal size. Their edges lie next to single rows' scores, so they are numbered instead."""
    scores = np.unique(np.sort(pilot)[:: -(-len(pilot) // _SCORE_BINS)])
    # Equal rates differ in their last digits once they are divided by exposure. No edge may come between them.
    edges = (scores[:-1] / 2 + scores[1:] / 2)[np.diff(scores) > 1e-12 * np.abs(scores[1:])]
    search = searcher(edges, cells=8 * len(pilot))
    return Bins.of(np.arange(len(edges) + 2), ((search(block.score[0]), None, block) for block in blocks))


def _area(bins: Bins, two_classes: bool) -> float | None:
    across, up = bins.curve(two_classes)
    return float(np.trapezoid(up, across)) if bins.sums[3].min() >= 0 else None
