"""Learning which combinations of some factors' levels occur."""

import math
from collections.abc import Sequence

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.formula.calls import Call
from glm_engine.terms.term import Learner
from glm_engine.terms.variables import Factor, Group, combined


def learn_group(calls: Sequence[Call], learner: Learner, is_open: bool) -> Group:
    parts = [part for part in map(learner.variable, calls) if isinstance(part, Factor)]
    name, sizes = ":".join(part.name for part in parts), [part.size for part in parts]
    if len(parts) == 1:
        return Group(name=name, parts=parts, counts=parts[0].counts, is_open=is_open)
    if math.prod(sizes) >= Group.MOST_CELLS:
        raise InputError(f"The levels of {quote(name)} have too many combinations to number. Join them in one column.")

    def tally(codes: Array) -> tuple[Array, Array]:
        cells, counts = np.unique(combined(list(codes), sizes), return_counts=True)
        return cells, counts

    def merge(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        cells, position = np.unique(np.append(left[0], right[0]), return_inverse=True)
        return cells, np.bincount(position, np.append(left[1], right[1])).astype(np.int64)

    cells, counts = learner.codes(parts).sum(tally, merge)
    return Group(name=name, parts=parts, cells=cells.tolist(), counts=counts.tolist(), is_open=is_open)
