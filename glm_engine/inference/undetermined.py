"""What aliasing means for prediction: rows that the training data cannot determine."""

import numpy as np

from glm_engine.blocks.rows import Rows
from glm_engine.data.columns import Array
from glm_engine.model.file import Undetermined
from glm_engine.solvers.rank import Rank


def undetermined(rank: Rank, rows: Rows, coefficients: Array) -> Undetermined | None:
    """`rows` has the encoding's own columns."""
    if not len(rank.aliased):
        return None
    empty, vanishing = rank.aliased[: len(rank.aliased) - rank.directions.shape[1]], rank.directions
    vanishing = vanishing / (np.abs(vanishing) * rows.spread[:, None]).max(axis=0, initial=0)
    # A row is determined if every vanishing combination is 0 on it. A random mix of them tests all at once.
    random = np.random.default_rng(0)
    probe = vanishing @ random.uniform(1, 2, vanishing.shape[1])
    probe[empty] += random.uniform(1, 2, len(empty)) / rows.spread[empty]
    probe /= 1e-6 + 1e-12 * (np.abs(probe) @ rows.reach)

    # Of all θ that fit alike, take the one whose terms vary least about their training-weighted averages.
    weight = np.concatenate([[0], np.full(rows.dense, rows.profile.target.weight), rows.profile.cell_weights])
    size = (np.sqrt(weight) * rows.spread)[:, None]
    theta = coefficients.T.copy()
    if vanishing.size:
        design, effects = (size * (values - _averages(rows, weight, values)) for values in (vanishing, theta))
        theta -= vanishing @ np.linalg.lstsq(design, effects)[0]
    theta[empty] = _averages(rows, weight, theta)[empty]
    return Undetermined(probe=probe.tolist(), shift=(theta.T - coefficients).tolist())


def _averages(rows: Rows, weight: Array, values: Array) -> Array:
    """For each coded column, the weighted mean of the values over the levels of its term."""
    averages, start = np.zeros(values.shape), 1 + rows.dense
    for run in rows.runs:
        span, start = slice(start, start + run), start + run
        averages[span] = weight[span] @ values[span] / weight[span].sum()
    return averages
