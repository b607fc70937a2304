"""What a picture of a model needs from its insides: its features, their effects, and its fit to rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.data.shards import InMemory
from glm_engine.data.sources import blocks_of
from glm_engine.data.table import Table
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.outcome import read_outcome, usable
from glm_engine.families.special import critical_value
from glm_engine.model.model import Model
from glm_engine.model.summary import TermTest
from glm_engine.spec import PredictOptions
from glm_engine.terms.basis import Basis
from glm_engine.terms.surfaces import Tensor, ThinPlate
from glm_engine.terms.variables import Factor, Group, Number, Surface, Variable

_AVERAGE, _PLAIN = PredictOptions(unseen="average"), PredictOptions()
_MARGIN_PLACES = 5


class Feature(NamedTuple):
    """A column that the terms use: labels with their training rows, or a number with its training range."""

    name: str
    levels: Sequence[Label | None] = ()
    counts: Sequence[int] = ()
    low: float = 0.0
    high: float = 0.0
    time: bool = False
    """Whether the number counts days since 1970."""
    breaks: Sequence[float] = ()
    """Where the number is cut into bands."""
    values: Sequence[Any] = ()
    """Those of the number that have a random effect of their own."""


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


class Expectation(NamedTuple):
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
    for leaf in encoding.leaves:
        if isinstance(leaf, Factor) and leaf.breaks and (own := found.get(leaf.expression.column)):
            found[own.name] = own._replace(breaks=[*own.breaks, *leaf.breaks])
    random = _random_groups(encoding)
    for name, factor in encoding.factors.items():
        if name in found and name in random:  # In `s(x) + (1 | x)`, x stays a number.
            found[name] = found[name]._replace(values=[at for at in factor.levels if isinstance(at, int | float)])
        else:
            found[name] = Feature(name, factor.levels, factor.counts)
    return {name: found[name] for name in encoding.columns}


def strengths(model: Model) -> dict[tuple[str, ...], float]:
    """Each set of columns that makes a term, in the formula's order, with a rough measure of how much it matters."""
    encoding, known = model.file.encoding, features(model)
    tests = {test.name: test for test in model.file.summary.terms if model.file.summary.test}
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    found: dict[tuple[str, ...], float] = defaultdict(float)
    for placed in encoding.placed:
        used = columns_of(encoding, placed)
        columns = spellings.setdefault(frozenset(used), used)
        found[columns] += _statistic(tests, placed) if tests else _swing(model, placed, known)
    return found


def is_grouping(model: Model, columns: Sequence[str]) -> bool:
    """Whether the terms of these columns have no more to show than `level_effects` does."""
    encoding = model.file.encoding
    own = [placed for placed in encoding.placed if set(columns_of(encoding, placed)) == set(columns)]
    return bool(own) and not any(placed.term.is_listed or placed.numbers for placed in own)


def _acting_terms(model: Model, moved: Sequence[str]) -> list[Placed]:
    """Those that change with these columns. A random effect is taken as 0, unless its group is among them."""
    encoding = model.file.encoding

    def acts(placed: Placed) -> bool:
        groups = (encoding.variables[at] for at in placed.factors if not encoding.takes_spare(at))
        is_chosen = all(set(group.columns) <= set(moved) for group in groups)
        return is_chosen and not set(columns_of(encoding, placed)).isdisjoint(moved)

    return list(filter(acts, encoding.placed))


def partners(model: Model, moved: Sequence[str]) -> list[str]:
    """The other columns on whose values the effect of these depends."""
    names = (name for placed in _acting_terms(model, moved) for name in columns_of(model.file.encoding, placed))
    return [name for name in dict.fromkeys(names) if name not in moved]


def level_effects(model: Model) -> Iterator[LevelEffects]:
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
    model: Model, table: Table, moved: Sequence[str], predictors: Sequence[int], intervals: bool = True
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


def surface(model: Model, table: Table) -> tuple[Array, Array]:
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


def normal_length(model: Model) -> float:
    """The ‖w‖ that turns a perceptron's θᵀx into a distance."""
    return model.predictor.length


def fitted(model: Model, table: Table, names: Sequence[str]) -> list[Expectation]:
    """The rows that count, in blocks, with these features."""
    table, _ = usable(table.select(model.training_needs.columns), model.spec, model.file.encoding.calculations)
    width = model.file.encoding.dense_width + len(model.file.classes or ())
    return InMemory(blocks_of(table, width + 1)).collect(lambda block: _fitted(model, block, names))


