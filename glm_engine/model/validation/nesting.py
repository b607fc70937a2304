"""The likelihood-ratio test of two fits, where one is a special case of the other."""

import math
from typing import Any

from glm_engine.families.special import chi2_tail
from glm_engine.model.file import ModelFile
from glm_engine.terms.variables import Factor, Number, Variable

_SHARED_FIELDS = ("family", "link", "weights", "offset", "exposure", "trials", "theta", "power", "where", "holdout")


def likelihood_ratio(one: ModelFile, other: ModelFile) -> dict[str, Any] | str:
    """The test, or why there is none. It is R's `anova(small, large, test = "LRT")`, from the fits' own rows."""
    if reason := _why_no_test(one) or _why_no_test(other):
        return f"one of the models {reason}"
    if differing := [name for name in _SHARED_FIELDS if getattr(one.spec, name) != getattr(other.spec, name)]:
        return f"the models differ in `{differing[0]}`"
    if not _have_same_rows(one, other):
        return "the models were not fitted to the same rows"
    small, large = sorted((one, other), key=lambda file: file.summary.edf or 0)
    df = round((large.summary.edf or 0) - (small.summary.edf or 0))
    if not (df and _is_nested(small, large)):
        return "neither model has all the terms of the other, and more"
    if (statistic := _statistic(small, large)) is None:
        return "the fits have no finite likelihood"
    statistic = max(statistic, 0.0)
    return {"larger": int(large is other), "statistic": statistic, "df": df, "p_value": float(chi2_tail(df, statistic))}


def _why_no_test(file: ModelFile) -> str | None:
    spec, summary = file.spec, file.summary
    reasons = [
        (not file.family.has_likelihood or summary.edf is None, "has no likelihood to test"),
        (not summary.converged or spec.solver.learning_rate, "was not fitted to its optimum"),
        (summary.auto, "had its terms chosen by auto() on the same rows"),
        (spec.penalty or spec.firth or file.encoding.penalties, "has a penalty, a smooth or a random effect"),
        (spec.constraints, "has `constraints`"),
        (spec.covariance != "model", "has robust or clustered errors, which the test would ignore"),
        (spec.power == "estimate", "has estimated its `power`"),
    ]
    return next((reason for applies, reason in reasons if applies), None)


def _have_same_rows(one: ModelFile, other: ModelFile) -> bool:
    """The hashes show that the data was the same. The rest shows that the same rows of it were dropped."""
    shared = one.column_hashes.keys() & other.column_hashes.keys()
    if one.summary.rows != other.summary.rows or any(one.column_hashes[n] != other.column_hashes[n] for n in shared):
        return False
    nulls = one.summary.null_deviance, other.summary.null_deviance
    if nulls[0] is None or nulls[1] is None or one.family.holds_shape or one.spec.intercept != other.spec.intercept:
        return bool(shared)
    return math.isclose(nulls[0], nulls[1], rel_tol=1e-7)


def _statistic(small: ModelFile, large: ModelFile) -> float | None:
    less, more = small.summary, large.summary
    # Where each fit has a shape of its own, their deviances are on different scales.
    if large.family.shapes or not large.family.has_deviance:
        if less.log_likelihood is None or more.log_likelihood is None:
            return None
        return 2 * (more.log_likelihood - less.log_likelihood)
    if less.deviance is None or more.deviance is None or not more.dispersion:
        return None
    return (less.deviance - more.deviance) / more.dispersion


def _is_nested(small: ModelFile, large: ModelFile) -> bool:
    """By their terms. The constant is the term with no variables."""

    def terms(file: ModelFile) -> list[list[Variable]]:
        variables = file.encoding.variables
        return [[]] * file.spec.intercept + [[variables[at] for at in term.variables] for term in file.encoding.terms]

    outer = terms(large)

    def is_spanned(term: list[Variable]) -> bool:
        return any(spans(other, term) for other in outer)

    def spans(other: list[Variable], term: list[Variable]) -> bool:
        rest = list(other)
        for variable in term:
            if (at := next((at for at, own in enumerate(rest) if _spans_variable(own, variable)), None)) is None:
                return False
            # A basis has no constant column, so it spans another only together with the term's margin.
            wider = rest.pop(at)
            is_wider_basis = not wider.is_coded and not _is_same(wider, variable)
            if is_wider_basis and not is_spanned([own for own in term if own is not variable]):
                return False
        return all(own.is_coded for own in rest)  # The levels of a factor add up to 1.

    return all(map(is_spanned, terms(small)))


def _is_same(one: Variable, other: Variable) -> bool:
    """By their fields alone: `==` would also compare the arrays that they have cached."""
    return one.name == other.name and one.model_dump() == other.model_dump()


def _spans_variable(outer: Variable, inner: Variable) -> bool:
    if _is_same(outer, inner):
        return True
    if not (isinstance(outer, Number | Factor) and isinstance(inner, Number | Factor)):
        return False
    if isinstance(outer, Factor):
        if (finer := outer.bands) is None:  # Any function of a column is one of its levels.
            return inner.columns == outer.columns
        if not isinstance(inner, Factor) or (coarser := inner.bands) is None or inner.expression != outer.expression:
            return False
        keeps_bands_apart = len(set(finer.names)) == len(finer.names) and finer.right == coarser.right
        return keeps_bands_apart and set(coarser.breaks) <= set(finer.breaks)
    if isinstance(inner, Factor) or inner.expression != outer.expression or outer.basis is None:
        return False
    is_lower_degree = outer.name.startswith("poly(") and inner.name.startswith("poly(") and inner.size <= outer.size
    return inner.basis is None or is_lower_degree
