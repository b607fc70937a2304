"""How much each row counts for in a rating table: its time at risk, times its weight and its trials."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.table import Table
from glm_engine.design.outcome import read_offset, read_trials
from glm_engine.formula.target import counts_of
from glm_engine.spec import Spec

# A larger offset is no logarithm of a time, and sums of its exponential would overflow.
_LARGEST_OFFSET = 300


def time_at_risk(table: Table, spec: Spec) -> Array | None:
    """The exposure or, under a log link with none, what the offset is the logarithm of."""
    if spec.exposure is not None:
        return table.numbers(spec.exposure)
    offset = read_offset(table, spec, zero_exposure=True) if spec.link == "log" else None
    return None if offset is None else np.exp(np.clip(offset, -_LARGEST_OFFSET, _LARGEST_OFFSET))


def row_exposures(table: Table, spec: Spec) -> Array:
    parts = [time_at_risk(table, spec), None if spec.weights is None else table.numbers(spec.weights)]
    parts.append(read_trials(table, spec))
    if counts := counts_of(spec):
        parts.append(table.numbers(counts.successes) + table.numbers(counts.failures))
    exposures = np.ones(table.rows)
    for part in parts:
        exposures *= 1 if part is None else part
    return exposures


def time_name(spec: Spec) -> str | None:
    return spec.exposure or (f"exp({spec.offset})" if spec.offset is not None and spec.link == "log" else None)


def exposure_name(spec: Spec) -> str:
    trials = "trials" if counts_of(spec) else spec.trials
    return " × ".join(name for name in (time_name(spec), spec.weights, trials) if name is not None) or "rows"
