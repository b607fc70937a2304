"""Learn an encoding from all shards: levels, knots, and which factors need contrasts."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label, as_labels
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design import basis
from glm_engine.design.census import Census, Tally, tally
from glm_engine.design.encoding import Encoding, Term
from glm_engine.design.levels import LevelIndex
from glm_engine.design.variables import Bands, Factor, Number, calculate, require_finite
from glm_engine.errors import InputError, column_error, listing, quote, suggestion
from glm_engine.formula.variables import Variable
from glm_engine.plan import Plan
from glm_engine.spec import Limits

_SKETCH = 2**20


def learn_encoding(tables: Shards[Table], plan: Plan, census: Census, limits: Limits) -> Encoding:
    fills = {name: total / count for name, (total, count) in census.sums.items() if count and name not in plan.target}
    cuts = [variable for variable in plan.variables if variable.function == "cut"]
    decimals = sorted({name for variable in cuts for name in variable.expression.columns()} - census.times)
    inputs = Encoding(variables=[], terms=[], fills=fills, times=sorted(census.times), decimals=decimals)
    variables = [_learn(variable, tables, census, inputs, plan.spec.missing == "impute") for variable in plan.variables]
    position = {variable: at for at, variable in enumerate(plan.variables)}
    terms = [[position[variable] for variable in term] for term in plan.terms]
    for at in _booleans_as_factors(plan, census, variables, terms):
        variables[at] = _boolean_factor(plan.variables[at], tables, plan.spec.missing == "impute")
    factors = set() if plan.spec.penalty else {at for at, variable in enumerate(variables) if variable.kind == "factor"}
    coded = _with_contrasts(terms, factors, plan.spec.intercept)
    encoding = Encoding(variables=variables, terms=coded, fills=fills, times=inputs.times, decimals=decimals)
    if encoding.width > limits.coefficients:
        widest = max(encoding.placed, key=lambda placed: placed.width * placed.cells)
        raise InputError(
            f"The model has {encoding.width} columns; the limit is {limits.coefficients}. "
            f"Its widest term is {quote(widest.name)}: merge levels, or leave it out."
        )
    return encoding


def _with_contrasts(terms: list[list[int]], factors: set[int], intercept: bool) -> list[Term]:
    """R's rule: a factor loses its first level where an earlier term holds all that is left of this one."""
    containing: dict[int, set[int]] = defaultdict(set)
    made = []
    for number, term in enumerate(terms):
        contrasts = []
        for factor in (at for at in term if at in factors):
            rest = [containing[at] for at in term if at != factor]
            if intercept and (not rest or set.intersection(*rest)):
                contrasts.append(factor)
            intercept = True  # Without one, the first factor keeps every level and so provides it.
        made.append(Term(variables=term, contrasts=contrasts))
        for at in term:
            containing[at].add(number)
    return made


def _booleans_as_factors(
    plan: Plan, census: Census, variables: list[Number | Factor], terms: list[list[int]]
) -> set[int]:
    """In R a boolean is a factor. That is the same as 0 and 1, except in a term that keeps both its levels."""
    if plan.spec.formula is None:
        return set()
    booleans = {at for at, v in enumerate(plan.variables) if v.function is None and v.name in census.booleans}
    factors = booleans | {at for at, variable in enumerate(variables) if variable.kind == "factor"}
    coded = _with_contrasts(terms, factors, plan.spec.intercept)
    return {at for term in coded for at in term.variables if at in booleans and at not in term.contrasts}


def _boolean_factor(variable: Variable, tables: Shards[Table], impute: bool) -> Factor:
    counts = tables.sum(lambda table: tally(as_labels(table[variable.name])))
    levels: list[Label | None] = [0, 1, None] if impute else [0, 1]
    return _factor(variable, [level for level in levels if level in counts] or [0], counts)


def _learn(
    variable: Variable, tables: Shards[Table], census: Census, inputs: Encoding, impute: bool
) -> Number | Factor:
    """`inputs` says how the numeric columns are read and filled."""
    name, expression = variable.name, variable.expression
    if variable.function == "C" or (variable.function is None and name in census.texts and name not in census.times):
        counts = census.tallies[name]
        levels = _reference_first(variable, census.levels(name))
        missing = [None] if None in counts and impute else []
        if not levels:
            raise column_error(name, "has no values. Leave it out with `features`.")
        return _factor(variable, [*levels, *missing], counts)
    if variable.function in (None, "I"):
        return Number(name=name, expression=expression)
    values = tables.map(partial(_values, variable=variable, inputs=inputs))
    if variable.function == "cut":
        bands = Bands(variable.arguments["breaks"])
        counts = values.sum(lambda x: tally(bands.cut(x)))
        return _factor(variable, [band for band in bands.names if band in counts], counts)
    return Number(name=name, expression=expression, basis=_basis(variable, values, census.rows))


