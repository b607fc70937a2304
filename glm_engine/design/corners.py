"""A piecewise linear number as two slots, however many knots it has.

A row lies between two knots, one even and one odd, and its basis is a weighted mean of the basis at those two. So a
slot holds the even knot with its weight, and another the odd one. A product of numbers has a slot for each corner.
"""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.terms.variables import Number, Variable

EVEN, ODD = 0, 1


class Corner(NamedTuple):
    """For each row."""

    place: Array
    """Among the even knots, or among the odd ones."""
    weight: Array


def knots_of(number: Variable, parity: int) -> Array:
    assert isinstance(number, Number)
    assert number.basis is not None
    return np.array(number.basis.breaks[parity::2])


def corners_of(number: Number, x: Array) -> tuple[Corner, Corner]:
    """The even and the odd one. Beyond the outer knots the basis is flat."""
    assert number.basis is not None
    knots = np.array(number.basis.breaks)
    below = knots[1:-1].searchsorted(x, "right").astype(np.int32)
    even, odd = (below + 1) >> 1, below >> 1
    at_even, at_odd = knots[EVEN::2].take(even), knots[ODD::2].take(odd)
    share = np.clip((x - at_even) / (at_odd - at_even), 0, 1)
    return Corner(even, 1 - share), Corner(odd, share)
