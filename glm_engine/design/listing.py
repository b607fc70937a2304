"""Which of the model's columns have a coefficient, and which coefficients the summary shows."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.families.base import Family
from glm_engine.spec import Spec


def has_intercept(encoding: Encoding, spec: Spec) -> bool:
    return spec.intercept and not encoding.spanning_terms


def coefficient_columns(encoding: Encoding, spec: Spec) -> Array:
    """In the formula's order."""
    intercept = np.zeros(int(has_intercept(encoding, spec)), np.intp)
    return np.concatenate([intercept, *map(encoding.coefficient_columns, encoding.placed)])


def listed_coefficients(encoding: Encoding, spec: Spec, family: Family) -> tuple[Array, Array]:
    """The predictor and column of each: those of the listed terms, but for any that the family always makes 0."""
    columns = np.append(0, encoding.listed_columns)
    distinct = np.ones(len(columns)) * 2.0 ** np.linspace(0, 1, family.predictors + family.shapes)[:, None]
    distinct[:, 0] *= has_intercept(encoding, spec)
    predictor, position = np.nonzero(family.present(distinct, spec.penalty is not None)[: family.predictors])
    return predictor, columns[position]
