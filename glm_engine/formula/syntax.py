"""R's expressions as written: operators with R's precedence, and calls. What they mean is settled later."""

from functools import partial
from typing import NamedTuple

from glm_engine.formula.tokens import Tokens

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# From the loosest to the tightest. `!` and a leading sign stand before one operand.
_PRECEDENCE = (("|",), ("&",), ("!",), COMPARISONS, ("+", "-"), ("*", "/"), ("%%", "%/%", "%in%"), (":",), (), ("^",))
_RANKS = {sign: rank for rank, signs in enumerate(_PRECEDENCE) for sign in signs}
_SIGNED = _RANKS["^"] - 1
MAX_HEIGHT = 80
"""Of a tree that is stored, which a JSON reader must be able to take."""


class Syntax(NamedTuple):
    kind: str
    """A token's, or "call". An operator is a call of its sign."""
    text: str
    first: int
    stop: int
    """Its tokens."""
    operands: tuple["Syntax", ...] = ()
    keyword: str = ""
    """Its name as an argument."""
    height: int = 1


def read_syntax(tokens: Tokens, rank: int = 0) -> Syntax:
    """Up to the first operator that is looser than this rank."""
    depth, first = tokens.depth, tokens.at
    left, last_sign = _prefixed(tokens), ""
    while (sign := tokens.next_sign.replace("**", "^")) != "!" and _RANKS.get(sign, -1) >= rank:
        if sign in COMPARISONS and last_sign in COMPARISONS:
            raise tokens.error("comparisons cannot be chained", hint=" Write a < x & x < b.")
        tokens.advance()
        tokens.descend()
        right = read_syntax(tokens, _SIGNED if sign == "^" else _RANKS[sign] + 1)
        left, last_sign = _call(tokens, sign, first, [left, right]), sign
    tokens.depth = depth
    return left


def read_operand(tokens: Tokens) -> Syntax:
    """A constant, a name, a call, a list in brackets, or anything in parentheses."""
    first = tokens.at
    if tokens.take("("):
        return tokens.nested(partial(read_syntax, tokens))._replace(first=first, stop=tokens.at)
    if tokens.take("["):
        return _call(tokens, "c", first, _arguments(tokens, "]"))
    if tokens.next.kind == "number":
        tokens.number()
    elif tokens.next.kind in ("text", "single"):
        return Syntax("text", tokens.advance().text, first, tokens.at)
    elif tokens.next_is_call(name := tokens.next.text):
        tokens.at += 2
        return _call(tokens, name, first, [] if tokens.take(")") else _arguments(tokens, ")"))
    else:
        tokens.name()
    return Syntax(tokens.all[first].kind, tokens.all[first].text, first, tokens.at)


def _prefixed(tokens: Tokens) -> Syntax:
    first = tokens.at
    if not (sign := tokens.take("!", "-", "+")):
        return read_operand(tokens)
    operand = tokens.nested(partial(read_syntax, tokens, _RANKS["!"] if sign == "!" else _SIGNED), None)
    zero = Syntax("number", "0", first, first)
    return _call(tokens, sign, first, [operand] if sign == "!" else [zero, operand])


def _arguments(tokens: Tokens, close: str) -> list[Syntax]:
    def argument() -> Syntax:
        keyword = tokens.next.text if tokens.next_is_keyword else ""
        tokens.at += 2 * bool(keyword)
        return read_syntax(tokens)._replace(keyword=keyword)

    return tokens.nested(partial(tokens.several, argument, close), None)


def _call(tokens: Tokens, name: str, first: int, operands: list[Syntax]) -> Syntax:
    height = 1 + max((operand.height for operand in operands), default=0)
    if height > MAX_HEIGHT:
        raise tokens.error(f"it nests deeper than {MAX_HEIGHT} operations", back=1)
    return Syntax("call", name, first, tokens.at, tuple(operands), height=height)
