"""From a formula to its target and terms."""

from collections.abc import Sequence
from typing import NamedTuple

from glm_engine.errors import InputError, quote
from glm_engine.formula.tokens import Tokens
from glm_engine.formula.variables import Variable, read_variable

_MAX_LENGTH = 200_000
_MAX_ORDER = 12
Term = frozenset[Variable]


class Formula(NamedTuple):
    target: list[str]
    terms: list[tuple[Variable, ...]]
    intercept: bool | None
    swept: list[str]
    """The columns that came in through `.`, not by name."""


def parse(text: str, unused: Sequence[str], max_terms: int) -> Formula:
    """`unused` holds the columns with no other role, for which `.` stands."""
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The formula is longer than {_MAX_LENGTH} characters. Use `.` or `features`.")
    return _Parser(text, unused, max_terms).formula()


class _Parser:
    """Its rules run from the loosest operator to the tightest."""

    def __init__(self, text: str, unused: Sequence[str], max_terms: int) -> None:
        self.tokens, self.unused, self.max_terms = Tokens(text), list(unused), max_terms
        self.budget = 50 * max_terms
        self.intercept: bool | None = None
        self.appearance: dict[Variable, int] = {}
        self.named: set[str] = set()
        self.with_reference: dict[Variable, Variable] = {}

    def formula(self) -> Formula:
        target = self._target()
        self.unused = [name for name in self.unused if name not in target]
        self.tokens.expect("~")
        terms = self._sum(top=True)
        if self.tokens.next.kind != "end":
            raise self.tokens.error("expected `+`, `-`, `:` or `*`")
        ordered = [tuple(sorted(term, key=self.appearance.__getitem__)) for term in sorted(terms, key=len)]
        ordered = [tuple(self.with_reference.get(variable, variable) for variable in term) for term in ordered]
        swept = [term[0].name for term in ordered if len(term) == 1 and term[0].name not in self.named]
        return Formula(target, ordered, self.intercept, swept)

    def _target(self) -> list[str]:
        if self.tokens.next.text == "cbind" and self.tokens.all[self.tokens.at + 1].text == "(":
            self.tokens.at += 2
            return self.tokens.several(self.tokens.name, ")")
        name = self.tokens.name()
        if self.tokens.next.text == "(":
            raise self.tokens.error("the target must be a column; use a `link`, or transform the column beforehand")
        return [name]

    def _sum(self, top: bool = False) -> list[Term]:
        terms: dict[Term, None] = {}
        sign = self.tokens.take("+", "-") or "+"
        while sign:
            if top and self.tokens.next.kind == "number" and self.tokens.next.text in ("0", "1"):
                self.intercept = (self.tokens.advance().text == "1") == (sign == "+")
            else:
                for term in self._product():
                    terms.setdefault(term) if sign == "+" else terms.pop(term, None)
            self._count(len(terms), 0)
            sign = self.tokens.take("+", "-")
        return list(terms)

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while sign := self.tokens.take("*", "/"):
            right = self._interaction()
            nested = [frozenset().union(*terms)]
            more = right + self._cross(terms, right) if sign == "*" else self._cross(nested, right)
            terms = list(dict.fromkeys(terms + more))
            self._count(len(terms), len(terms))
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._power()
        while self.tokens.take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._atom()
        if self.tokens.take("^", "**"):
            if len(base) == 1:
                raise self.tokens.error("`^` crosses terms; write I(x^2) for a power", back=1)
            for _ in range(self.tokens.whole(self.tokens.number(), "the power", _MAX_ORDER) - 1):
                terms = self._cross(base, terms)
        return terms

    def _atom(self) -> list[Term]:
        if self.tokens.take("("):
            return self.tokens.nested(self._sum)
        if self.tokens.take("."):
            self._count(len(self.unused), len(self.unused))
            variables = [Variable.of(name) for name in self.unused]
        else:
            variables = [read_variable(self.tokens)]
            self.named.add(variables[0].name)
            self._note_reference(variables[0])
        for variable in variables:
            self.appearance.setdefault(variable, len(self.appearance))
        return [frozenset([variable]) for variable in variables]

    def _note_reference(self, variable: Variable) -> None:
        """A factor has one reference level, whichever term names it."""
        if "ref" not in variable.arguments:
            return
        if self.with_reference.setdefault(variable, variable).arguments["ref"] != variable.arguments["ref"]:
            raise self.tokens.error(f"{quote(variable.name)} has another `ref` already; give it one", back=2)

    def _cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        self._count(0, len(left) * len(right))
        terms = list(dict.fromkeys(a | b for a in left for b in right))
        if any(len(term) > _MAX_ORDER for term in terms):
            raise self.tokens.error(f"a term joins more than {_MAX_ORDER} variables", back=1)
        self._count(len(terms), 0)
        return terms

    def _count(self, terms: int, work: int) -> None:
        self.budget -= work
        if terms > self.max_terms or self.budget < 0:
            raise self.tokens.error(f"it expands to more than the limit of {self.max_terms} terms", back=1)
