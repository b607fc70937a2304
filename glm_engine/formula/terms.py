"""From a formula to its target and terms."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from glm_engine.errors import InputError, quote
from glm_engine.formula.auto import AUTO, read_auto, with_columns
from glm_engine.formula.binding import TRUTHS
from glm_engine.formula.calls import MAX_LENGTH, Call, read_call
from glm_engine.formula.specials import ABSORBED, CORRELATED, INDEPENDENT, Special, joined, read_function, read_groups
from glm_engine.formula.syntax import COMPARISONS
from glm_engine.formula.target import read_target
from glm_engine.formula.tokens import Tokens

_MAX_ORDER = 12
_CONDITIONS = (*COMPARISONS, "&", "!")
# lme4's names for a random effect's covariance.
_STRUCTURES = {"us": CORRELATED, "diag": INDEPENDENT, "cs": CORRELATED, "ar1": CORRELATED}
LONE = "lone"
"""Marks the random effect of `y ~ 1 | g`, which has no parentheses."""
_LONE_OFFSET = "offset() is added as a term of its own, outside parentheses"
Product = frozenset[Any]
"""Of calls, or one special alone."""


class Formula(NamedTuple):
    target: list[Call]
    terms: list[tuple[Call, ...]]
    intercept: bool | None
    swept: list[str]
    """The columns that came in through `.`, not by name."""
    specials: list[Special]
    offsets: Sequence[str] = ()
    """Each as it is written, such as `offset(log(t))`."""


def parse(
    text: str, names: Sequence[str], unused: Sequence[str], max_terms: int, functions: Collection[str]
) -> Formula:
    """`unused` holds the columns with no other role, for which `.` stands. `functions` are those of special terms."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is longer than {MAX_LENGTH} characters. Use `.` or `features`.")
    return _Parser(Tokens(text, frozenset(names)), unused, max_terms, functions).formula()


