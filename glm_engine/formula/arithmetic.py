"""The arithmetic inside a formula's functions."""

from functools import partial

from glm_engine.formula.expression import FUNCTIONS, Expression
from glm_engine.formula.tokens import Tokens


def arithmetic(tokens: Tokens, signs: tuple[str, ...] = ("+", "-")) -> Expression:
    def operand() -> Expression:
        return arithmetic(tokens, ("*", "/")) if "+" in signs else _signed(tokens)

    depth, value = tokens.depth, operand()
    while sign := tokens.take(*signs):
        tokens.descend()
        value = Expression.model_validate({"op": sign, "operands": [value, operand()]})
    tokens.depth = depth
    return value


def _signed(tokens: Tokens) -> Expression:
    if tokens.take("-"):
        return Expression(op="-", operands=(Expression(op="number"), tokens.nested(partial(_signed, tokens), None)))
    value = _operand(tokens)
    if tokens.take("^", "**"):
        return Expression(op="^", operands=(value, tokens.nested(partial(_signed, tokens), None)))
    return value


def _operand(tokens: Tokens) -> Expression:
    if tokens.next.kind == "number":
        return Expression(op="number", number=tokens.number())
    if tokens.take("("):
        return tokens.nested(partial(arithmetic, tokens))
    name = tokens.name()
    if not tokens.take("("):
        return Expression(op="column", column=name)
    if name not in (*FUNCTIONS, "I"):
        raise tokens.error(f"only {', '.join(FUNCTIONS)} can be used in a calculation", back=2)
    inner = tokens.nested(partial(arithmetic, tokens))
    return inner if name == "I" else Expression.model_validate({"op": name, "operands": [inner]})
