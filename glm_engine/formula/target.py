"""What stands left of `~`: a column, a calculation, several of them, or a binomial's `cbind(successes, failures)`."""

from functools import lru_cache
from typing import NamedTuple

from glm_engine.formula.calls import Call, calculation_of, name_of
from glm_engine.formula.syntax import Syntax, read_syntax
from glm_engine.formula.tokens import Tokens
from glm_engine.spec import Spec

BINOMIALS = ("binomial", "quasibinomial")


class Counts(NamedTuple):
    """The names of two columns, which may be calculated."""

    successes: str
    failures: str


def read_target(tokens: Tokens) -> list[Call]:
    if tokens.next_sign == "~":
        raise tokens.error("the target must stand before `~`")
    problem = "the target takes columns, or calculations on them"
    return [_as_column(calculation_of(part, tokens, problem)) for part in _parts(tokens)]


def counts_of(spec: Spec) -> Counts | None:
    """They are read from the formula, which a stored model keeps."""
    return _counts(spec.formula) if spec.family in BINOMIALS and spec.formula else None


@lru_cache(maxsize=16)
def _counts(formula: str) -> Counts | None:
    parts = _parts(tokens := Tokens(formula))
    return Counts(*(name_of(part, tokens) for part in parts)) if len(parts) == 2 else None


def _parts(tokens: Tokens) -> list[Syntax]:
    syntax = read_syntax(tokens)
    return list(syntax.operands) if syntax.kind == "call" and syntax.text == "cbind" and syntax.operands else [syntax]


def _as_column(call: Call) -> Call:
    return Call.of(call.name) if call.is_column and call.name == call.expression.column else call
