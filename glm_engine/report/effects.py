"""How a model's linear predictors change with some columns, and with the levels of its groups."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.listing import listed_coefficients
from glm_engine.families.special import critical_value
from glm_engine.report.drawable import Drawable
from glm_engine.report.features import columns_of
from glm_engine.spec import PredictOptions
from glm_engine.terms.random_effect import RandomEffect
from glm_engine.terms.variables import Factor, Group

_AVERAGE = PredictOptions(unseen="average")


class Effect(NamedTuple):
    """Predictors × rows. NaN where the model does not say."""

    estimate: Array
    reach: Array
    """Half the width of the 95% interval."""
    unbounded: Array
    """Whether it rests on a coefficient that has no finite estimate."""


class LevelEffects(NamedTuple):
    """Each level's part of one linear predictor."""

    group: str
    columns: list[str]
    term: str | None
    """The random coefficient. None for an absorbed factor, whose effects are taken from their weighted mean."""
    class_: Label | None
    labels: Sequence[Label | None]
    estimate: Array
    reach: Array
    """Half the width of the 95% interval, or NaN."""


def is_grouping(model: Drawable, columns: Sequence[str]) -> bool:
    """Whether the terms of these columns have no more to show than `level_effects` does."""
    encoding = model.file.encoding
    own = [placed for placed in encoding.placed if set(columns_of(encoding, placed)) == set(columns)]
    return bool(own) and all(
        placed.term.spans_constant or (isinstance(placed.term, RandomEffect) and not placed.numbers) for placed in own
    )


def _acting_terms(model: Drawable, moved: Sequence[str]) -> list[Placed]:
    """Those that change with these columns. A random effect is taken as 0, unless its group is among them."""
    encoding = model.file.encoding

    def acts(placed: Placed) -> bool:
        is_chosen = not isinstance(placed.term, RandomEffect) or set(_group_columns(encoding, placed)) <= set(moved)
        return is_chosen and not set(columns_of(encoding, placed)).isdisjoint(moved)

    return list(filter(acts, encoding.placed))


def partners(model: Drawable, moved: Sequence[str]) -> list[str]:
    """The other columns on whose values the effect of these depends."""
    names = (name for placed in _acting_terms(model, moved) for name in columns_of(model.file.encoding, placed))
    return [name for name in dict.fromkeys(names) if name not in moved]


def level_effects(model: Drawable) -> Iterator[LevelEffects]:
    """Of each random effect's coefficient, and then of each absorbed factor."""
    file, encoding, coefficients = model.file, model.file.encoding, model.predictor.coefficients
    several = file.classes if file.classes and coefficients.shape[1] > 1 else [None]
    for own in file.random_effects:
        first, count = own.columns
        (placed,) = encoding.terms_at(np.array([first]))
        errors = np.array(own.std_errors or [None] * count, float)
        estimate, reach = coefficients[first : first + count, own.predictor], _critical(model) * errors
        yield LevelEffects(
            own.group,
            _group_columns(encoding, placed),
            own.term,
            own.class_,
            _labels(encoding, placed),
            estimate,
            reach,
        )
    for placed in encoding.spanning_terms:
        weights = file.column_weights[placed.span]
        for label, estimate in zip(several, coefficients[placed.span].T, strict=True):
            centred, reach = estimate - np.average(estimate, weights=weights), np.full(len(estimate), np.nan)
            yield LevelEffects(
                placed.name, _group_columns(encoding, placed), None, label, _labels(encoding, placed), centred, reach
            )


