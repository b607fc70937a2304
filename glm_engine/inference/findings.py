"""What a user should know about a fit before relying on it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from unicodedata import normalize

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.outcome import Dropped
from glm_engine.errors import listing, quote
from glm_engine.families.special import chi2_tail
from glm_engine.inference.groups import MOST_NAMED
from glm_engine.inference.remedies import add_penalty, either, terms_field, use_default_link, use_family, use_robust
from glm_engine.model.summary import Finding
from glm_engine.spec import Spec
from glm_engine.textbook.perceptron import PerceptronFit

_MISSING_MARKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})
_THIN = 5
_DISPERSED = 1.25
_SURPRISE = 1e-3
# The usual rule of thumb, below which clustered tests reject too often even with G − 1 degrees of freedom.
_FEW_CLUSTERS = 30


def rows_dropped(dropped: Dropped, imputable: Collection[str] = ()) -> Iterator[Finding]:
    if columns := sorted(dropped.columns):
        impute = 'set `missing` to "impute"' if set(columns) <= set(imputable) else None
        message = f"{dropped.rows} rows were dropped for a missing value in {listing(columns)}. "
        yield Finding(
            code="rows_dropped", message=message + either("to keep them, fill it in", impute), columns=columns
        )


def few_clusters(column: str, count: int) -> Iterator[Finding]:
    if count < _FEW_CLUSTERS:
        yield Finding(
            code="few_clusters",
            message=f"{quote(column)} has only {count} clusters. Tests use {count - 1} degrees of freedom, but with "
            f"fewer than {_FEW_CLUSTERS} clusters the standard errors still tend to be too small. Add clusters.",
            columns=[column],
        )


def weights_as_counts(column: str) -> Finding:
    return Finding(
        code="weights_as_counts",
        message=f"The weights in {quote(column)} are whole numbers, but robust errors take a row as one observation. "
        "That is right for an average. If a row stands for that many identical observations, the errors are too large. "
        "Then repeat each row that many times, and leave `weights` out.",
        columns=[column],
    )


def aliased(encoding: Encoding, columns: Array, spec: Spec) -> Iterator[Finding]:
    """Only listed coefficients are named. Smooths share their straight parts, and absorbed factors their constants."""
    columns = columns[np.isin(columns, list(encoding.names))] if len(columns) else columns
    names = [encoding.names[column] for column in columns.tolist()]
    if names:
        dropped = spec.solver.learning_rate is None
        fate = "was dropped and has no estimate" if dropped else "shares its effect with them in an arbitrary way"
        yield Finding(
            code="aliased",
            message=f"{listing(names)} adds nothing to the columns before it (it is constant, empty, or a combination "
            f"of them), so it {fate}. " + either(f"leave its term out of {terms_field(spec)}", add_penalty(spec)),
            columns=encoding.columns_of(columns),
            levels=[name for name, at in zip(names, columns, strict=True) if at >= encoding.coded.start],
        )
    constant = [variable for variable in encoding.variables if variable.kind == "factor" and variable.size == 1]
    if constant:
        yield Finding(
            code="aliased",
            message=f"{listing(v.name for v in constant)} has one level only, so it explains nothing. "
            f"Leave it out of {terms_field(spec)}.",
            columns=[column for variable in constant for column in variable.columns],
        )


def thin_levels(encoding: Encoding, column_rows: Array, rows: int, spec: Spec) -> Iterator[Finding]:
    """Only where other levels are far better filled: in a balanced experiment, three rows a cell is the design."""
    for placed in encoding.coded_terms:
        if placed.numbers or not placed.term.is_listed:
            continue
        counts = column_rows[placed.span]
        thin = placed.start + np.flatnonzero(
            (counts > 0) & (counts < _THIN) & ((counts == 1) | (counts < counts.max() / 2))
        )
        if len(thin) and rows > 2 * _THIN:
            levels = encoding.cell_names(thin[:MOST_NAMED])
            yield Finding(
                code="thin_level",
                message=f"Fewer than {_THIN} rows stand behind {listing(levels, count=len(thin))}, "
                "so the estimates there are fragile. " + either("merge such levels", add_penalty(spec)),
                columns=encoding.columns_of(thin[:1]),
                levels=levels,
            )


def similar_levels(encoding: Encoding) -> Iterator[Finding]:
    for variable in encoding.factors.values():
        spellings = defaultdict(list)
        for level in variable.levels if isinstance(variable.levels[0], str) else ():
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


def missing_as_levels(encoding: Encoding) -> Iterator[Finding]:
    for variable in encoding.factors.values():
        levels = variable.levels if isinstance(variable.levels[0], str) else ()
        if marks := [level for level in levels if isinstance(level, str) and level.strip().lower() in _MISSING_MARKS]:
            yield Finding(
                code="missing_as_level",
                message=f"In {quote(variable.name)}, {listing(marks)} was fitted as a level. If it marks a missing "
                "value, name it in the file's option `missing_values`, or send null in its place.",
                columns=[variable.name],
                levels=marks,
            )


def dispersion(
    spec: Spec, target: str, pearson: float, spread: float, deviance: float, df: float, counts: bool
) -> Iterator[Finding]:
    """`spread` is Σ(r² − 1)², which tells how far Pearson's statistic can stray when most counts are 0."""
    ratio, tail, z = pearson / df, chi2_tail(df, pearson), (pearson - df) / np.sqrt(spread)
    if ratio > _DISPERSED and tail < _SURPRISE and (z > 3 or chi2_tail(df, deviance) < _SURPRISE):
        more, code, errors = "more", "overdispersion", "small"
    elif ratio < 1 / _DISPERSED and 1 - tail < _SURPRISE and z < -3:
        more, code, errors = "less", "underdispersion", "large"
    else:
        return
    family = None
    if spec.family == "poisson" and code == "overdispersion" and counts:
        family = use_family(spec, "negative_binomial")
    elif spec.family == "exponential" and np.isfinite(deviance):  # The gamma takes no target of 0.
        family = use_family(spec, "gamma")
    harmed = "standard errors and predicted variances" if use_robust(spec) else "predicted variances"
    message = f"{quote(target)} varies {more} than the {spec.family} family allows (Pearson dispersion {ratio:.3g}), "
    message += f"so the {harmed} are too {errors}. {either(use_robust(spec), family)}"
    yield Finding(code=code, message=message.strip(), columns=[target])


