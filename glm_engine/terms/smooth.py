"""`s(x)`, `s(x, z)`, `te(x, z)` and the like: a basis that is larger than needed, and a penalty on its roughness."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.errors import InputError, quote
from glm_engine.formula.specials import Special
from glm_engine.spec import SmoothingOptions
from glm_engine.terms.deviations import MOST_CELLS, apart_from_factors, equally_rough, penalties_by_level
from glm_engine.terms.penalties import Diagonal, TermPenalty
from glm_engine.terms.smooth_bases import Covariates, learn_basis
from glm_engine.terms.smooth_options import Margin, margins_of
from glm_engine.terms.smooth_rows import Rows, rows_of
from glm_engine.terms.surfaces import Radial, in_runs
from glm_engine.terms.tensors import learn_tensor
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.turning import Spline
from glm_engine.terms.variables import Contrasts, Factor, Number, Surface, Variable

# Each level of `by` has strengths of its own for REML to choose.
_MOST_LEVELS = 100
# Up to so many distinct values are passed on to training, which may then treat the number as a factor.
_MOST_SUPPORT = 1000


class Smooth(SpecialTerm):
    kind: Literal["smooth"] = "smooth"
    roughness: list[list[float]] = Field(description="For each penalty, its diagonal over the basis.")
    saturates: bool = Field(False, description="Whether `k` is as large as the distinct values allow.")
    shares_strengths: bool = Field(False, description="Whether the levels of `by` have the same strengths.")
    id: str | None = Field(None, description="Smooths with the same one have the same strengths.")
    levels: list[int] = Field([], description='Of each factor over whose levels the curves sum to 0, under bs="sz".')

    functions = ("s", "te", "ti", "t2")
    is_curve = True

    @classmethod
    def check(cls, special: Special) -> None:
        # Until the rows tell the numbers from the factors, the arguments are judged as those of a curve.
        margins_of(replace(special, numbers=special.products[0][:1]) if special.products else special)

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        special, contrasts = apart_from_factors(special, learner) if special.products else (special, [])
        by = None if special.by is None else learner.variable(special.by)
        if by and by.size > (_MOST_LEVELS if isinstance(by, Factor) else 1):
            raise InputError(
                f"`by` in {quote(special.name)} must be one number, or a factor of at most {_MOST_LEVELS} levels. "
                "For many groups, use a random slope such as (x | group)."
            )
        asked, margins = learner.spec.smoothing or SmoothingOptions(), margins_of(special)
        is_random = special.arguments.get("bs") == "fs"
        if (asked.select or asked.method == "ML") and len(margins) == 1 and not is_random:
            margins = [margins[0]._replace(sets_flat_apart=True)]
        # Times a number, a smooth's level is no longer the intercept's, so it keeps its constant. So do groups' curves.
        is_centred = not (isinstance(by, Number) or is_random or contrasts)
        learn_variable = _of_one_basis if len(margins) == 1 else _of_tensor
        variable, roughness, saturates = learn_variable(special, margins, rows_of(special, learner), is_centred)
        return cls(
            variables=[learner.position(part) for part in (variable, by, *contrasts) if part],
            name=special.name if contrasts else None,
            roughness=_penalties(special, roughness, asked.select).tolist(),
            saturates=saturates,
            shares_strengths=is_random or "id" in special.arguments,
            id=repr(special.arguments["id"]) if "id" in special.arguments else None,
            levels=[part.factor.size for part in contrasts],
        )

    def penalties(self, columns: Array) -> list[TermPenalty]:
        if not self.roughness:
            return []
        if self.levels:
            return penalties_by_level(columns, np.array(self.roughness), self.levels, self.shares_strengths)
        copies = [columns] if self.shares_strengths else [own[None] for own in columns]
        return [Diagonal(own, np.array(self.roughness), id=self.id) for own in copies]

    def fits(self, variables: Sequence[Variable]) -> bool:
        smooth, *others = variables
        levels = [part.size + 1 if isinstance(part, Contrasts) else None for part in others]
        has_partners = levels == self.levels if self.levels else levels in ([], [None])
        has_partners &= math.prod(self.levels) <= MOST_CELLS
        return has_partners and all(len(diagonal) == smooth.size for diagonal in self.roughness)


def _penalties(special: Special, roughness: Array, selects: bool) -> Array:
    """The diagonals: of the roughness, and of any penalties on the flat columns."""
    is_flat = ~roughness.any(axis=0)
    if special.arguments.get("fx"):
        return roughness[:0]
    if special.arguments.get("bs") == "fs":
        return np.vstack([roughness, np.eye(roughness.shape[1])[is_flat]])
    return np.vstack([roughness, is_flat]) if selects and is_flat.any() else roughness


def _of_one_basis(
    special: Special, margins: list[Margin], rows: Rows, is_centred: bool
) -> tuple[Variable, Array, bool]:
    (margin,), calculations = margins, [call.expression for call in special.numbers]
    numbers = Covariates.of(rows.values(range(len(calculations))), rows.size, special.name)
    basis, roughness = learn_basis(numbers, margin, margin.is_centred if special.function == "ti" else is_centred)
    if special.arguments.get("bs") == "sz":
        basis, roughness = equally_rough(Spline(basis, roughness))
    variable: Variable
    if isinstance(basis, Radial):
        variable = Surface(name=special.name, calculations=calculations, basis=basis)
    else:
        support = numbers.points[0].tolist() if numbers.count <= _MOST_SUPPORT else None
        variable = Number(name=special.name, expression=calculations[0], basis=basis, support=support)
    return variable, roughness[None], numbers.size_for(margin) == numbers.count


def _of_tensor(special: Special, margins: list[Margin], rows: Rows, is_centred: bool) -> tuple[Variable, Array, bool]:
    each = []
    for places in in_runs(range(len(special.numbers)), [margin.form.arity for margin in margins]):
        name = ", ".join(special.numbers[at].name for at in places)
        each.append(Covariates.of(rows.values(places), rows.size, name))
    basis, roughness = learn_tensor(special, each, margins, rows, is_centred)
    saturates = all(own.size_for(margin) == own.count for own, margin in zip(each, margins, strict=True))
    calculations = [call.expression for call in special.numbers]
    return Surface(name=special.name, calculations=calculations, basis=basis), roughness, saturates
