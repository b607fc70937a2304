"""What the charts call things."""

from collections.abc import Sequence

import numpy as np

from glm_engine.formula.target import counts_of
from glm_engine.printing.coefficients import RATIO_NAMES
from glm_engine.report import effects
from glm_engine.report.drawable import Drawable
from glm_engine.report.names import label, labels
from glm_engine.report.scales import Array, Space

_LARGEST_RATIO = 25  # As a logarithm. Beyond it, ratios say less than the linear predictor.
_MOST_NAMED = 6


def term_name(columns: Sequence[str]) -> str:
    return " × ".join(labels(columns, 120))


def effect_name(model: Drawable, effect: Array) -> tuple[str, bool]:
    """What to call these effects on an axis, and whether they are shown as ratios."""
    if (ratio := ratio_name(model)) and not (np.abs(effect) > _LARGEST_RATIO).any():
        return f"{ratio} (log scale)", True
    return f"Change in {mean_name(model) if model.spec.link == 'identity' else 'the linear predictor'}", False


def base_note(space: Space, base: dict[str, float]) -> str:
    """In an interaction, an effect holds only at the other features' base values, so those are named."""

    def named(positions: dict[str, float]) -> str:
        values = [f"{label(name, 30)} = {space.name_at(name, at)}" for name, at in positions.items()]
        return ", ".join(values[:_MOST_NAMED]) + ", …" * (len(values) > _MOST_NAMED)

    model = space.model
    held = {name: space.scales[name].base for name in effects.partners(model, list(base))}
    notes = [f"Relative to {named(base)}" + f", where {named(held)}" * bool(held) + "."]
    if model.spec.family == "softmax" and not model.spec.penalty:
        notes.append(f"Each class is set against {class_names(model, [0])[0]}.")
    if model.spec.family == "ordinal":
        notes.append("Upward means a higher class.")
    return " ".join(notes)


def ratio_name(model: Drawable) -> str | None:
    """A penalised softmax has no reference class, so exp(coefficient) is the odds against none."""
    return None if model.spec.family == "softmax" and model.spec.penalty else RATIO_NAMES.get(model.summary.ratio or "")


def mean_name(model: Drawable) -> str:
    """What the rates in a chart are rates of."""
    spec, classes = model.spec, model.summary.classes
    target = label(model.target[0], 24)
    if spec.family in ("softmax", "ordinal", "dirichlet"):
        return "Share"
    if classes:
        return f"Share with {target} = {label(classes[-1], 16)}"
    per = spec.exposure or spec.trials or ("trials" if counts_of(spec) else None)
    return f"{target} / {label(per, 20)}" if per else target


def weight_name(model: Drawable) -> str:
    spec = model.spec
    if spec.exposure:
        return "exposure"
    return "trials" if spec.trials or counts_of(spec) else "weight" if spec.weights else "rows"


def class_names(model: Drawable, shown: list[int]) -> list[str]:
    """Nothing where the mean is one number."""
    several = model.spec.family in ("softmax", "ordinal", "dirichlet")
    names = labels(model.summary.classes or [], 40)
    return [names[at] for at in shown] if several else []
