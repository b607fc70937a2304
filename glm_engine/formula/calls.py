"""One variable of a formula, as written: a column, or a call such as `bs(x, df=5)`."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from glm_engine.data.columns import Label, plain_label
from glm_engine.errors import quote, suggestion
from glm_engine.formula.arithmetic import arithmetic
from glm_engine.formula.expression import FUNCTIONS, Expression
from glm_engine.formula.tokens import Tokens

_MAX_WIDTH = 100
# The arguments that each function takes after its first, in order.
_ARGUMENTS = {
    "C": ("ref",),
    "cut": ("breaks",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "ns": ("df", "knots"),
}
TRUTHS = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


@dataclass(frozen=True)
class Call:
    """One factor of a term, as written. With no function, the column's type says whether it is a number."""

    name: str
    expression: Expression = field(compare=False)
    function: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(column: str, function: str | None = None) -> "Call":
        return Call(column, Expression(op="column", column=column), function)


def read_call(tokens: Tokens) -> Call:
    first = tokens.next
    name = tokens.name()
    if first.kind == "quoted" or not tokens.take("("):
        return Call.of(name)
    function = "C" if name in ("factor", "as.factor") else name
    if function not in (known := [*_ARGUMENTS, *FUNCTIONS, "I"]):
        hint = " Use the field `offset` or `exposure`." if name == "offset" else suggestion(name, known)
        raise tokens.error(f"there is no function {quote(name)}", back=2, hint=hint)
    inner = arithmetic(tokens)
    if not any(True for _ in inner.columns()):
        raise tokens.error(f"{name}() needs a column", back=1)
    arguments = _arguments(tokens, function)
    if function == "C":
        if inner.op != "column":
            raise tokens.error(f"{name}() takes a column, not a calculation", back=1)
        return Call(inner.column, inner, "C", arguments)
    if function in FUNCTIONS:
        inner, function = Expression.model_validate({"op": function, "operands": [inner]}), "I"
    written = tokens.text[first.start : tokens.all[tokens.at - 1].end]
    return Call(tidy(written), inner, function, arguments)


def read_calculation(tokens: Tokens, if_constant: str) -> Call:
    """A number that is worked out from columns. `if_constant` is the problem with one that has none."""
    start, expression = tokens.next.start, arithmetic(tokens)
    if not any(True for _ in expression.columns()):
        raise tokens.error(if_constant, back=1)
    written = tidy(tokens.text[start : tokens.all[tokens.at - 1].end])
    return Call(expression.column if expression.op == "column" else written, expression, "I")


def _arguments(tokens: Tokens, function: str) -> dict[str, Any]:
    names = _ARGUMENTS.get(function, ())
    arguments: dict[str, Any] = {}
    while tokens.take(","):
        free = [name for name in names if name not in arguments]
        keyword = tokens.next_is_keyword
        name = tokens.next.text if keyword else next(iter(free), "")
        if name not in free:
            raise tokens.error(f"{function}() takes a column{''.join(f', `{name}`' for name in names)} and no more")
        tokens.at += 2 * keyword
        arguments[name] = _argument(tokens, name)
    if function in ("cut", "poly") and names[0] not in arguments:
        raise tokens.error(f"{function}() needs `{names[0]}`")
    tokens.expect(")")
    least = arguments.get("degree", 3) if function == "bs" else 1
    if arguments.get("df", least) < least or {"df", "knots"} <= arguments.keys():
        raise tokens.error(f"{function}() needs either `knots`, or a `df` of at least {least}", back=1)
    return arguments


def _argument(tokens: Tokens, name: str) -> Label | bool | list[float]:
    if name == "ref":
        return tokens.advance().text if tokens.next.kind in ("text", "single") else plain_label(tokens.number())
    if name == "raw":
        if tokens.next.text not in TRUTHS:
            raise tokens.error("expected TRUE or FALSE")
        return TRUTHS[tokens.advance().text]
    if name in ("df", "degree"):
        return tokens.whole(tokens.number(), f"`{name}`", _MAX_WIDTH if name == "df" else 20)
    r_style = tokens.next.text == "c"
    tokens.at += r_style
    tokens.expect("(" if r_style else "[")
    points = tokens.several(tokens.number, ")" if r_style else "]")
    if len(points) > 10 * _MAX_WIDTH or any(a >= b for a, b in pairwise(points)):
        raise tokens.error(f"`{name}` must be at most {10 * _MAX_WIDTH} increasing numbers", back=1)
    return points


def tidy(written: str) -> str:
    """One spelling for a call, however it was spaced, so that equal terms are one term."""
    pieces = re.split(r"(`[^`]*`)", written)
    pieces[::2] = [re.sub(r"\s+", "", piece).replace(",", ", ").replace("**", "^") for piece in pieces[::2]]
    return "".join(pieces)
