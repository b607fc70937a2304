"""One variable of a formula, as written: a column, or a call such as `bs(x, df=5)`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from glm_engine.data.table import require
from glm_engine.errors import InputError, suggestion
from glm_engine.formula.binding import BASES, FACTORS, arguments_of, bind, error_in
from glm_engine.formula.expression import Expression, Pending, column
from glm_engine.formula.syntax import Syntax, read_operand, read_syntax
from glm_engine.formula.tokens import Tokens

MAX_LENGTH = 200_000
_MAX_WIDTH, _MAX_DEGREE = 100, 20
_HAS_SIGNS = re.compile(r"[-+*/^()<>=!&|%`]|^\d+(\.?\d*|:\d+)$")
_BY_POSITION = "it chooses rows by a condition, not by position. Number them in a column, as in !(row %in% c(6, 16))"
# These only say how a column's levels are ordered, so the factor has the column's name.
_ORDERINGS = ("factor", "ordered", "relevel", "C")


@dataclass(frozen=True)
class Call:
    """One factor of a term, as written.

    `function` is "C" for a column of labels, "factor" for labels that are worked out, "I" for any other calculation,
    or one of `BASES`. With none, the column's type says whether it is a number.
    """

    name: str
    expression: Expression = field(compare=False)
    function: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(name: str, function: str | None = None) -> "Call":
        return Call(name, column(name), function)

    @property
    def columns(self) -> list[str]:
        """Also those from which its arguments are learned."""
        parts = [self.expression, *(value for value in self.arguments.values() if isinstance(value, Expression))]
        return list(dict.fromkeys(name for part in parts for name in part.columns()))

    @property
    def is_column(self) -> bool:
        return self.expression.op == "column"

    def as_factor(self) -> "Call":
        if self.function in ("C", "factor"):
            return self
        if self.is_column:
            return Call.of(self.expression.column, "C")
        return Call(self.name, Pending(op="C", operands=(self.expression, Pending(op="NULL"))), "factor")


def parse_calculation(text: str, columns: Collection[str], field: str = "expression") -> Call:
    """A request's field that names a column, or else holds a calculation on these columns. It is named by its text."""
    if text in columns or not _HAS_SIGNS.search(text):
        return Call.of(text)
    if len(text) > MAX_LENGTH:
        raise InputError(f"`{field}` is longer than {MAX_LENGTH} characters. Work it out beforehand, as a column.")
    try:
        tokens = Tokens(text, frozenset(columns), f"`{field}` is no column of the data, and as a calculation it")
        call = read_calculation(tokens, _BY_POSITION if field.endswith("where") else "it needs a column")
        if tokens.next.kind != "end":
            raise tokens.unexpected("an operator", " Put a name with spaces or signs in back quotes.")
        require(call.columns, list(columns))
    except InputError:
        if suggestion(text, columns):  # A slip in a name such as `price (net)`.
            require([text], list(columns))
        raise
    return Call(text, call.expression, "I")


def read_calculation(tokens: Tokens, if_constant: str) -> Call:
    """A value that is worked out from columns. `if_constant` is the problem with one that has none."""
    return calculation_of(read_syntax(tokens), tokens, if_constant)


def calculation_of(syntax: Syntax, tokens: Tokens, if_constant: str) -> Call:
    expression = column(syntax.text) if syntax.kind == "name" else bind(syntax, tokens)
    if next(expression.columns(), None) is None:
        raise error_in(syntax, tokens, if_constant)
    return Call(name_of(syntax, tokens), expression, "I")


def name_of(syntax: Syntax, tokens: Tokens) -> str:
    return syntax.text if syntax.kind in ("name", "quoted") else tokens.spelling(syntax.first, syntax.stop)


def read_call(tokens: Tokens) -> Call:
    """A column, a call, or a condition in parentheses."""
    if tokens.next_sign != "(" and not tokens.next_is_call(tokens.next.text):
        return Call.of(tokens.name())
    syntax = read_operand(tokens)
    if syntax.kind == "call" and syntax.text in BASES:
        return _basis(syntax, tokens)
    call = calculation_of(syntax, tokens, f"{syntax.text}() needs a column")
    op = call.expression.op
    if op not in (*FACTORS, "C") or syntax.text in ("I", "offset"):
        return call
    if op in ("C", "relevel") and call.expression.operands[1].op == "column":
        hint = " A factor is always coded against its reference level, so there are no other contrasts."
        raise error_in(syntax, tokens, '`ref` must be a level, such as 3 or "a"', hint)
    if plain := _ordered_column(call.expression):
        return plain
    if op == "interaction":
        return Call(call.name, call.expression, "factor")
    return Call(tokens.shortened(call.name, _factor_name(syntax, tokens)), call.expression, "factor")


def _ordered_column(expression: Expression) -> Call | None:
    """Such as `relevel(factor(g, levels=…), ref=…)`, which is still the column's own labels."""
    arguments = {}
    if expression.op in ("relevel", "C"):
        # To R's relevel(), a number is a position among the levels.
        name = "ref" if expression.op == "C" else "relevel"
        expression, arguments[name] = expression.operands
    if expression.op in ("factor", "ordered") and expression.operands[2].op == "NULL":
        expression, arguments["levels"] = expression.operands[:2]
    if expression.op != "column":
        return None
    given = {name: value for name, value in arguments.items() if value.op != "NULL"}
    return Call(expression.column, expression, "C", given)


def _factor_name(syntax: Syntax, tokens: Tokens) -> str:
    """Without the breaks and levels, which each coefficient's own level makes needless."""
    if syntax.kind != "call" or syntax.text.removeprefix("as.") not in (*_ORDERINGS, "cut"):
        return name_of(syntax, tokens)
    inner = _factor_name(_subject(syntax), tokens)
    return f"cut({inner})" if syntax.text == "cut" else inner


def _subject(syntax: Syntax) -> Syntax:
    """The argument `x`."""
    return min(syntax.operands, key=lambda argument: (argument.keyword != "x", bool(argument.keyword)))


def _basis(syntax: Syntax, tokens: Tokens) -> Call:
    function = syntax.text
    if (
        function == "poly"
        and sum(argument.kind == "name" and not argument.keyword for argument in syntax.operands[:2]) > 1
    ):
        hint = " Write poly(x, 2) + poly(z, 2) + x:z, with the degree as a number."
        raise error_in(syntax, tokens, "poly() takes one column", hint)
    inner, *values = arguments_of(syntax, BASES[function], tokens)
    if next(inner.columns(), None) is None:
        raise error_in(syntax, tokens, f"{function}() needs a column")
    names = [parameter.partition("=")[0] for parameter in BASES[function].split(", ")[1:]]
    arguments: dict[str, Any] = {name: own for name, own in zip(names, values, strict=True) if own.op != "NULL"}
    for name, most in (("df", _MAX_WIDTH), ("degree", _MAX_DEGREE)):
        if name in arguments:
            arguments[name] = tokens.whole(arguments[name].number, f"`{name}`", most)
    least = arguments["degree"] if function == "bs" else 1
    if arguments.get("df", least) < least or {"df", "knots"} <= arguments.keys():
        raise tokens.error(f"{function}() needs either `knots`, or a `df` of at least {least}", back=1)
    name = name_of(syntax, tokens)
    if "knots" in arguments or "Boundary.knots" in arguments:
        name = tokens.shortened(name, f"{function}({name_of(_subject(syntax), tokens)})")
    return Call(name, inner, function, arguments)
