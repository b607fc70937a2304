"""The coefficient table. It is worked out from the estimates that predict, so that it cannot disagree with them."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.listing import listed_coefficients
from glm_engine.families.special import critical_value, two_sided_p
from glm_engine.model.file import GroupEffects, ModelFile
from glm_engine.model.summary import LevelEffect, Summary, Variance
from glm_engine.stored import finite
from glm_engine.terms.variables import Group

_RATIOS = {"estimate": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}


@np.errstate(all="ignore")
def summary_of(file: ModelFile) -> Summary:
    parameters = file.family.parameters(np.array(file.shape)) | file.summary.parameters
    tables = {"coefficients": _rows(file), "random_effects": [_by_level(file, own) for own in file.random_effects]}
    return Summary.model_validate(dict(file.summary) | {"parameters": parameters} | tables)


def _by_level(file: ModelFile, own: GroupEffects) -> dict[str, Any]:
    (first, count), encoding = own.columns, file.encoding
    group = next(encoding.variables[p.factors[0]] for p in encoding.coded_terms if p.start <= first < p.span.stop)
    assert isinstance(group, Group)
    effects, errors = file.coefficients[own.predictor][first : first + count], own.std_errors or [None] * count
    rows = zip(group.labels, effects, errors, own.credibilities, strict=True)
    levels = [dict(zip(LevelEffect.model_fields, row, strict=True)) for row in rows]
    return own.model_dump(include=set(Variance.model_fields)) | {"levels": levels}


def _rows(file: ModelFile) -> list[dict[str, Any]]:
    encoding, family, df = file.encoding, file.family, file.summary.df_test
    predictor, column = listed_coefficients(encoding, file.spec, family)
    estimate = np.array(file.coefficients)[predictor, column]
    if file.spec.solver.learning_rate is None:  # The textbook rule drops no column.
        estimate[np.isin(column, file.aliased) & (estimate == 0)] = np.nan
    fields = {"estimate": estimate}
    if file.std_errors is not None:
        error = np.where(np.isnan(estimate), np.nan, np.array(file.std_errors, float))
        # A ridge pulls every estimate toward 0, so it has intervals but no tests of 0.
        statistic, reach = estimate / (error if file.summary.test else np.nan), critical_value(0.95, df) * error
        p_value = np.where(np.isfinite(statistic), two_sided_p(statistic, df), np.nan)
        fields |= {"std_error": error, "statistic": statistic, "p_value": p_value}
        fields |= {"lower": estimate - reach, "upper": estimate + reach}
    if file.summary.ratio:
        of_basis = _of_basis(encoding)[column]
        fields |= {
            new: np.where(of_basis, np.nan, np.exp(fields[old])) for old, new in _RATIOS.items() if old in fields
        }
    classes = file.classes if family.predictors > 1 and file.classes else [None]
    names = [encoding.names[at] for at in column.tolist()]
    labels = [classes[at] for at in predictor.tolist()]
    held = {at: kind for kind, columns in reversed(file.binding.items()) for at in columns}
    values = zip(names, labels, map(held.get, column.tolist()), *map(finite, fields.values()), strict=True)
    return [dict(zip(("name", "class", "constraint", *fields), row, strict=True)) for row in values]


def _of_basis(encoding: Encoding) -> Array:
    """Marks the columns of splines and polynomials. No row differs from another in just one, so it has no ratio."""
    marks = np.zeros(encoding.width, bool)
    for placed in encoding.placed:
        variables = (encoding.variables[at] for at in placed.numbers)
        marks[placed.span] = any(variable.kind == "number" and variable.basis for variable in variables)
    return marks
