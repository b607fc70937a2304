"""The finding for estimates that run off to infinity, which names the cause as closely as it can."""

from collections.abc import Sequence

import numpy as np

from glm_engine.data.columns import Array, Label
from glm_engine.design.encoding import Encoding
from glm_engine.errors import listing, quote
from glm_engine.inference.groups import MOST_NAMED
from glm_engine.inference.remedies import add_penalty, either, use_firth
from glm_engine.model.summary import Finding
from glm_engine.solvers.problem import Problem
from glm_engine.solvers.separation import Separation
from glm_engine.spec import Spec


def separation_finding(
    found: Separation,
    table: Array,
    problem: Problem,
    encoding: Encoding,
    classes: Sequence[Label] | None,
    spec: Spec,
) -> Finding:
    family, has_rows = problem.family, problem.rows.column_rows > 0
    by_class = family.predictors > 1 and classes is not None
    names = list(classes or []) if by_class else [None]
    apart = [name for name, held in zip(names, found.anchored, strict=True) if not held]
    causes, levels, absent = [], [], []
    # A penalty of its own keeps a level finite, whatever its rows.
    is_level = has_rows & encoding.marks(p for p in encoding.coded_terms if not p.term.penalties(p.by_cell))
    for name, cells, held in zip(names, found.by_level, found.anchored, strict=True):
        empty = np.flatnonzero((cells == 0) & is_level & (held > 0))
        if cell_names := encoding.cell_names(empty[:MOST_NAMED]):
            what = f"class {quote(name)} is in none or all of the rows" if by_class else _alike(problem)
            causes.append(f"At {listing(cell_names, count=len(empty) if len(empty) > MOST_NAMED else None)}, {what}.")
            levels += cell_names
            absent += [name] * by_class
    involved = np.flatnonzero(found.concerned[: family.predictors, 1:].any(axis=0)) + 1
    # Those that have run furthest come first: they do the separating, and the others only ride along.
    reached = (np.abs(table[: family.predictors]) * problem.rows.given.spread).max(axis=0)
    columns = encoding.columns_of(involved[np.argsort(-reached[involved], kind="stable")])
    using = listing(columns) if columns else "the intercept"
    if by_class and apart:
        causes.insert(0, f"Class {listing(apart)} is split perfectly from the others by {using}.")
    elif _unreachable(problem):
        causes = [f"The mean runs to 0 along {using}, where the target lies below what the `link` can reach."]
    elif found.rows == problem.rows.count:
        causes.insert(0, f"Complete separation: every row is predicted perfectly by {using}.")
    elif not causes:
        far = [name for name, moved in zip(names, found.concerned, strict=False) if by_class and moved.any()]
        causes.append(f"Partial separation: some rows are predicted perfectly by {using}")
        causes[0] += f", for class {listing(far)}." if far else "."
        absent = far
    if columns:
        # Firth's correction takes only ordinary terms, and `penalty` reaches no others.
        is_listed = encoding.marks(encoding.listed_terms)
        firth = use_firth(spec) if len(encoding.listed_terms) == len(encoding.placed) else None
        shrink = add_penalty(spec) if is_listed[involved].all() else None
        remedy = either(firth, shrink, "merge levels" if levels else None, "leave the term out")
    else:
        remedy = either(use_firth(spec), "add rows with another outcome")
    return Finding(
        code="separation",
        message=f"{' '.join(causes[:6])} The coefficients concerned have no finite estimate and no standard error, "
        f"and the predictions there are overconfident. {remedy}",
        columns=columns,
        levels=list(dict.fromkeys(levels)),
        classes=[name for name in dict.fromkeys(apart * by_class + absent) if name is not None],
    )


def _unreachable(problem: Problem) -> bool:
    return bool(problem.rows.profile.target.low.min() < 0)


def _alike(problem: Problem) -> str:
    return "the target is 0 in every row" if problem.family.link.name == "log" else "all rows have the same outcome"
