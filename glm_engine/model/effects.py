"""What a picture of a model needs from its insides: its features, their effects, and its fit to rows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.shards import InMemory
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.outcome import read_outcome, usable
from glm_engine.families.special import critical_value
from glm_engine.model.model import Model
from glm_engine.spec import PredictOptions
from glm_engine.terms.variables import Factor

_AVERAGE, _PLAIN = PredictOptions(unseen="average"), PredictOptions()


class Feature(NamedTuple):
    """A column that the terms use: labels with their training rows, or a number with its training range."""

    name: str
    levels: Sequence[Label | None] = ()
    counts: Sequence[int] = ()
    low: float = 0.0
    high: float = 0.0
    time: bool = False
    """Whether the number counts days since 1970."""


class Effect(NamedTuple):
    """Predictors × rows. NaN where the model does not say."""

    estimate: Array
    reach: Array
    """Half the width of the 95% interval."""
    unbounded: Array
    """Whether it rests on a coefficient that has no finite estimate."""


class Fitted(NamedTuple):
    """Rows beside what the model expects of them. The last axis runs over rows, and any first over classes."""

    weight: Array
    """The prior weight times exposure or trials."""
    actual: Array
    """Like `expected` and `variance`, it adds up over rows; divided by the weight, it is a rate."""
    expected: Array
    variance: Array
    score: Array
    """What ranks the rows: the expected rate, or the perceptron's θᵀx."""
    features: dict[str, Array]
    """Numbers, or positions among the feature's levels."""


def features(model: Model) -> dict[str, Feature]:
    file, encoding = model.file, model.file.encoding
    ranges = zip(encoding.numeric_columns, file.low, file.high, strict=True)
    found = {name: Feature(name, low=low, high=high, time=name in encoding.times) for name, low, high in ranges}
    found |= {name: Feature(name, factor.levels, factor.counts) for name, factor in encoding.factors.items()}
    return {name: found[name] for name in encoding.columns}


def strengths(model: Model) -> dict[tuple[str, ...], float]:
    """Each set of columns that makes a term, in the formula's order, with a rough measure of how much it matters."""
    encoding, known = model.file.encoding, features(model)
    # A term that has estimates but no test is separated, and matters most.
    tested = {term.name: term.statistic or (np.inf if term.df else 0) for term in model.summary.terms}
    tested = tested if model.summary.test and len(encoding.listed_terms) == len(encoding.placed) else {}
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    found: dict[tuple[str, ...], float] = defaultdict(float)
    for placed in encoding.placed:
        used = [name for at in placed.term.variables for name in encoding.variables[at].columns]
        columns = spellings.setdefault(frozenset(used), tuple(dict.fromkeys(used)))
        found[columns] += tested.get(placed.name, 0) if tested else _swing(model, placed, known)
    return found


def effect(model: Model, table: Table, predictors: Sequence[int], joint: bool = False) -> Effect:
    """How each later row's linear predictors differ from the first row's.

    With `joint`, a combination that training never saw is NaN. Without, only one that needs a dropped coefficient is.
    """
    file, encoding, predictor = model.file, model.file.encoding, model.predictor
    defined = _defined(encoding, table)
    inside = table.take(defined)
    design = encoding.design(inside, encoding.numbers(inside))

    def change(coefficients: Array) -> Array:
        values = np.full((table.rows, coefficients.shape[1]), np.nan)
        values[defined] = design.times(coefficients)
        return np.transpose(values[1:] - values[0])

    def variances(root: Array, shared: Array) -> Array:
        total: Array = np.square(change(root)).sum(axis=0)
        if shared.any():
            # Two levels' own parts are unrelated, although they lie in the same columns of the root.
            own, in_first_row = root[:, shared], design.take(slice(1)).sparse(encoding.width).toarray().T != 0
            total[defined[1:]] += 2 * design.times(own * ~in_first_row)[1:] @ design.take(slice(1)).times(own)[0]
        return total

    def touches(columns: Sequence[int]) -> Array:
        marks = np.zeros((encoding.width, 1))
        marks[list(columns), 0] = np.random.default_rng(0).uniform(1, 2, len(columns))
        return np.asarray(np.abs(change(marks)[0]) > 0)

    estimate = change(predictor.coefficients[:, predictors])
    unknown = touches(file.aliased)
    if joint and predictor.probe is not None:
        unseen = np.abs(change(predictor.probe)[0]) > 1
        # Where most are unseen, the cause is a redundant column that was held still, not an empty cell.
        unknown = unseen if unseen.mean() <= 0.5 else unknown
    estimate[:, unknown] = np.nan
    reach, unbounded = np.full(estimate.shape, np.nan), np.zeros(estimate.shape, bool)
    if (curvature := model.curvature) and curvature.root.size:
        errors = np.array([np.sqrt(variances(curvature.root[at], curvature.shared)) for at in predictors])
        errors[:, touches(np.flatnonzero(encoding.marks(encoding.spanning_terms)).tolist())] = np.nan
        unbounded = np.array([touches(_unbounded_columns(model, at)) for at in predictors])
        reach = np.where(unbounded, np.nan, critical_value(0.95, model.summary.df_test) * errors)
    return Effect(estimate, reach, unbounded)


