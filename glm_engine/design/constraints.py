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
_ROUNDING = 1e-12
# Each step solves among those that bind, at a cost that grows with the cube of the constrained coefficients.
_MOST_CONSTRAINED = 2000


class Rule(NamedTuple):
    """matrix · β ≥ low. A fixed coefficient is bounded from both sides."""

    name: str
    kind: str
    matrix: Any
    low: Array


@dataclass(frozen=True)
class Constraints:
    fixed: dict[int, float]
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

    def binding(self, marks: Array) -> Iterator[Rule]:
        """The rules' rows that are marked."""
        ends = np.cumsum([len(rule.low) for rule in self.rules])
        for rule, own in zip(self.rules, np.split(marks, ends[:-1]), strict=False):
            if own.any():
                yield rule._replace(matrix=rule.matrix[own], low=rule.low[own])


def learn_constraints(tables: Shards[Table], encoder: Encoder, census: Census) -> Constraints:
    encoding, family, rules = encoder.encoding, encoder.family, []
    rises = family.link.eta(0.6) > family.link.eta(0.4)
    for name, asked in (encoder.spec.constraints or {}).items():
        if asked.monotone:
            rows = monotone_rows(name, asked.order, tables, encoding, census)
            sign = 1 if rises == (asked.monotone == "increasing") else -1
            rules.append(Rule(name, "monotone", sign * rows, np.zeros(rows.shape[0])))
        rules += _bounds(name, asked, encoder)
    # A reference level has no coefficient, and so counts as 0.
    exists = np.bincount(coefficient_columns(encoding, encoder.spec), minlength=encoding.width) * 1.0
    rules = [rule._replace(matrix=rule.matrix @ sparse.diags_array(exists)) for rule in rules]
    _require_compatible(rules)
    fixed = {int(rule.matrix.indices[0]): float(rule.low[0]) for rule in rules if rule.kind == "fixed"}
    rules = [rule for rule in (_with_fixed(rule, fixed) for rule in rules) if len(rule.low)]
    touched = np.zeros(encoding.width, bool)
    for rule in rules:
        touched[rule.matrix.indices] = True
    if (count := np.count_nonzero(touched)) > _MOST_CONSTRAINED:
        raise InputError(
            f"The `constraints` reach {count} coefficients; the limit is {_MOST_CONSTRAINED}. Merge levels."
        )
    return Constraints(fixed, rules, [placed for placed in encoding.placed if touched[placed.span].any()])


def _bounds(name: str, asked: Constraint, encoder: Encoder) -> Iterator[Rule]:
    if asked.ratio is not None and encoder.spec.link not in encoder.family.ratios:
        raise InputError(
            f"Under the {encoder.spec.link} link a coefficient is no `ratio`. For {quote(name)}, use `fixed`."
        )
    logged = None if asked.ratio is None else math.log(asked.ratio)
    bounds = [
        ("min", asked.min, [1]),
        ("max", asked.max, [-1]),
        ("fixed", asked.fixed, [1, -1]),
        ("fixed", logged, [1, -1]),
    ]
    for kind, value, sides in bounds:
        if value is not None:
            places = range(len(sides)), [_column(name, encoder)] * len(sides)
            matrix = sparse.csr_array((np.array(sides, float), places), (len(sides), encoder.encoding.width))
            yield Rule(name, kind, matrix, value * np.array(sides, float))


def _column(name: str, encoder: Encoder) -> int:
    encoding = encoder.encoding
    listed = listed_coefficients(encoding, encoder.spec, encoder.family)[1].tolist()
    columns = {encoding.names[column]: column for column in listed}
    if name in columns:
        return columns[name]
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


def _with_fixed(rule: Rule, fixed: dict[int, float]) -> Rule:
    values, is_free = np.zeros(rule.matrix.shape[1]), np.ones(rule.matrix.shape[1])
    values[list(fixed)], is_free[list(fixed)] = list(fixed.values()), 0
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
    together = Constraints({}, rules, [])
    matrix = together.matrix[:, np.unique(together.matrix.indices)]
    if not matrix.shape[1]:
        return True
    options = {"primal_feasibility_tolerance": 100 * _ROUNDING}
    return bool(
        linprog(np.zeros(matrix.shape[1]), -matrix, -together.low, bounds=(None, None), options=options).status != 2
    )
