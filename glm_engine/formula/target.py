"""What stands left of `~`: a column, several columns, or a binomial's `cbind(successes, failures)`."""

from functools import lru_cache, partial
from typing import NamedTuple

from glm_engine.formula.calls import Call, read_calculation
from glm_engine.formula.tokens import Tokens
from glm_engine.spec import Spec


class Counts(NamedTuple):
    successes: Call
    failures: Call

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for call in self for column in call.expression.columns()))


def read_target(tokens: Tokens) -> list[Call]:
    if tokens.next_is_call("cbind"):
        tokens.at += 2
        return tokens.several(partial(read_calculation, tokens, "cbind() takes columns, or calculations on them"), ")")
    name = tokens.name()
    if tokens.next.text == "(":
        raise tokens.error("the target must be a column; use a `link`, or transform the column beforehand")
    return [Call.of(name)]


def counts_of(spec: Spec) -> Counts | None:
    """They are read from the formula, which a stored model keeps."""
    return _counts(spec.formula) if spec.family == "binomial" and spec.formula else None


@lru_cache(maxsize=16)
def _counts(formula: str) -> Counts | None:
    target = read_target(Tokens(formula))
    return Counts(*target) if len(target) == 2 else None
