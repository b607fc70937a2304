"""The functions of one row's numbers, each defined once for training, prediction, derivatives, ONNX and SQL.

A missing value is NaN, and a condition is 1, 0 or NaN. The exports spell out only the functions that have no
`definition`. Any other is written in terms of those, so a new function is one entry here.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glm_engine.formula.syntax import Syntax, read_syntax
from glm_engine.formula.tokens import Tokens

T = TypeVar("T")


class Function(NamedTuple):
    parameters: str
    """As R lists them."""
    definition: str = ""
    """In the language itself. Steps such as `a = …;` may come before the result."""
    compute: Callable[..., Any] | None = None
    """In NumPy, where there is no definition or this is quicker or more exact."""
    slopes: Callable[..., Sequence[Any]] | None = None
    """The derivative in each parameter. Default: that of the definition."""
    jumps: bool = False
    is_logical: bool = False

    @property
    def names(self) -> list[str]:
        return [parameter.partition("=")[0] for parameter in self.parameters.split(", ") if parameter]


def _smooth(compute: Callable[[Any], Any], slope: Callable[[Any], Any], definition: str = "") -> Function:
    return Function("x", definition, compute, lambda x: [slope(x)])


def _step(parameters: str, definition: str = "", compute: Any = None, is_logical: bool = False) -> Function:
    return Function(parameters, definition, compute, lambda *values: [0.0] * len(values), True, is_logical)


def _comparison(compare: np.ufunc, definition: str = "") -> Function:
    return _step("x, y", definition, lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, compare(x, y)), True)


def _logarithm(compute: np.ufunc, base: int) -> Function:
    """It is exact at whole powers, on which `floor` or a comparison may depend."""
    definition = f"y = log(x) / {math.log(base)}; n = floor(y + 0.5); ifelse({base}^n == x, n, y)"
    return _smooth(compute, lambda x: 1 / (x * math.log(base)), definition)


def _of_date(part: str) -> Function:
    """Neri and Schneider's calendar, whose year begins in March and whose months run from 3 to 14."""
    calendar = (
        "n = 4 * floor(t) + 2877875; century = n %/% 146097; m = 4 * ((n %% 146097) %/% 4) + 3; years = m %/% 1461;"
        "days = (m %% 1461) %/% 4; is_early = days >= 306; k = 5 * days + 461; month = k %/% 153 - 12 * is_early;"
    )
    return _step("t", calendar + part)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _power(x: Any, y: Any) -> Any:
    """NumPy makes 1 of NaN⁰, which would hide a missing value."""
    if np.ndim(y) == 0 and abs(y) > 0:
        return np.power(x, y)
    return np.where(np.isnan(x) | np.isnan(y), np.nan, np.power(x, y))


# R rounds to the nearer of the two neighbours as they are held in binary, and a tie to the even one.
_ROUND = (
    "p = 10^digits; n = floor(x * p); down = n / p; up = ceiling(x * p) / p;"
    "ifelse(x - down == up - x, ifelse(n %% 2, up, down), ifelse(x - down < up - x, down, up))"
)
# A time in days is rounded, and may so lie just before the full minute that it stands for.
_DAYS_SINCE_MIDNIGHT = "(t - floor(t) + 2e-16 * (abs(t) + 5))"

