"""Learn an encoding from all shards: levels, knots, and which factors need contrasts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glm_engine.data.columns import ALONE, Array, Label, as_labels
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.census import Census
from glm_engine.design.encoding import Encoding
from glm_engine.design.labelled import Labelled, reference_first
from glm_engine.design.outcome import with_incomplete
from glm_engine.design.quantiles import quantiles
from glm_engine.design.tally import Counts, LevelTally
from glm_engine.errors import InputError, column_error, listing, quote
from glm_engine.formula.calls import Call
from glm_engine.plan import Plan
from glm_engine.terms import BY_FUNCTION, basis
from glm_engine.terms.bands import NO_LEVEL, Bands
from glm_engine.terms.calculation import Reader, calculate, evaluate, require_finite
from glm_engine.terms.sparse import SparseMatrix
from glm_engine.terms.term import Parametric, Term
from glm_engine.terms.variables import Factor, Number, Variable


def learn_encoding(tables: Shards[Table], plan: Plan, census: Census, given: Shards[Table]) -> Encoding:
    """`tables` hold the rows that count, and `given` the others too."""
    fills = {name: total / count for name, (total, count) in census.sums.items() if count and name not in plan.target}
    if empty := [name for name in census.sums if not (name in fills or name in plan.target or name in plan.searched)]:
        raise column_error(empty[0], "has no values to impute from. Leave it out of `features` or `formula`.")
    if plan.spec.missing != "impute":
        # auto() fills only the columns that have gaps. In any other, a gap in a prediction is a mistake.
        whole = {name for name in fills if name in plan.searched and census.sums[name][1] == census.rows}
        fills = {name: fill for name, fill in fills.items() if name not in whole or name in plan.with_gaps}
    calculated = [call for call in plan.calls if call.function not in (None, "C")]
    decimals = sorted({name for call in calculated for name in _stepped(call)} - census.times)
    inputs = Encoding(variables=[], terms=[], fills=fills, times=sorted(census.times), decimals=decimals)
    learner = _TableLearner(tables, given, census, inputs, plan)
    terms = _parametric_terms(plan, learner)
    terms += [term for special in plan.specials for term in BY_FUNCTION[special.function].learn_terms(special, learner)]
    read = dict.fromkeys(name for call in calculated for name in call.expression.label_columns())
    labels = [_column_factor(Call.of(name, "C"), census, learner.impute) for name in read]
    return inputs.replaced(variables=learner.variables, terms=terms, labels=labels, calculations=plan.calculations)


def _stepped(call: Call) -> list[str]:
    """The columns in which the last digits of a float32 could move a row across a step."""
    columns = dict.fromkeys(call.expression.numeric_columns())
    return [name for name in columns if call.function == "factor" or call.expression.jumps_in(name)]


class _TableLearner:
    """A `Learner`. `inputs` says how the numeric columns are read and filled."""

    def __init__(
        self, tables: Shards[Table], given: Shards[Table], census: Census, inputs: Encoding, plan: Plan
    ) -> None:
        self.tables, self.census, self.inputs, self.spec = tables, census, inputs, plan.spec
        self.given, self.calculations = given, plan.calculations
        self.impute, self.searched, self.rows = plan.spec.missing == "impute", plan.searched, census.rows
        self.specials = plan.specials
        self.variables: list[Variable] = []
        self._learned: dict[Call, Number | Factor] = {}

    def variable(self, call: Call) -> Number | Factor:
        if call not in self._learned:
            self._learned[call] = _learn(call, self)
        return self._learned[call]

    def has_values(self, column: str) -> bool:
        census = self.census
        if column in census.counts:
            return census.counts[column][None] < census.rows
        return column not in census.sums or bool(census.sums[column][1])

    def values(self, calls: Sequence[Call]) -> Shards[Array]:
        inputs = self.inputs
        return self.tables.map(lambda table: np.array([_values(table, call, inputs) for call in calls]))

    def codes(self, factors: Sequence[Factor]) -> Shards[Array]:
        inputs = self.inputs
        return self.tables.map(lambda table: np.array([part.encode(table, _reader(table, inputs)) for part in factors]))

    def position(self, variable: Variable) -> int:
        # By their fields alone: `==` would also compare the arrays that they have cached, and fail.
        named = ((at, other) for at, other in enumerate(self.variables) if other.name == variable.name)
        alike = (at for at, other in named if other is variable or other.model_dump() == variable.model_dump())
        if (at := next(alike, len(self.variables))) == len(self.variables):
            self.variables.append(variable)
        return at


def _parametric_terms(plan: Plan, learner: _TableLearner) -> list[Term]:
    calls = list(dict.fromkeys(call for term in plan.terms for call in term))
    position = {call: at for at, call in enumerate(calls)}
    terms, variables = [[position[call] for call in term] for term in plan.terms], learner.variables
    matrices = {call for call in calls if call.name in learner.census.matrices and not call.function}
    if crossed := [call for term in plan.terms if len(term) > 1 for call in term if call in matrices]:
        raise column_error(crossed[0].name, f"is a sparse matrix, and cannot be crossed. {ALONE}")
    variables += [SparseMatrix.learn(c.name, learner.tables) if c in matrices else learner.variable(c) for c in calls]
    factors, intercept = {at for at, variable in enumerate(variables) if variable.is_coded}, plan.has_constant
    if plan.spec.formula is not None:
        # In R a boolean is a factor. That is the same as 0 and 1, except in a term that keeps both its levels.
        booleans = {at for at, call in enumerate(calls) if _is_boolean(call, learner.census)}
        coded = _with_contrasts(terms, factors | booleans, intercept)
        for at in {at for term in coded for at in term.variables if at in booleans and at not in term.contrasts}:
            variables[at] = _boolean_factor(calls[at], learner)
            factors.add(at)
    if plan.spec.penalty:
        # Every level has a coefficient, unless one is constrained: that is meant against the reference level.
        named = [part for name in plan.spec.constraints or () for part in name.split(":")]
        factors = {at for at in factors if any(part.startswith(f"{variables[at].name}[") for part in named)}
    return _with_contrasts(terms, factors, intercept)


def _with_contrasts(terms: list[list[int]], factors: set[int], intercept: bool) -> list[Term]:
    """R's rule: a factor loses its first level where an earlier term holds all that is left of this one."""
    containing: dict[int, set[int]] = defaultdict(set)
    made: list[Term] = []
    for number, term in enumerate(terms):
        contrasts = []
        for factor in (at for at in term if at in factors):
            rest = [containing[at] for at in term if at != factor]
            if intercept and (not rest or set.intersection(*rest)):
                contrasts.append(factor)
            intercept = True  # Without one, the first factor keeps every level and so provides it.
        made.append(Parametric(variables=term, contrasts=contrasts))
        for at in term:
            containing[at].add(number)
    return made


