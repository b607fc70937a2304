"""The columns that are not features: the target, weights, offset, exposure and trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import MISSING, Array, Label, as_labels, is_missing
from glm_engine.data.table import Table
from glm_engine.errors import listing
from glm_engine.families import FAMILIES
from glm_engine.families.elementary import log
from glm_engine.families.rowwise import rowwise
from glm_engine.families.special import is_whole
from glm_engine.formula.target import counts_of
from glm_engine.plan import takes_proportions
from glm_engine.spec import Spec
from glm_engine.terms.calculated import Calculations
from glm_engine.terms.calculation import all_finite, evaluate, require_finite
from glm_engine.terms.levels import LevelIndex

_SHARE_TOLERANCE = 0.001 + 1e-12


class Outcome(NamedTuple):
    y: Array
    """A number, a binomial's share of successes, a class's position, or one row for each share."""
    weight: Array
    """The prior weight."""
    offset: Array | None
    trials: Array | None


@dataclass(frozen=True)
class Dropped:
    """The rows that were left out for a missing value, and the columns in which it was."""

    rows: int = 0
    columns: frozenset[str] = frozenset()

    def __add__(self, other: "Dropped") -> "Dropped":
        return Dropped(self.rows + other.rows, self.columns | other.columns)


def usable(table: Table, spec: Spec, calculations: Calculations) -> tuple[Table, Dropped]:
    """The rows that count, with the calculated columns added."""
    (table, kept), dropped = _wanted(table, spec, calculations), Dropped()
    if spec.missing == "drop":
        gaps = {name: gap for name, own in _gaps(table, calculations).items() if (gap := own & kept).any()}
        incomplete = np.logical_or.reduce([np.zeros_like(kept), *gaps.values()])
        kept, dropped = kept & ~incomplete, Dropped(int(incomplete.sum()), frozenset(gaps))
    # Rows that are only scored may lack the weights.
    present = [own.name for own in calculations.columns if all(name in table for name in own.expression.columns())]
    return calculations.added(_taken(table, kept), present), dropped


def with_incomplete(table: Table, spec: Spec, calculations: Calculations) -> Table:
    """The rows that would count if no value were missing."""
    return _taken(*_wanted(table, spec, calculations))


def _wanted(table: Table, spec: Spec, calculations: Calculations) -> tuple[Table, Array]:
    """The rows that `where` keeps, and which of them have a weight and trials."""
    if spec.where is not None and calculations.where:
        table = _taken(table, calculations.where.holds(table))
    kept = np.ones(table.rows, bool)
    for name in (spec.weights, spec.trials):
        if name is not None:
            kept &= calculations.unchecked(table, name) != 0
    if counts := counts_of(spec):
        successes, failures = (calculations.unchecked(table, name) for name in counts)
        kept &= (successes != 0) | (failures != 0)
    return table, kept


def _taken(table: Table, rows: Array) -> Table:
    return table if rows.all() else table.take(rows)


def _gaps(table: Table, calculations: Calculations) -> dict[str, Array]:
    """By column, the rows that are incomplete for want of it."""
    gaps = {name: gap for name in table.names if (gap := is_missing(table[name])).any()}
    matters = dict.fromkeys(calculations.optional, np.zeros(table.rows, bool))
    for expression in calculations.tolerant:
        if (columns := set(expression.columns())) & gaps.keys() and columns <= set(table.names):
            lacks_value = np.isnan(evaluate(expression, table))
            matters |= {name: matters[name] | lacks_value for name in columns & matters.keys()}
    return {name: gap & matters[name] if name in matters else gap for name, gap in gaps.items()}


def read_outcome(table: Table, spec: Spec, target: list[str], classes: Sequence[Label] | None) -> Outcome:
    """Of rows that `usable` gave."""
    weight = _ones(table.rows) if spec.weights is None else _at_least_zero(table, spec.weights, spec, "weights")
    offset, trials = read_offset(table, spec, zero_exposure=False), read_trials(table, spec)
    if counts := counts_of(spec):
        successes, failures = (_count(table, name, role, spec) for role, name in counts._asdict().items())
        return Outcome(successes / (successes + failures), weight, offset, successes + failures)
    if takes_proportions(spec):  # As in R, their weights are their trials.
        return Outcome(_proportions(table, target[0], spec), _ones(table.rows), offset, weight)
    family = FAMILIES[spec.family]
    if family.target == "shares":
        y = _shares(table, target, spec)
    elif classes is None:
        y = _supported(table, target[0], spec)
    else:
        y = _one_hot(table, target, spec) if len(target) > 1 else _classes(table, target[0], classes, spec)
        y = y.astype(np.float64 if family.target == "two classes" else np.intp)
    if trials is not None:
        y = _share_of_trials(table, target[0], y, trials)
    return Outcome(y, weight, offset, trials)


def calculated_target(spec: Spec, target: list[str], calculations: Calculations) -> str | None:
    """Its name, so that a reply can say on which scale it predicts."""
    is_calculated = any(name in calculations.by_name for name in target) and not counts_of(spec)
    return ", ".join(target) if is_calculated else None


def is_rate(spec: Spec) -> bool:
    return spec.exposure is not None and FAMILIES[spec.family].fits_rate


def as_rate(outcome: Outcome, table: Table, spec: Spec) -> Outcome:
    """The target for each unit of exposure, weighted by the exposure, which is then no part of the offset."""
    assert spec.exposure is not None
    exposure = table.numbers(spec.exposure)
    offset = None if spec.offset is None else _finite(table, spec.offset, spec)
    return outcome._replace(y=outcome.y / exposure, weight=outcome.weight * exposure, offset=offset)


def read_offset(table: Table, spec: Spec, zero_exposure: bool) -> Array | None:
    offset = None if spec.offset is None else _finite(table, spec.offset, spec)
    if spec.exposure is None:
        return offset
    exposure = table.numbers(spec.exposure)
    logged: Array = np.log(exposure) if zero_exposure else rowwise(_logarithm, exposure)[0]
    if not all_finite(logged):
        _at_least_zero(table, spec.exposure, spec, "exposure")
        if not zero_exposure:
            raise table.refuse(spec.exposure, exposure == 0, "must hold an exposure above 0", "Leave such rows out.")
    return logged if offset is None else offset + logged


def read_trials(table: Table, spec: Spec) -> Array | None:
    if spec.trials is None:
        return None
    trials = _at_least_zero(table, spec.trials, spec, "trials")
    if not (whole := is_whole(trials)).all():
        raise table.refuse(spec.trials, ~whole, "must hold whole numbers of trials", "Put fractions in `weights`.")
    return trials


def _count(table: Table, name: str, role: str, spec: Spec) -> Array:
    values = _finite(table, name, spec)
    if (bad := (values < 0) | ~is_whole(values)).any():
        rule = f"must give a whole number of {role}, 0 or more"
        raise table.refuse(name, bad, rule, "The target is cbind(successes, failures).")
    return values


def _proportions(table: Table, name: str, spec: Spec) -> Array:
    y = _finite(table, name, spec)
    if (bad := (y < 0) | (y > 1)).any():
        remedy = "If it counts successes, give the totals in `trials`, or write cbind(successes, failures)."
        raise table.refuse(name, bad, "must hold two classes, or proportions from 0 to 1", remedy)
    return y


def _share_of_trials(table: Table, name: str, successes: Array, trials: Array) -> Array:
    # With one trial, a proportion and a count are the same.
    if (fractions := ~is_whole(successes) & (trials > 1)).any():
        remedy = "If it holds proportions, multiply them by the trials and round."
        raise table.refuse(name, fractions, "must hold whole numbers of successes", remedy)
    if (successes > trials).any():
        raise table.refuse(name, successes > trials, "must not exceed the trials", "Count successes, not totals.")
    return np.asarray(successes / trials)


def _fill_in(spec: Spec) -> str:
    return "Fill it in." if spec.missing == "drop" else 'Fill it in or, for training rows, set `missing` to "drop".'


def _logarithm(x: Array) -> tuple[Array]:
    return (log(x),)


def _ones(rows: int, shared: Array = np.ones(2**17)) -> Array:  # noqa: B008
    return shared[:rows] if rows <= len(shared) else np.ones(rows)


def _finite(table: Table, name: str, spec: Spec) -> Array:
    values = np.ascontiguousarray(table.numbers(name))
    require_finite(table, name, values, _fill_in(spec))
    return values


def _at_least_zero(table: Table, name: str, spec: Spec, role: str) -> Array:
    values = _finite(table, name, spec)
    if (values < 0).any():
        raise table.refuse(name, values < 0, f"holds the {role} and cannot be negative", "Correct the value.")
    return values


def _supported(table: Table, name: str, spec: Spec) -> Array:
    y, support = _finite(table, name, spec), FAMILIES[spec.family].support
    if not (inside := support.holds(y)).all():
        raise table.refuse(name, ~inside, f"must be {support.text} for the {spec.family} family", support.remedy)
    return y


def _shares(table: Table, names: list[str], spec: Spec) -> Array:
    shares = np.array([_supported(table, name, spec) for name in names])
    total = shares.sum(axis=0)
    if (off := np.abs(total - 1) > _SHARE_TOLERANCE).any():
        rule = f"must sum to 1 with {listing(names[1:])}"
        raise table.refuse(names[0], off, rule, f"Its shares sum to {total[off][0]:g}; divide them by their sum.")
    return np.asarray(shares / total)


def _one_hot(table: Table, names: list[str], spec: Spec) -> Array:
    marks = np.array([_finite(table, name, spec) for name in names])
    if (off := (np.count_nonzero(marks, axis=0) != 1) | (marks.sum(axis=0) != 1)).any():
        rule = f"must be one-hot with {listing(names[1:])}"
        raise table.refuse(names[0], off, rule, "Give each row a single 1, and 0 elsewhere.")
    return np.asarray(marks.argmax(axis=0))


def _classes(table: Table, name: str, classes: Sequence[Label], spec: Spec) -> Array:
    codes = LevelIndex(classes).codes(as_labels(table[name]))
    if codes.min() < 0:
        if (codes == MISSING).any():
            raise table.refuse(name, codes == MISSING, "must hold a class", _fill_in(spec))
        raise table.refuse(name, codes < 0, f"must hold one of the classes {listing(classes)}", "Correct the label.")
    return codes
