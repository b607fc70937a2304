"""What a model gets once it is fitted: its holdout's scores, the hash and histograms of its rows, and findings."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.holdout import Split, blaming_the_holdout, marked
from glm_engine.design.outcome import Outcome
from glm_engine.errors import InputError
from glm_engine.fitting.fingerprint import Fingerprint, data_hash, fingerprint, sample_of
from glm_engine.model.model import Model
from glm_engine.model.summary import Finding
from glm_engine.model.validation.decisions import RARE_SHARE, class_scores, class_sums, threshold_findings
from glm_engine.model.validation.documents import Histograms, Scores
from glm_engine.model.validation.evaluation import EvaluateOptions, Evaluation
from glm_engine.model.validation.histograms import Binning, histograms_of, mixed
from glm_engine.model.validation.scorer import Scored, Scorer

# A sample of the most rows moves a PSI by 0.002 on average. One of many columns is smaller, to hold so many values.
_SAMPLE_ROWS, _SAMPLE_VALUES = range(1024, 4096), 2**18
# For the threshold of a rare class, the sample should hold this many of its rows, but may not be larger than this.
_POSITIVES, _MOST_SAMPLED = 200, 2**18


def validated(model: Model, tables: Shards[Table], names: Sequence[str], split: Split) -> Model:
    """`tables` have all the rows that were given, and these columns."""
    rate = _rate(model.file.summary.rows, names)
    found = fingerprint(tables, names, model.file.encoding.times, rate)
    sample, hashes = _fitted(found.sample, split), _by_name(found, names)
    summary: dict[str, Any] = {"data_hash": data_hash(found.rows, hashes)}
    if model.spec.holdout is not None:
        scores = _holdout_scores(model, marked(tables, split.is_held_out), names)
        findings = list(map(Finding.model_validate, scores.pop("findings")))
        summary["holdout"] = Scores.model_validate(scores)
    else:
        findings = _threshold_findings(model, tables, names, split, sample)
    summary["findings"] = [*model.file.summary.findings, *findings]
    changes = {"summary": model.file.summary.model_copy(update=summary), "column_hashes": hashes}
    return model.replaced(**changes).deferring(histograms=partial(_histograms, model, sample))


def validated_update(model: Model, parent: Model, tables: Shards[Table]) -> Model:
    """`tables` have the further rows."""
    names, added = parent.training_needs.columns, model.file.summary.rows - parent.file.summary.rows
    found = fingerprint(tables, names, model.file.encoding.times, _rate(added, names))
    if (earlier := parent.file.summary.data_hash) is not None:
        model = model.with_summary(data_hash=data_hash(found.rows, _by_name(found, names), earlier))
    if (kept := parent.histograms) is None:
        return model
    split = Split(model.spec.model_copy(update={"holdout": None}), names, tables)
    if sample := _fitted(found.sample, split):
        kept = mixed(kept, Binning.of(model.predictor, kept).histograms(sample), added / model.file.summary.rows)
    return model.replaced(histograms=kept)


def _rate(rows: int, names: Sequence[str]) -> float:
    return min(max(_SAMPLE_VALUES // len(names), _SAMPLE_ROWS.start), _SAMPLE_ROWS.stop) / rows


def _by_name(found: Fingerprint, names: Sequence[str]) -> dict[str, str]:
    return {name: f"{value:016x}" for name, value in zip(names, found.columns.tolist(), strict=True)}


def _fitted(sample: list[Table], split: Split) -> list[Table]:
    """Rows that were dropped for a missing value stay in it: new rows will have such gaps as well."""
    if split.spec.holdout is None and split.spec.where is None:
        return sample
    return [table.take(marks) for table in sample if (marks := split.is_fitted(table)).any()]


@np.errstate(all="ignore")
def _histograms(model: Model, sample: list[Table]) -> Histograms:
    try:
        return histograms_of(model.predictor, sample)
    except InputError:  # A row that the fit left out may hold anything.
        scorer = Scorer(model.predictor, sample[0].names, "average")
        return histograms_of(model.predictor, [own for table in sample if (own := scorer.counted(table)).rows])


@blaming_the_holdout()
def _holdout_scores(model: Model, tables: Shards[Table], names: Sequence[str]) -> dict[str, Any]:
    """A level that only the held-out rows have must not cost the fit, so it gets the average effect."""
    return Evaluation(Scorer(model.predictor, names, "average"), tables, EvaluateOptions()).on(
        tables, "the held-out rows"
    )


def _threshold_findings(
    model: Model, tables: Shards[Table], names: Sequence[str], split: Split, sample: list[Table]
) -> list[Finding]:
    if model.spec.family != "bernoulli" or model.spec.threshold is not None:
        return []
    scorer, rows = Scorer(model.predictor, names, "error"), model.file.summary.rows
    parts = _labelled(scorer, sample)
    sampled, positives = sum(table.rows for table, _ in parts), sum(outcome.y.sum() for _, outcome in parts)
    if positives > RARE_SHARE * sampled:
        return []
    if (wanted := min(sampled * _POSITIVES / max(positives, 1), _MOST_SAMPLED, rows)) > 1.5 * sampled:
        parts = _labelled(scorer, _fitted(sample_of(tables, wanted / rows), split))
    if not parts:
        return []
    scored = [Scored(scorer, *part, model.predictor.predictors(part[0], scorer.options)) for part in parts]
    sums = reduce(add, (class_sums(own, 0.5, None) for own in scored))
    sampled = sum(table.rows for table, _ in parts)
    scores = class_scores(model.file, sums) | {"rows": sampled, "threshold": 0.5}
    return threshold_findings(scores, model.target, "the rows" if sampled >= rows else "a sample of the rows")


def _labelled(scorer: Scorer, sample: list[Table]) -> list[tuple[Table, Outcome]]:
    tables = (scorer.completed(own) for table in sample if (own := scorer.counted(table)).rows)
    return [(table, scorer.outcome(table)) for table in tables]