def _is_boolean(call: Call, census: Census) -> bool:
    return (call.expression.is_logical and call.function == "I") or (not call.function and call.name in census.booleans)


def _boolean_factor(call: Call, learner: _TableLearner) -> Factor:
    if call.function:
        return _banded(call, Labelled.of_codes(call.expression, [0, 1]), learner.values([call]).map(np.ravel))
    counts = learner.tables.sum(lambda table: LevelTally(as_labels(table[call.name]))).counted()
    levels: list[Label | None] = [0, 1, None] if learner.impute else [0, 1]
    return _factor(call, [level for level in levels if level in counts] or [0], counts)


def _learn(call: Call, learner: _TableLearner) -> Number | Factor:
    name, expression, census, inputs = call.name, call.expression, learner.census, learner.inputs
    if call.function == "C" or (call.function is None and name in census.texts and name not in census.times):
        return _column_factor(call, census, learner.impute or name in learner.searched)
    if call.function in (None, "I"):
        return Number(name=name, expression=expression)
    values = learner.tables.map(partial(_values, call=call, inputs=inputs))
    if call.function == "factor":
        return _banded(call, call.arguments["labelled"], values)
    if call.function == "poly" and census.dropped.rows:
        # As in R, incomplete rows count too. Beside an intercept that moves the coefficients, and not the fit.
        tables = learner.given.map(partial(with_incomplete, spec=learner.spec, calculations=learner.calculations))
        values = tables.expand(partial(_known_values, call=call, inputs=inputs))
    return Number(name=name, expression=expression, basis=_basis(call, values, census.rows))


