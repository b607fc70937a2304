"""The derivative of a design in one of the table's numeric columns."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed, Variables
from glm_engine.design.matrix import Design
from glm_engine.formula.expression import Expression
from glm_engine.terms.basis import Basis
from glm_engine.terms.calculation import evaluate, slope
from glm_engine.terms.surfaces import Radial, row_tensor
from glm_engine.terms.variables import Factor, Number, Slopes, Surface, Variable


def has_slope(encoding: Encoding, column: str) -> bool:
    """False if the column passes through a step anywhere: a band, a comparison, a rounding or a part of a time."""
    leaves = (leaf for leaf in encoding.leaves if column in leaf.expression.columns())
    return all(isinstance(leaf, Number) and not leaf.expression.jumps_in(column) for leaf in leaves)


class DesignSlope:
    def __init__(self, variables: Variables, column: str) -> None:
        self.variables, self.column = variables, column

    def of(self, design: Design) -> Design:
        """It has the design's form, and so an intercept of 1 where the derivative has 0."""
        encoding, rows = self.variables.encoding, self.variables.table.rows
        valued = [placed for placed in encoding.coded_terms if placed.numbers]
        dense, values = (
            np.concatenate([np.empty((0, rows)), *map(self._of_term, terms)])
            for terms in (encoding.dense_terms, valued)
        )
        return Design(dense.T, design.codes[: len(values)], values)

    def _of_term(self, placed: Placed) -> Array:
        slopes = [self._of_variable(self.variables.encoding.variables[at]) for at in placed.numbers]
        if all(own is None for own in slopes):
            return np.zeros((placed.width, self.variables.table.rows))
        return _product_rule([self.variables[at] for at in placed.numbers], slopes)

    def _of_variable(self, variable: Variable) -> Array | None:
        """None if it does not use the column."""
        if self.column not in variable.columns:
            return None
        if isinstance(variable, Slopes):
            zeros = np.zeros((int(variable.intercept), self.variables.table.rows))
            return np.concatenate([zeros, *map(self._of_product, variable.coded_products)])
        if isinstance(variable, Surface):
            return self._of_surface(variable)
        assert isinstance(variable, Number)
        x, inner = self._inner(variable.expression)
        return _derivative(variable.basis).evaluate(x) * inner if variable.basis else inner[None]

    def _of_product(self, parts: Sequence[tuple[Number | Factor, int]]) -> Array:
        """Among a random effect's slopes, where a factor gives indicators from some level on."""
        table, values = self.variables.table, []
        for part, first in parts:
            found = part.encode(table, self.variables.read, self.variables.encoding.spare)
            values.append((found == np.arange(first, part.size)[:, None]) * 1.0 if part.is_coded else found)
        return _product_rule(values, [self._of_variable(part) for part, _ in parts])

    def _of_surface(self, surface: Surface) -> Array:
        basis = surface.basis
        if isinstance(basis, Radial):
            numbers, inners = zip(*map(self._inner, surface.calculations), strict=True)
            return _of_radial(basis, np.array(numbers), np.array(inners))
        values = [margin.encode(self.variables.table, self.variables.read) for margin in surface.margins]
        products = _product_rule(values, list(map(self._of_variable, surface.margins)))
        return products if basis.means is None else products[1:]

    def _inner(self, expression: Expression) -> tuple[Array, Array]:
        table, read = self.variables.table, self.variables.read
        return evaluate(expression, table, read), slope(expression, self.column, table, read)


def _product_rule(values: Sequence[Array], slopes: Sequence[Array | None]) -> Array:
    parts = [[*values[:at], own, *values[at + 1 :]] for at, own in enumerate(slopes) if own is not None]
    if not parts:
        return np.zeros_like(reduce(row_tensor, values))
    return reduce(np.add, (reduce(row_tensor, part) for part in parts))


def _derivative(basis: Basis) -> Basis:
    pieces = np.array(basis.coefficients)
    lowered = np.roll(pieces * np.arange(pieces.shape[1])[:, None], -1, axis=1) / basis.scale
    return basis.replaced(coefficients=lowered.tolist())


def _of_radial(basis: Radial, numbers: Array, inners: Array) -> Array:
    weights, places = np.array(basis.weights), numbers - np.array(basis.origin)[:, None]
    slopes = np.zeros((basis.width, places.shape[1]))
    for factors, weight in zip(basis.monomials[1:], weights[1:], strict=False):
        slopes += np.outer(weight, _product_rule(list(places[factors, None]), list(inners[factors, None])))
    for knot, weight in zip(np.transpose(basis.knots), weights[len(basis.monomials) :], strict=True):
        away = places - knot[:, None]
        # The gradient of a squared distance is twice the way from the knot.
        slopes += np.outer(weight, 2 * basis.kernel.slope(np.square(away).sum(axis=0)) * (away * inners).sum(axis=0))
    return slopes
