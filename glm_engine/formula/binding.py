"""From syntax to an expression: which names are columns, which functions exist, and which argument is which."""

import math
from collections.abc import Sequence
from functools import cache

from glm_engine.errors import InputError, quote, suggestion
from glm_engine.formula.expression import Expression, Pending, call, column, constant
from glm_engine.formula.functions import FUNCTIONS
from glm_engine.formula.hints import FOR_FUNCTION
from glm_engine.formula.syntax import Syntax, read_syntax
from glm_engine.formula.tokens import Tokens

TRUTHS = dict.fromkeys(("TRUE", "True", "true", "T"), True) | dict.fromkeys(("FALSE", "False", "false", "F"), False)
STATISTICS = ("mean", "sd", "var", "median", "min", "max", "sum", "range")
FACTORS = ("factor", "ordered", "relevel", "cut", "interaction")
BASES = {
    "poly": "x, degree=1, raw=FALSE",
    "bs": "x, df=NULL, knots=NULL, degree=3, Boundary.knots=NULL",
    "ns": "x, df=NULL, knots=NULL, Boundary.knots=NULL",
}
# The parameters of the functions that need to know the columns' types, or to learn from the rows.
_PENDING = {
    **dict.fromkeys(STATISTICS, "x, na.rm=TRUE"),
    "quantile": "x, probs=0:4 / 4, na.rm=TRUE",
    "scale": "x, center=TRUE, scale=TRUE",
    "factor": "x, levels=NULL, labels=NULL, ordered=FALSE",
    "ordered": "x, levels=NULL, labels=NULL",
    "relevel": "x, ref",
    "C": "x, ref=NULL, base=NULL",
    "cut": "x, breaks, labels=NULL, include.lowest=FALSE, right=TRUE, dig.lab=NULL, ordered_result=TRUE, ref=NULL",
    "interaction": '..., sep=".", drop=TRUE',
    "as.numeric": "x",
    "as.integer": "x",
    "as.character": "x",
    "as.Date": "x",
    "c": "...",
    "seq": "from, to, by=NULL, length.out=NULL",
    ":": "from, to",
    "%in%": "x, table",
}
_PARAMETERS = {name: function.parameters for name, function in FUNCTIONS.items() if function.parameters} | _PENDING
_PARAMETERS |= {"I": "x", "offset": "x", "as.logical": "x", "log": "x, base=NULL", "pmin": "...", "pmax": "..."}
_PARAMETERS |= {"dummy": "f, levelsToKeep"}
_SYNONYMS = {"as.factor": "factor", "droplevels": "factor", "as.ordered": "ordered", "as.double": "as.numeric"}
_SYNONYMS |= {"unclass": "as.numeric"}
_CONSTANTS = {name: call("!", float(not truth)) for name, truth in TRUTHS.items()}
_CONSTANTS |= {"pi": constant(math.pi), "Inf": call("Inf"), "NA": call("NA"), "NULL": Pending(op="NULL")}


def bind(syntax: Syntax, tokens: Tokens) -> Expression:
    if syntax.kind == "number":
        return constant(float(syntax.text))
    if syntax.kind == "text":
        return Pending(op="text", text=syntax.text)
    if syntax.kind != "call":
        is_constant = syntax.kind == "name" and syntax.text in _CONSTANTS and syntax.text not in tokens.columns
        return _CONSTANTS[syntax.text] if is_constant else column(syntax.text)
    name = _SYNONYMS.get(syntax.text, syntax.text)
    if name == "factor" and any(argument.keyword == "ref" for argument in syntax.operands):
        name = "C"
    if name not in _PARAMETERS:
        known = (known for known in (*_PARAMETERS, *_SYNONYMS, *BASES) if known[0].isalpha())
        hint = FOR_FUNCTION.get(name) or suggestion(name, known) or " Add its result to the data, as a column."
        raise error_in(syntax, tokens, f"there is no function {quote(name)} here", hint)
    operands = arguments_of(syntax, _PARAMETERS[name], tokens)
    if name == "C":  # R's `base` is a position among the levels.
        x, ref, base = operands
        name, operands = ("C", [x, ref]) if base.op == "NULL" else ("relevel", [x, base])
    if name == "cut" and operands[-1].op != "NULL":
        name, operands = "C", [Pending(op="cut", operands=tuple(operands)), operands[-1]]
    if name in _PENDING:
        return Pending(op=name, operands=tuple(operands), text=tokens.all[syntax.first].text)
    return _applied(name, operands)


def arguments_of(syntax: Syntax, parameters: str, tokens: Tokens) -> list[Expression]:
    """In the parameters' order, matched as R does: by name or its beginning, and the rest by position."""
    defaults = _defaults(parameters)
    usage = f" It is {syntax.text}({parameters})."
    given: dict[str, list[Syntax]] = {}
    for argument in sorted(syntax.operands, key=lambda argument: not argument.keyword):
        free = [name for name in defaults if name not in given or name == "..."]
        fitting = [name for name in free if name.startswith(argument.keyword)]
        if argument.keyword in defaults:
            fitting = [name for name in fitting if name == argument.keyword]
        if not fitting or (argument.keyword and len(fitting) > 1):
            what = f"argument {quote(argument.keyword)}" if argument.keyword else "further argument"
            raise error_in(argument, tokens, f"{syntax.text}() takes no {what} here", usage)
        given.setdefault(fitting[0], []).append(argument)
    found = []
    for name, default in defaults.items():
        if name in given:
            found += [bind(argument, tokens) for argument in given[name]]
        elif default is None:
            raise error_in(syntax, tokens, f"{syntax.text}() needs `{name}`", usage)
        else:
            found.append(default)
    return found


def error_in(syntax: Syntax, tokens: Tokens, problem: str, hint: str = "") -> InputError:
    return tokens.error_at(tokens.all[syntax.first].start, problem, hint)


@cache
def _defaults(parameters: str) -> dict[str, Expression | None]:
    pairs = (parameter.partition("=") for parameter in parameters.split(", "))
    return {name: bind(read_syntax(own := Tokens(text)), own) if text else None for name, _, text in pairs}


def _applied(name: str, operands: Sequence[Expression]) -> Expression:
    match name, operands:
        case ("I" | "offset" | "pmin" | "pmax", [x]):
            return x
        case ("pmin" | "pmax", _):
            half = len(operands) // 2
            return call(name, _applied(name, operands[:half]), _applied(name, operands[half:]))
        case ("dummy", [x, level]):
            return call("+", call("==", x, level), 0)
        case ("as.logical", [x]):
            return call("!=", x, 0)
        case ("log", [x, base]) if base.op == "NULL":
            return call("log", x)
        case ("log", [x, base]) if base.op == "number" and base.number in (2, 10):
            return call(f"log{base.number:g}", x)
        case ("log", [x, base]):
            return call("/", call("log", x), call("log", base))
    return call(name, *operands)
