"""The columns that a model's terms use, and how much each term matters."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.model.summary import TermTest
from glm_engine.report.drawable import Drawable
from glm_engine.report.time_parts import is_time_part
from glm_engine.terms.basis import Basis
from glm_engine.terms.surfaces import Radial, Tensor
from glm_engine.terms.variables import Factor, Group, Number, Surface, Variable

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
    reference: int = 0
    """The level that effects are measured from."""
    is_whole: bool = False
    """Whether the model itself shows that the number is always whole."""


def features_of(model: Drawable) -> dict[str, Feature]:
    file, encoding = model.file, model.file.encoding
    ranges = zip(encoding.numeric_columns, file.low, file.high, strict=True)
    found = {
        name: Feature(name, low=low, high=high, time=name in encoding.times, is_whole=is_time_part(name))
        for name, low, high in ranges
    }
    for leaf in encoding.leaves:
        if isinstance(leaf, Factor) and leaf.breaks and (own := found.get(leaf.expression.column)):
            found[own.name] = own._replace(breaks=[*own.breaks, *leaf.breaks])
    random = _random_groups(encoding)
    for name, factor in encoding.factors.items():
        if name in found and name in random:  # In `s(x) + (1 | x)`, x stays a number.
            found[name] = found[name]._replace(values=[at for at in factor.levels if isinstance(at, int | float)])
        else:
            # Shrunk levels have no reference, and the commonest is the best known.
            reference = int(np.argmax(factor.counts)) if name in random else 0
            found[name] = Feature(name, factor.levels, factor.counts, reference=reference)
    # A sparse matrix and words are no features.
    return {name: found[name] for name in encoding.columns if name in found}


def strengths_of(model: Drawable) -> dict[tuple[str, ...], float]:
    """Each set of columns that makes a term, in the formula's order, with a rough measure of how much it matters."""
    encoding, known = model.file.encoding, features_of(model)
    tests = {test.name: test for test in model.file.summary.terms if model.file.summary.test}
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    found: dict[tuple[str, ...], float] = defaultdict(float)
    for placed in (placed for placed in encoding.placed if not placed.is_sparse):
        used = columns_of(encoding, placed)
        columns = spellings.setdefault(frozenset(used), used)
        found[columns] += _statistic(tests, placed) if tests else _swing(model, placed, known)
    return found


def columns_of(encoding: Encoding, placed: Placed) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for at in placed.term.variables for name in encoding.variables[at].columns))


def _random_groups(encoding: Encoding) -> set[str]:
    """The columns that are labels to random effects alone."""
    closed = (own for own in encoding.variables if not (isinstance(own, Group) and own.is_open))
    labels = {name for own in closed for leaf in own.leaves if leaf.is_coded for name in leaf.columns}
    return encoding.factors.keys() - labels


def _statistic(tests: dict[str, TermTest], placed: Placed) -> float:
    """The term's test statistic. One without a test counts for its degrees of freedom, which is what chance gives."""
    own = [tests[placed.name]] if placed.name in tests else []
    if placed.term.is_curve and not own:  # It has a test for each level of `by`, and each class.
        own = [test for name, test in tests.items() if name.startswith(placed.name)]
    if placed.term.is_listed:  # With estimates but no test it is separated or constrained, and must be seen.
        return sum(test.statistic or (np.inf if test.df else 0) for test in own)
    return sum(test.statistic or test.edf or 0 for test in own) if own else placed.cells


def _swing(model: Drawable, placed: Placed, known: dict[str, Feature]) -> float:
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
        case Surface(basis=Radial() as radial):
            return radial.evaluate(*np.add(radial.knots, np.c_[radial.origin]))
        case Surface(basis=Tensor() as tensor):
            margins = map(_at_knots, reversed(variable.margins))
            thinned = (own[:, np.linspace(0, own.shape[1] - 1, _MARGIN_PLACES, dtype=int)] for own in margins)
            products = reduce(np.kron, thinned)
            return products if tensor.means is None else products[1:] - np.c_[tensor.means]
    return np.eye(variable.size)
