"""What aliasing means for prediction: rows that the training data cannot determine."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.model.file import Undetermined
from glm_engine.solvers.rank import Rank

# A combination of unit size is 0 on a row if it is less than this, plus this share of the terms that it sums.
_UNMOVED, _ROUNDING = 1e-6, 1e-12


def undetermined(rank: Rank, encoding: Encoding, coefficients: Array) -> Undetermined | None:
    rows, empty, vanishing, large = rank.rows, rank.empty, rank.vanishing, rank.rows.coding.large
    redundant, among_levels = rank.gram.redundancy
    # Each further factor shares a constant with the largest, which no row can show. Only more than that matters.
    if large and redundant > len(large.partners):
        vanishing = np.column_stack([vanishing, rank.layout.scattered(among_levels)[0]])
    elif not len(rank.aliased):
        return None
    _, spread, reach = rows.given
    vanishing = vanishing / (np.abs(vanishing) * spread[:, None]).max(axis=0, initial=0)
    # A row is determined if every vanishing combination is 0 on it. A random mix of them tests all at once.
    random = np.random.default_rng(0)
    probe = vanishing @ random.uniform(1, 2, vanishing.shape[1])
    probe[empty] += random.uniform(1, 2, len(empty)) / spread[empty]
    probe /= _UNMOVED + _ROUNDING * (np.abs(probe) @ reach)

    # Of all θ that fit alike, take the one whose terms vary least about their training-weighted averages.
    weight = rows.column_weights
    weight[0] = 0
    size, theta = (np.sqrt(weight) * spread)[:, None], coefficients.T.copy()
    if vanishing.size:
        design, effects = (size * (values - _averages(encoding, weight, values)) for values in (vanishing, theta))
        theta -= vanishing @ np.linalg.lstsq(design, effects)[0]
    theta[empty] = _averages(encoding, weight, theta)[empty]
    return Undetermined(probe=probe.tolist(), shift=(theta.T - coefficients).tolist())


def _averages(encoding: Encoding, weight: Array, values: Array) -> Array:
    """For each coded column, the weighted mean of the values over the levels of its term."""
    averages = np.zeros(values.shape)
    for placed in encoding.coded_terms:
        for run in placed.by_cell.T:
            averages[run] = weight[run] @ values[run] / weight[run].sum()
    return averages
