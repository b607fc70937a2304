"""What each effect's chart shows. Every point is the difference between the linear predictors of two rows."""

import math
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np

from glm_engine.report import effects
from glm_engine.report.names import label
from glm_engine.report.scales import Array, Space

Term = tuple[str, ...]
Positions = dict[str, float]

MOST_CURVES = 6
_OTHER_BASES = 5
# A number's steps are looked for at this many settings of the other features.
_SETTINGS = 7


class Slice(NamedTuple):
    """Where a curve holds the other features of an interaction."""

    name: str
    positions: Positions


class Curves(NamedTuple):
    across: str
    x: Array
    slices: list[Slice]
    possible: int
    """How many slices there would be without a limit."""
    base: Positions
    effect: effects.Effect
    """Predictors × slices × x."""


def curves_of(space: Space, columns: Term, predictors: list[int]) -> Curves:
    """The axis goes to the feature with most to show: a smooth number, then a banded one, then labels."""
    steps = {name: steps_of(space, name, columns) for name in columns}
    across, *others = sorted(
        columns, key=lambda name: (bool(space.scales[name].levels), bool(steps[name]), -space.scales[name].count)
    )
    x, choices = space.places(across), [steps[name] or _slices(space, name) for name in others]
    slices = list(map(_joined, islice(product(*choices), MOST_CURVES)))
    points = {name: np.repeat([own.positions[name] for own in slices], len(x)) for name in others}
    base, found = effect_at(space, {across: np.tile(x, len(slices))} | points, predictors)
    possible = math.prod(len(space.features[name].levels or own) for name, own in zip(others, choices, strict=True))
    shaped = effects.Effect(*(part.reshape(len(predictors), len(slices), len(x)) for part in found))
    return Curves(across, x, slices, possible, base, shaped)


def effect_at(
    space: Space, points: dict[str, Array], predictors: list[int], intervals: bool = True
) -> tuple[Positions, effects.Effect]:
    """Of moving these features to these positions, and the base from which it is measured.

    That is their usual one, unless the data leaves it undetermined. Then one of the points stands in.
    """

    def measured(base: Positions, intervals: bool = False) -> effects.Effect:
        rows = space.rows({name: np.append(base[name], values) for name, values in points.items()}, only=used)
        return effects.effect(space.model, rows, list(points), predictors, intervals)

    def known(base: Positions) -> float:
        return float(np.isfinite(measured(base).estimate[0]).mean())

    used = [*points, *effects.partners(space.model, list(points))]
    base = {name: space.scales[name].base for name in points}
    found = measured(base, intervals)
    if np.isfinite(found.estimate[0]).mean() > 0.5:
        return base, found
    picks = np.linspace(0, found.estimate.shape[1] - 1, _OTHER_BASES).round().astype(int)
    base = max([base, *({name: float(values[at]) for name, values in points.items()} for at in picks)], key=known)
    return base, measured(base, intervals)


def steps_of(space: Space, name: str, columns: Term) -> list[Slice]:
    """A slice for each band of a number, if within the term it acts only through a few. Otherwise none."""
    if space.scales[name].levels or len(columns) == 1:
        return []
    x = space.places(name, whole_range=True)
    points = {other: _spread(space.places(other), _SETTINGS).repeat(len(x)) for other in columns if other != name}
    predictors = list(range(len(space.model.file.coefficients)))
    _, found = effect_at(space, {name: np.tile(x, _SETTINGS)} | points, predictors, intervals=False)
    values = np.nan_to_num(found.estimate.reshape(-1, len(x)), nan=np.inf)
    starts = np.flatnonzero(~np.isclose(values[:, 1:], values[:, :-1], rtol=1e-12, atol=0).all(axis=0)) + 1
    if len(starts) >= MOST_CURVES:
        return []
    runs = pairwise([0, *starts.tolist(), len(x)])
    return [Slice(_band_name(space, name, x, first, stop), {name: x[(first + stop) // 2]}) for first, stop in runs]


def _band_name(space: Space, name: str, x: Array, first: int, stop: int) -> str:
    """By the breaks of a `cut` where there are any, and else by the outermost places that were tried."""
    column, scale = label(name, 30), space.scales[name]

    def end(inside: int, outside: int) -> tuple[str, bool]:
        """Its value, and whether it is itself left out."""
        is_open = bool(np.isclose(scale.values(x[outside]), space.features[name].breaks, rtol=1e-9, atol=0).any())
        return space.name_at(name, x[outside if is_open else inside]), is_open

    if first == 0 and stop == len(x):
        return f"any {column}"
    if stop == first + 1 and scale.is_whole:
        return f"{column} = {space.name_at(name, x[first])}"
    low, is_above = end(first, first - 1)
    if stop == len(x):
        return f"{column} {'>' if is_above else '≥'} {low}"
    high, is_below = end(stop - 1, stop)
    up_to = f"{column} {'<' if is_below else '≤'} {high}"
    return up_to if first == 0 else f"{low} {'<' if is_above else '≤'} {up_to}"


def _slices(space: Space, name: str) -> list[Slice]:
    """The commonest levels, or a number's low, middle and high quantiles."""
    scale = space.scales[name]
    if scale.levels:
        commonest = np.argsort(np.negative(np.take(space.features[name].counts, scale.levels)), kind="stable")
        chosen = np.sort(commonest[:MOST_CURVES])
    else:
        x = space.places(name)
        wanted = scale.quantiles or _spread(x, 5)[1:-1]
        chosen = np.unique(x[np.abs(np.subtract.outer(wanted, x)).argmin(axis=1)])
    return [Slice(f"{label(name, 30)} = {space.name_at(name, at)}", {name: at}) for at in chosen.tolist()]


def _joined(parts: tuple[Slice, ...]) -> Slice:
    positions = {name: at for part in parts for name, at in part.positions.items()}
    return Slice(", ".join(part.name for part in parts), positions)


def _spread(values: Array, count: int) -> Array:
    return values.take(np.linspace(0, len(values) - 1, count).round().astype(int))