def given_theta(target: str) -> Finding:
    return Finding(
        code="given_theta",
        message="The standard errors trust the given `theta`. R's glm also scales them by an estimated dispersion, "
        "unless it is told summary(fit, dispersion = 1). To let the rows decide, leave `theta` out.",
        columns=[target],
    )


def poisson_limit(target: str, spec: Spec) -> Finding:
    robust = f" If it varies much less, also {remedy}." if (remedy := use_robust(spec)) else ""
    return Finding(
        code="underdispersion",
        message=f"{quote(target)} varies no more than a Poisson count, so θ is infinite and this is the Poisson fit. "
        f'Set `family` to "poisson".{robust}',
        columns=[target],
    )


def saturated(rows: int, columns: list[str], spec: Spec) -> Finding:
    fewer = (f"leave some of {listing(columns)} out of {terms_field(spec)}", add_penalty(spec)) if columns else ()
    return Finding(
        code="saturated",
        message=f"The model has as many coefficients as rows ({rows}), so it reproduces them and leaves nothing to "
        f"judge it by. {either('add rows', *fewer)}",
        columns=columns,
    )


def boundary(spec: Spec) -> Finding:
    return Finding(
        code="boundary",
        message=f"Under the {spec.link} link the best fit puts some rows' means on the edge of their range, "
        f"where no standard error is valid. {either(use_default_link(spec) or 'use fewer terms')}",
    )


def not_converged(epochs: int, spec: Spec) -> Finding:
    return Finding(
        code="not_converged",
        message=f"After {epochs} epochs θ is not at the optimum, so it has no standard errors. "
        + either("raise `solver.epochs`" if spec.solver.learning_rate is None else None, "leave `solver` out"),
    )


def perceptron(result: PerceptronFit, epochs: int, rows: int, columns: list[str], spec: Spec) -> Iterator[Finding]:
    wrong = f"{result.mistakes} of {rows} rows wrong"
    if result.found_by == "linear_programme":
        message = f"The rule had not finished after {epochs} epochs, so a linear programme supplied the hyperplane. "
        yield Finding(code="linear_programme", message=message + "To let the rule go on, raise `solver.epochs`.")
    elif result.separable is False:
        bernoulli = use_family(spec, "bernoulli") or 'set `family` to "bernoulli" and leave `solver` out'
        yield Finding(
            code="not_separable",
            message=f"No hyperplane in {listing(columns)} separates the classes. This is the best θ that the rule met, "
            f"with {wrong}. {either(bernoulli, 'add terms such as interactions')}",
            columns=columns,
        )
    elif result.mistakes and spec.solver.learning_rate is None:  # Too many sparse columns for the linear programme.
        message = f"After {epochs} epochs the best θ that the rule met gets {wrong}. Raise `solver.epochs`."
        yield Finding(code="not_converged", message=message)
    elif result.mistakes:
        yield Finding(
            code="not_converged",
            message=f"After {epochs} epochs the textbook rule still gets {wrong}. Raise `solver.epochs`, or leave "
            "`solver` out to learn whether a separating hyperplane exists.",
        )
