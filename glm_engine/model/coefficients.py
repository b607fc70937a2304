"""The coefficient table. It is worked out from the estimates that predict, so that it cannot disagree with them."""

from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.families.special import critical_value, two_sided_p
from glm_engine.model.file import ModelFile, listed_coefficients
from glm_engine.model.summary import Summary
from glm_engine.stored import finite

_RATIOS = {"estimate": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}


@np.errstate(all="ignore")
def summary_of(file: ModelFile) -> Summary:
    parameters = file.family.parameters(np.array(file.shape)) | file.summary.parameters
    return Summary.model_validate(dict(file.summary) | {"parameters": parameters, "coefficients": _rows(file)})


def _rows(file: ModelFile) -> list[dict[str, Any]]:
    encoding, family, df = file.encoding, file.family, file.summary.df_test
    predictor, column = listed_coefficients(encoding, file.spec, family)
    estimate = np.array(file.coefficients)[predictor, column]
    if file.spec.solver.learning_rate is None:  # The textbook rule drops no column.
        estimate[np.isin(column, file.aliased) & (estimate == 0)] = np.nan
    fields = {"estimate": estimate}
    if file.std_errors is not None:
        error = np.where(np.isnan(estimate), np.nan, np.array(file.std_errors, float))
        statistic, reach = estimate / error, critical_value(0.95, df) * error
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
    values = zip(names, labels, *map(finite, fields.values()), strict=True)
    return [dict(zip(("name", "class", *fields), row, strict=True)) for row in values]


def _of_basis(encoding: Encoding) -> Array:
    """Marks the columns of splines and polynomials. No row differs from another in just one, so it has no ratio."""
    marks = np.zeros(encoding.width, bool)
    for placed in encoding.placed:
        variables = (encoding.variables[at] for at in placed.numbers)
        marks[placed.span] = any(variable.kind == "number" and variable.basis for variable in variables)
    return marks
