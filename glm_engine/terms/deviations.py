"""`s(g, x, bs="sz")`: each level's difference from a common smooth. At every x they sum to 0 over the levels."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import Special
from glm_engine.terms.penalties import Diagonal, SumToZero, TermPenalty
from glm_engine.terms.term import Learner
from glm_engine.terms.turning import Spline
from glm_engine.terms.variables import Contrasts, Factor

# Every row has a value in all the levels' columns, so the work grows with the square of their number.
MOST_CELLS = 50


def apart_from_factors(special: Special, learner: Learner) -> tuple[Special, list[Contrasts]]:
    """The smooth of its numbers alone, and the contrasts of its factors."""
    (calls,) = special.products
    factors = {call: own for call in calls if isinstance(own := learner.variable(call), Factor)}
    numbers = tuple(call for call in calls if call not in factors)
    if not (factors and numbers):
        raise InputError(f"{quote(special.name)} needs a number and a factor. Mark one that is, as in factor(g).")
    levels = [factor.size for factor in factors.values()]
    if min(levels) < 2 or math.prod(levels) > MOST_CELLS:
        raise InputError(
            f"Each factor of {quote(special.name)} needs two levels, and together they may have {MOST_CELLS} "
            'combinations. For more groups, use s(x, g, bs="fs").'
        )
    contrasts = [Contrasts(name=f"contrasts({factor.name})", factor=factor) for factor in factors.values()]
    return replace(special, numbers=numbers, products=()), contrasts


def equally_rough(spline: Spline) -> Spline:
    """With a roughness of 1 in each rough column, so that all of them have the same penalty over the levels."""
    is_rough = spline.roughness > 0
    scales = np.where(is_rough, spline.roughness, 1) ** -0.5
    return Spline(spline.basis.mixed(np.diag(scales)), 1.0 * is_rough)


def penalties_by_level(columns: Array, roughness: Array, levels: list[int], is_shared: bool) -> list[TermPenalty]:
    """The first diagonal is a penalty on each level's curve. Any other is that of `select`, on the flat columns."""
    of_factors: list[Array] = [np.vstack([np.eye(count - 1), -np.ones(count - 1)]) for count in reversed(levels)]
    contrasts = reduce(np.kron, of_factors)
    cells, width = contrasts.shape
    by_contrast = columns.reshape(width, -1)
    # With one contrast the curves mirror each other, and nothing could tell their strengths apart.
    weights = np.ones((1, cells)) if is_shared or width == 1 else np.eye(cells)
    rough = SumToZero(by_contrast.T[roughness[0] > 0], contrasts, weights)
    return [rough, Diagonal(by_contrast, roughness[1:])] if len(roughness) > 1 else [rough]
