"""Terms that stand alone: smooths, random effects and absorbed factors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from glm_engine.errors import quote
from glm_engine.formula.binding import BASES, TRUTHS
from glm_engine.formula.calls import Call, read_calculation, read_call
from glm_engine.formula.tokens import Tokens

CORRELATED, INDEPENDENT, ABSORBED = "|", "||", "after |"
_MOST_STEPS = 1000


@dataclass(frozen=True)
class Special:
    function: str
    """A function's name, or one of the three above."""
    name: str
    numbers: tuple[Call, ...] = ()
    by: Call | None = None
    groups: tuple[Call, ...] = ()
    """The factors whose combinations are the groups."""
    intercept: bool = True
    products: tuple[tuple[Call, ...], ...] = ()
    """A random effect's slopes, or columns of which only the rows can tell whether they are factors."""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def effects(self) -> list[tuple[str, frozenset[Call], frozenset[Call]]]:
        """What it adds to a model. No two terms may add the same, since nothing could tell them apart."""
        if self.function not in (CORRELATED, INDEPENDENT):
            calls = frozenset(chain(self.numbers, self.groups, *self.products))
            return [(self.function, calls, frozenset([self.by] if self.by else []))]
        products = [()] * self.intercept + list(self.products)
        return [(CORRELATED, frozenset(self.groups), frozenset(product)) for product in products]

    def calls(self) -> Iterator[Call]:
        yield from (*self.numbers, *([self.by] if self.by else []), *self.groups)
        for product in self.products:
            yield from product


def read_function(tokens: Tokens) -> Special:
    """Such as `s(x, k=20)`. Its kind of term judges the arguments."""
    function = tokens.name()
    numbers: list[Call] = []
    arguments: dict[str, Any] = {}
    tokens.expect("(")
    while not (numbers or arguments) or tokens.take(","):
        if not tokens.next_is_keyword:
            numbers.append(read_calculation(tokens, f"{function}() takes columns, then named arguments such as k=20"))
        elif (keyword := tokens.next.text) in arguments:
            raise tokens.error(f"{quote(keyword)} is given twice")
        else:
            tokens.at += 2
            if keyword == "by" and tokens.next_is_call("ordered", "as.ordered"):
                hint = ' For one level\'s difference from s(x), write by=I(g == "b").'
                raise tokens.error("every level of `by` has a curve here, the first too, so write by=g", hint=hint)
            arguments[keyword] = read_call(tokens) if keyword == "by" else _argument(tokens, keyword)
    tokens.expect(")")
    arguments = {keyword: value for keyword, value in arguments.items() if value is not None}  # NA is the default.
    if not numbers:
        raise tokens.error(f"{function}() needs a column", back=1)
    name, by = f"{function}({', '.join(call.name for call in numbers)})", arguments.pop("by", None)
    if arguments.get("bs") == "fs" and function == "s":
        if len(numbers) != 2 or by:
            raise tokens.error('bs="fs" takes a number and then a factor, as in s(x, g, bs="fs")', back=1)
        by = numbers.pop().as_factor()
        name = f"s({numbers[0].name})"
    if arguments.get("bs") == "sz" and function == "s":
        if len(numbers) < 2 or by:
            raise tokens.error('bs="sz" takes factors and numbers but no `by`, as in s(g, x, bs="sz")', back=1)
        return Special(function, name, products=(_of_either_kind(numbers),), arguments=arguments)
    if arguments.get("bs") != "re":
        return Special(function, name, tuple(numbers), by, arguments=arguments)
    if len(arguments) > 1 or by:
        raise tokens.error('bs="re" takes columns and no more; write a slope as s(g, x, bs="re")', back=1)
    if len(numbers) > 1:  # Only the rows can tell which of them are groups, and which are slopes.
        return Special(CORRELATED, name, intercept=False, products=(_of_either_kind(numbers),))
    return Special(CORRELATED, name, groups=(numbers[0].as_factor(),))


def _of_either_kind(calls: list[Call]) -> tuple[Call, ...]:
    """A plain column is a number or a factor as its type says."""
    return tuple(dict.fromkeys(Call.of(call.expression.column) if call.is_column else call for call in calls))


def read_groups(tokens: Tokens, *signs: str) -> tuple[Call, ...]:
    """Factors joined by one of these signs. A column of numbers is taken as labels."""
    groups = []
    while True:
        call = read_call(tokens)
        if call.function in BASES:
            raise tokens.error("groups are named by a column or a factor, such as cut(x, 5)", back=1)
        groups.append(call.as_factor())
        if not tokens.take(*signs):
            return tuple(dict.fromkeys(groups))


def joined(groups: tuple[Call, ...]) -> str:
    return ":".join(call.name for call in groups)


def _even_steps(tokens: Tokens) -> list[float]:
    """seq(0, 1, length=10)"""
    tokens.at += 2
    start = tokens.number()
    tokens.expect(",")
    stop = tokens.number()
    if not (tokens.take(",") and tokens.next_is_keyword and tokens.next.text in ("length", "length.out")):
        raise tokens.error("expected `length`, as in seq(0, 1, length=10)")
    tokens.at += 2
    count = tokens.whole(tokens.number(), "`length`", _MOST_STEPS)
    tokens.expect(")")
    return [start + (stop - start) * at / (count - 1) for at in range(count - 1)] + [stop]


def _argument(tokens: Tokens, keyword: str) -> Any:
    if keyword == "xt":
        raise tokens.error('there is no `xt`. Leave it out: "fs" and "sz" are made of thin plate splines', back=2)
    if not (keyword == "m" and tokens.next_is_call("list")):
        return _value(tokens)
    # A tensor's m=list(c(2, 1), 2) has an entry for each margin.
    tokens.at += 2
    return tuple(tokens.several(lambda: _value(tokens), ")"))


def _value(tokens: Tokens, may_be_list: bool = True) -> Any:
    if tokens.next.kind in ("text", "single"):
        return tokens.advance().text
    if tokens.next.text in TRUTHS:
        return TRUTHS[tokens.advance().text]
    if tokens.next.text == "NA":
        tokens.advance()
        return None
    if may_be_list and tokens.next_is_call("seq"):
        return _even_steps(tokens)
    if tokens.next.kind == "name" and not tokens.next_is_call("c"):
        raise tokens.error('expected a number, or text in quotes such as "cr"')
    if not (may_be_list and tokens.next.text in ("c", "[")):
        return tokens.number()
    r_style = tokens.next.text == "c"
    tokens.at += r_style
    tokens.expect("(" if r_style else "[")
    values = tokens.several(lambda: _value(tokens, may_be_list=False), ")" if r_style else "]")
    return values if len(values) > 1 else values[0]
