"""What a user should know about a fit before relying on it."""

from collections import defaultdict
from collections.abc import Iterator
from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.outcome import Dropped
from glm_engine.errors import listing, quote
from glm_engine.families.base import Family
from glm_engine.families.special import chi2_tail
from glm_engine.model.summary import Finding
from glm_engine.solvers.perceptron import Perceptron

_THIN = 5
_DISPERSED = 1.25
_SURPRISE = 1e-3


def rows_dropped(dropped: Dropped) -> Iterator[Finding]:
    if columns := sorted(dropped.columns):
        message = f"{dropped.rows} rows were dropped for a missing value in {listing(columns)}. "
        message += 'To keep those that lack only a feature, set `missing` to "impute".'
        yield Finding(code="rows_dropped", message=message, columns=columns)


def aliased(encoding: Encoding, columns: Array, dropped: bool) -> Iterator[Finding]:
    names = [encoding.names[column] for column in columns.tolist()]
    if names:
        fate = "was dropped and has no estimate" if dropped else "shares its effect with them in an arbitrary way"
        yield Finding(
            code="aliased",
            message=f"{listing(names)} adds nothing to the columns before it (it is constant, empty, or a combination "
            f"of them), so it {fate}. Leave it out of `features` or `formula`, or add a `penalty`.",
            columns=encoding.columns_of(columns),
            levels=[name for name, at in zip(names, columns, strict=True) if at > encoding.dense_width],
        )
    constant = [variable for variable in encoding.variables if variable.kind == "factor" and variable.size == 1]
    if constant:
        yield Finding(
            code="aliased",
            message=f"{listing(v.name for v in constant)} has one level only, so it explains nothing. "
            "Leave it out of `features` or `formula`.",
            columns=[column for variable in constant for column in variable.expression.columns()],
        )


def thin_levels(encoding: Encoding, cell_rows: Array, rows: int) -> Iterator[Finding]:
    """Only where other levels are far better filled: in a balanced experiment, three rows a cell is the design."""
    for placed in encoding.coded_terms:
        start = placed.start - 1 - encoding.dense_width
        counts = cell_rows[start : start + placed.cells]
        thin = placed.start + np.flatnonzero(
            (counts > 0) & (counts < _THIN) & ((counts == 1) | (counts < counts.max() / 2))
        )
        if len(thin) and rows > 2 * _THIN and not placed.numbers:
            levels = encoding.cell_names(thin)
            yield Finding(
                code="thin_level",
                message=f"Fewer than {_THIN} rows stand behind {listing(levels)}, so the estimates there are fragile. "
                "Merge such levels, or add a `penalty`.",
                columns=encoding.columns_of(thin),
                levels=levels,
            )


def similar_levels(encoding: Encoding) -> Iterator[Finding]:
    for variable in encoding.variables:
        spellings = defaultdict(list)
        for level in variable.levels if variable.kind == "factor" else ():
            if isinstance(level, str):
                spellings["".join(normalize("NFKC", level).casefold().split())].append(level)
        if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
            yield Finding(
                code="similar_levels",
                message=f"In {quote(variable.name)}, the levels {listing(alike)} differ only in case or spaces, and "
                "were fitted as separate levels. If they mean the same, give them one spelling in the data.",
                columns=[variable.name],
                levels=alike,
            )


def dispersion(
    family: Family, target: str, pearson: float, spread: float, deviance: float, df: float
) -> Iterator[Finding]:
    """`spread` is Σ(r² − 1)², which tells how far Pearson's statistic can stray when most counts are 0."""
    ratio, tail, z = pearson / df, chi2_tail(df, pearson), (pearson - df) / np.sqrt(spread)
    if ratio > _DISPERSED and tail < _SURPRISE and (z > 3 or chi2_tail(df, deviance) < _SURPRISE):
        more, code, errors = "more", "overdispersion", "small"
    elif ratio < 1 / _DISPERSED and 1 - tail < _SURPRISE and z < -3:
        more, code, errors = "less", "underdispersion", "large"
    else:
        return
    yield Finding(
        code=code,
        message=f"{quote(target)} varies {more} than the {family.name} family allows (Pearson dispersion {ratio:.3g}), "
        f"so model-based standard errors are too {errors}. {family.too_dispersed}",
        columns=[target],
    )


def poisson_limit(target: str) -> Finding:
    return Finding(
        code="underdispersion",
        message=f"{quote(target)} varies no more than a Poisson count, so θ is infinite and this is the Poisson fit. "
        'Use `family` "poisson", with `covariance` "robust" if it varies much less.',
        columns=[target],
    )


def saturated(rows: int, columns: list[str]) -> Finding:
    return Finding(
        code="saturated",
        message=f"The model has as many coefficients as rows ({rows}), so it reproduces them and leaves nothing to "
        f"judge it by. Use fewer `features` than {listing(columns) or 'these'}, add rows, or add a `penalty`.",
        columns=columns,
    )


def boundary(family: Family) -> Finding:
    return Finding(
        code="boundary",
        message=f"Under the {family.link.name} link the best fit puts some rows' means on the edge of their range, "
        "where no standard error is valid. The default `link` has no such edge.",
    )


def not_converged(epochs: int) -> Finding:
    return Finding(
        code="not_converged",
        message=f"After {epochs} epochs θ is not at the optimum, so it has no standard errors. "
        "Raise `solver.epochs`, or leave it and `solver.learning_rate` out.",
    )


def perceptron(result: Perceptron, epochs: int, rows: int, columns: list[str]) -> Iterator[Finding]:
    wrong = f"{result.mistakes} of {rows} rows wrong"
    if result.found_by == "linear_programme":
        message = f"The rule had not finished after {epochs} epochs, so a linear programme supplied the hyperplane. "
        yield Finding(code="linear_programme", message=message + "To let the rule go on, raise `solver.epochs`.")
    elif result.separable is False:
        yield Finding(
            code="not_separable",
            message=f"No hyperplane in {listing(columns)} separates the classes. This is the best θ that the rule met, "
            f'with {wrong}. Use `family` "bernoulli", or add terms such as interactions in `formula`.',
            columns=columns,
        )
    elif result.mistakes:
        yield Finding(
            code="not_converged",
            message=f"After {epochs} epochs the textbook rule still gets {wrong}. Raise `solver.epochs`, or leave "
            "`solver.learning_rate` out to learn whether a separating hyperplane exists.",
        )
