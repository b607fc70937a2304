"""Actual against expected: totals, their ratio, and its interval."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import quote
from glm_engine.families.special import critical_value, gamma_quantile
from glm_engine.model.file import ModelFile
from glm_engine.model.summary import Finding
from glm_engine.stored import finite

# A gap is worth a finding from this size, if it is also this many standard deviations: 1 in 10,000 by chance.
_NOTABLE_GAP, _BEYOND_CHANCE = 0.02, 3.9


def totals_of(file: ModelFile, sums: Array, level: float) -> list[dict[str, Any]]:
    """`sums` is groups × measures, in the order of `Scored.measures`."""
    actual, expected, variance = np.split(sums[:, 2:], 3, axis=1)
    lower, upper = _bounds(actual, expected, variance, level, is_signed=bool(file.family.support.holds(np.array(-1.0))))
    found = {"actual": actual, "expected": expected, "ratio": actual / expected, "lower": lower, "upper": upper}
    columns = {name: finite(values[:, 0] if values.shape[1] == 1 else values) for name, values in found.items()}
    columns = {"rows": sums[:, 0].astype(int).tolist(), "weight": finite(sums[:, 1])} | columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _bounds(actual: Array, expected: Array, variance: Array, level: float, is_signed: bool) -> tuple[Array, Array]:
    """Of the ratio. A total that cannot be negative is taken as a multiple of a Poisson count, with its variance."""
    if is_signed:
        reach = critical_value(level, None) * np.sqrt(variance) / np.abs(expected)
        return actual / expected - reach, actual / expected + reach
    unit, tail = variance / expected, (1 - level) / 2
    count = actual / unit
    lower = np.where(count == 0, 0, gamma_quantile(count, tail))
    return lower * unit / expected, gamma_quantile(count + 1, 1 - tail) * unit / expected


def calibration_findings(file: ModelFile, sums: Array, squared_misses: Array, rows: str) -> list[Finding]:
    """If a total lies further from what was expected than chance explains. `rows` says which rows these are."""
    actual, expected, variance = np.split(sums[2:], 3)
    # A product's loading may be for claims that the target holds, or for expenses that it does not.
    unloaded = expected / file.summary.parameters.get("loading", 1)
    expected = np.clip(actual, np.minimum(expected, unloaded), np.maximum(expected, unloaded))
    # The rows may vary more than the model says; and the model's own level was estimated from so many rows.
    variance = np.fmax(variance, squared_misses) * (1 + sums[0] / file.summary.rows)
    gaps = (actual - expected) / np.abs(expected)
    is_off = (np.abs(gaps) >= _NOTABLE_GAP) & (np.square(actual - expected) > _BEYOND_CHANCE**2 * variance)
    if not (file.family.has_likelihood and is_off.any()):
        return []
    at = int(np.argmax(np.abs(gaps) * is_off))
    classes = (file.classes or [])[at : at + 1] if len(gaps) > 1 else []
    message = (
        f"On {rows}, the actual total{''.join(f' of {quote(label)}' for label in classes)} is {abs(gaps[at]):.1%} "
        f"{'above' if gaps[at] > 0 else 'below'} the expected one: {actual[at]:,.6g} against {expected[at]:,.6g}. "
        "That is more than chance explains. Look for the cause with `by`, or train on recent rows."
    )
    return [Finding(code="miscalibrated", message=message, columns=file.target, classes=classes)]
