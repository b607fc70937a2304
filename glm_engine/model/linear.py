"""The linear predictor of some rows, and each term's part in it."""

from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.matrix import Design, row_products
from glm_engine.families.base import Predictors
from glm_engine.model.sparse_parts import NamedContributions, SparsePart
from glm_engine.terms.variables import INTERCEPT


class Linear(NamedTuple):
    eta: Predictors
    design: Design
    encoding: Encoding
    coefficients: Array
    offset: Array | None
    extrapolated: list[dict[str, Any]] | None


def contributions_of(found: Linear, intercept: bool) -> dict[str, Array]:
    """They sum to η."""
    (dense, codes, values), coefficients, encoding = found.design, found.coefficients, found.encoding
    parts = {INTERCEPT: np.tile(coefficients[0], (len(dense), 1))} if intercept else {}
    first_slots = accumulate((placed.width for placed in encoding.coded_terms), initial=0)
    slots = {placed.start: slot for placed, slot in zip(encoding.coded_terms, first_slots, strict=False)}
    for placed in encoding.placed:
        if placed.factors:
            own = slice(slots[placed.start], slots[placed.start] + placed.width)
            effects = coefficients[encoding.coded][codes[own]]
            part = reduce(np.add, effects * values[own, :, None] if placed.numbers else effects)
        else:
            part = row_products(dense[:, placed.start - 1 : placed.span.stop - 1], coefficients[placed.span])
        parts[placed.name] = parts.get(placed.name, 0) + part  # `x` and `C(x)` share a name.
    if found.offset is not None:
        parts["(offset)"] = found.offset[:, None]
    return {name: by_row(part) for name, part in parts.items()}


def named_contributions(found: Linear, intercept: bool) -> dict[str, Array]:
    """With the words, or other sparse columns, that count most."""
    by_term, encoding = contributions_of(found, intercept), found.encoding
    parts = {
        placed.name: SparsePart(
            encoding.sparse_variable(placed),
            found.design.dense[:, placed.start - 1 : placed.span.stop - 1],
            found.coefficients[placed.span],
        )
        for placed in encoding.sparse_terms
    }
    return NamedContributions(by_term, parts) if parts else by_term


def by_row(values: Array) -> Array:
    return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)
