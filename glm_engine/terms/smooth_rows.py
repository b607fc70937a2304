"""The rows from which a smooth's basis is learned. Smooths with one `id` pool theirs, and so get the same basis."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import InMemory, Shards
from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import Special
from glm_engine.terms.distinct import Distinct
from glm_engine.terms.term import Learner
from glm_engine.terms.variables import Number


class Rows(NamedTuple):
    size: int
    values: Callable[[Sequence[int]], Shards[Array]]
    """Of the smooth's numbers at these places, as numbers × rows."""


def rows_of(special: Special, learner: Learner) -> Rows:
    label = special.arguments.get("id")
    sharing = [other for other in learner.specials if label is not None and other.arguments.get("id") == label]
    if len(sharing) < 2:
        return Rows(learner.rows, lambda places: learner.values([special.numbers[at] for at in places]))
    if len({other.by is not None and isinstance(learner.variable(other.by), Number) for other in sharing}) > 1:
        raise InputError(
            f"Of the smooths with the `id` of {quote(special.name)}, only some are multiplied by a number, and "
            "their bases differ. Give those another `id`."
        )
    calls = [call for alike in zip(*(other.numbers for other in sharing), strict=True) for call in alike]
    pooled = learner.values(calls).map(partial(_in_rows, len(special.numbers)))
    # As in mgcv, each distinct point then counts once.
    points = Distinct.of(pooled).sorted()
    return Rows(points.shape[1], lambda places: InMemory([points[list(places)]]))


def _in_rows(count: int, values: Array) -> Array:
    return np.reshape(values, (count, -1))