class _Parser:
    """Its rules run from the loosest operator to the tightest."""

    def __init__(self, tokens: Tokens, unused: Sequence[str], max_terms: int, functions: Collection[str]) -> None:
        self.functions = functions
        self.tokens, self.unused, self.max_terms = tokens, list(unused), max_terms
        self.budget = 50 * max_terms
        self.appearance: dict[Call, int] = {}
        self.named: set[str] = set()
        self.with_reference: dict[Call, Call] = {}
        self.offset_calls: list[Call] = []

    def formula(self) -> Formula:
        target = read_target(self.tokens)
        explained = {name for call in target for name in call.expression.columns()}
        self.unused = [name for name in self.unused if name not in explained]
        self.tokens.expect("~")
        start = self.tokens.at
        terms, intercept = self._sum()
        specials = [part for term in terms for part in term if isinstance(part, Special)]
        is_constant = intercept and self.tokens.at == start + 1
        if self.tokens.take("|"):
            specials += self._lone_effects() if is_constant and not self._next_holds("+", "^") else self._absorbed()
        if self.tokens.next.kind != "end":
            if self.tokens.next_sign == INDEPENDENT:
                raise self.tokens.error("a random effect stands in parentheses")
            raise self.tokens.unexpected("`+`, `-`, `:` or `*`")
        _refuse_repeats(specials)
        # A column that a special term uses has a role already, so `.` leaves it out.
        taken = {name for special in specials for call in special.calls() for name in call.expression.columns()}
        left_out = {*specials, *map(Call.of, taken - self.named)}
        written = {name for call in self.appearance for name in call.expression.columns()}
        written.update(name for call in self.offset_calls for name in call.columns)
        specials = with_columns(specials, self.unused, taken | written)
        ordered = self._ordered([term for term in terms if len(term) > 1 or term.isdisjoint(left_out)])
        ordered = [tuple(self.with_reference.get(variable, variable) for variable in term) for term in ordered]
        swept = [term[0].name for term in ordered if len(term) == 1 and term[0].name not in self.named]
        return Formula(
            target, ordered, intercept, swept, specials, [call.name for call in dict.fromkeys(self.offset_calls)]
        )

    def _ordered(self, terms: list[Product]) -> list[tuple[Call, ...]]:
        return [tuple(sorted(term, key=self.appearance.__getitem__)) for term in sorted(terms, key=len)]

    def _next_holds(self, *signs: str) -> bool:
        """Whether one of them is still to come, outside parentheses."""
        rest = [token.text for token in self.tokens.all[self.tokens.at :] if token.kind == "sign"]
        depths = accumulate((sign == "(") - (sign == ")") for sign in rest)
        return any(sign in signs and not depth for sign, depth in zip(rest, depths, strict=True))

    def _lone_effects(self) -> list[Special]:
        """In `y ~ 1 | g` absorbing would give only the groups' means, so it is read as lme4 reads it."""
        return [replace(effect, arguments={LONE: True}) for effect in self._random_effects(CORRELATED, [], True)]

    def _absorbed(self) -> list[Special]:
        found = [read_groups(self.tokens, ":", "^")]
        while self.tokens.take("+"):
            found.append(read_groups(self.tokens, ":", "^"))
            self._count(len(found), 1)
        if self.tokens.next.kind != "end":
            hint = " Varying slopes and instruments are not supported." * (self.tokens.next.text in ("[", "|", "~"))
            raise self.tokens.error("after `|` come only factors, joined by `+`, or by `^` for their cells", hint=hint)
        distinct = {frozenset(groups): groups for groups in found}
        return [Special(ABSORBED, joined(groups), groups=groups) for groups in distinct.values()]

    def _sum(self) -> tuple[list[Product], bool | None]:
        """Also says whether the intercept was asked for or left out."""
        intercept = None
        terms: dict[Product, None] = {}
        sign = self.tokens.take("+", "-") or "+"
        while sign:
            if self.tokens.next.kind == "number" and self.tokens.next.text in ("0", "1"):
                intercept = (self.tokens.advance().text == "1") == (sign == "+")
            elif sign == "+" and self.tokens.next_is_call("offset") and not self.tokens.depth:
                self.offset_calls.append(read_call(self.tokens))
                if self.tokens.next_sign in (":", "*", "/", "^"):
                    raise self.tokens.error(_LONE_OFFSET)
            else:
                for term in self._product():
                    terms.setdefault(term) if sign == "+" else terms.pop(term, None)
            self._count(len(terms), 0)
            sign = self.tokens.take("+", "-")
        return list(terms), intercept

    def _product(self) -> list[Product]:
        terms = self._within()
        while sign := self.tokens.take("*", "/"):
            right = self._within()
            nested = [frozenset().union(*terms)]
            more = right + self._cross(terms, right) if sign == "*" else self._cross(nested, right)
            terms = list(dict.fromkeys(terms + more))
            self._count(len(terms), len(terms))
        return terms

    def _within(self) -> list[Product]:
        terms = self._interaction()
        while self.tokens.take("%in%"):
            terms = self._cross(terms, [frozenset().union(*self._interaction())])
        return terms

    def _interaction(self) -> list[Product]:
        terms = self._power()
        while self.tokens.take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> list[Product]:
        terms = base = self._atom()
        if self.tokens.take("^", "**"):
            if len(base) == 1:
                raise self.tokens.error("`^` crosses terms; write I(x^2) for a power", back=1)
            for _ in range(self.tokens.whole(self.tokens.number(), "the power", _MAX_ORDER) - 1):
                terms = self._cross(base, terms)
        return terms

    def _atom(self) -> list[Product]:
        if not self._next_is_condition() and self.tokens.take("("):
            return self.tokens.nested(self._parenthesis)
        if self.tokens.next_is_call(*_STRUCTURES):
            structure = self.tokens.advance().text
            self.tokens.advance()
            return self.tokens.nested(lambda: self._parenthesis(structure))
        if self.tokens.next_is_call("offset"):
            raise self.tokens.error(_LONE_OFFSET)
        if self.tokens.next_is_call(AUTO):
            return [frozenset([read_auto(self.tokens)])]
        if self.tokens.next_is_call(*self.functions):
            return [frozenset([read_function(self.tokens)])]
        if self.tokens.take("."):
            self._count(len(self.unused), len(self.unused))
            variables = [Call.of(name) for name in self.unused]
        else:
            variables = [read_call(self.tokens)]
            self.named.add(variables[0].name)
            self._note_reference(variables[0])
        for variable in variables:
            self.appearance.setdefault(variable, len(self.appearance))
        return [frozenset([variable]) for variable in variables]

    def _next_is_condition(self) -> bool:
        """As in R, a comparison in parentheses needs no I()."""
        depth, at, tokens = 0, self.tokens.at, self.tokens.all
        while tokens[at].kind != "end":
            sign = tokens[at].text if tokens[at].kind == "sign" else ""
            depth, at = depth + (sign == "(") - (sign == ")"), at + 1
            if depth < 1 or (depth == 1 and sign in _CONDITIONS):
                return depth == 1
        return False

    def _parenthesis(self, structure: str = "") -> list[Product]:
        """Some terms or, with a bar, a random effect."""
        terms, intercept = self._sum()
        if not (bar := self.tokens.take(CORRELATED, INDEPENDENT)):
            if structure:
                raise self.tokens.unexpected("`|`")
            if intercept is not None:
                raise self.tokens.error("0 and 1 stand outside parentheses, or before `|`", back=1)
            return terms
        if any(isinstance(part, Special) for term in terms for part in term) or (intercept is False and not terms):
            raise self.tokens.error("a random effect needs 1 or ordinary terms before its bar", back=1)
        effects = self._random_effects(_STRUCTURES.get(structure, bar), terms, intercept is not False)
        if structure not in ("", "us"):
            effects = self._structured(effects, structure)
        if self.tokens.next.text != ")":
            raise self.tokens.error("expected `)`, `:` or `/`", hint=" Write crossed groups as (1 | a) + (1 | b).")
        return [frozenset([effect]) for effect in effects]

    def _structured(self, effects: list[Special], structure: str) -> list[Special]:
        """From before any `hom`. As in lme4, only ar1() has one variance by default."""
        is_equal = structure == "ar1"
        if self.tokens.take(","):
            if [token.text for token in self.tokens.all[self.tokens.at : self.tokens.at + 2]] != ["hom", "="]:
                raise self.tokens.error("expected hom=TRUE or hom=FALSE")
            self.tokens.at += 2
            if self.tokens.next.text not in TRUTHS:
                raise self.tokens.error("expected TRUE or FALSE")
            is_equal = TRUTHS[self.tokens.advance().text]
        pattern = None if structure == "diag" else structure
        arguments = {"pattern": pattern, "equal_variances": is_equal}
        return [replace(effect, name=(pattern or "") + effect.name, arguments=arguments) for effect in effects]

    def _random_effects(self, bar: str, terms: list[Product], intercept: bool) -> list[Special]:
        """From after the bar. `a/b` stands for the groups a and a:b."""
        nested = [read_groups(self.tokens, ":")]
        while self.tokens.take("/"):
            nested.append(tuple(dict.fromkeys(nested[-1] + read_groups(self.tokens, ":"))))
            self._count(len(nested), len(nested[-1]))
        products = tuple(self._ordered(terms))
        slopes = " + ".join(([] if intercept else ["0"]) + [joined(product) for product in products]) or "1"
        return [
            Special(bar, f"({slopes} {bar} {joined(groups)})", groups=groups, intercept=intercept, products=products)
            for groups in nested
        ]

    def _note_reference(self, variable: Call) -> None:
        """A factor has one reference level and one order, whichever term gives them."""
        if variable.function != "C" or not variable.arguments:
            return
        if self.with_reference.setdefault(variable, variable).arguments != variable.arguments:
            problem = f"{quote(variable.name)} has another `ref` or other `levels` already; give it one"
            raise self.tokens.error(problem, back=2)

    def _cross(self, left: list[Product], right: list[Product]) -> list[Product]:
        self._count(0, len(left) * len(right))
        terms = list(dict.fromkeys(a | b for a in left for b in right))
        if any(len(term) > 1 and Special in map(type, term) for term in terms):
            problem = (
                "a smooth, a random effect, auto() or words() cannot be crossed; "
                "for the first two, write s(x, by=g), te(x, z) or (x | g)"
            )
            raise self.tokens.error(problem, back=1)
        if any(len(term) > _MAX_ORDER for term in terms):
            raise self.tokens.error(f"a term joins more than {_MAX_ORDER} variables", back=1)
        self._count(len(terms), 0)
        return terms

    def _count(self, terms: int, work: int) -> None:
        self.budget -= work
        if terms > self.max_terms or self.budget < 0:
            raise self.tokens.error(f"it expands to more than the limit of {self.max_terms} terms", back=1)


def _refuse_repeats(specials: list[Special]) -> None:
    owners: dict[Any, Special] = {}
    for special in specials:
        for effect in special.effects:
            if (owner := owners.setdefault(effect, special)) is not special:
                hint = " A random slope alone is written (0 + x | g)." if owner.products or special.products else ""
                raise InputError(
                    f"{quote(owner.name)} and {quote(special.name)} hold the same effect, so nothing could tell them "
                    f"apart. Keep it in one of them.{hint}"
                )
