"""Quantiles of numbers that lie in shards."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards

_SKETCH = 2**20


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