def _fitted(model: Model, table: Table, names: Sequence[str]) -> Expectation:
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
    known = features(model)

    def read(name: str) -> Array:
        if known[name].levels:
            return factors[name].encode(table, numbers)
        return np.nan_to_num(numbers(name), nan=fills[name]) if name in fills else numbers(name)

    variance *= file.summary.dispersion or np.nan
    return Expectation(weight, actual, expected, variance, score, {name: read(name) for name in names})


def _defined(encoding: Encoding, table: Table) -> Array:
    """The rows on which every transformation is finite, and every band is one that training saw."""
    defined, read = np.ones(table.rows, bool), encoding.reader(table)
    for variable in encoding.leaves:
        defined &= variable.is_defined(table, read)
    for group in (variable for variable in encoding.variables if variable.kind == "group" and not variable.is_open):
        defined[defined] = group.encode(inside := table.take(defined), encoding.reader(inside), spare=True) < group.size
    return defined


def columns_of(encoding: Encoding, placed: Placed) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for at in placed.term.variables for name in encoding.variables[at].columns))


def _random_groups(encoding: Encoding) -> set[str]:
    """The columns that are labels to random effects alone."""
    closed = (own for own in encoding.variables if not (isinstance(own, Group) and own.is_open))
    labels = {name for own in closed for leaf in own.leaves if leaf.is_coded for name in leaf.columns}
    return encoding.factors.keys() - labels


def _group_columns(encoding: Encoding, placed: Placed) -> list[str]:
    return encoding.variables[placed.factors[0]].columns


def _labels(encoding: Encoding, placed: Placed) -> Sequence[Label | None]:
    group = encoding.variables[placed.factors[0]]
    assert isinstance(group, Factor | Group)
    return group.labels if isinstance(group, Group) else group.levels


def _critical(model: Model) -> float:
    return critical_value(0.95, model.file.summary.df_test)


def _statistic(tests: dict[str, TermTest], placed: Placed) -> float:
    """The term's test statistic. One without a test counts for its degrees of freedom, which is what chance gives."""
    own = [tests[placed.name]] if placed.name in tests else []
    if placed.term.is_curve and not own:  # It has a test for each level of `by`, and each class.
        own = [test for name, test in tests.items() if name.startswith(placed.name)]
    if placed.term.is_listed:  # With estimates but no test it is separated or constrained, and must be seen.
        return sum(test.statistic or (np.inf if test.df else 0) for test in own)
    return sum(test.statistic or test.edf or 0 for test in own) if own else placed.cells


def _swing(model: Model, placed: Placed, known: dict[str, Feature]) -> float:
    """Roughly how far a term moves the linear predictor."""
    coefficients = model.predictor.coefficients[placed.span]
    numbers = [model.file.encoding.variables[at] for at in placed.numbers]
    if placed.term.is_curve:
        values = _at_knots(numbers[0])
        coefficients = values.T @ coefficients.reshape(len(values), -1)
    swing = float(np.abs(coefficients).max())
    for variable in numbers:
        if plain := known.get(variable.name):
            swing *= plain.high - plain.low
    return swing


def _at_knots(variable: Variable) -> Array:
    """A smooth's columns × some places that span its range."""
    match variable:
        case Number(basis=Basis() as basis):
            return basis.evaluate(np.array(basis.origins))
        case Surface(basis=ThinPlate() as plate):
            return plate.evaluate(*np.add(plate.knots, np.c_[plate.origin]))
        case Surface(basis=Tensor() as tensor):
            spans = (np.linspace(margin.origins[0], margin.origins[-1], _MARGIN_PLACES) for margin in tensor.margins)
            return tensor.evaluate(*map(np.ravel, np.meshgrid(*spans)))
    return np.eye(variable.size)


def _unbounded_columns(model: Model, predictor: int) -> list[int]:
    """In a model that has standard errors, those of the estimates that lack one although no constraint holds them."""
    file = model.file
    if not any(finding.code == "separation" for finding in file.summary.findings):
        return []
    predictors, columns = listed_coefficients(file.encoding, file.spec, file.family)
    lacking = columns[(predictors == predictor) & np.isnan(np.array(file.std_errors, float))]
    return sorted(set(lacking.tolist()).difference(file.aliased, *file.binding.values()))
