"""R's formula notation, through a closed grammar: nothing in a formula is ever run."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from glm_engine.data.columns import Label, plain_label
from glm_engine.design.expression import FUNCTIONS, Expression
from glm_engine.errors import InputError, quote, suggestion

T = TypeVar("T")
_MAX_LENGTH = 200_000
_MAX_DEPTH = 40
_MAX_ORDER = 12
_MAX_WIDTH = 100
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>(?:[^\W\d]|\.(?=[\w.]))[\w.]*)
      | `(?P<quoted>[^`]*)`
      | "(?P<text>[^"]*)" | '(?P<single>[^']*)'
      | (?P<sign>\*\*|[-+*/:^~.,=()\[\]])""",
    re.VERBOSE,
)
# The arguments that each function takes after its first, in order.
_ARGUMENTS = {
    "C": ("ref",),
    "cut": ("breaks",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "ns": ("df", "knots"),
}
_TRUTHS = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


@dataclass(frozen=True)
class Variable:
    """One factor of a term, as written. With no function, the column's type says whether it is a number."""

    name: str
    expression: Expression = field(compare=False)
    function: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(column: str, function: str | None = None) -> "Variable":
        return Variable(column, Expression(op="column", column=column), function)


Term = frozenset[Variable]


class Formula(NamedTuple):
    target: list[str]
    terms: list[tuple[Variable, ...]]
    intercept: bool | None
    swept: list[str]
    """The columns that came in through `.`, not by name."""


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def parse(text: str, unused: Sequence[str], max_terms: int) -> Formula:
    """`unused` holds the columns with no other role, for which `.` stands."""
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The formula is longer than {_MAX_LENGTH} characters. Use `.` or `features`.")
    return _Parser(text, unused, max_terms).formula()


class _Parser:
    def __init__(self, text: str, unused: Sequence[str], max_terms: int) -> None:
        self.text, self.unused, self.max_terms = text, list(unused), max_terms
        self.tokens = list(self._scan())
        self.at = self.depth = 0
        self.budget = 50 * max_terms
        self.intercept: bool | None = None
        self.appearance: dict[Variable, int] = {}
        self.named: set[str] = set()

    def formula(self) -> Formula:
        target = self._target()
        self.unused = [name for name in self.unused if name not in target]
        self._expect("~")
        terms = self._sum(top=True)
        if self._next.kind != "end":
            raise self._error("expected `+`, `-`, `:` or `*`")
        ordered = [tuple(sorted(term, key=self.appearance.__getitem__)) for term in sorted(terms, key=len)]
        swept = [term[0].name for term in ordered if len(term) == 1 and term[0].name not in self.named]
        return Formula(target, ordered, self.intercept, swept)

    def _target(self) -> list[str]:
        if self._next.text == "cbind" and self.tokens[self.at + 1].text == "(":
            self.at += 2
            return self._list(self._name, ")")
        name = self._name()
        if self._next.text == "(":
            raise self._error("the target must be a column; use a `link`, or transform the column beforehand")
        return [name]

    # Terms, from the loosest operator to the tightest.

    def _sum(self, top: bool = False) -> list[Term]:
        terms: dict[Term, None] = {}
        sign = self._take("+", "-") or "+"
        while sign:
            if top and self._next.kind == "number" and self._next.text in ("0", "1"):
                self.intercept = (self._advance().text == "1") == (sign == "+")
            else:
                for term in self._product():
                    terms.setdefault(term) if sign == "+" else terms.pop(term, None)
            self._count(len(terms), 0)
            sign = self._take("+", "-")
        return list(terms)

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while sign := self._take("*", "/"):
            right = self._interaction()
            nested = [frozenset().union(*terms)]
            more = right + self._cross(terms, right) if sign == "*" else self._cross(nested, right)
            terms = list(dict.fromkeys(terms + more))
            self._count(len(terms), len(terms))
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._power()
        while self._take(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._atom()
        if self._take("^", "**"):
            if len(base) == 1:
                raise self._error("`^` crosses terms; write I(x^2) for a power", back=1)
            for _ in range(self._whole(self._number(), "the power", _MAX_ORDER) - 1):
                terms = self._cross(base, terms)
        return terms

    def _atom(self) -> list[Term]:
        if self._take("("):
            return self._nested(self._sum)
        if self._take("."):
            self._count(len(self.unused), len(self.unused))
            variables = [Variable.of(name) for name in self.unused]
        else:
            variables = [self._variable()]
            self.named.add(variables[0].name)
        for variable in variables:
            self.appearance.setdefault(variable, len(self.appearance))
        return [frozenset([variable]) for variable in variables]

    def _cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        self._count(0, len(left) * len(right))
        terms = list(dict.fromkeys(a | b for a in left for b in right))
        if any(len(term) > _MAX_ORDER for term in terms):
            raise self._error(f"a term joins more than {_MAX_ORDER} variables", back=1)
        self._count(len(terms), 0)
        return terms

    def _count(self, terms: int, work: int) -> None:
        self.budget -= work
        if terms > self.max_terms or self.budget < 0:
            raise self._error(f"it expands to more than the limit of {self.max_terms} terms", back=1)

    # Variables.

    def _variable(self) -> Variable:
        first = self._next
        name = self._name()
        if first.kind == "quoted" or not self._take("("):
            return Variable.of(name)
        function = "C" if name in ("factor", "as.factor") else name
        if function not in (known := [*_ARGUMENTS, *FUNCTIONS, "I"]):
            hint = " Use the field `offset` or `exposure`." if name == "offset" else suggestion(name, known)
            raise self._error(f"there is no function {quote(name)}", back=2, hint=hint)
        inner = self._arithmetic()
        if not any(True for _ in inner.columns()):
            raise self._error(f"{name}() needs a column", back=1)
        arguments = self._arguments(function)
        if function == "C":
            if inner.op != "column":
                raise self._error(f"{name}() takes a column, not a calculation", back=1)
            return Variable(inner.column, inner, "C", arguments)
        if function in FUNCTIONS:
            inner, function = Expression.model_validate({"op": function, "operands": [inner]}), "I"
        written = self.text[first.start : self.tokens[self.at - 1].end]
        return Variable(_tidy(written), inner, function, arguments)

    def _arguments(self, function: str) -> dict[str, Any]:
        names = _ARGUMENTS.get(function, ())
        arguments: dict[str, Any] = {}
        while self._take(","):
            free = [name for name in names if name not in arguments]
            keyword = self._next.kind == "name" and self.tokens[self.at + 1].text == "="
            name = self._next.text if keyword else next(iter(free), "")
            if name not in free:
                raise self._error(f"{function}() takes a column{''.join(f', `{name}`' for name in names)} and no more")
            self.at += 2 * keyword
            arguments[name] = self._argument(name)
        if function in ("cut", "poly") and names[0] not in arguments:
            raise self._error(f"{function}() needs `{names[0]}`")
        self._expect(")")
        least = arguments.get("degree", 3) if function == "bs" else 1
        if arguments.get("df", least) < least or {"df", "knots"} <= arguments.keys():
            raise self._error(f"{function}() needs either `knots`, or a `df` of at least {least}", back=1)
        return arguments

    def _argument(self, name: str) -> Label | bool | list[float]:
        if name == "ref":
            return self._advance().text if self._next.kind in ("text", "single") else plain_label(self._number())
        if name == "raw":
            if self._next.text not in _TRUTHS:
                raise self._error("expected TRUE or FALSE")
            return _TRUTHS[self._advance().text]
        if name in ("df", "degree"):
            return self._whole(self._number(), f"`{name}`", _MAX_WIDTH if name == "df" else 20)
        r_style = self._next.text == "c"
        self.at += r_style
        self._expect("(" if r_style else "[")
        points = self._list(self._number, ")" if r_style else "]")
        if len(points) > 10 * _MAX_WIDTH or any(a >= b for a, b in pairwise(points)):
            raise self._error(f"`{name}` must be at most {10 * _MAX_WIDTH} increasing numbers", back=1)
        return points

    # Arithmetic inside a function.

    def _arithmetic(self, signs: tuple[str, ...] = ("+", "-")) -> Expression:
        def operand() -> Expression:
            return self._arithmetic(("*", "/")) if "+" in signs else self._signed()

        depth, value = self.depth, operand()
        while sign := self._take(*signs):
            self._descend()
            value = Expression.model_validate({"op": sign, "operands": [value, operand()]})
        self.depth = depth
        return value

    def _signed(self) -> Expression:
        if self._take("-"):
            return Expression(op="-", operands=(Expression(op="number"), self._nested(self._signed, None)))
        value = self._operand()
        if self._take("^", "**"):
            return Expression(op="^", operands=(value, self._nested(self._signed, None)))
        return value

    def _operand(self) -> Expression:
        if self._next.kind == "number":
            return Expression(op="number", number=self._number())
        if self._take("("):
            return self._nested(self._arithmetic)
        name = self._name()
        if not self._take("("):
            return Expression(op="column", column=name)
        if name not in (*FUNCTIONS, "I"):
            raise self._error(f"only {', '.join(FUNCTIONS)} can be used in a calculation", back=2)
        inner = self._nested(self._arithmetic)
        return inner if name == "I" else Expression.model_validate({"op": name, "operands": [inner]})

    # Tokens.

    def _scan(self) -> Iterable[_Token]:
        at, spaces = 0, re.compile(r"\s*")
        while (at := spaces.match(self.text, at).end()) < len(self.text):  # type: ignore[union-attr]
            if not (found := _TOKEN.match(self.text, at)):
                unclosed = self.text[at] in "`\"'"
                raise _located(self.text, at, "a quote is not closed" if unclosed else "this sign has no meaning here")
            yield _Token(str(found.lastgroup), found[str(found.lastgroup)], at, found.end())
            at = found.end()
        yield from [_Token("end", "", at, at)] * 2

    @property
    def _next(self) -> _Token:
        return self.tokens[self.at]

    def _advance(self) -> _Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def _take(self, *signs: str) -> str:
        return self._advance().text if self._next.kind == "sign" and self._next.text in signs else ""

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._error(f"expected `{sign}`")

    def _name(self) -> str:
        if self._next.kind not in ("name", "quoted"):
            raise self._error("expected a column", hint=" Put a name with spaces or signs in back quotes.")
        return self._advance().text

    def _number(self) -> float:
        sign = -1 if self._take("-") else 1
        if self._next.kind != "number" or float(self._next.text) == float("inf"):
            raise self._error("expected a finite number")
        return sign * float(self._advance().text)

    def _whole(self, number: float, what: str, most: int) -> int:
        if number != int(number) or not 1 <= number <= most:
            raise self._error(f"{what} must be a whole number from 1 to {most}", back=1)
        return int(number)

    def _list(self, item: Callable[[], Any], close: str) -> list[Any]:
        items = [item()]
        while self._take(","):
            items.append(item())
        self._expect(close)
        return items

    def _nested(self, rule: Callable[[], T], close: str | None = ")") -> T:
        self._descend()
        value = rule()
        if close:
            self._expect(close)
        self.depth -= 1
        return value

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise self._error(f"it nests deeper than {_MAX_DEPTH} levels")

    def _error(self, problem: str, back: int = 0, hint: str = "") -> InputError:
        return _located(self.text, self.tokens[self.at - back].start, problem, hint)


def _located(text: str, at: int, problem: str, hint: str = "") -> InputError:
    place = f"at {quote(text[at : at + 20])}" if at < len(text) else "its end"
    return InputError(f"The formula fails at position {at} ({place}): {problem}.{hint}")


def _tidy(written: str) -> str:
    """One spelling for a call, however it was spaced, so that equal terms are one term."""
    pieces = re.split(r"(`[^`]*`)", written)
    pieces[::2] = [re.sub(r"\s+", "", piece).replace(",", ", ").replace("**", "^") for piece in pieces[::2]]
    return "".join(pieces)
