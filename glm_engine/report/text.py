"""Numbers and names as a reader wants them."""

import math
from typing import Any

from glm_engine.model.model import Model

_NONE = "–"
_RATIOS = {"relativity": "Relativity", "odds_ratio": "Odds ratio"}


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


def label(value: Any, longest: int = 200) -> str:
    """A user's name for something, on one line. The middle of a long one goes, because names differ at their ends."""
    text = "(missing)" if value is None else str(value) or "(empty)"
    if len(text) > longest:
        text = f"{text[: longest * 3 // 5]}…{text[longest * 3 // 5 + 1 - longest :]}"
    return "".join(letter if letter.isprintable() else "·" for letter in text)


def ratio_name(model: Model) -> str | None:
    """A penalised softmax has no reference class, so exp(coefficient) is the odds against none."""
    return None if model.spec.family == "softmax" and model.spec.penalty else _RATIOS.get(model.summary.ratio or "")


def mean_name(model: Model) -> str:
    """What the rates in a chart are rates of."""
    spec, classes = model.spec, model.summary.classes
    target = label(model.target[0], 24)
    if spec.family in ("softmax", "ordinal", "dirichlet"):
        return "Share"
    if classes:
        return f"Share with {target} = {label(classes[-1], 16)}"
    per = spec.exposure or spec.trials or ("trials" if spec.family == "binomial" else None)
    return f"{target} / {label(per, 20)}" if per else target


def weight_name(model: Model) -> str:
    spec = model.spec
    return (
        "exposure" if spec.exposure else "trials" if spec.family == "binomial" else "weight" if spec.weights else "rows"
    )


def class_names(model: Model, shown: list[int]) -> list[str]:
    """Nothing where the mean is one number."""
    several = model.spec.family in ("softmax", "ordinal", "dirichlet")
    return [label((model.summary.classes or [])[at], 40) for at in shown] if several else []