def _column_factor(call: Call, census: Census, impute: bool) -> Factor:
    counts, levels = census.counts[call.name], census.levels(call.name)
    if not levels:
        raise column_error(call.name, "has no values. Leave it out of `features` or `formula`.")
    for argument in call.arguments.keys() & {"ref", "relevel"}:
        reference = call.arguments[argument]
        levels = reference_first(levels, reference, argument == "relevel", f"Column {quote(call.name)}")
    return _factor(call, [*levels, *([None] if None in counts and impute else [])], counts)


def _banded(call: Call, labelled: Labelled, values: Shards[Array]) -> Factor:
    bands = labelled.bands
    counts = values.sum(lambda x: LevelTally(bands.merged(x))).counted()
    if counts[NO_LEVEL]:
        raise column_error(
            next(call.expression.columns()),
            f"has {counts[NO_LEVEL]} rows that get no level of {quote(call.name)}, whose levels are "
            f"{listing(labelled.levels)}. Widen its breaks or `levels`, or leave those rows out with `where`.",
        )
    breaks = bands.breaks.tolist()
    names = None if bands.names == Bands(breaks, bands.right).names else bands.stored_names
    levels: list[Label | None] = [level for level in labelled.levels if level in counts]
    return _factor(call, levels, counts, breaks=breaks, right=bands.right, band_names=names)


def _factor(call: Call, levels: list[Label | None], counts: Counts, **bands: Any) -> Factor:
    rows = list(map(counts.__getitem__, levels))
    return Factor(name=call.name, expression=call.expression, levels=levels, counts=rows, lenient=False, **bands)


def _reader(table: Table, inputs: Encoding) -> Reader:
    def read(name: str) -> Array:
        values = inputs.reader(table)(name)
        values = np.where(np.isnan(values), inputs.fills[name], values) if name in inputs.fills else values
        require_finite(table, name, values)
        return values

    return read


def _values(table: Table, call: Call, inputs: Encoding) -> Array:
    return calculate(call.name, call.expression, table, _reader(table, inputs))


def _known_values(table: Table, call: Call, inputs: Encoding) -> list[Array]:
    x = evaluate(call.expression, table, inputs.reader(table))
    return [x[known]] if (known := np.isfinite(x)).any() else []


def _basis(call: Call, values: Shards[Array], rows: int) -> basis.Basis:
    arguments, natural = call.arguments, call.function == "ns"
    degree = arguments.get("degree", 3)
    if arguments.get("raw"):
        return basis.raw_polynomial(degree)
    ends = np.array(values.collect(lambda x: (x.min(), x.max())))
    low, high = arguments.get("Boundary.knots") or (ends.min(), ends.max())

    def refuse(problem: str) -> InputError:
        return column_error(next(call.expression.columns()), f"{problem} for {quote(call.name)}.")

    if not 0 < high - low < np.inf:
        raise refuse("has one value only, or too wide a range,")
    if call.function == "poly":
        middle, half = (low + high) / 2, (high - low) / 2
        triangle: Any = values.sum(
            lambda x: np.linalg.qr(np.vander((x - middle) / half, degree + 1, increasing=True), "r"),
            lambda upper, lower: np.linalg.qr(np.vstack([upper, lower]), "r"),
        )
        if len(triangle) <= degree or np.abs(triangle.diagonal()).min() < 1e-12 * abs(triangle[0, 0]):
            raise refuse(f"needs more than {degree} distinct values")
        return basis.orthogonal_polynomial(triangle, middle, half)
    count = max(arguments.get("df", 0) - (1 if natural else degree), 0)
    if count and "Boundary.knots" in arguments:  # As in R, only the values within them place the knots.
        values = values.map(lambda x: x[(low <= x) & (x <= high)])
        if not (rows := values.sum(len)):
            raise refuse("has no value within `Boundary.knots`")
    knots = arguments.get("knots") or quantiles(values, rows, np.linspace(0, 1, count + 2)[1:-1]).tolist()
    if knots and not low <= knots[0] <= knots[-1] <= high:
        raise refuse(f"runs from {low:g} to {high:g}, which must hold all the knots")
    return basis.spline(knots, low, high, degree, natural)