def surface(model: Model, table: Table) -> tuple[Array, Array]:
    """The mean and the first linear predictor, with NaN for a row that `predict` would refuse. The mean is 2-D."""
    defined = _defined(model.file.encoding, table)
    eta = model.predictor.linear(table.take(defined), _AVERAGE).eta
    mean = np.atleast_2d(model.predictor.family.mean(eta).T)
    found = np.full((len(mean) + 1, table.rows), np.nan)
    found[:, defined] = [*mean, eta[0]]
    return found[:-1], found[-1]


def normal_length(model: Model) -> float:
    """The ‖w‖ that turns a perceptron's θᵀx into a distance."""
    return model.predictor.length


def fitted(model: Model, table: Table, names: Sequence[str]) -> list[Fitted]:
    """The rows that count, in blocks, with these features."""
    table, _ = usable(table.select(model.training_needs.columns), model.spec)
    width = model.file.encoding.dense_width + len(model.summary.classes or ())
    return InMemory(blocks_of(table, width + 1)).collect(lambda block: _fitted(model, block, names))


def _fitted(model: Model, table: Table, names: Sequence[str]) -> Fitted:
    file, spec, predictor, family = model.file, model.spec, model.predictor, model.predictor.family
    y, weight, _, trials = read_outcome(table, spec, file.target, file.classes if "classes" in family.target else None)
    eta = predictor.linear(table, _PLAIN).eta
    mean, weight = family.mean(eta), weight if trials is None else weight * trials
    variance: Any = predictor.unit_variance(table, mean, eta) if family.has_likelihood else np.zeros(table.rows)
    if family.target == "classes":
        y = y == np.arange(family.classes)[:, None]
    actual, expected, variance = (np.atleast_2d(values) * weight for values in (y, mean.T, variance.T))
    score = np.atleast_2d(mean.T if family.has_likelihood else eta[0])
    if spec.exposure is not None:
        weight, score = weight * table.numbers(spec.exposure), score / table.numbers(spec.exposure)
    factors, fills, numbers = file.encoding.factors, file.encoding.fills, file.encoding.reader(table)

    def read(name: str) -> Array:
        if name in factors:
            return factors[name].encode(table, numbers)
        return np.nan_to_num(numbers(name), nan=fills[name]) if name in fills else numbers(name)

    variance *= model.summary.dispersion or np.nan
    return Fitted(weight, actual, expected, variance, score, {name: read(name) for name in names})


def _defined(encoding: Encoding, table: Table) -> Array:
    """The rows on which every transformation is finite, and every band is one that training saw."""
    defined, read = np.ones(table.rows, bool), encoding.reader(table)
    for variable in encoding.leaves:
        if variable.expression.op != "column":
            defined &= np.isfinite(variable.expression.evaluate(read))
        if isinstance(variable, Factor) and variable.bands:
            defined &= variable.index.codes(variable.bands.cut(variable.expression.evaluate(read))) >= 0
    for group in (variable for variable in encoding.variables if variable.kind == "group" and not variable.is_open):
        defined &= group.encode(table, read, spare=True) < group.size
    return defined


def _swing(model: Model, placed: Placed, known: dict[str, Feature]) -> float:
    """Roughly how far a term moves the linear predictor."""
    swing = float(np.abs(model.predictor.coefficients[placed.span]).max())
    for variable in (model.file.encoding.variables[at] for at in placed.numbers):
        if plain := known.get(variable.name):
            swing *= plain.high - plain.low
    return swing


def _unbounded_columns(model: Model, predictor: int) -> list[int]:
    """In a model that has standard errors, those of the estimates that lack one."""
    own = (model.summary.classes or [])[predictor] if model.predictor.family.predictors > 1 else None
    loose = {
        row.name
        for row in model.summary.coefficients
        if row.std_error is None and row.estimate is not None and row.class_ == own
    }
    return [column for column, name in model.file.encoding.names.items() if name in loose] if loose else []
