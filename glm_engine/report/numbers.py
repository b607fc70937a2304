"""Numbers as a reader wants them."""

import math
from typing import Any

import numpy as np

from glm_engine.data.columns import Array

_NONE = "–"


def number(value: Any, digits: int = 4) -> str:
    """To so many significant digits, but with every digit of a whole part that is not huge."""
    if value is None or not math.isfinite(value):
        return _NONE
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}".replace("-", "−")
    mantissa, _, exponent = f"{value + 0.0:,.{digits}g}".partition("e")
    return (mantissa + (f"e{int(exponent)}" if exponent else "")).replace("-", "−")


def aligned(value: float | None, digits: int = 4) -> str:
    """For a table, where trailing zeros stay."""
    plain = not value or not 1e-4 <= abs(value) < 10 ** (digits - 1)
    return number(value, digits) if plain else f"{value:#,.{digits}g}".rstrip(".").replace("-", "−")


def p_value(value: float | None) -> str:
    return _NONE if value is None else "< 0.0001" if value < 1e-4 else f"{value:.4f}"


def distinct(ticks: Any) -> list[str]:
    """With as few digits as tell them apart."""
    ticks = np.where(np.abs(ticks) < 1e-9 * np.ptp(ticks), 0, ticks)
    digits = np.log10(np.abs(ticks).max() / np.ptp(ticks)) if np.ptp(ticks) else 0
    return [number(tick, 4 + int(max(digits, 0))) for tick in ticks]


def dates(days: Array) -> list[str]:
    """With the time of day only if some have one."""
    seconds = np.rint(days * 86_400)
    unit: Any = "s" if (seconds % 60).any() else "m" if (seconds % 86_400).any() else "D"
    return [text.replace("T", " ") for text in np.datetime_as_string(seconds.astype("datetime64[s]"), unit)]
