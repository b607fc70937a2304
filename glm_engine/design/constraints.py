"""The request's `constraints`, as fixed coefficients and linear inequalities in the model's columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.design.census import Census
from glm_engine.design.encoder import Encoder
from glm_engine.design.encoding import Placed
from glm_engine.design.listing import coefficient_columns, listed_coefficients
from glm_engine.design.monotone import monotone_rows
from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.spec import Constraint

# By how much fixed coefficients may miss an inequality and still meet it.
_ROUNDING = 1e-10
# Each step solves among those that bind, at a cost that grows with the cube of the constrained coefficients.
_MOST_CONSTRAINED = 2000
_SIDES = {"min": [1.0], "max": [-1.0], "fixed": [1.0, -1.0]}
# The status with which `linprog` says that nothing meets the constraints.
_INFEASIBLE = 2


class Rule(NamedTuple):
    """matrix · β ≥ low. A fixed coefficient is bounded from both sides."""

    name: str
    kind: str
    matrix: Any
    low: Array


class Fixed(NamedTuple):
    name: str
    column: int
    value: float


@dataclass(frozen=True)
class Constraints:
    fixed: list[Fixed]
    rules: list[Rule]
    """With the fixed coefficients put in, and without the rows that then say nothing."""
    terms: list[Placed]
    """Those whose coefficients the rules touch."""

    @property
    def matrix(self) -> Any:
        return sparse.vstack([rule.matrix for rule in self.rules], "csr")

    @property
    def low(self) -> Array:
        return np.concatenate([rule.low for rule in self.rules])


UNCONSTRAINED = Constraints([], [], [])


def learn_constraints(tables: Shards[Table], encoder: Encoder, census: Census) -> Constraints:
    encoding = encoder.encoding
    if not encoder.spec.constraints:
        return UNCONSTRAINED
    rules: list[Rule] = []
    for name, asked in encoder.spec.constraints.items():
        if asked.monotone:
            rules.append(_monotone(name, asked, tables, encoder, census))
        rules += _bounds(name, asked, encoder)
    _require_compatible(rules)
    fixed = [
        Fixed(rule.name, int(rule.matrix.indices[0]), float(rule.low[0])) for rule in rules if rule.kind == "fixed"
    ]
    rules = [_with_fixed(rule, fixed) for rule in rules]
    rules = [rule for rule in rules if len(rule.low)]

    touched = np.zeros(encoding.width, bool)
    for rule in rules:
        touched[rule.matrix.indices] = True
    _require_few(touched, encoder)
    return Constraints(fixed, rules, [placed for placed in encoding.placed if touched[placed.span].any()])


def _monotone(name: str, asked: Constraint, tables: Shards[Table], encoder: Encoder, census: Census) -> Rule:
    encoding, link = encoder.encoding, encoder.family.link
    rows = monotone_rows(name, asked.order, tables, encoding, census)
    link_rises = link.eta(0.6) > link.eta(0.4)
    sign = 1 if link_rises == (asked.monotone == "increasing") else -1
    # A reference level has no coefficient, and so counts as 0.
    signs = sign * np.bincount(coefficient_columns(encoding, encoder.spec), minlength=encoding.width)
    return Rule(name, "monotone", rows @ sparse.diags_array(signs, dtype=float), np.zeros(rows.shape[0]))


def _bounds(name: str, asked: Constraint, encoder: Encoder) -> Iterator[Rule]:
    link = encoder.spec.link
    if asked.ratio is not None and link not in encoder.family.ratios:
        raise InputError(f"Under the {link} link a coefficient is no `ratio`. For {quote(name)}, use `fixed`.")
    logged = None if asked.ratio is None else math.log(asked.ratio)
    for kind, value in [("min", asked.min), ("max", asked.max), ("fixed", asked.fixed), ("fixed", logged)]:
        if value is not None:
            sides = np.array(_SIDES[kind])
            places = range(len(sides)), [_column(name, encoder)] * len(sides)
            matrix = sparse.csr_array((sides, places), (len(sides), encoder.encoding.width))
            yield Rule(name, kind, matrix, value * sides)


def _column(name: str, encoder: Encoder) -> int:
    encoding = encoder.encoding
    listed = listed_coefficients(encoding, encoder.spec, encoder.family)[1].tolist()
    columns = {encoding.names[column]: column for column in listed}
    if name in columns:
        return int(columns[name])
    for factor in encoding.factors.values():
        if name == factor.name + factor.suffixes[0]:
            raise InputError(
                f"`constraints` names {quote(name)}, a reference level, which has no coefficient. "
                f"Constrain another level, or choose another reference with C({factor.name}, ref=…)."
            )
    raise InputError(
        f"`constraints` names {quote(name)}, which is no coefficient of the model.{suggestion(name, columns)} "
        f"Its coefficients are {listing(columns) or 'all in smooths and groups'}."
    )


def _require_few(touched: Array, encoder: Encoder) -> None:
    cause, remedy, penalty = "The `constraints` reach", "Merge levels.", encoder.spec.penalty
    if touched.any() and penalty and penalty.l1_ratio:
        # The sign of each coefficient under the lasso then becomes a constraint too.
        touched = touched | encoder.encoding.marks(encoder.encoding.listed_terms)
        cause, remedy = "With a lasso, the `constraints` reach", "Merge levels, or set `penalty.l1_ratio` to 0."
    if (count := np.count_nonzero(touched)) > _MOST_CONSTRAINED:
        raise InputError(f"{cause} {count} coefficients; the limit is {_MOST_CONSTRAINED}. {remedy}")


def _with_fixed(rule: Rule, fixed: list[Fixed]) -> Rule:
    values, is_free = np.zeros(rule.matrix.shape[1]), np.ones(rule.matrix.shape[1])
    for own in fixed:
        values[own.column], is_free[own.column] = own.value, 0
    matrix = (rule.matrix @ sparse.diags_array(is_free)).tocsr()
    matrix.eliminate_zeros()
    says_something = np.diff(matrix.indptr) > 0
    return rule._replace(matrix=matrix[says_something], low=(rule.low - rule.matrix @ values)[says_something])


def _require_compatible(rules: list[Rule]) -> None:
    """Names rules that contradict each other, none of which could be left out of the contradiction."""
    if len(rules) < 2 or _is_feasible(rules):
        return
    needed = list(rules)
    for rule in rules:
        if not _is_feasible(others := [other for other in needed if other is not rule]):
            needed = others
    named = " and ".join(f"{quote(rule.name)} ({rule.kind})" for rule in needed[:8])
    raise InputError(f"The `constraints` on {named} contradict each other. Loosen one of them, or leave it out.")


def _is_feasible(rules: list[Rule]) -> bool:
    from scipy.optimize import linprog

    if not rules:
        return True
    together = Constraints([], rules, [])
    matrix = together.matrix[:, np.unique(together.matrix.indices)]
    if not matrix.shape[1]:
        return True
    options = {"primal_feasibility_tolerance": _ROUNDING}
    found = linprog(np.zeros(matrix.shape[1]), -matrix, -together.low, bounds=(None, None), options=options)
    return bool(found.status != _INFEASIBLE)