ARITHMETIC = {
    "+": Function("x, y", "", np.add, lambda x, y: [1.0, 1.0]),
    "-": Function("x, y", "", np.subtract, lambda x, y: [1.0, -1.0]),
    "*": Function("x, y", "", np.multiply, lambda x, y: [y, x]),
    "/": Function("x, y", "", np.divide, lambda x, y: [1 / y, -x / y / y]),
    "^": Function("x, y", "", _power, lambda x, y: [y * np.power(x, y - 1), np.power(x, y) * np.log(x)]),
    "abs": _smooth(np.abs, np.sign),
    "sqrt": _smooth(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "exp": _smooth(np.exp, np.exp),
    "log": _smooth(np.log, lambda x: 1 / x),
}
TIME_PARTS = {
    "year": _of_date("100 * century + years + is_early"),
    "quarter": _of_date("(month + 2) %/% 3"),
    "month": _of_date("month"),
    "day": _of_date("(k %% 153) %/% 5 + 1"),
    "yday": _of_date("ifelse(is_early, days - 305, days + 60 + (ifelse(years, years, century) %% 4 == 0))"),
    "weekday": _step("t", "(floor(t) + 3) %% 7 + 1"),
    "hour": _step("t", f"floor({_DAYS_SINCE_MIDNIGHT} * 24)"),
    "minute": _step("t", f"floor({_DAYS_SINCE_MIDNIGHT} * 1440) %% 60"),
}
FUNCTIONS = {
    **ARITHMETIC,
    "Inf": Function("", "", lambda: np.float64(np.inf), list),
    "NA": Function("", "", lambda: np.float64(np.nan), list),
    "log2": _logarithm(np.log2, 2),
    "log10": _logarithm(np.log10, 10),
    # Near 0, the ratio makes up for what is lost in rounding 1 + x.
    "log1p": _smooth(np.log1p, lambda x: 1 / (1 + x), "u = 1 + x; ifelse(u == 1, x, log(u) * (x / (u - 1)))"),
    "expm1": _smooth(np.expm1, np.exp, "ifelse(abs(x) < 1e-5, x * (1 + x * (0.5 + x / 6)), exp(x) - 1)"),
    "plogis": Function(
        "q", "e = exp(-abs(q)); ifelse(q < 0, e, 1) / (1 + e)", None, lambda q: [0.5 / (1 + np.cosh(q))]
    ),
    "qlogis": Function("p", "log(p / (1 - p))"),
    "sin": _smooth(np.sin, np.cos),
    "cos": _smooth(np.cos, lambda x: -np.sin(x), "1 - 2 * sin(x / 2) * sin(x / 2)"),
    "tan": Function("x", "sin(x) / cos(x)", np.tan),
    "asin": _smooth(np.arcsin, lambda x: 1 / np.sqrt(1 - x * x)),
    "acos": _smooth(np.arccos, lambda x: -1 / np.sqrt(1 - x * x)),
    "atan": _smooth(np.arctan, lambda x: 1 / (1 + x * x)),
    "sinh": Function("x", "(expm1(x) - expm1(-x)) / 2", np.sinh),
    "cosh": Function("x", "(exp(x) + exp(-x)) / 2", np.cosh),
    "tanh": _smooth(np.tanh, lambda x: np.cosh(x) ** -2.0, "e = expm1(-2 * abs(x)); -sign(x) * e / (2 + e)"),
    "asinh": _smooth(
        np.arcsinh, lambda x: 1 / np.hypot(x, 1), "sign(x) * log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))"
    ),
    "floor": _step("x", "", np.floor),
    "ceiling": _step("x", "-floor(-x)", np.ceil),
    "trunc": _step("x", "ifelse(x < 0, ceiling(x), floor(x))", np.trunc),
    "round": _step("x, digits=0", _ROUND),
    "sign": _step("x", "(0 < x) - (x < 0)", np.sign),
    "%/%": _step("x, y", "floor(x / y)"),
    "%%": Function("x, y", "x - floor(x / y) * y", jumps=True),
    "pmin": Function("x, y", "ifelse(x <= y, x, y)", np.minimum),
    "pmax": Function("x, y", "ifelse(y <= x, x, y)", np.maximum),
    "ifelse": Function("test, yes, no", "", _ifelse, lambda test, yes, no: [0.0, test != 0, test == 0]),
    "is.na": _step("x", "", lambda x: np.isnan(x) * 1.0, is_logical=True),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    "==": _comparison(np.equal),
    ">": _comparison(np.greater, "y < x"),
    ">=": _comparison(np.greater_equal, "y <= x"),
    "!=": _comparison(np.not_equal, "1 - (x == y)"),
    "!": _step("x", "x == 0", is_logical=True),
    # As in R, one side may settle the answer although the other is missing.
    "&": _step("x, y", "ifelse(is.na(x), ifelse(y, x, 0), ifelse(x, y != 0, 0))", is_logical=True),
    "|": _step("x, y", "ifelse(is.na(x), ifelse(y, 1, x), ifelse(x, 1, y != 0))", is_logical=True),
    "xor": _step("x, y", "(x == 0) != (y == 0)", is_logical=True),
    **TIME_PARTS,
}


def computed(name: str, values: Sequence[Any]) -> Any:
    compute = FUNCTIONS[name].compute
    return compute(*values) if compute else by_definition(name, values, computed, np.float64)


def by_definition(
    name: str, values: Sequence[T], apply: Callable[[str, Sequence[T]], T], constant: Callable[[float], T]
) -> T:
    """A function's definition, worked out in any kind of value: arrays, derivatives or an export's nodes."""
    known, steps = dict(zip(FUNCTIONS[name].names, values, strict=True)), _steps(name)

    def value(syntax: Syntax) -> T:
        if syntax.kind == "number":
            return constant(float(syntax.text))
        if syntax.kind == "call":
            return apply(syntax.text, list(map(value, syntax.operands)))
        if syntax.text not in known:
            known[syntax.text] = value(steps[syntax.text])
        return known[syntax.text]

    return value(steps[""])


@cache
def work_of(name: str) -> int:
    """About how many passes over the rows it makes."""
    passes = []

    def note(inner: str, operands: Sequence[None]) -> None:
        passes.append(work_of(inner))

    if FUNCTIONS[name].compute:
        return 1
    by_definition(name, [None] * len(FUNCTIONS[name].names), note, lambda number: None)
    return sum(passes)


@cache
def _steps(name: str) -> dict[str, Syntax]:
    """By name. The result has none."""
    named = (step.rpartition(" = ") for step in FUNCTIONS[name].definition.split(";"))
    return {own.strip(): read_syntax(Tokens(text)) for own, _, text in named}