def _factor(variable: Variable, levels: list[Label | None], counts: Tally) -> Factor:
    return Factor(
        name=variable.name,
        expression=variable.expression,
        breaks=variable.arguments.get("breaks"),
        levels=levels,
        counts=[counts[level] for level in levels],
        lenient=False,
    )


def _reference_first(variable: Variable, levels: list[Label]) -> list[Label]:
    if (reference := variable.arguments.get("ref")) is None:
        return levels
    if (at := LevelIndex(levels)[reference]) < 0:
        raise column_error(
            variable.name,
            f"has no level {quote(reference)} to use as `ref`.{suggestion(reference, levels)} "
            f"Its levels are {listing(levels)}.",
        )
    return [levels[at], *levels[:at], *levels[at + 1 :]]


def _values(table: Table, variable: Variable, inputs: Encoding) -> Array:
    def read(name: str) -> Array:
        values = inputs.reader(table)(name)
        values = np.where(np.isnan(values), inputs.fills[name], values) if name in inputs.fills else values
        require_finite(table, name, values)
        return values

    return calculate(variable.name, variable.expression, table, read)


def _basis(variable: Variable, values: Shards[Array], rows: int) -> basis.Basis:
    arguments, natural = variable.arguments, variable.function == "ns"
    degree = arguments.get("degree", 3)
    if arguments.get("raw"):
        return basis.raw_polynomial(degree)
    ends = np.array(values.collect(lambda x: (x.min(), x.max())))
    low, high = ends.min(), ends.max()

    def refuse(problem: str) -> InputError:
        return column_error(next(variable.expression.columns()), f"{problem} for {quote(variable.name)}.")

    if not 0 < high - low < np.inf:
        raise refuse("has one value only, or too wide a range,")
    if variable.function == "poly":
        middle, half = (low + high) / 2, (high - low) / 2
        triangle: Any = values.sum(
            lambda x: np.linalg.qr(np.vander((x - middle) / half, degree + 1, increasing=True), "r"),
            lambda upper, lower: np.linalg.qr(np.vstack([upper, lower]), "r"),
        )
        if len(triangle) <= degree or np.abs(triangle.diagonal()).min() < 1e-12 * abs(triangle[0, 0]):
            raise refuse(f"needs more than {degree} distinct values")
        return basis.orthogonal_polynomial(triangle, middle, half)
    count = max(arguments.get("df", 0) - (1 if natural else degree), 0)
    knots = arguments.get("knots") or quantiles(values, rows, np.linspace(0, 1, count + 2)[1:-1]).tolist()
    if knots and not low <= knots[0] <= knots[-1] <= high:
        raise refuse(f"runs from {low:g} to {high:g}, which must hold all the knots")
    return basis.spline(knots, low, high, degree, natural)


def quantiles(values: Shards[Array], rows: int, levels: Array) -> Array:
    """R's default quantiles, exactly, without bringing all the values together."""
    stride = -(-rows // _SKETCH)
    sketches = values.collect(lambda x: np.sort(x)[::stride].copy())
    sketch = np.sort(np.concatenate(sketches))
    if stride == 1 or not len(levels):
        return np.asarray(np.quantile(sketch, levels))
    # Thinning moves a rank by less than a stride in each part, so these brackets are sure to hold it.
    positions, slack = levels * (rows - 1), len(sketches) + 1
    centres = positions.astype(int) // stride
    padded = np.pad(sketch, slack, constant_values=(-np.inf, np.inf))
    brackets = list(zip(padded[centres], padded[centres + 2 * slack], strict=True))
    near = values.collect(lambda x: [((x <= low).sum(), x[(low < x) & (x < high)]) for low, high in brackets])
    found = []
    for at, (low, high) in enumerate(brackets):
        ordered = np.concatenate([[low], np.sort(np.concatenate([part[at][1] for part in near])), [high]])
        first_rank = sum(part[at][0] for part in near) - 1
        found.append(np.interp(positions[at] - first_rank, np.arange(len(ordered)), ordered))
    return np.array(found)
