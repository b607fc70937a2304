"""What every kind of term says of itself. Fitting, prediction, the report and the exports ask nothing else.

A term's columns are all the products of its variables' columns.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal, Protocol, Self

from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.data.table import Table
from glm_engine.formula.calls import Call
from glm_engine.formula.specials import Special
from glm_engine.spec import Spec
from glm_engine.stored import Stored
from glm_engine.terms.penalties import TermPenalty
from glm_engine.terms.variables import Factor, Number, Variable


class Learner(Protocol):
    """What a term may learn from: the training rows, in shards."""

    @property
    def rows(self) -> int: ...

    @property
    def spec(self) -> Spec: ...

    @property
    def specials(self) -> Sequence[Special]:
        """All of the formula's."""

    @property
    def tables(self) -> Shards[Table]: ...

    def variable(self, call: Call) -> Number | Factor:
        """As it would be in an ordinary term."""

    def has_values(self, column: str) -> bool: ...

    def values(self, calls: Sequence[Call]) -> Shards[Array]:
        """Calculations × rows."""

    def codes(self, factors: Sequence[Factor]) -> Shards[Array]:
        """Factors × rows."""

    def position(self, variable: Variable) -> int:
        """Among the model's variables, which it joins unless an equal one is there."""


class Term(Stored):
    variables: list[int] = Field(min_length=1, max_length=12)
    contrasts: list[int] = Field([], description="The factors whose first level has no coefficient in this term.")
    name: str | None = Field(None, description="Default: the variables' names, joined by colons.")

    is_listed: ClassVar[bool] = False
    """Whether its coefficients are rows of the summary, which `penalty` and `constraints` then reach."""
    spans_constant: ClassVar[bool] = False
    """Whether it takes the place of the intercept."""
    needs_errors: ClassVar[bool] = True
    """Whether its coefficients need their part of the inverse Hessian."""

    is_curve: ClassVar[bool] = False
    """Whether it is drawn and tested as a function, which needs all of its covariance."""
    has_knots: ClassVar[bool] = False
    """Whether its numbers' bases are linear between their breaks, continuous, and flat beyond them."""

    @property
    def can_be_monotone(self) -> bool:
        return self.is_listed or self.is_curve

    def penalties(self, columns: Array) -> list[TermPenalty]:
        """`columns` are the model's, as the cells of its factors × the columns of its numbers."""
        return []

    def ridge(self, cells: int) -> Array | None:
        """The strength on each of its columns, if that is settled before the fit. Infinity holds one at 0.

        `cells` are those of its factors.
        """
        return None

    def fits(self, variables: Sequence[Variable]) -> bool:
        """Whether it could have been learned with these, its own. A stored model is checked by that."""
        return True


class Parametric(Term):
    """Numbers, factors, fixed bases and their interactions."""

    kind: Literal["parametric"] = "parametric"

    is_listed = True


class SpecialTerm(Term):
    """One that a function or sign of its own asks for."""

    functions: ClassVar[tuple[str, ...]]

    @classmethod
    def check(cls, special: Special) -> None:
        """Refuse what is wrong with it as written."""

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        raise NotImplementedError

    @classmethod
    def learn_terms(cls, special: Special, learner: Learner) -> list[Self]:
        return [cls.learn(special, learner)]
