"""Whether rows differ from those that a model was trained on.

An alarm needs a change that is both large enough to matter and too large for chance. The first keeps a million rows
from raising one over nothing, and the second forty.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, is_missing
from glm_engine.data.table import Table
from glm_engine.design.sparse_tables import conformed_source
from glm_engine.errors import InputError, listing
from glm_engine.families.special import chi2_tail, x_log_x
from glm_engine.formula.target import counts_of
from glm_engine.model.file import ModelFile
from glm_engine.model.prediction import Predictor
from glm_engine.model.validation.documents import Histogram, Histograms
from glm_engine.model.validation.histograms import BinCounts, Binning, is_predictable
from glm_engine.model.validation.passes import RowOptions, Sums, opened, summed
from glm_engine.model.validation.scorer import Scorer
from glm_engine.model.validation.totals import calibration_findings, totals_of
from glm_engine.plan import Needs
from glm_engine.spec import PredictOptions
from glm_engine.terms.calculation import evaluate

# The usual mark of a moderate shift. A normal column reaches it when its mean moves by a third of its spread.
_LARGE_PSI = 0.1
# Of all the columns together, on a fresh sample.
_FALSE_ALARMS = 1e-4
# The share of rows by which new levels must be more common than the training rows lead one to expect.
_MANY_NEW = 0.05
# With fewer rows for each degree of freedom, a model is surer of its training rows than it will be of any others.
_ROWS_FOR_EACH_COEFFICIENT = 10
_LEVELS_LISTED = 20


def drift(predictor: Predictor, kept: Histograms | None, data: Any, options: RowOptions) -> dict[str, Any]:
    file, source = predictor.file, conformed_source(data, predictor.file.encoding)
    kept = required(kept)
    binning = Binning.of(predictor, kept)
    scorer = Scorer(predictor, source.names, "average") if _has_target(file, source.names) else None

    def read(block: Table) -> Sums:
        sums = Sums(rows=block.rows, counts=binning.count(block))
        return sums + _outcome_sums(scorer, block) if scorer else sums

    with opened(source, drift_needs(predictor, source.names, options).columns, options) as tables:
        sums = summed(tables, predictor.costs.of(PredictOptions()).block_rows, read)
        counts, chance = sums["counts"], _FALSE_ALARMS / (len(kept.columns) + len(kept.predictions) or 1)
        columns = [_column(file, name, own, kept.sampled, counts[name], chance) for name, own in kept.columns.items()]
        prediction = _prediction(file, kept, counts, chance)
        outcome = _outcome(file, sums) if "totals" in sums else None
    drifted = any(part and part["drifted"] for part in (*columns, prediction, outcome))
    found = {"rows": sums["rows"], "drifted": drifted, "columns": columns, "prediction": prediction, "outcome": outcome}
    return found | {"notes": list(_blind_spots(file, kept))}


def _blind_spots(file: ModelFile, kept: Histograms) -> Iterator[str]:
    if unwatched := [name for name in file.encoding.columns if name not in kept.columns]:
        yield f"The model keeps no histogram of {listing(unwatched)}, so no drift is looked for there."
    if kept.predictions and _memorises(file):
        yield "The prediction raises no alarm: a model of so many coefficients is surer of its own rows than of any."


def _memorises(file: ModelFile) -> bool:
    coefficients = file.encoding.width if file.summary.edf is None else file.summary.edf / len(file.coefficients)
    return coefficients * _ROWS_FOR_EACH_COEFFICIENT > file.summary.rows


def required(kept: Histograms | None) -> Histograms:
    if kept is None:
        raise InputError(
            "This model was stored without histograms of its training rows, so drift cannot be measured against "
            "them. Train it again. Until then, `evaluate` gives actual against expected."
        )
    return kept


def drift_needs(predictor: Predictor, names: Sequence[str], options: RowOptions) -> Needs:
    """What `drift` reads of rows that have these columns."""
    file = predictor.file
    if _has_target(file, names):
        return options.added_to(Scorer(predictor, names, "average").needs, names)
    return options.added_to(Needs(file.encoding.columns, file.needs.labels), names)


def _target_columns(file: ModelFile) -> list[str]:
    return file.encoding.calculations.sources(counts_of(file.spec) or file.target)


def _has_target(file: ModelFile, names: Sequence[str]) -> bool:
    return set(_target_columns(file)) <= set(names)


def _outcome_sums(scorer: Scorer, block: Table) -> Sums:
    """Of the rows whose outcome is known by now."""
    file = scorer.file
    unknown = np.logical_or.reduce([is_missing(block[name]) for name in _target_columns(file)])
    calculated = file.encoding.calculations.by_name.get(file.target[0])
    if calculated and len(file.target) == 1 and not counts_of(file.spec):
        # With no claims their mean cost is missing, and yet a product's target is known to be 0.
        unknown &= np.isnan(evaluate(calculated.expression, block))
    block = scorer.counted(block.take(~unknown & is_predictable(scorer.predictor, block)))
    return scorer.score(block).totals() if block.rows else Sums()


def _outcome(file: ModelFile, sums: Sums) -> dict[str, Any]:
    is_off = bool(calibration_findings(file, sums["totals"], sums["squared_misses"], "these rows"))
    return totals_of(file, sums["totals"][None], 0.95)[0] | {"drifted": is_off}


def _column(
    file: ModelFile, name: str, kept: Histogram, sampled: float, new: BinCounts, chance: float
) -> dict[str, Any]:
    rows = float(new.bins.sum())
    found = {"name": name} | _shift(kept, sampled, new, chance)
    found |= {"missing": float(new.bins[-1]) / rows, "training_missing": kept.shares[-1]}
    if kept.edges is not None:
        return found | {"outside": float(new.bins[0] + new.bins[-2]) / rows, "is_time": name in file.encoding.times}
    # By Good and Turing's rule, a fresh row has a new level as often as a training row had a level to itself.
    counts = np.array(file.encoding.factors[name].counts)
    alone = np.count_nonzero(counts == 1)
    split = np.array([[alone, counts.sum() - alone], [new.new_rows, rows - new.new_rows]], np.float64)
    has_many_new = new.new_rows / rows >= alone / counts.sum() + _MANY_NEW and _p_value(split) < chance
    return found | {
        "drifted": bool(found["drifted"] or has_many_new),
        "new_levels": [level for level, _ in new.new_levels.most_common(_LEVELS_LISTED)],
        "unseen": new.new_rows / rows,
    }


def _prediction(file: ModelFile, kept: Histograms, counts: Sums, chance: float) -> dict[str, Any] | None:
    """With several classes, that of the one which has moved most."""
    if not kept.predictions or not counts[0].finite_rows:
        return None
    shifts = [_shift(own, kept.sampled, counts[at], chance) for at, own in enumerate(kept.predictions)]
    at = max(range(len(shifts)), key=lambda at: (shifts[at]["drifted"], shifts[at]["psi"]))
    label = {"label": file.classes[at]} if file.classes and len(shifts) > 1 else {}
    return (
        shifts[at] | {"drifted": shifts[at]["drifted"] and not _memorises(file), "rows": counts[at].finite_rows} | label
    )


def _shift(kept: Histogram, sampled: float, new: BinCounts, chance: float) -> dict[str, Any]:
    counts = np.array([np.multiply(kept.shares, sampled), new.bins])
    psi, p_value = _psi(counts), _p_value(counts)
    found = {"psi": psi, "p_value": p_value, "drifted": psi >= _LARGE_PSI and p_value < chance}
    return found if kept.edges is None else found | {"mean": new.mean, "training_mean": kept.mean}


def _psi(counts: Array) -> float:
    """The population stability index of two rows of counts. An empty bin gets half a row, or the other's share."""
    totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shares = (counts / totals)[:, counts.any(axis=0)]
    old, new = np.where(shares > 0, shares, np.minimum(0.5 / totals, shares[::-1]))
    return float((new - old) @ np.log(new / old))


def _p_value(counts: Array) -> float:
    """Of the likelihood-ratio test that two rows of counts come from one distribution."""
    by_bin, by_sample = counts.sum(axis=0), counts.sum(axis=1)
    cells, bins, samples, total = (x_log_x(part).sum() for part in (counts, by_bin, by_sample, by_bin.sum()))
    df = np.count_nonzero(by_bin) - 1
    return float(chi2_tail(df, max(2 * (cells - bins - samples + total), 0))) if df > 0 else 1.0
