"""A formula for one row, applied to many.

It is written once, with arithmetic and the functions of `elementary.py`. NumPy runs it as it stands. On the long
blocks of a fit it is compiled into a single loop, which leaves no temporary arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import IS_FITTING

LONG = 2048
"""From this many rows on, a compiled loop is worth the wait for the compiler."""


def rowwise(formula: Callable[..., tuple[Any, ...]], rows: Array, *others: Any) -> Array:
    """The formula's results × rows. The other arguments are arrays like `rows`, or one value for all rows."""
    # A prediction or a score is not worth loading numba for.
    if len(rows) >= LONG and IS_FITTING.get():
        from glm_engine.families.compiled import apply

        return apply(formula, rows, *others)
    values = formula(rows, *others)
    results = np.empty((len(values), len(rows)))
    for at, value in enumerate(values):
        results[at] = value
    return results
