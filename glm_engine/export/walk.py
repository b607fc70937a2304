"""A model's prediction, with every check that it makes of a row, as a graph of nodes."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.errors import InputError, quote
from glm_engine.export.inputs import Inputs, lookup, piecewise
from glm_engine.export.nodes import LARGEST, Node, call, cases, largest, node
from glm_engine.export.responses import response
from glm_engine.model.file import ModelFile
from glm_engine.terms.surfaces import Radial, Tensor
from glm_engine.terms.variables import Number, Surface, Variable

MAX_NUMBERS = 500_000
_LOG_OF_ZERO = -1e300


def means(file: ModelFile) -> list[Node]:
    """One node, or one for each class or share."""
    for placed in file.encoding.sparse_terms:
        raise InputError(
            f"The term {quote(placed.name)} is sparse, and SQL and ONNX exports take only ordinary columns. "
            "Export the model as JSON."
        )
    inputs, spec = Inputs(file), file.spec
    terms = _Terms(file.encoding, inputs)
    offsets = [] if spec.offset is None else [inputs.role(spec.offset)]
    if spec.exposure is not None:
        exposure = inputs.amount(spec.exposure)
        offsets.append(cases((exposure <= 0, _LOG_OF_ZERO), (exposure <= LARGEST, call("log", exposure))))
    eta = [call("+", *terms.parts(np.array(row)), *offsets) for row in file.coefficients]
    if file.undetermined:
        inputs.conditions.append(abs(call("+", *terms.parts(np.array(file.undetermined.probe), sparse=True))) <= 1)
    found = response(file.family, eta, file.shape)
    if spec.trials is not None:
        trials = inputs.amount(spec.trials)
        inputs.conditions.append(abs(trials - call("round", trials)) <= largest([trials, node(1)]) * 1e-7)
        found = [found[0] * trials]
    if not inputs.conditions:
        return found
    valid = call("all", *inputs.conditions)
    return [cases((valid, mean)) for mean in found]


class _Terms:
    """Writes any term from its variables alone, so that a new kind of term needs nothing here.

    A `table` holds a term's coefficients. It has an axis for each of the term's factors, then one for each number.
    """

    def __init__(self, encoding: Encoding, inputs: Inputs) -> None:
        self._encoding, self._inputs = encoding, inputs
        self._room = MAX_NUMBERS

    def parts(self, coefficients: Array, sparse: bool = False) -> list[Node]:
        """They sum to xᵀθ. Unless `sparse`, a factor with no effect stays, so that an unseen level has no value."""
        plain: dict[Node, float] = {}
        others = []
        for placed in self._encoding.placed:
            if not coefficients[placed.span].any() and (sparse or not placed.factors):
                continue
            layout: list[Variable] = [self._encoding.variables[at] for at in placed.factors + placed.numbers]
            table = coefficients[placed.span].reshape([variable.size for variable in layout], order="F")
            match layout:
                case [Number(basis=None) as number]:
                    value = self._inputs.value(number)
                    plain[value] = plain.get(value, 0) + table.item()
                case _:
                    others.append(self._effect(placed, layout[len(placed.factors) :], table))
        dot = [Node("dot", tuple(plain), list(plain.values()))] if plain else []
        return [*dot, node(coefficients[0]), *others]

    def _effect(self, placed: Placed, numbers: list[Variable], table: Array) -> Node:
        match numbers:
            case []:
                return lookup(self._keys(placed, table.size), table)
            case [Number(basis=basis) as number] if basis:
                # Summed over its columns beforehand, a spline is one polynomial on each piece.
                piece, local, polynomials = self._inputs.pieces(number)
                keys = self._keys(placed, table[..., 0].size * polynomials[..., 0].size)
                return piecewise([*keys, piece], local, np.tensordot(table, polynomials, (-1, -1)))
            case [*rest, Surface(basis=Tensor() as tensor) as surface]:
                return self._tensor(placed, [*rest], [*surface.margins], tensor, table)
            case [Surface(basis=Radial() as radial) as surface]:
                by_term = np.tensordot(table, radial.weights, (-1, -1))
                return self._sum(placed, [], by_term, self._inputs.radial_terms(surface))
        *others, last = numbers
        return self._sum(placed, others, table, self._inputs.columns(last))

    def _sum(self, placed: Placed, others: list[Variable], table: Array, columns: list[Node]) -> Node:
        """Over the table's last axis, which belongs to these columns."""
        parts = (self._effect(placed, others, table[..., at]) * column for at, column in enumerate(columns))
        return call("+", *parts)

    def _tensor(
        self, placed: Placed, rest: list[Variable], margins: list[Variable], tensor: Tensor, table: Array
    ) -> Node:
        """It is the interaction of its margins, less a constant."""
        constant = []
        if tensor.means is not None:
            constant = [self._effect(placed, rest, -(table @ tensor.means))]
            table = np.insert(table, 0, 0, axis=-1)
        by_margin = table.reshape([*table.shape[:-1], *(margin.size for margin in margins)], order="F")
        return call("+", self._effect(placed, rest + margins, by_margin), *constant)

    def _keys(self, placed: Placed, numbers: int) -> list[Node]:
        """Those of a table of so many numbers, if there is still room for it."""
        self._room -= numbers
        if self._room < 0:
            raise InputError(
                f"With the term {quote(placed.name)}, the model takes more than {MAX_NUMBERS} numbers to write out. "
                "Export it as JSON."
            )
        return [self._inputs.key(self._encoding.variables[at]) for at in placed.factors]
