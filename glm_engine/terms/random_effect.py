"""`(1 | g)`, `(x | g)` and `(x || g)`: for each group, coefficients from a normal distribution about 0."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.families import FAMILIES
from glm_engine.formula.calls import Call
from glm_engine.formula.specials import CORRELATED, INDEPENDENT, Special
from glm_engine.terms.groups import learn_group
from glm_engine.terms.patterned import Pattern, Patterned
from glm_engine.terms.penalties import Diagonal, TermPenalty, Unstructured
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.variables import Factor, Group, Number, Slopes, Variable

# A covariance has about half the square of this many parameters, and each costs a solve in every step of REML.
_MOST_COEFFICIENTS = 20
# The information squares this share, and then has too few digits left to tell the slopes apart.
_DEPENDENT = 1e-6


class RandomEffect(SpecialTerm):
    kind: Literal["random_effect"] = "random_effect"
    correlated: bool = True
    pattern: Pattern | None = Field(None, description="Of the correlations. Default: any.")
    equal_variances: bool = False

    functions = (CORRELATED, INDEPENDENT)

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        special = special if special.groups else _with_groups(special, learner)
        group = learn_group(special.groups, learner, is_open=True)
        if len(group.counts) < 2:
            raise InputError(f"{quote(special.name)} needs at least two groups to vary among. Leave it out.")
        slopes = _learn_slopes(special, learner) if special.products else None
        is_correlated, pattern = special.function == CORRELATED, special.arguments.get("pattern")
        # Correlations that fade with distance cannot mimic the noise, even with a coefficient for each row.
        coefficients = len(group.counts) * (slopes.size if slopes and is_correlated and pattern != "ar1" else 1)
        if coefficients >= learner.rows and FAMILIES[learner.spec.family].estimates_dispersion:
            raise InputError(
                f"{quote(special.name)} has {coefficients} coefficients for {learner.rows} rows, so its variance "
                "cannot be told from the noise. Use larger groups or fewer slopes, or leave it out."
            )
        variables = [learner.position(variable) for variable in (group, slopes) if variable]
        equal = special.arguments.get("equal_variances", False)
        return cls(
            variables=variables, name=special.name, correlated=is_correlated, pattern=pattern, equal_variances=equal
        )

    def penalties(self, columns: Array) -> list[TermPenalty]:
        size = columns.shape[1]
        sharing = np.ones((1, size)) if self.equal_variances else np.eye(size)
        if size == 1 or not self.correlated:
            return [Diagonal(columns, sharing)]
        return [Patterned(columns, sharing, self.pattern) if self.pattern else Unstructured(columns)]

    def fits(self, variables: Sequence[Variable]) -> bool:
        group, *slopes = variables
        return isinstance(group, Group) and group.is_open and [type(part) for part in slopes] in ([], [Slopes])


def _with_groups(special: Special, learner: Learner) -> Special:
    """In s(a, b, bs="re") the factors make the groups, and the numbers a slope."""
    (calls,) = special.products
    groups = tuple(call for call in calls if isinstance(learner.variable(call), Factor))
    if not groups:
        raise InputError(f"{quote(special.name)} has only numbers. Mark those that name groups, as in factor(g).")
    slope = tuple(call for call in calls if call not in groups)
    return replace(special, groups=groups, intercept=not slope, products=(slope,) if slope else ())


def _learn_slopes(special: Special, learner: Learner) -> Slopes:
    products = [[learner.variable(call) for call in product] for product in special.products]
    slopes = Slopes(name=special.name, intercept=special.intercept, products=products)
    if not 0 < slopes.size <= _MOST_COEFFICIENTS:
        raise InputError(
            f"{quote(special.name)} gives each group {slopes.size} coefficients; the limit is {_MOST_COEFFICIENTS}. "
            "For a factor's effect within groups, write (1 | group:factor)."
        )
    numbers = [
        calls[0]
        for calls, (first, *others) in zip(special.products, products, strict=True)
        if isinstance(first, Number) and not first.basis and not others
    ]
    if numbers:
        _require_independent(numbers, special, learner)
    return slopes


def _require_independent(numbers: list[Call], special: Special, learner: Learner) -> None:
    def of_block(values: Array) -> Array:
        constant = np.ones((int(special.intercept), values.shape[1]))
        return _triangle(np.vstack([constant, values]).T)

    triangle = learner.values(numbers).sum(of_block, _triangle)
    for at, call in enumerate(numbers[: len(triangle) - special.intercept], special.intercept):
        if abs(triangle[at, at]) <= _DEPENDENT * np.abs(triangle[:, at]).max():
            raise InputError(
                f"In {quote(special.name)}, {quote(call.name)} is constant or follows from what comes before it, to "
                "six digits. Leave it out or, if it is far from 0, subtract a typical value, as in I(x - 2000)."
            )


def _triangle(*parts: Array) -> Array:
    """The R of a QR factorisation of all these rows."""
    return np.asarray(np.linalg.qr(np.vstack(parts), "r"))