def effect(
    model: Drawable, table: Table, moved: Sequence[str], predictors: Sequence[int], intervals: bool = True
) -> Effect:
    """How each later row's linear predictors differ from the first row's. The rows differ in the `moved` columns.

    It is NaN where the training data cannot determine that, by the test with which `predict` refuses a row.
    """
    file, predictor, terms = model.file, model.predictor, _acting_terms(model, moved)
    encoding = file.encoding.only(terms)
    used = np.zeros(encoding.width, np.intp)  # The model's column for each of these terms' columns.
    for own, placed in zip(encoding.placed, terms, strict=True):
        used[own.span] = np.arange(placed.span.start, placed.span.stop)
    defined = _defined(encoding, table)
    defined &= defined[0]
    inside = table.take(defined)
    design = encoding.design(inside, encoding.numbers(inside))

    def change(coefficients: Array) -> Array:
        values = np.full((table.rows, coefficients.shape[1]), np.nan)
        values[defined] = design.times(coefficients[used])
        return np.transpose(values[1:] - values[0])

    def variances(root: Array, shared: Array) -> Array:
        total: Array = np.square(change(root)).sum(axis=0)
        if shared.any() and defined[0]:
            # Two levels' own parts are unrelated, although they lie in the same columns of the root.
            own, in_first_row = root[used][:, shared], design.take(slice(1)).sparse(encoding.width).toarray().T != 0
            total[defined[1:]] += 2 * design.times(own * ~in_first_row)[1:] @ design.take(slice(1)).times(own)[0]
        return total

    def touches(columns: Sequence[int]) -> Array:
        marks = np.zeros((file.encoding.width, 1))
        marks[list(columns), 0] = np.random.default_rng(0).uniform(1, 2, len(columns))
        return np.asarray(np.abs(change(marks)[0]) > 0)

    estimate = change(predictor.coefficients[:, predictors])
    if predictor.probe is not None:
        estimate[:, np.abs(change(predictor.probe)[0]) > 1] = np.nan
    reach, unbounded = np.full(estimate.shape, np.nan), np.zeros(estimate.shape, bool)
    if file.std_errors is not None:
        unbounded = np.array([touches(_unbounded_columns(model, at)) for at in predictors])
    elif predictor.separated:
        unbounded[:] = (np.abs(change(predictor.separated.probes)) > 1).any(axis=0)
    unbounded &= np.isfinite(estimate)
    if intervals and (curvature := model.curvature) and curvature.root.size:
        errors = np.array([np.sqrt(variances(curvature.root[at], curvature.shared)) for at in predictors])
        errors[:, touches(np.flatnonzero(file.encoding.marks(file.encoding.spanning_terms)).tolist())] = np.nan
        reach = np.where(unbounded | np.isnan(estimate), np.nan, _critical(model) * errors)
    return Effect(estimate, reach, unbounded)


def surface(model: Drawable, table: Table) -> tuple[Array, Array]:
    """The mean and the first linear predictor, with NaN for a row that `predict` would refuse. The mean is 2-D."""
    defined = _defined(model.file.encoding, table)
    found = model.predictor.linear(table.take(defined), _AVERAGE)
    eta = found.eta
    mean = np.atleast_2d(model.predictor.family.mean(eta).T)
    values = np.full((len(mean) + 1, table.rows), np.nan)
    values[:, defined] = [*mean, eta[0]]
    if (probe := model.predictor.probe) is not None:
        undetermined = np.abs(found.design.times(model.predictor.averaging.padded(probe))[:, 0]) > 1
        values[:, np.flatnonzero(defined)[undetermined]] = np.nan
    return values[:-1], values[-1]


def normal_length(model: Drawable) -> float:
    """The ‖w‖ that turns a perceptron's θᵀx into a distance."""
    return model.predictor.length


def _defined(encoding: Encoding, table: Table) -> Array:
    """The rows on which every transformation is finite, and every band is one that training saw."""
    defined, read = np.ones(table.rows, bool), encoding.reader(table)
    for variable in encoding.leaves:
        defined &= variable.is_defined(table, read)
    for group in (variable for variable in encoding.variables if variable.kind == "group" and not variable.is_open):
        defined[defined] = group.encode(inside := table.take(defined), encoding.reader(inside), spare=True) < group.size
    return defined


def _group_columns(encoding: Encoding, placed: Placed) -> list[str]:
    return encoding.variables[placed.factors[0]].columns


def _labels(encoding: Encoding, placed: Placed) -> Sequence[Label | None]:
    group = encoding.variables[placed.factors[0]]
    assert isinstance(group, Factor | Group)
    return group.labels if isinstance(group, Group) else group.levels


def _critical(model: Drawable) -> float:
    return critical_value(0.95, model.file.summary.df_test)


def _unbounded_columns(model: Drawable, predictor: int) -> list[int]:
    """In a model that has standard errors, those of the estimates that lack one although no constraint holds them."""
    file = model.file
    if not any(finding.code == "separation" for finding in file.summary.findings):
        return []
    predictors, columns = listed_coefficients(file.encoding, file.spec, file.family)
    lacking = columns[(predictors == predictor) & np.isnan(np.array(file.std_errors, float))]
    return sorted(set(lacking.tolist()).difference(file.aliased, *file.binding.values()))
