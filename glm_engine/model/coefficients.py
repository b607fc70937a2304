"""The coefficient table. It is worked out from the estimates that predict, so that it cannot disagree with them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding, Placed
from glm_engine.design.listing import listed_coefficients
from glm_engine.errors import quote
from glm_engine.families.special import critical_value, two_sided_p
from glm_engine.model.file import GroupEffects, ModelFile
from glm_engine.model.sparse_parts import abridgements, largest
from glm_engine.model.summary import Coefficient, Finding, LevelEffect, Summary, Variance
from glm_engine.stored import finite
from glm_engine.terms.variables import Group

LEVEL = 0.95
"""Of the coefficients' intervals."""
_RATIOS = {"estimate": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}


@np.errstate(all="ignore")
def summary_of(file: ModelFile, most_listed: int | None = None) -> Summary:
    """A term with more levels than `most_listed` gets a finding in place of its rows."""
    encoding = file.encoding
    with_rows = (placed for placed in encoding.placed if not placed.term.spans_constant)
    large = [placed for placed in with_rows if most_listed and placed.cells > most_listed]
    is_listed, abridged = ~encoding.marks(large), []
    for span, shown, finding in abridgements(file):
        is_listed[span], is_listed[shown] = False, True
        abridged.append(finding)
    parameters = file.family.parameters(np.array(file.shape)) | file.summary.parameters
    tables = {
        "tests": file.spec.tests,
        "coefficients": _rows(file, lambda _, column: is_listed[column]),
        "random_effects": [_by_level(file, own, is_listed) for own in file.random_effects],
        "findings": [*file.summary.findings, *(_not_listed(encoding, placed) for placed in large), *abridged],
    }
    return Summary.model_validate(dict(file.summary) | {"parameters": parameters} | _explained(file) | tables)


def _explained(file: ModelFile) -> dict[str, float | None]:
    summary = file.summary
    if summary.deviance is None or not summary.null_deviance:
        return {}
    left = summary.deviance / summary.null_deviance
    found = {"deviance_explained": finite(1 - left)}
    if file.family.quadratic:
        df_null = summary.rows - (file.spec.intercept or bool(file.encoding.spanning_terms))
        found["r_squared"] = finite(1 - left)
        found["adjusted_r_squared"] = finite(1 - left * df_null / summary.df_residual) if summary.df_residual else None
    return found


def _not_listed(encoding: Encoding, placed: Placed) -> Finding:
    return Finding(
        code="levels_not_listed",
        message=f"{quote(placed.name)} has too many levels to list here. A prediction's `contributions` give any "
        "level's effect, and the library's summary of the exported model lists them all.",
        columns=encoding.columns_of(np.array([placed.start])),
    )


def _by_level(file: ModelFile, own: GroupEffects, is_listed: Array) -> dict[str, Any]:
    (first, count), encoding = own.columns, file.encoding
    variance = own.model_dump(include=set(Variance.model_fields))
    if not is_listed[first]:
        return variance | {"levels": []}
    group = next(encoding.variables[p.factors[0]] for p in encoding.coded_terms if p.start <= first < p.span.stop)
    assert isinstance(group, Group)
    effects, errors = file.coefficients[own.predictor][first : first + count], own.std_errors or [None] * count
    rows = zip(group.labels, effects, errors, own.credibilities, strict=True)
    levels = [dict(zip(LevelEffect.model_fields, row, strict=True)) for row in rows]
    return variance | {"levels": levels}


@np.errstate(all="ignore")
def coefficient_page(file: ModelFile, start: int, count: int) -> list[Coefficient]:
    """Of those that are not 0, largest first."""

    def on_page(predictor: Array, column: Array) -> Array:
        return largest(np.abs(np.asarray(file.coefficients)[predictor, column]), start + count)[start:]

    return list(map(Coefficient.model_validate, _rows(file, on_page)))


def _rows(file: ModelFile, choose: Callable[[Array, Array], Array]) -> list[dict[str, Any]]:
    """`choose` picks from the listed coefficients, given the predictor and the column of each."""
    encoding, family, df = file.encoding, file.family, file.summary.df_test
    predictor, column = listed_coefficients(encoding, file.spec, family)
    kept = choose(predictor, column)
    predictor, column = predictor[kept], column[kept]
    estimate = np.array(file.coefficients)[predictor, column]
    if file.spec.solver.learning_rate is None:  # The textbook rule drops no column.
        estimate[np.isin(column, file.aliased) & (estimate == 0)] = np.nan
    fields = {"estimate": estimate}
    if file.std_errors is not None:
        error = np.where(np.isnan(estimate), np.nan, np.array(file.std_errors, float)[kept])
        # A ridge pulls every estimate toward 0, so it has intervals but no tests of 0.
        statistic, reach = estimate / (error if file.summary.test else np.nan), critical_value(LEVEL, df) * error
        p_value = np.where(np.isfinite(statistic), two_sided_p(statistic, df), np.nan)
        fields |= {"std_error": error, "statistic": statistic, "p_value": p_value}
        fields |= {"lower": estimate - reach, "upper": estimate + reach}
    if file.profile_intervals:
        fields["lower"], fields["upper"] = np.array(file.profile_intervals, float)[kept].T
    if file.summary.ratio:
        of_basis = _of_basis(encoding)[column]
        fields |= {
            new: np.where(of_basis, np.nan, np.exp(fields[old])) for old, new in _RATIOS.items() if old in fields
        }
        if file.separated and "std_error" in fields:
            # Where an estimate is infinite, only the stopping rule has set its size.
            is_held = np.isin(column, [at for columns in file.binding.values() for at in columns])
            fields["ratio"][np.isnan(fields["std_error"]) & ~is_held] = np.nan
    classes = file.classes if family.predictors > 1 and file.classes else [None]
    names = coefficient_names(file, column)
    labels = [classes[at] for at in predictor.tolist()]
    held = {at: kind for kind, columns in reversed(file.binding.items()) for at in columns}
    values = zip(names, labels, map(held.get, column.tolist()), *map(finite, fields.values()), strict=True)
    return [dict(zip(("name", "class", "constraint", *fields), row, strict=True)) for row in values]


def coefficient_names(file: ModelFile, column: Array) -> list[str]:
    owners, names = _owners(file), file.encoding.names_among(np.bincount(column, minlength=file.encoding.width) > 0)
    return [owners.get(at, "") + names[at] for at in column.tolist()]


def _owners(file: ModelFile) -> dict[int, str]:
    """By column, the part of a product that it comes from: two parts may have a coefficient of one name."""
    parts = (f"{part.name}: " for part in file.summary.parts for _ in range(part.terms))
    listed = (pair for pair in zip(parts, file.encoding.placed, strict=False) if pair[1].term.is_listed)
    return {column: name for name, placed in listed for column in range(placed.span.start, placed.span.stop)}


def _of_basis(encoding: Encoding) -> Array:
    """Marks the columns of splines and polynomials. No row differs from another in just one, so it has no ratio."""
    marks = np.zeros(encoding.width, bool)
    for placed in encoding.placed:
        variables = (encoding.variables[at] for at in placed.numbers)
        marks[placed.span] = any(variable.kind == "number" and variable.basis for variable in variables)
    return marks
